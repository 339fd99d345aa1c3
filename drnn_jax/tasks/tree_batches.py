"""How sentence-tree pairs are batched for training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drnn_jax.decoder.codec import Pair, TreeCodec
from drnn_jax.decoder.examples import Examples
from drnn_jax.hardware import select_tuning
from drnn_jax.training.batches import Batches


def tree_batches(
    codec: TreeCodec, pairs: Sequence[Pair], *, size: int = 20, epochs: int = 1, seed: int = 0, tile: int | None = None
) -> Batches:
    """Batches of `(sentences, forest)` for `fit`, each with about `size` trees."""
    return plan_batches(codec.examples(pairs), size=size, epochs=epochs, seed=seed, tile=tile)


def plan_batches(examples: Examples, *, size: int, epochs: int, seed: int, tile: int | None) -> Batches:
    """Batches of one shape, but for far longer sentences and far larger trees, which get shapes of their own."""
    usual_length = max(3 * np.quantile(examples.lengths, 0.9), 32)
    usual_nodes = max(size, 16) * np.quantile(examples.sizes, 0.9) / 2
    excess = np.maximum(np.maximum(examples.lengths / usual_length, examples.sizes / usual_nodes), 1)
    tuning = select_tuning()

    def pack(indices: np.ndarray, **capacity: int) -> Any:
        return examples.pack(indices, tile=tile or tuning.tree_tile(capacity["examples"]), **capacity)

    return Batches(
        pack,
        totals=examples.totals,
        longest=examples.longest,
        bucket=np.ceil(np.log2(excess) / 2),
        size=size,
        epochs=epochs,
        seed=seed,
        unit="trees",
        threads=tuning.packing_threads,
    )
