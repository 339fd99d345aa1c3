"""Run a trained model over known trees, and return what it says about each node."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.data.inspection import Inspection
from drnn_jax.data.topology import OPEN, STOP
from drnn_jax.data.tree import Tree
from drnn_jax.engines.jax.devices import DataParallel
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.decoder.model import Ensemble, TreeModel
from drnn_jax.predict.codec import Pair, TreeCodec
from drnn_jax.predict.counts import copy_names
from drnn_jax.predict.predictions import NodeScore
from drnn_jax.training.recipes.tree_batches import plan_batches

_RESERVED_NAMES: dict[str | int, str] = {STOP: "<stop>", OPEN: "<open>"}


def node_scores(codec: TreeCodec, params: PyTree, pairs: Sequence[Pair]) -> list[list[NodeScore]]:
    """Return the terms of each tree's log-probability."""
    scores = []
    results = _run(_compiled_likelihood(codec.model(), select_tuning()), codec, params, pairs)
    for (_, tree), columns in zip(pairs, results, strict=True):
        terms = zip(map(_name, codec.unfold(tree).labels), *(own.tolist() for own in columns), strict=True)
        scores.append([NodeScore(*own) for own in terms])
        for score, node in zip(scores[-1], codec.written_nodes(tree), strict=True):
            score.node = node
    return scores


def inspections(codec: TreeCodec, params: PyTree, pairs: Sequence[Pair], alternatives: int) -> list[Inspection]:
    """Return each node's attention, its label's probability, and the likeliest other labels."""
    found, vocabulary = [], [_name(label) for label in codec.label_names.tolist()]
    results = _run(_compiled_inspection(codec.model(), select_tuning(), alternatives), codec, params, pairs)
    for (sentence, tree), (own, chances, labels, attention) in zip(pairs, results, strict=True):
        words, nodes = codec.normalise(sentence), codec.unfold(tree)
        copies = copy_names(words, codec.config)
        # A JSON model's position, such as @3, is shown with its word.
        shown = {name: f"{name} {word}" for name, word in zip(copies, words, strict=True) if name != word}
        names = [*vocabulary, *(shown.get(name, name) for name in copies)]
        others = [
            [(names[label], chance) for label, chance in zip(*row, strict=True) if chance > 0]
            for row in zip(labels.tolist(), chances.tolist(), strict=True)
        ]
        written = Tree([shown.get(name, name) for name in map(_name, nodes.labels)], nodes.parents)
        weights = None if attention is None else attention[:, : len(words)]
        found.append(Inspection(tuple(words), written, own, weights, others))
    return found


def _name(label: str | int) -> str:
    return _RESERVED_NAMES.get(label, str(label))


def _run(compiled: DataParallel, codec: TreeCodec, params: PyTree, pairs: Sequence[Pair]) -> list[Any]:
    """Return each pair's rows of a function that gives arrays with a row for each node of a batch."""
    if not pairs:
        return []
    examples, results = codec.examples(pairs), dict[int, Any]()
    batches = plan_batches(examples, size=64, epochs=1, seed=0, tile=None)
    for indices, (_, packed) in zip(batches.plan(0), batches.packed(), strict=True):
        columns, ends = next(compiled(params, packed)), np.cumsum(examples.trees.sizes[indices])
        for index, start, end in zip(indices, [0, *ends], ends, strict=False):
            results[index] = [None if column is None else column[start:end] for column in columns]
    return [results[index] for index in range(len(pairs))]


@lru_cache(maxsize=8)
def _compiled_likelihood(module: TreeModel, tuning: Tuning) -> DataParallel:
    def score(params: PyTree, batch: Any) -> tuple[Array, Array]:
        terms: Any = module.clone(tuning=tuning).apply(params, *batch)
        return terms.label, terms.topology

    return DataParallel(score)


@lru_cache(maxsize=8)
def _compiled_inspection(module: TreeModel, tuning: Tuning, alternatives: int) -> DataParallel:
    def inspect(params: PyTree, batch: Any) -> tuple[Array, Array, Array, Array | None]:
        sown = module.clone(tuning=tuning).apply(params, *batch, mutable="intermediates")[1]["intermediates"]["decoder"]
        if isinstance(module, Ensemble):
            sown = jax.tree.map(lambda each: each.mean(0), sown)
        (labels,), (attention,) = sown["labels"], sown["weights"]
        is_own = jax.nn.one_hot(batch[1].label, labels.shape[1])
        chances, others = jax.lax.top_k(labels * (1 - is_own), min(alternatives, labels.shape[1]))
        return (labels * is_own).sum(1), chances, others, attention

    return DataParallel(inspect)
