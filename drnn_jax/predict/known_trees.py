"""Put names to what an engine says about the nodes of a known tree."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from drnn_jax.data.inspection import Inspection
from drnn_jax.data.topology import OPEN, STOP
from drnn_jax.data.tree import Tree
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.counts import copy_names
from drnn_jax.predict.predictions import NodeScore

if TYPE_CHECKING:
    from drnn_jax.engines.jax.teacher_forcing import NodeTerms, NodeViews

_RESERVED_NAMES: dict[str | int, str] = {STOP: "<stop>", OPEN: "<open>"}


def node_scores(codec: TreeCodec, tree: Tree, terms: "NodeTerms") -> list[NodeScore]:
    """Return the terms of a tree's log-probability."""
    names = map(_name, codec.unfold(tree).labels)
    scores = list(map(NodeScore, names, terms.label.tolist(), terms.topology.tolist()))
    for score, node in zip(scores, codec.written_nodes(tree), strict=True):
        score.node = node
    return scores


def inspection(codec: TreeCodec, words: Sequence[str], tree: Tree, views: "NodeViews") -> Inspection:
    """Return each node's attention, its label's probability, and the likeliest other labels."""
    copies = copy_names(words, codec.config)
    # A JSON model's position, such as @3, is shown with its word.
    with_words = {name: f"{name} {word}" for name, word in zip(copies, words, strict=True) if name != word}

    def shown(label: str | int) -> str:
        name = _name(label)
        return with_words.get(name, name)

    def shown_number(number: int) -> str:
        position = number - len(codec.labels)
        return shown(copies[position]) if position >= 0 else _name(codec.label_names[number])

    others = [
        [(shown_number(label), chance) for label, chance in zip(labels, chances, strict=True) if chance > 0]
        for labels, chances in zip(views.other_labels.tolist(), views.other_probabilities.tolist(), strict=True)
    ]
    nodes = codec.unfold(tree)
    written = Tree(list(map(shown, nodes.labels)), nodes.parents)
    attention = None if views.attention is None else np.asarray(views.attention)[:, : len(words)]
    return Inspection(tuple(words), written, np.asarray(views.probability), attention, others)


def _name(label: str | int) -> str:
    return _RESERVED_NAMES.get(label, str(label))
