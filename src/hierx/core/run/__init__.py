"""The plan of a run, its tasks, the workers and the cache."""
