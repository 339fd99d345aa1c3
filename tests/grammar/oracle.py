"""Random automata, and their trees by brute force."""

from functools import cache
from itertools import product

import numpy as np

from drnn_jax.data.tree import Tree
from drnn_jax.schema.automaton import OTHER, Automaton, Copy

SYMBOLS = "f", "a", Copy(), OTHER


def random_automaton(seed, symbols=SYMBOLS, states=4):
    rng = np.random.default_rng(seed)
    rules = [
        {symbol: tuple(rng.integers(states + 1, size=2).tolist()) for symbol in symbols if rng.random() < 0.5}
        for _ in range(states)
    ]
    return Automaton(0, [*rules, {}], [*(rng.random(states) < 0.5).tolist(), True])


def language(automaton, symbols, max_nodes):
    """Every accepted tree of up to so many nodes. `symbols` maps each label to the symbol that it is read as."""

    @cache
    def lists(state, size, is_root=False):
        if size == 0:
            return [()] * automaton.may_end[state]
        found = []
        for label, symbol in symbols.items():
            if rule := automaton.rules[state].get(symbol) or automaton.rules[state].get(OTHER):
                for below in [size - 1] if is_root else range(size):
                    for children, later in product(lists(rule[0], below), lists(rule[1], size - 1 - below)):
                        found.append((Tree.node(label, *children), *later))
        return found

    return {tree for size in range(1, max_nodes + 1) for (tree,) in lists(automaton.start, size, True)}


def all_trees(labels, max_nodes):
    shapes = [(-1, *rest) for size in range(max_nodes) for rest in product(*(range(node + 1) for node in range(size)))]
    return {Tree(names, shape) for shape in shapes for names in product(labels, repeat=len(shape))}
