"""The random trees of Alvarez-Melis & Jaakkola (2017), appendix C.1, each paired with a sentence of its labels."""

from collections import deque
from string import ascii_uppercase

import numpy as np

from drnn_jax.data.tree import NO_PARENT, Tree

ROOT = "ROOT"

_LETTERS = len(ascii_uppercase)
_NO_LETTER = _LETTERS  # This stands for the root as a parent, and for the missing sibling before a first child.
_DEPTH_DECAY = 0.6
_WIDTH_DECAY = 0.9


def synthetic_pairs(count: int, seed: int = 0) -> list[tuple[list[str], Tree]]:
    """Generate random trees with their sentences.

    A tree has letters under a node `ROOT`, and its sentence lists those letters breadth-first.

    Args:
        count: The number of pairs.
        seed: The random seed. It decides the grammar as well as the trees, so take training and test data from the
            pairs of one call.

    Returns:
        A list of `(words, tree)` pairs.

    >>> sentence, tree = synthetic_pairs(1)[0]
    >>> tree.labels == ("ROOT", *sentence)
    True
    """
    random = np.random.default_rng(seed)
    # The grammar is drawn once, from the paper's priors.
    has_child = random.beta(0.25, 1, _LETTERS)
    has_sibling = random.beta(7, 2, _LETTERS)
    letter_given = random.dirichlet(np.full(_LETTERS, 0.1), (_LETTERS + 1, _LETTERS + 1))  # eq. 9

    def sample_tree() -> Tree:
        labels = [ROOT]
        parents = [NO_PARENT]
        queue = deque([(0, _NO_LETTER, 1)])  # Each entry is a parent, its letter and its children's depth.
        while queue:
            parent, parent_letter, depth = queue.popleft()
            letter = _NO_LETTER
            width = 0
            while not width or random.random() < has_sibling[letter] * _WIDTH_DECAY**width:
                letter = int(random.choice(_LETTERS, p=letter_given[parent_letter, letter]))
                width += 1
                if random.random() < has_child[letter] * _DEPTH_DECAY**depth:
                    queue.append((len(labels), letter, depth + 1))
                labels.append(ascii_uppercase[letter])
                parents.append(parent)
        return Tree.build(labels, parents)

    return [(list(tree.labels[1:]), tree) for tree in (sample_tree() for _ in range(count))]
