"""Values that point into the source text.

The label `@3` stands for the fourth token. A string is such a node for its first token, with one child for its last.
A number is a leaf for one of its tokens, which in training is the first. It always stands for the whole number.
"""

from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from drnn_jax.data.tokens import Tokens
from drnn_jax.data.tree import Tree
from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.schema.language import Language
from drnn_jax.schema.numbers import Number, find_numbers

POINTER = "@"  # the first character of a label that is a position
KEY = "."  # the first character of a label that is an object's key

TEXT, INTEGER, FRACTION = KINDS = range(3)
"""What starts at a position: no number, a whole number, or a number with decimals."""

OUTSIDE = "O"
"""The tag of a token that is in no span."""


class Span(NamedTuple):
    """The tokens that a value was copied from."""

    key: str  # the label of the nearest key above the value, or an empty string
    first: int
    last: int


def pointer(position: int) -> str:
    """Return the label that stands for a position."""
    return f"{POINTER}{position}"


def position_of(label: str) -> int | None:
    """Return the position that a label stands for, or None if it is any other label."""
    return int(label[1:]) if label.startswith(POINTER) else None


def numbers_in(tokens: Tokens, language: Language | None = None) -> list[Number]:
    """Return a request's numbers: those in digits, and then any that its language spells out."""
    if not language:
        return find_numbers(tokens.text)
    in_digits = find_numbers(tokens.text, language.decimal_comma)

    def is_free(number: Number) -> bool:  # The "million" of `5 million` is no number of its own.
        return not any(other.phrase[0] <= number.start < other.phrase[1] for other in in_digits)

    return in_digits + list(filter(is_free, language.find(tokens)))


def numbers_by_position(tokens: Tokens, language: Language | None = None) -> dict[int, Number]:
    """Return the number that each token is a part of, for the tokens that have one.

    >>> from drnn_jax import tokenize
    >>> {position: number.value for position, number in numbers_by_position(tokenize("pay 12,50 now")).items()}
    {1: 12.5, 2: 12.5, 3: 12.5}
    """
    starts = [start for start, _ in tokens.offsets]
    return {
        position: number
        for number in numbers_in(tokens, language)
        for position in range(bisect_left(starts, number.start), bisect_left(starts, number.end))
    }


def kind_of(number: Number) -> int:
    """Return the kind of the position at which a number starts."""
    if number.value is None:
        return TEXT
    return INTEGER if isinstance(number.value, int) else FRACTION


def position_kinds(tokens: Tokens, numbers: Iterable[Number] | None = None) -> list[int]:
    """Return the kind of each position. No number starts inside another. By default, numbers are in digits.

    >>> from drnn_jax import tokenize
    >>> position_kinds(tokenize("-1,200.50 or 7"))
    [2, 0, 0, 0, 0, 0, 0, 1]
    """
    kinds = {number.start: kind_of(number) for number in (numbers_in(tokens) if numbers is None else numbers)}
    return [kinds.get(start, TEXT) for start, _ in tokens.offsets]


def occurrences(
    value: str | float, tokens: Tokens, kinds: Container[int], language: Language | None = None
) -> Iterator[range]:
    """Yield the positions of each place that has a string, or a number of one of these kinds. Digits come first."""
    first_token = {start: position for position, (start, _) in enumerate(tokens.offsets)}
    last_token = {end: position for position, (_, end) in enumerate(tokens.offsets)}
    if isinstance(value, str):
        for start, first in first_token.items():
            if value and tokens.text.startswith(value, start) and start + len(value) in last_token:
                yield range(first, last_token[start + len(value)] + 1)
        return
    for number in numbers_in(tokens, language):
        if number.start in first_token and number.value == value and kind_of(number) in kinds:
            first = first_token[number.start]
            yield range(first, last_token.get(number.end, first) + 1)


def is_only_a_part(number: Number, tokens: Tokens, copied: Container[int]) -> bool:
    """Return whether a number's phrase has more to it than the positions that a value copies.

    An answer may take both 1 and 2 from `1/2`, or "lamp 2" and 100 from `lamp 2 100`. If it takes just one of them,
    the phrase may well be a single number.
    """
    phrase_start, phrase_end = number.phrase
    return any(
        phrase_start <= start < phrase_end and position not in copied and any(map(str.isalnum, tokens[position]))
        for position, (start, _) in enumerate(tokens.offsets)
    )


def spans_of(tree: Tree) -> list[Span]:
    """Return the spans of a tree's copied values."""
    keys = [""] * len(tree)  # the nearest key at or above each node
    spans: dict[int, Span] = {}  # by the node of the first token
    for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True)):
        mark = label[:1]
        keys[node] = label if mark == KEY else keys[parent]
        if mark != POINTER:
            continue
        position = int(label[1:])
        if parent in spans:
            spans[parent] = Span(keys[node], spans[parent].first, position)
        else:
            spans[node] = Span(keys[node], position, position)
    return list(spans.values())


def tags_of(tree: Tree, length: int) -> list[str]:
    """Tag each span's first token with `B` and its key, and the others with `I`. The first span in the tree wins."""
    tags = [OUTSIDE] * length
    for key, first, last in reversed(spans_of(tree)):
        tags[first : last + 1] = [f"B{key}"] + [f"I{key}"] * (last - first)
    return tags


def has_overlap(tree: Tree) -> bool:
    """Return whether some token is in two of a tree's spans."""
    covered = [position for span in spans_of(tree) for position in range(span.first, span.last + 1)]
    return len(set(covered)) < len(covered)


def tagging_score(tree: Tree, log_probabilities: np.ndarray, tags: Vocabulary) -> float:
    """Return the log-probability of the tags that a tree implies, given those of each token's tags.

    A token pays for every span that holds it, so overlapping arguments cost as well as missing ones.
    """
    outside = log_probabilities[:, tags[OUTSIDE]].tolist()
    total = 0.0
    for key, first, last in spans_of(tree):
        total += log_probabilities.item(first, tags.number(f"B{key}"))
        total += sum(log_probabilities[first + 1 : last + 1, tags.number(f"I{key}")].tolist())
        outside[first : last + 1] = [0.0] * (last + 1 - first)
    return total + sum(outside)
