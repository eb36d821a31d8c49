"""Phrases that messages share."""

import difflib
from collections.abc import Iterable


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
