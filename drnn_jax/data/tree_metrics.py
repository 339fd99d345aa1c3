"""Score predicted trees by exact match, and by node and edge retrieval as described in the paper's section 4.1."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from statistics import fmean

from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError


def score_trees(
    gold: Sequence[Tree | None],
    predicted: Sequence[Tree | None],
    unordered: Collection[str] = (),
    ignore_root: bool = False,
) -> dict[str, float]:
    """Compare predicted trees with gold ones.

    Node scores compare bags of labels, and edge scores bags of (parent label, child label). F1 combines the mean
    precision and the mean recall over trees. Two empty bags agree fully, and one empty bag scores zero.

    Args:
        gold: The correct trees. None is a missing tree, whose bags are empty.
        predicted: One tree, or None, for each gold tree.
        unordered: Labels whose children may come in any order in an exact match.
        ignore_root: Leave the root and its edges out of the bags.

    Returns:
        Percentages under the keys `exact`, `node_precision`, `node_recall`, `node_f1`, `edge_precision`,
        `edge_recall` and `edge_f1`.

    >>> scores = score_trees([Tree.node("f", "a", "b")], [Tree.node("f", "a")])
    >>> scores["exact"], round(scores["node_f1"]), round(scores["edge_f1"])
    (0.0, 80, 67)
    """
    if len(gold) != len(predicted):
        raise InputError(f"there are {len(gold)} gold trees but {len(predicted)} predictions. Give one for each.")
    if not gold:
        raise InputError("there are no trees to score. Give at least one.")
    pairs = list(zip(gold, predicted, strict=True))
    scores = {"exact": 100 * fmean(is_exact_match(expected, found, unordered) for expected, found in pairs)}
    for kind, bag in (("node", _node_bag), ("edge", _edge_bag)):
        bags = [(bag(expected, ignore_root), bag(found, ignore_root)) for expected, found in pairs]
        precision = 100 * fmean(_overlap(found, expected) for expected, found in bags)
        recall = 100 * fmean(_overlap(expected, found) for expected, found in bags)
        f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
        scores |= {f"{kind}_precision": precision, f"{kind}_recall": recall, f"{kind}_f1": f1}
    return scores


def is_exact_match(gold: Tree | None, predicted: Tree | None, unordered: Collection[str]) -> bool:
    """Return whether two trees are equal, apart from the order of the children of `unordered` labels."""
    if gold is None or predicted is None:
        return gold is predicted
    if (gold.positions is None) != (predicted.positions is None):  # Word order counts only if both trees have one.
        gold = Tree(gold.labels, gold.parents)
        predicted = Tree(predicted.labels, predicted.parents)
    return gold.sorted(unordered) == predicted.sorted(unordered)


def _node_bag(tree: Tree | None, ignore_root: bool) -> Counter[Hashable]:
    return Counter(tree.labels[ignore_root:] if tree else ())


def _edge_bag(tree: Tree | None, ignore_root: bool) -> Counter[Hashable]:
    if tree is None:
        return Counter()
    nodes = zip(tree.labels[1:], tree.parents[1:], strict=True)
    return Counter((tree.labels[parent], label) for label, parent in nodes if parent or not ignore_root)


def _overlap(bag: Counter[Hashable], other: Counter[Hashable]) -> float:
    """Return the fraction of `bag` that is also in `other`."""
    return (bag & other).total() / bag.total() if bag else float(not other)
