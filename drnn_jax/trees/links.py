"""Word alignments, and the order that one asks for."""

from collections.abc import Iterable, Sequence

Link = tuple[int, int]
"""A source position and a target position, both from 0."""


def reference_order(length: int, links: Iterable[Link]) -> list[int]:
    """The positions of a source sentence's words, sorted by the leftmost target position that each is linked to.

    Ties keep the source order. An unaligned word follows the word before it, and leading ones stay first.

    >>> reference_order(4, [(0, 0), (1, 2), (3, 1)])
    [0, 3, 1, 2]
    """
    leftmost = dict(sorted(links, reverse=True))
    keys = [-1]
    for word in range(length):
        keys.append(leftmost.get(word, keys[-1]))
    return sorted(range(length), key=keys[1:].__getitem__)


def carry_links(links: Iterable[Link], order: Sequence[int]) -> list[Link]:
    """The same alignment, for the source sentence in `order`.

    >>> carry_links([(0, 1), (1, 0)], [1, 0])
    [(0, 0), (1, 1)]
    """
    moved_to = {word: place for place, word in enumerate(order)}
    return sorted((moved_to[source], target) for source, target in links)
