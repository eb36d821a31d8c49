"""From what a run computed to tables and findings."""
