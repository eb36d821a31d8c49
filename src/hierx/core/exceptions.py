"""The two failures that a user is meant to read."""


class InputError(ValueError):
    """Bad input. The message names the file, the place, the cause and the remedy. Exit status 2."""


class FitError(RuntimeError):
    """One unit could not be fitted. It is named, the others go on, and the exit status is 3."""
