"""Batch sentence-tree pairs for training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.nn.packing.examples import Examples
from drnn_jax.predict.codec import Pair, TreeCodec
from drnn_jax.training.batches import Batches
from drnn_jax.training.recipes.node_values import NodeArrays, NodeOrder, NodeValues


def tree_batches(
    codec: TreeCodec,
    pairs: Sequence[Pair | Tree],
    *,
    size: int = 20,
    epochs: int = 1,
    seed: int = 0,
    tile: int | None = None,
    node_values: NodeValues | None = None,
    node_order: NodeOrder | None = None,
) -> Batches:
    """Plan the batches of a training run, for `fit` or for a loop of your own.

    Args:
        codec: The vocabularies.
        pairs: Sentences with their trees. A tree alone gets an empty sentence.
        size: The number of trees of average size in a batch.
        epochs: The number of passes over the pairs.
        seed: Decides the order.
        tile: The lanes in a tile of the recurrence. By default they suit the device and its part of the batch.
        node_values: Your own targets or features for the trees' nodes, as for `pack_node_values`.
        node_order: As for `pack_node_values`.

    Returns:
        Batches of `(sentences, forest)`, or with `node_values` of `(sentences, forest, values)`.

    Example:
        >>> from drnn_jax import synthetic_pairs
        >>> pairs = synthetic_pairs(1) * 40
        >>> tree_batches(TreeCodec.fit(pairs), pairs, size=10, epochs=3).steps
        12
    """
    values = None if node_values is None else NodeArrays.of(codec, pairs, node_values, node_order)
    return plan_batches(codec.examples(pairs), size=size, epochs=epochs, seed=seed, tile=tile, values=values)


def plan_batches(
    examples: Examples,
    *,
    size: int,
    epochs: int,
    seed: int,
    tile: int | None,
    values: NodeArrays | None = None,
    versions: int = 1,
) -> Batches:
    """Plan batches of one shape. Only far longer sentences and far larger trees get shapes of their own.

    The examples may be several equally long `versions` of the data, one after another, which the epochs take in turn.
    """
    if not len(examples.trees.sizes):
        raise InputError("there is nothing to train on. Give at least one tree.")
    tuning = select_tuning()

    def pack(indices: np.ndarray, **capacity: int) -> Any:
        batch = examples.pack(indices, capacity, tile or tuning.tree_tile(capacity["examples"]))
        return batch if values is None else (*batch, values.pack(indices, capacity["nodes"]))

    longest = examples.longest
    if versions > 1:  # Runs with different seeds then mostly share their compiled code.
        longest["length"] = -(-longest["length"] // 8) * 8
    return Batches(
        pack,
        totals=examples.totals,
        longest=longest,
        bucket=examples.buckets(size),
        version=np.arange(versions).repeat(len(examples.trees.sizes) // versions),
        size=size,
        epochs=epochs,
        seed=seed,
        unit="trees",
        threads=tuning.packing_threads,
    )
