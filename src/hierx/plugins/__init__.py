"""Everything with a `kind`. Each module registers through the public hooks, under its own entry point."""
