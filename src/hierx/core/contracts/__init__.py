"""What a plugin author implements: one base class for each hook."""
