"""Why a task has no result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Failure:
    reason: str
    foreseen: bool = True  # any other exception may not happen again, so it is not stored
