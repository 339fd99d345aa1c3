"""Generated requests and logical forms with the shape of the ATIS data set."""

import random

from drnn_jax.data.tree import Tree

ATIS_SIZE = 4434
"""The number of pairs in the training set of ATIS."""

# The weights of 0, 1, 2 and more conditions in a request.
_CONDITIONS = (3, 6, 32, 31, 18, 6, 2, 0.8, 0.3, 0.15, 0.1, 0.05)


def atis_like_pairs(count: int = ATIS_SIZE, seed: int = 0) -> list[tuple[list[str], Tree]]:
    """Generate requests with their trees. A request determines its tree, so a model learns them quickly.

    As in ATIS, an average sentence has about 11 words and an average tree about 15 nodes, with a depth and a width of
    about 4. The full size has about 430 words and 160 labels.

    >>> words, tree = atis_like_pairs(1)[0]
    >>> tree.labels[:4]
    ('lambda', '$0', 'e', 'and')
    """
    rng = random.Random(seed)
    return [_request(rng) for _ in range(count)]


def _request(rng: random.Random) -> tuple[list[str], Tree]:
    words = _fillers(rng, rng.choice((0, 1, 2, 2, 3, 4)))
    kind = _zipf(rng, 24)
    words.append(f"noun{kind}{rng.choice('ab')}")
    conditions = [Tree.node(f"kind{kind}", "$0")]
    for _ in range(rng.choices(range(len(_CONDITIONS)), _CONDITIONS)[0]):
        relation = _zipf(rng, 64)
        value = f"value{_zipf(rng, 68)}"
        words += [*_fillers(rng, rng.choice((0, 0, 0, 1, 2))), f"cue{relation}{rng.choice('ab')}", value]
        if relation % 8 == 7:
            conditions.append(Tree.node("<", Tree.node(f"relation{relation}", "$0"), value))
        else:
            conditions.append(Tree.node(f"relation{relation}", "$0", value))
    tree = Tree.node("lambda", "$0", "e", Tree.node("and", *conditions) if conditions[1:] else conditions[0])
    if rng.random() < 0.15:
        return ["cheapest", *words], Tree.node("argmin", tree, Tree.node("fare", "$0"))
    return words, tree


def _fillers(rng: random.Random, count: int) -> list[str]:
    return [f"word{_zipf(rng, 190)}" for _ in range(count)]


def _zipf(rng: random.Random, size: int) -> int:
    """Draw a number below `size`, with a probability of about one over its rank."""
    return int((size + 1) ** rng.random()) - 1
