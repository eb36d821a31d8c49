"""Contracts, the study schema, both stages and the store. Nothing here imports a plugin."""
