"""The engine, in layers: see docs/architecture.md. Nothing here imports a plugin."""
