"""The two exceptions that a user is meant to read, and the phrases that messages share."""

import difflib
from collections.abc import Iterable, Iterator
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[object], most: int = 10) -> str:
    every = [str(name) for name in names]
    return ", ".join(every[:most]) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def choices(given: object, known: Iterable[str]) -> str:
    """The remedy for a name that is not known."""
    names = list(known)
    close = difflib.get_close_matches(str(given).lower(), names, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Choose from: {', '.join(names)}." if names else "There are none to choose from."
