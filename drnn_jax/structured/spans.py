"""Values that point into the source text.

The label `@3` stands for the fourth token. A string is such a node for its first token, with one child for its last.
A number is a leaf for its first token, and it reaches as far as the text there reads as one number.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from drnn_jax.text.tokens import Tokens
from drnn_jax.text.vocabulary import Vocabulary
from drnn_jax.trees.tree import Tree

POINTER, KEY = "@", "."
"""The first character of a label that is a position, and of one that is an object's key."""

TEXT, INTEGER, FRACTION = KINDS = range(3)
"""What starts at a position: no number, a whole number, or a number with a decimal point."""

OUTSIDE = "O"
"""The tag of a token that is in no span."""

# A hyphen or a full stop straight after a letter or digit is no sign or decimal point, as in 2024-05 or "ok.5".
_NUMBER = re.compile(r"((?<!\w)[-\u2212])?((\d{1,3}(,\d{3}){1,99}|\d{1,300})(\.\d+)?|(?<![\w.])\.\d+)(?!\d)")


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


def number_at(tokens: Tokens, position: int) -> tuple[int | float, int] | None:
    """Return the number that starts at a token and the offset of its end, or None if none starts there.

    >>> from drnn_jax import tokenize
    >>> number_at(tokenize("pay -1,200.50 now"), 1)
    (-1200.5, 13)
    """
    if not (found := _NUMBER.match(tokens.text, tokens.offsets[position][0])):
        return None
    digits = found[0].replace(",", "").replace("\u2212", "-")
    return float(digits) if "." in digits else int(digits), found.end()


def position_kinds(tokens: Tokens) -> list[int]:
    """Return the kind of each position. No number starts inside another, except straight after its sign.

    >>> from drnn_jax import tokenize
    >>> position_kinds(tokenize("-1,200.50 or 7"))
    [2, 2, 0, 0, 0, 0, 0, 1]
    """
    numbers = _NUMBER.finditer(tokens.text)
    kinds = {start: FRACTION if "." in one[0] else INTEGER for one in numbers for start in (one.start(), one.start(2))}
    return [kinds.get(start, TEXT) for start, _ in tokens.offsets]


def occurrences(value: str | float, tokens: Tokens, kinds: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Yield the first and last token of each place where a string, or a number of one of these kinds, occurs."""
    last_token = {end: position for position, (_, end) in enumerate(tokens.offsets)}
    kind_at = [] if isinstance(value, str) else position_kinds(tokens)
    for first, (start, _) in enumerate(tokens.offsets):
        if isinstance(value, str):
            if value and tokens.text.startswith(value, start) and start + len(value) in last_token:
                yield first, last_token[start + len(value)]
            continue
        if kind_at[first] in kinds and (found := number_at(tokens, first)) and found[0] == value:
            yield first, last_token.get(found[1], first)


def spans_of(tree: Tree) -> list[Span]:
    """Return the spans of a tree's copied values."""
    keys, spans = [""] * len(tree), dict[int, Span]()
    for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True)):
        keys[node] = label if label.startswith(KEY) else keys[parent]
        if (position := position_of(label)) is None:
            continue
        if parent in spans:
            spans[parent] = spans[parent]._replace(last=position)
        else:
            spans[node] = Span(keys[node], position, position)
    return list(spans.values())


def span_tags(span: Span) -> list[str]:
    """Return the tags of a span's tokens: `B` and the key for the first, and `I` and the key for the others."""
    return [f"B{span.key}"] + [f"I{span.key}"] * (span.last - span.first)


def tags_of(tree: Tree, length: int) -> list[str]:
    """Return the tag of each token of a tree's sentence. Where spans overlap, the first in the tree decides."""
    tags = [OUTSIDE] * length
    for span in reversed(spans_of(tree)):
        tags[span.first : span.last + 1] = span_tags(span)
    return tags


def has_overlap(tree: Tree) -> bool:
    """Return whether some token is in two of a tree's spans."""
    covered = [position for span in spans_of(tree) for position in range(span.first, span.last + 1)]
    return len(set(covered)) < len(covered)


def tagging_score(tree: Tree, log_probabilities: np.ndarray, tags: Vocabulary) -> float:
    """Return the log-probability of the tags that a tree implies, given those of each token's tags.

    A token pays for every span that holds it, so overlapping arguments cost as well as missing ones.
    """
    is_outside, total = np.ones(len(log_probabilities), bool), 0.0
    for span in spans_of(tree):
        begin, inside = tags.numbers([f"B{span.key}", f"I{span.key}"])
        total += log_probabilities[span.first, begin] + log_probabilities[span.first + 1 : span.last + 1, inside].sum()
        is_outside[span.first : span.last + 1] = False
    return float(total + log_probabilities[is_outside, tags[OUTSIDE]].sum())
