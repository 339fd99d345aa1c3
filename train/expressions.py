"""Random arithmetic expressions, for the autoencoders."""

import random

import drnn_jax as drnn

ARITIES = {"+": 2, "-": 2, "*": 2, "/": 2, "sin": 1, "exp": 1, "x": 0, "1": 0, "2": 0, "3": 0}
MAX_NODES = 15

_LABELS = [[label for label, own in ARITIES.items() if own == arity] for arity in range(3)]


def random_expressions(count: int, seed: int = 0) -> list[drnn.Tree]:
    """Return this many different expressions, in random order.

    Each draw has a size from 1 to `MAX_NODES`, all equally likely. Repeats are dropped, so few results are small.
    """
    rng = random.Random(seed)
    found: dict[drnn.Tree, None] = {}
    while len(found) < count:
        sizes = [rng.randint(1, MAX_NODES)]
        labels = []
        parents = [drnn.NO_PARENT]
        for node, size in enumerate(sizes):  # The list grows, as each node shares out its size among its children.
            labels.append(rng.choice(_LABELS[size - 1] if size < 3 else _LABELS[1] + _LABELS[2]))
            arity = ARITIES[labels[-1]]
            if arity == 1:
                sizes.append(size - 1)
            elif arity:
                first = rng.randint(1, size - 2)
                sizes += [first, size - 1 - first]
            parents += [node] * arity
        found[drnn.Tree(labels, parents)] = None
    return rng.sample(list(found), count)


def is_well_formed(tree: drnn.Tree | None) -> bool:
    """Return whether every node has as many children as its label needs."""
    return tree is not None and [*map(ARITIES.get, tree.labels)] == [*map(len, tree.children())]
