"""Figures and the HTML page, drawn from stored results only."""
