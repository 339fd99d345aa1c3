"""Word alignments, and the reference order that an alignment implies."""

from collections.abc import Iterable, Sequence

Link = tuple[int, int]
"""A source position and a target position, both counted from 0."""


def reference_order(length: int, links: Iterable[Link]) -> list[int]:
    """Sort a source sentence's words by the leftmost target position that each is linked to.

    Ties keep the source order. An unaligned word follows the word before it, and leading unaligned words stay first.

    Args:
        length: The number of words in the source sentence.
        links: Pairs of a source position and a target position, both counted from 0.

    Returns:
        The source positions in their new order.

    >>> reference_order(4, [(0, 0), (1, 2), (3, 1)])
    [0, 3, 1, 2]
    """
    leftmost = dict(sorted(links, reverse=True))
    keys = [-1]
    for word in range(length):
        keys.append(leftmost.get(word, keys[-1]))
    return sorted(range(length), key=keys[1:].__getitem__)


def carry_links(links: Iterable[Link], order: Sequence[int]) -> list[Link]:
    """Return the same alignment with its source positions renumbered, after the words are moved into `order`."""
    new_position = {word: position for position, word in enumerate(order)}
    return sorted((new_position[source], target) for source, target in links)
