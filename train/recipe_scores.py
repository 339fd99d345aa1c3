"""The measures of the DRNN paper's section 4.2, on the trees of `train.recipes`."""

from collections.abc import Sequence
from statistics import fmean

import drnn_jax as drnn

CHANNELS, FUNCTIONS, ARGUMENTS, WORDS = 1, 2, 3, 4  # depths


def score_recipes(gold: Sequence[drnn.Tree], predicted: Sequence[drnn.Tree | None]) -> dict[str, float]:
    """In percent: `channel`, `function` and `productions`, and scores of `argument` and `word` nodes if there are any.

    The last are the F1 of mean precision and mean recall, over the recipes that have such nodes or were given some.
    """
    pairs = [(right, guess or drnn.Tree.node("")) for right, guess in zip(gold, predicted, strict=True)]
    scores = {
        "channel": 100 * fmean(_top(right, CHANNELS) == _top(guess, CHANNELS) for right, guess in pairs),
        "function": 100 * fmean(_top(right, FUNCTIONS) == _top(guess, FUNCTIONS) for right, guess in pairs),
        "productions": 100 * fmean(_f1(productions(right), productions(guess)) for right, guess in pairs),
    }
    for name, depth in (("argument", ARGUMENTS), ("word", WORDS)):
        levels = [[drnn.Tree.node("", *level(tree, depth)) for tree in pair] for pair in pairs]
        levels = [pair for pair in levels if max(map(len, pair)) > 1]
        if any(len(right) > 1 for right, _ in levels):
            found = drnn.score_trees([right for right, _ in levels], [guess for _, guess in levels], ignore_root=True)
            scores |= {f"{name} {measure}": found[f"node_{measure}"] for measure in ("precision", "recall", "f1")}
    return scores


def productions(tree: drnn.Tree) -> set[tuple[str, ...]]:
    """Each inner node with its children, in the recipe's code as Microsoft's corpus writes it. One is always right."""
    children = tree.children()
    labels = tree.labels
    found: set[tuple[str, ...]] = {("ROOT", "IF", "TRIGGER", "THEN", "ACTION")}
    for place, channel in enumerate(children[0]):
        found.add(("ACTION" if place else "TRIGGER", labels[channel], "FUNC"))
        for function in children[channel]:
            found.add(("FUNC", labels[function], "PARAMS"))
            heads = [("PARAMS", function), *((labels[argument], argument) for argument in children[function])]
            found |= {(head, *(labels[child] for child in children[node])) for head, node in heads if children[node]}
    return found


def level(tree: drnn.Tree, depth: int) -> list[str]:
    """The labels at one depth, from left to right."""
    return [label for label, own in zip(tree.labels, tree.depths(), strict=True) if own == depth]


def _top(tree: drnn.Tree, deepest: int) -> list[tuple[str, int]]:
    nodes = zip(tree.labels, tree.parents, tree.depths(), strict=True)
    return [(label, parent) for label, parent, depth in nodes if 0 < depth <= deepest]


def _f1(gold: set[tuple[str, ...]], predicted: set[tuple[str, ...]]) -> float:
    return 2 * len(gold & predicted) / (len(gold) + len(predicted))
