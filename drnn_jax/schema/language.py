"""Read numbers as the speakers of one language say them, from a table that is saved with the model.

`training/recipes/languages.py` makes the table from Unicode's CLDR, so prediction needs no library for it.
"""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise

import regex

from drnn_jax.data.tokens import Tokens
from drnn_jax.schema.numbers import Number

SCALES = 100, 1000, 10**4, 10**5, 10**6, 10**7, 10**8, 10**9
"""The values of the words that multiply what stands before them."""

_MOST_TOKENS = 24  # in one number
_MOST_LETTERS = 100  # in one of its words


@dataclass(frozen=True)
class Language:
    """How a language writes numbers. All its words are as `fold` gives them.

    Attributes:
        code: The BCP 47 code.
        decimal_comma: Whether `1,200` is 1.2 and `1.200` is 1200.
        terms: The value of each form of 0 to 99, of each word for a scale, and of irregular ones such as "quinientos".
        joiners: What may stand between a scale and the rest, as "and" does.
        minus: The word before a negative number.
        point: The word before the decimals.
        is_compounded: Whether 101 is one word. A separate "ein" after "hundert" is then no part of the number.
    """

    code: str
    decimal_comma: bool
    terms: Mapping[str, int] = field(default_factory=dict, repr=False)
    joiners: Sequence[str] = ()
    minus: str = ""
    point: str = ""
    is_compounded: bool = False

    def find(self, tokens: Tokens) -> list[Number]:
        """Return the numbers that are written in words, in order."""
        words = list(map(fold, tokens))
        numbers = []
        first = 0
        while first < len(words):
            # Take the longest run of words from here that is a number.
            for end in reversed(list(self._possible_ends(words, first))):
                value = self.read([word for word in words[first:end] if word != "-"])
                if value is not None:
                    extent = (tokens.offsets[first][0], tokens.offsets[end - 1][1])
                    numbers.append(Number(*extent, value, extent, in_words=True))
                    first = end - 1
                    break
            first += 1
        return _with_phrases(numbers, tokens.text)

    def read(self, words: Sequence[str]) -> int | float | None:
        """Return the value of some folded words, or None if they are not one number."""
        if len(words) > 1 and words[0] == self.minus:
            value = self.read(words[1:])
            return None if value is None else -value
        if self.point not in words:
            return self._whole_number(words)
        point = words.index(self.point)
        whole = self._whole_number(words[:point])
        # Decimals are said as one number, or digit by digit.
        decimals = [self._whole_number(words[point + 1 :])]
        if decimals == [None]:
            decimals = [self._whole_number([word]) for word in words[point + 1 :]]
        if whole is None or not decimals or None in decimals:
            return None
        return float(f"{whole}.{''.join(map(str, decimals))}")

    def _possible_ends(self, words: Sequence[str], first: int) -> Iterator[int]:
        """Yield the end of each run from `first` on that has nothing but the pieces of numbers, and hyphens inside."""
        for position in range(first, min(first + _MOST_TOKENS, len(words))):
            word = words[position]
            if len(word) <= _MOST_LETTERS and self._made_of_pieces.fullmatch(word):
                yield position + 1
            elif word != "-" or position == first:
                return

    def _whole_number(self, words: Sequence[str]) -> int | None:
        match = self._made_of_terms.fullmatch("".join(words))
        ends_with_one = len(words) > 1 and self._values.get(words[-1]) == 1
        if not match or (ends_with_one and self.is_compounded):
            return None
        return _combine([self._values.get(term) for term in match.captures(1)])

    @cached_property
    def _values(self) -> dict[str, int]:
        """The terms without their spaces, since people differ in where they put those."""
        return {term.replace(" ", ""): value for term, value in self.terms.items()}

    @cached_property
    def _made_of_terms(self) -> regex.Pattern[str]:
        return _sequence_of([*self._values, *self.joiners])

    @cached_property
    def _made_of_pieces(self) -> regex.Pattern[str]:
        return _sequence_of(" ".join([*self.terms, *self.joiners, self.minus, self.point]).split())


@lru_cache(maxsize=1 << 16)
def fold(word: str) -> str:
    """Return a word without its case and its accents.

    >>> fold("Veintidós")
    'veintidos'
    """
    letters = unicodedata.normalize("NFD", word.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _sequence_of(strings: Sequence[str]) -> regex.Pattern[str]:
    longest_first = sorted(set(strings), key=lambda string: (-len(string), string))
    return regex.compile(f"({'|'.join(map(regex.escape, longest_first))})+")


def _combine(terms: Sequence[int | None]) -> int | None:
    """Add and multiply the terms of a number, or return None if no number has that order. A joiner is None."""
    if len(terms) == 1:
        return terms[0]
    if terms[0] is None or terms[-1] is None or 0 in terms:
        return None
    total = 0  # of the thousands and the larger scales
    group = 0  # what has come since then
    room = math.inf  # The next term to be added must be smaller than this.
    last_scale = math.inf
    for term in terms:
        if term is None:
            if not room:
                return None
        elif term not in SCALES:
            if term >= room:
                return None
            group += term
            room = 0 if term < 100 else 10 ** (len(str(term)) - 1)
        elif term == last_scale or group >= (20 if term == 100 else term):
            return None
        elif term == 100:
            group = (group or 1) * term
            room = term
        else:  # A scale multiplies any smaller one before it too, as in "mil millones".
            total = (total + group) * term if term > last_scale else total + (group or 1) * term
            group = 0
            room = term
            last_scale = term
    return total + group


def _with_phrases(numbers: list[Number], text: str) -> list[Number]:
    """Make one phrase of neighbours such as "nineteen eighty". A word for 1 is often an article, and stays apart."""
    for left, right in pairwise(range(len(numbers))):
        between = " -," if (numbers[left].value or 0) >= 1000 else " -"  # as in "one thousand, two hundred"
        is_adjacent = not text[numbers[left].end : numbers[right].start].strip(between)
        if is_adjacent and 1 not in (numbers[left].value, numbers[right].value):
            phrase = (numbers[left].phrase[0], numbers[right].end)
            numbers[left] = numbers[left]._replace(phrase=phrase)
            numbers[right] = numbers[right]._replace(phrase=phrase)
    return numbers
