"""A record that keeps a bounded number of evenly spaced entries."""

from typing import Generic, TypeVar

Entry = TypeVar("Entry")


class Thinned(Generic[Entry]):
    """Every stride-th sweep. When full, it drops every other entry and doubles the stride."""

    def __init__(self, capacity: int, stride: int = 1) -> None:
        self.capacity, self.stride = capacity + capacity % 2, stride
        self.entries: list[Entry] = []

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if len(self.entries) == self.capacity:
            self.entries, self.stride = self.entries[1::2], 2 * self.stride
