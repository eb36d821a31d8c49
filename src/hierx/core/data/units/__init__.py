"""From columns to doses, samples and covariates."""
