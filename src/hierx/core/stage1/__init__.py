"""Stage 1: each unit alone, into a pool of draws."""
