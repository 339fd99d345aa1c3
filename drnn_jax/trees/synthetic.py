"""The random trees of Alvarez-Melis & Jaakkola (2017), appendix C.1, each with its labels as a string."""

from collections import deque
from string import ascii_uppercase

import numpy as np

from drnn_jax.trees.tree import NO_PARENT, Tree

ROOT = "ROOT"

_LETTERS = len(ascii_uppercase)
_NO_LETTER = _LETTERS  # the root as a parent, and the missing sibling before a first child
_CHILD_PRIOR, _SIBLING_PRIOR, _LABEL_PRIOR = (0.25, 1), (7, 2), 0.1
_DEPTH_DECAY, _WIDTH_DECAY = 0.6, 0.9


def synthetic_pairs(count: int, seed: int = 0) -> list[tuple[list[str], Tree]]:
    """Sentences with their trees. A tree is letters under `ROOT`, and its sentence is those letters breadth-first.

    The seed draws the grammar as well as the trees, so split one call's pairs into training and test data.

    >>> sentence, tree = synthetic_pairs(1)[0]
    >>> tree.labels == ("ROOT", *sentence)
    True
    """
    random = np.random.default_rng(seed)
    has_child = random.beta(*_CHILD_PRIOR, _LETTERS)
    has_sibling = random.beta(*_SIBLING_PRIOR, _LETTERS)
    letter_given = random.dirichlet(np.full(_LETTERS, _LABEL_PRIOR), (_LETTERS + 1, _LETTERS + 1))  # eq. 9

    def grow() -> Tree:
        labels, parents = [ROOT], [NO_PARENT]
        families = deque([(0, _NO_LETTER, 1)])  # a parent, its letter, and the depth of its children
        while families:
            parent, parent_letter, depth = families.popleft()
            letter, width = _NO_LETTER, 0
            while not width or random.random() < has_sibling[letter] * _WIDTH_DECAY**width:
                letter, width = int(random.choice(_LETTERS, p=letter_given[parent_letter, letter])), width + 1
                if random.random() < has_child[letter] * _DEPTH_DECAY**depth:
                    families.append((len(labels), letter, depth + 1))
                labels.append(ascii_uppercase[letter])
                parents.append(parent)
        return Tree(labels, parents)

    return [(list(tree.labels[1:]), tree) for tree in (grow() for _ in range(count))]
