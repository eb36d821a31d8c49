"""Simulate studies, and compare methods on the simulated data."""
