"""Every choice that depends on the kind of device.

A CPU pays for padding and for memory traffic, so it gets narrow tiles and skips work that is only padding. An
accelerator pays for each kernel launch and each wait for the host, so it gets wide tiles and fixed control flow.
Both tunings compute the same results up to rounding, and either one runs on any device.
"""

import os
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from drnn_jax.errors import InputError
from drnn_jax.extras import has_jax

TUNING_VARIABLE = "DRNN_TUNING"
NO_GPU = "JAX_PLATFORMS asks for a GPU, but JAX sees none. Run this on a machine that has one, or unset it."
_MOST_SEARCH_THREADS = 8  # Each holds the tables of one batch, and more could not be fed.


@dataclass(frozen=True)
class Tuning:
    """The settings that suit one kind of device.

    A tile is the set of items that one step of a recurrence computes, and a lane is one place in a tile.

    Attributes:
        name: The value of `DRNN_TUNING` that selects these settings.
        skip_padding: Whether loops and branches may depend on the data, in order to skip work that is only padding.
            On a GPU, each such decision is a round trip to the host.
        merge_kernels: Whether to join independent work into one operation, such as both directions of a recurrence.
            That saves launches, but copies the operands.
        unroll: The steps of a recurrence in one turn of its loop. XLA fuses operations across them.
        tree_tile_limits: The fewest and the most lanes in a tile of the tree model. None makes the tiles as few
            as can be kept half full.
        order_tile: The lanes in a tile of the reordering models, or None for the fewest steps.
        max_batch: The largest default batch for training the tree model.
        min_steps_per_epoch: The default batch grows only as far as an epoch keeps this many steps.
        search_sentences: The most sentences in one batch of a tree search.
        search_nodes: The most nodes whose states one batch of a tree search keeps.
        search_words: The most words, over all hypotheses, in one batch of a reordering search.
        trees_per_lane: The trees in a batch for each node that a greedy search labels at once.
        packing_threads: The most threads that pack training batches. On a CPU they would compete with the training.
        thread_per_core: Whether a search runs a batch on each core of the host, instead of one on each device. Its
            steps are too small for XLA to divide among cores.
    """

    name: str
    skip_padding: bool
    merge_kernels: bool
    unroll: int
    tree_tile_limits: tuple[int, int] | None
    order_tile: int | None
    max_batch: int
    min_steps_per_epoch: int
    search_sentences: int
    search_nodes: int
    search_words: int
    trees_per_lane: int
    packing_threads: int
    thread_per_core: bool

    def tree_tile(self, trees: int) -> int | None:
        """Return the tile width for a device's batch that has room for this many trees."""
        if self.tree_tile_limits is None:
            return None
        narrowest, widest = self.tree_tile_limits
        power_of_two = 1 << max(trees * 5 // 16 - 1, 0).bit_length()
        return min(max(power_of_two, narrowest), widest)

    def wavefront_tile(self, trees: int) -> int:
        """Return how many nodes a greedy search labels at once, in a batch of this many trees."""
        return max(trees // self.trees_per_lane, 16)

    def search_replicas(self, devices: int) -> tuple[int, int]:
        """Return how many of the local devices a search uses, and how many threads give them batches."""
        # With two threads, an accelerator computes one batch while the results of another are fetched.
        return (1, min(available_cores(), _MOST_SEARCH_THREADS)) if self.thread_per_core else (devices, 2)

    def tree_batch(self, examples: int) -> int:
        """Return the default number of trees in a training batch, for a data set of this size."""
        return min(max(examples // self.min_steps_per_epoch, 20), self.max_batch)


CPU = Tuning(
    name="cpu",
    skip_padding=True,
    merge_kernels=False,
    unroll=1,
    tree_tile_limits=(16, 256),
    order_tile=32,
    max_batch=64,
    min_steps_per_epoch=500,
    search_sentences=512,
    search_nodes=1 << 16,
    search_words=1 << 14,
    trees_per_lane=8,
    packing_threads=1,
    thread_per_core=True,
)
ACCELERATOR = Tuning(
    name="accelerator",
    skip_padding=False,
    merge_kernels=True,
    unroll=4,
    tree_tile_limits=None,
    order_tile=None,
    max_batch=1024,
    min_steps_per_epoch=250,
    search_sentences=2048,
    search_nodes=1 << 20,
    search_words=1 << 18,
    trees_per_lane=1,
    packing_threads=8,
    thread_per_core=False,
)
TUNINGS = {tuning.name: tuning for tuning in (CPU, ACCELERATOR)}


def select_tuning() -> Tuning:
    """Return the tuning that `DRNN_TUNING` names or, if it is unset, the one for JAX's default back end."""
    name = os.environ.get(TUNING_VARIABLE)
    if not name:
        return CPU if _default_backend() == "cpu" else ACCELERATOR
    if name not in TUNINGS:
        raise InputError(f"{TUNING_VARIABLE} is {name!r}. Set it to cpu or accelerator, or unset it.")
    return TUNINGS[name]


@cache
def has_accelerator() -> bool:
    """Return whether JAX computes on a GPU or a TPU. This imports JAX only if a plugin for one is installed."""
    has_plugin = has_jax() and (find_spec("jax_plugins") or find_spec("libtpu"))
    if not has_plugin or os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    return _default_backend() != "cpu"


def _default_backend() -> str:
    import jax

    try:
        return jax.default_backend()
    except AssertionError:  # JAX skips CUDA where it sees no card, and then asserts that some back end has started.
        raise InputError(NO_GPU) from None


def available_cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
