"""Run a trained model over known trees, and return what it says about each node."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.arrays import resolve_capacity
from drnn_jax.engines.jax.devices import DataParallel
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.decoder.model import Ensemble, TreeModel
from drnn_jax.nn.packing.examples import Examples
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.packing.sentences import Sentences

_BATCH_TREES = 64


class NodeTerms(NamedTuple):
    """The log-probabilities of each node's label and of its bits."""

    label: BatchArray
    topology: BatchArray


class NodeViews(NamedTuple):
    """For each node: the probability of its label, the likeliest other labels with theirs, and its attention."""

    probability: BatchArray
    other_labels: BatchArray
    other_probabilities: BatchArray
    attention: BatchArray | None  # It may have columns past the sentence's end.


def likelihood(module: TreeModel, params: PyTree, examples: Examples) -> list[NodeTerms]:
    """Return the terms of each tree."""
    return _by_tree(_compiled_likelihood(module, select_tuning()), params, examples)


def inspect(module: TreeModel, params: PyTree, examples: Examples, alternatives: int) -> list[NodeViews]:
    """Return the views of each tree."""
    return _by_tree(_compiled_inspection(module, select_tuning(), alternatives), params, examples)


def _by_tree(compiled: DataParallel, params: PyTree, examples: Examples) -> list[Any]:
    """Run a function whose result is a record of arrays with a row for each node, and return each tree's rows."""
    sizes = examples.trees.sizes
    if not len(sizes):
        return []
    results: list[Any] = [None] * len(sizes)
    buckets = examples.buckets(_BATCH_TREES)
    for bucket in np.unique(buckets):
        # The batches of a bucket share one shape. Dealing its trees out largest first gives them similar sizes.
        members = np.flatnonzero(buckets == bucket)
        members = members[np.argsort(-sizes[members])]
        count = -(-len(members) // _BATCH_TREES)
        groups = [members[first::count] for first in range(count)]
        needs = examples.needed(groups)
        capacity = resolve_capacity(needs, None)
        tile = select_tuning().tree_tile(capacity["examples"])
        batches = (examples.pack(group, capacity, tile) for group in groups)
        for group, record in zip(groups, compiled(params, batches), strict=True):
            for index, end in zip(group, np.cumsum(sizes[group]), strict=True):
                nodes = slice(end - sizes[index], end)
                results[index] = record._make(None if column is None else column[nodes] for column in record)
    return results


@lru_cache(maxsize=8)
def _compiled_likelihood(module: TreeModel, tuning: Tuning) -> DataParallel:
    def score(params: PyTree, batch: tuple[Sentences, Forest]) -> NodeTerms:
        terms: Any = module.clone(tuning=tuning).apply(params, *batch)
        return NodeTerms(terms.label, terms.topology)

    return DataParallel(score)


@lru_cache(maxsize=8)
def _compiled_inspection(module: TreeModel, tuning: Tuning, alternatives: int) -> DataParallel:
    def look(params: PyTree, batch: tuple[Sentences, Forest]) -> NodeViews:
        sentences, forest = batch
        _, variables = module.clone(tuning=tuning).apply(params, sentences, forest, mutable="intermediates")
        sown = variables["intermediates"]["decoder"]
        if isinstance(module, Ensemble):
            sown = jax.tree.map(lambda members: members.mean(0), sown)
        (probabilities,) = sown["labels"]
        (attention,) = sown["weights"]
        labels = probabilities.shape[1]
        is_given = jax.nn.one_hot(forest.label, labels)
        other_probabilities, other_labels = jax.lax.top_k(probabilities * (1 - is_given), min(alternatives, labels))
        return NodeViews((probabilities * is_given).sum(1), other_labels, other_probabilities, attention)

    return DataParallel(look)
