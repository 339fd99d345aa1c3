"""Strings to numbers and back."""

from collections import Counter
from collections.abc import Iterable

UNKNOWN = 0
"""The number of every string that a vocabulary lacks."""


class Vocabulary:
    """Numbers its `entries` from `reserved` upward. Lower numbers stand for no string, so none can clash with them.

    >>> Vocabulary.of("b a b".split()).numbers(["a", "b", "c"])
    [2, 1, 0]
    """

    def __init__(self, entries: Iterable[str], reserved: int = 1) -> None:
        self.entries, self.reserved = tuple(entries), reserved
        self._numbers = {entry: number for number, entry in enumerate(self.entries, reserved)}

    @classmethod
    def of(cls, strings: Iterable[str] | Counter[str], min_count: int = 1, reserved: int = 1) -> "Vocabulary":
        """The strings that occur `min_count` times, commonest first."""
        counts = sorted(Counter(strings).items(), key=lambda item: (-item[1], item[0]))
        return cls((string for string, count in counts if count >= min_count), reserved)

    def __len__(self) -> int:
        return self.reserved + len(self.entries)

    def __contains__(self, string: str) -> bool:
        return string in self._numbers

    def number(self, string: str, default: int = UNKNOWN) -> int:
        return self._numbers.get(string, default)

    def numbers(self, strings: Iterable[str]) -> list[int]:
        return [self._numbers.get(string, UNKNOWN) for string in strings]

    def string(self, number: int) -> str:
        return self.entries[number - self.reserved] if number >= self.reserved else "<unk>"
