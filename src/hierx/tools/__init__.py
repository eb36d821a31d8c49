"""What the commands other than `run` do. Each is also a call in the public API."""
