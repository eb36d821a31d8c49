"""The two failures that a user is meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the file, the place, the cause and the remedy. Exit status 2."""


class FitError(RuntimeError):
    """One unit could not be fitted. It is named, the others go on, and the exit status is 3."""


@contextmanager
def placed(place: object) -> Iterator[None]:
    """Put a file or a key in front of any InputError's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
