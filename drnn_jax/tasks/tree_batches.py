"""How sentence-tree pairs are batched for training."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from drnn_jax.arrays import round_up
from drnn_jax.decoder.codec import Pair, TreeCodec
from drnn_jax.decoder.examples import Examples
from drnn_jax.training.batches import Batches
from drnn_jax.training.devices import on_accelerator


def default_tile(batch: int) -> int:
    """Lanes in a tile. A CPU pays for every lane; an accelerator pays for every tile, so it gets whole levels."""
    return 4 * round_up(batch) if on_accelerator() else min(round_up(batch * 3 // 8, least=16), 64)


def tree_batches(codec: TreeCodec, pairs: Sequence[Pair], *, size: int = 20, epochs: int = 1, seed: int = 0) -> Batches:
    """Batches of `(sentences, forest)` for `fit`, each with about `size` trees."""
    return plan_batches(codec.examples(pairs), size=size, epochs=epochs, seed=seed, tile=default_tile(size))


def plan_batches(examples: Examples, *, size: int, epochs: int, seed: int, tile: int | None) -> Batches:
    """Batches of one shape, but for far longer sentences and far larger trees, which get shapes of their own."""
    usual_length = max(3 * np.quantile(examples.lengths, 0.9), 32)
    usual_nodes = max(size, 16) * np.quantile(examples.sizes, 0.9) / 2
    excess = np.maximum(np.maximum(examples.lengths / usual_length, examples.sizes / usual_nodes), 1)
    return Batches(
        partial(examples.pack, tile=tile),
        totals=examples.totals,
        longest=examples.longest,
        bucket=np.ceil(np.log2(excess) / 2),
        size=size,
        epochs=epochs,
        seed=seed,
        unit="trees",
    )
