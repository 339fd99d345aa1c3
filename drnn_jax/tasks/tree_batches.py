"""How sentence-tree pairs are batched, for training and for a search."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from drnn_jax.arrays import round_up
from drnn_jax.decoder.codec import Pair, TreeCodec
from drnn_jax.decoder.examples import Examples
from drnn_jax.training.batches import Batches
from drnn_jax.training.devices import on_accelerator

SHORTEST = 32
"""Sentences up to this length share one compiled shape."""


def default_tile(batch: int) -> int:
    """Lanes in a tile. A CPU pays for every lane; an accelerator pays for every tile, so it gets whole levels."""
    return 4 * round_up(batch) if on_accelerator() else round_up(batch * 3 // 4, least=16)


def tree_batches(codec: TreeCodec, pairs: Sequence[Pair], *, size: int = 20, epochs: int = 1, seed: int = 0) -> Batches:
    """Batches of `(sentences, forest)` for `fit`, each with about `size` trees."""
    return plan_batches(codec.examples(pairs), size=size, epochs=epochs, seed=seed, tile=default_tile(size))


def plan_batches(examples: Examples, *, size: int, epochs: int, seed: int, tile: int | None) -> Batches:
    """Batches of one shape, but for far longer sentences and far larger trees, which get shapes of their own."""
    usual_length = max(3 * np.quantile(examples.lengths, 0.9), SHORTEST)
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


def length_classes(lengths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each padded length with its sentences, shortest first. Empty sentences are in none."""
    order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    while len(order):
        # Attention costs as much for padding as for words, so enough short sentences repay a shape of their own.
        plenty = np.count_nonzero(lengths[order] <= SHORTEST // 2) >= 1000
        length = round_up(lengths[order[0]], SHORTEST // 2 if plenty else SHORTEST)
        count = np.searchsorted(lengths[order], length, "right")
        yield length, order[:count]
        order = order[count:]


def search_capacity(sentences: int, length: int, nodes: int) -> dict[str, int]:
    """Room for enough sentences to fill the tiles, but few enough that `nodes` states for each stay small."""
    most, states = (2048, 1 << 20) if on_accelerator() else (224, 1 << 15)
    most = most if sentences > 512 else most // 4  # a few sentences should not pay for a wide batch
    room = min(most, max(states // nodes, 1))
    return {"examples": room, "words": max(room * (4 + length * 3 // 8), length), "length": length}


def fill(indices: np.ndarray, lengths: np.ndarray, capacity: dict[str, int]) -> Iterator[np.ndarray]:
    """`indices`, cut into batches that `capacity` holds."""
    while len(indices):
        fits = np.searchsorted(np.cumsum(lengths[indices[: capacity["examples"]]]), capacity["words"], "right")
        yield indices[:fits]
        indices = indices[fits:]
