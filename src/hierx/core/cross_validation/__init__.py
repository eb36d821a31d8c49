"""Leave-one-out cross-validation of the population models."""
