"""The study file: its schema, loading it, and explaining its errors."""
