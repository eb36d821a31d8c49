"""The stored record, its archive, its folder, and its tables and priors as text."""
