"""A population model as numbers: its design, its regression, its folds, and drawing units from it."""
