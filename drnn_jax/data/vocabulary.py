"""Map strings to numbers and back."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import repeat

from drnn_jax.errors import InputError

UNKNOWN = 0
"""The number of every string that a vocabulary lacks."""


class Vocabulary:
    """A numbering of strings, such as a model's words or labels.

    Args:
        entries: The strings, in the order of their numbers.
        reserved: The number of the first string. Lower numbers stand for no string, so none can clash with them.

    Example:
        >>> labels = Vocabulary(["and", "call"])
        >>> labels["call"], labels.string(1), len(labels)
        (2, 'and', 3)
        >>> list(labels)
        ['<unk>', 'and', 'call']
    """

    def __init__(self, entries: Iterable[str], reserved: int = 1) -> None:
        self.entries = tuple(entries)
        self.reserved = reserved
        self._numbers = {entry: number for number, entry in enumerate(self.entries, reserved)}

    @classmethod
    def of(cls, strings: Iterable[str] | Counter[str], min_count: int = 1, reserved: int = 1) -> "Vocabulary":
        """Return the vocabulary of the strings that occur at least `min_count` times, commonest first."""
        counts = sorted(Counter(strings).items(), key=lambda item: (-item[1], item[0]))
        return cls((string for string, count in counts if count >= min_count), reserved)

    def __len__(self) -> int:
        return self.reserved + len(self.entries)

    def __iter__(self) -> Iterator[str]:
        """Yield the string of each number from 0 up, which is `<unk>` for a reserved one."""
        return map(self.string, range(len(self)))

    def __contains__(self, string: object) -> bool:
        return string in self._numbers

    def __getitem__(self, string: str) -> int:
        """Return the number of a string, and raise `InputError` if the vocabulary lacks it."""
        if string not in self._numbers:
            similar = get_close_matches(str(string), self.entries, n=1)
            remedy = f"Did you mean {similar[0]!r}?" if similar else "Its `entries` list what it holds."
            raise InputError(f"{string!r} is not in the vocabulary. {remedy}")
        return self._numbers[string]

    def number(self, string: str, default: int = UNKNOWN) -> int:
        """Look a string up. Use `vocabulary[string]` instead where an unknown string is a mistake.

        Args:
            string: The string to look up.
            default: The result for a string that the vocabulary lacks.

        Returns:
            The string's number.

        Example:
            >>> Vocabulary(["a"]).number("b", default=-1)
            -1
        """
        return self._numbers.get(string, default)

    def numbers(self, strings: Iterable[str]) -> list[int]:
        """Look several strings up.

        Args:
            strings: The strings to look up.

        Returns:
            Each string's number, or 0 if the vocabulary lacks it.

        Example:
            >>> Vocabulary.of("b a b".split()).numbers(["a", "b", "c"])
            [2, 1, 0]
        """
        return list(map(self._numbers.get, strings, repeat(UNKNOWN)))

    def string(self, number: int) -> str:
        """Look a number up.

        Args:
            number: A number below the vocabulary's length.

        Returns:
            Its string, or `<unk>` for a reserved number.

        Example:
            >>> Vocabulary(["a"]).string(0)
            '<unk>'
        """
        return self.entries[number - self.reserved] if number >= self.reserved else "<unk>"
