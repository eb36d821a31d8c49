"""Stage 2: one engine for every population model."""
