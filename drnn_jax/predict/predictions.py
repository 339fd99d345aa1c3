"""What a `Parser` and a `Reorderer` return. Callers unpack these tuples, so additions are attributes, not fields."""

from typing import NamedTuple

from drnn_jax.data.drawing import draw_svg
from drnn_jax.data.tree import Tree


class _PredictionFields(NamedTuple):
    tree: Tree
    score: float
    cut: bool
    blocked: bool


class Prediction(_PredictionFields):
    """A tree that a search found. It is a tuple of the first four attributes.

    Attributes:
        tree: The tree.
        score: The model's own log-probability of the tree.
        cut: Whether a limit left some of its nodes ungenerated.
        blocked: Whether some node had no outcome that was allowed. `Parser.predict` never returns such a tree.
        ranking_score: The number by which a beam's trees are sorted. It is `score` plus the constraint's scores, the
            length reward and the reranker's terms, less 1,000 for each flaw that puts a tree last.
        tagging_score: For a model with a tagger, the log-probability of the tags that the tree implies.

    Example:
        >>> tree, score, cut, blocked = found = Prediction(Tree.node("f"), -0.5, False, False)
        >>> found.ranking_score
        -0.5
    """

    tagging_score: float = 0.0

    @property
    def ranking_score(self) -> float:
        return vars(self).get("ranking_score", self.score)

    def ranked(self, ranking_score: float) -> "Prediction":
        """Set the ranking score, and return this prediction."""
        vars(self)["ranking_score"] = ranking_score
        return self

    def _repr_svg_(self) -> str:
        """Return the picture that a notebook shows: the tree under its score and its flags."""
        flags = ["cut short"] * bool(self.cut) + ["blocked"] * bool(self.blocked)
        return draw_svg([self.tree], [", ".join([f"log-probability {self.score:.2f}", *flags])])


class _NodeScoreFields(NamedTuple):
    label: str
    of_label: float
    of_topology: float


class NodeScore(_NodeScoreFields):
    """One node's terms of a tree's log-probability. It is a tuple of the first three attributes.

    Attributes:
        label: The node's label, or `<stop>` or `<open>` for a token that the topology adds.
        of_label: The log-probability of the label.
        of_topology: The log-probability of the node's bits.
        node: The node's index in the tree that was given, whatever order the decoder wrote it in. None for a token
            that the topology adds.

    Example:
        >>> label, of_label, of_topology = NodeScore("f", -0.5, -0.25)
        >>> of_label + of_topology
        -0.75
    """

    node: int | None = None


class ScoredOrder(NamedTuple):
    """One of a sentence's best orders.

    Attributes:
        order: The sentence's positions in their new order.
        score: The order's log-probability under the model.

    Example:
        >>> ScoredOrder([1, 0], -0.1).order
        [1, 0]
    """

    order: list[int]
    score: float
