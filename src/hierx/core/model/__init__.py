"""A unit model as the samplers see it: its likelihood, its priors as tables, and one unit's posterior."""
