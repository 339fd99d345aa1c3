"""Search for the trees of many sentences, in batches of few shapes, on every device."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.arrays import round_up
from drnn_jax.decoder.config import Search
from drnn_jax.decoder.encoder import Sentences
from drnn_jax.decoder.examples import Examples
from drnn_jax.decoder.model import Ensemble, TreeModel
from drnn_jax.decoder.search.beam import beam_trees
from drnn_jax.decoder.search.expansion import Decoded, Rescore
from drnn_jax.decoder.search.wavefront import greedy_trees, sample_trees
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.training.devices import DataParallel
from drnn_jax.trees.forest import NO_TREE

_USUAL_LENGTH = 64  # sentences up to this length share one compiled shape
_MOST_NODES = 1 << 29  # in one search, which numbers them and their children in 32 bits


def default_node_limit(nodes: int, length: int) -> int:
    """A node limit for sentences padded to `length`, from a model that has seen trees of so many `nodes`."""
    return max(nodes, length, _USUAL_LENGTH) * 5 // 4


def search_all(
    module: TreeModel | Ensemble,
    params: PyTree,
    examples: Examples,
    search: Search,
    *,
    usual: int,
    largest: int,
    rescore: Rescore | None = None,
    first: int = 0,
) -> Iterator[tuple[np.ndarray, list[Decoded]]]:
    """Which examples each batch holds, and its results. `first` numbers the first example, and keys its samples.

    A search's memory grows with its node limit. So it first makes room for trees of the `usual` size, and an example
    that fills it comes again in a later batch, with room for the `largest`. That does not serve the best of several
    samples, where a small tree would beat those that were cut short.
    """
    tuning = select_tuning()
    module = module.clone(tuning=tuning)
    for length, indices in _length_classes(examples.lengths):
        modest, limit = default_node_limit(usual, length), search.max_nodes or default_node_limit(largest, length)
        for max_nodes in (modest, limit) if limit > 2 * modest and search.samples < 2 else (limit,):
            capacity = _capacity(len(indices), length, max_nodes * search.beam, tuning)
            groups, room = list(_fill(indices, examples.lengths, capacity)), capacity["examples"]
            pack = partial(examples.pack_sentences, tile=tuning.tree_tile(room // 2), **capacity)
            batches = ((pack(group), np.resize(first + group, room).astype(np.int32)) for group in groups)
            results, full = _searcher(module, search, rescore, max_nodes)(params, batches), [indices[:0]]
            for group, ranked in zip(groups, results, strict=True):
                last_nodes = [decoded.forest.tree[max_nodes - 1 :: max_nodes] for decoded in ranked]
                full.append(group[(np.array(last_nodes)[:, : len(group)] != NO_TREE).any(0)])
                yield group, ranked
            indices = np.concatenate(full)


def search_batch(
    module: TreeModel | Ensemble,
    search: Search,
    rescore: Rescore | None,
    max_nodes: int,
    params: PyTree,
    inputs: tuple[Sentences, Any],
) -> list[Decoded]:
    """The trees of one batch, best first. `inputs` holds the sentences and the numbers that key their samples."""
    sentences, record = inputs
    if len(record) * search.beam * max_nodes > _MOST_NODES:
        raise InputError(f"{search.beam:,} trees of {max_nodes:,} nodes are too many. Lower --beam or --max-nodes.")
    stepper = module.stepper(params, sentences)
    limits: dict[str, Any] = {"max_nodes": max_nodes, "max_depth": search.max_depth, "rescore": rescore}
    if search.beam > 1:
        return beam_trees(stepper, search.beam, n_best=search.n_best, **limits)
    limits["tile"] = max(stepper.trees // 2, 16)
    if not search.samples:
        return [greedy_trees(stepper, **limits)]
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(search.seed), record)
    return [sample_trees(stepper, keys, temperature=search.temperature, best_of=search.samples, **limits)]


@lru_cache(maxsize=32)
def _searcher(*settings: Any) -> DataParallel:
    return DataParallel(partial(search_batch, *settings))


def _length_classes(lengths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each padded length with its sentences, shortest first. Empty sentences are in none."""
    order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    while len(order):
        length = round_up(lengths[order[0]], _USUAL_LENGTH)
        count = np.searchsorted(lengths[order], length, "right")
        if length == _USUAL_LENGTH:  # padding costs a little, but compiling costs as much as 20,000 sentences
            length = max(-(-int(lengths[order[count - 1]]) // 16) * 16, 32)
        yield length, order[:count]
        order = order[count:]


def _capacity(sentences: int, length: int, nodes: int, tuning: Tuning) -> dict[str, int]:
    """Room for enough sentences to fill the tiles, but few enough that `nodes` states for each stay small."""
    most, states = tuning.search_sentences, tuning.search_nodes
    most = most if sentences > 512 else most // 4  # a few sentences should not pay for a wide batch
    room = min(most, max(states // nodes, 1))
    return {
        "examples": room,
        "words": max(room * (14 if length <= _USUAL_LENGTH else length * 3 // 4), length),
        "length": length,
    }


def _fill(indices: np.ndarray, lengths: np.ndarray, capacity: dict[str, int]) -> Iterator[np.ndarray]:
    """`indices`, cut into batches that `capacity` holds."""
    while len(indices):
        fits = np.searchsorted(np.cumsum(lengths[indices[: capacity["examples"]]]), capacity["words"], "right")
        yield indices[:fits]
        indices = indices[fits:]
