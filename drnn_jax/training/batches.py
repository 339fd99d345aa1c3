"""Plan batches from the seed, the epoch and the examples' sizes alone.

Every host derives the same plan, whatever its number of devices, and a resumed run needs to know only its step.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.batching import cut_into_batches
from drnn_jax.errors import InputError
from drnn_jax.hardware import available_cores
from drnn_jax.threads import map_in_threads


class PackedBatch(NamedTuple):
    """The number of examples in a batch, and the arrays of some or all of its equally shaped parts."""

    examples: int
    parts: list[PyTree]


class Batches:
    """Shuffled batches that are filled to a fixed capacity, so that each bucket of examples compiles one shape.

    Give them to `fit`, or iterate over them in a loop of your own. Each iteration yields the same `steps` packed
    batches, through all the epochs.

    Args:
        pack: `pack(indices, examples=..., **capacity)` turns some examples, perhaps none, into arrays whose shapes
            depend on the capacity alone. The capacity has a number for each name in `totals` and `longest`.
        totals: For each name, every example's size in something that adds up over a batch, such as nodes.
        longest: For each name, every example's size in something that is padded to the batch's largest.
        bucket: A number for each example. Only examples with the same number share a batch.
        version: For data that changes between epochs, a number from 0 up for each example. The epochs take the
            versions in turn, and the capacity suits version 0.
        size: How many examples of average size a batch holds. Buckets of larger examples hold fewer.
        epochs: The number of passes over the examples.
        seed: Decides the order.
        unit: What the progress bar calls an example.
        threads: The most threads that pack batches at once. With more than one, `pack` must be thread-safe.

    Attributes:
        steps: The number of batches in all the epochs.

    Example:
        >>> def pack(indices, examples, words):
        ...     return np.resize(indices, examples)
        >>> batches = Batches(pack, totals={"words": np.full(12, 5)}, size=4, epochs=2)
        >>> batches.steps, {batch.shape for batch in batches}
        (6, {(4,)})
    """

    def __init__(
        self,
        pack: Callable[..., PyTree],
        *,
        totals: Mapping[str, np.ndarray],
        longest: Mapping[str, np.ndarray] | None = None,
        bucket: np.ndarray | None = None,
        version: np.ndarray | None = None,
        size: int,
        epochs: int,
        seed: int = 0,
        unit: str = "examples",
        threads: int = 1,
    ) -> None:
        if min(size, epochs) < 1:
            raise InputError(f"`size` is {size} and `epochs` is {epochs}. Both must be at least 1.")
        self.pack = pack
        self.epochs = epochs
        self.seed = seed
        self.unit = unit
        self.threads = threads
        sizes = np.stack(list(totals.values()), axis=1)
        if not len(sizes):
            raise InputError("there is nothing to train on. Give at least one example.")
        # Each example has a row of sizes, whose first column is 1 and so counts the examples.
        self._sizes = np.pad(sizes, ((0, 0), (1, 0)), constant_values=1)
        self._names = ["examples", *totals]
        self._longest = dict(longest or {})
        _, self._bucket = np.unique(np.zeros(len(sizes)) if bucket is None else bucket, return_inverse=True)
        self._version = np.zeros(len(sizes), int) if version is None else version
        self._members = [np.flatnonzero(self._bucket == index) for index in range(self._bucket.max() + 1)]
        self._batch_capacity = [self._capacity_for(members, size) for members in self._members]
        self._part_capacities: dict[int, list[dict[str, int]]] = {}
        self.epoch_ends = np.cumsum([len(self.plan(epoch)) for epoch in range(epochs)]).tolist()
        self.steps: int = self.epoch_ends[-1]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[PyTree]:
        return (batch.parts[0] for batch in self.packed())

    def plan(self, epoch: int) -> list[np.ndarray]:
        """Return the examples of each of an epoch's batches."""
        rng = np.random.default_rng([self.seed, epoch])
        batches = []
        is_used = self._version == epoch % (self._version.max() + 1)
        for members, capacity in zip(self._members, self._batch_capacity, strict=True):
            batches += cut_into_batches(rng.permutation(members[is_used[members]]), self._sizes, capacity)
        return [batches[index] for index in rng.permutation(len(batches))]

    def packed(self, first_step: int = 0, parts: int = 1, wanted: slice = slice(None)) -> Iterator[PackedBatch]:
        """Yield each batch from `first_step` on. It is dealt into `parts`, of which the `wanted` are packed."""
        capacities = self.capacities(parts)

        def pack_parts(batch: np.ndarray) -> PackedBatch:
            capacity = capacities[self._bucket[batch[0]]]
            part_of = self._deal([batch], parts)
            packed = [self.pack(batch[part_of == part], **capacity) for part in range(parts)[wanted]]
            return PackedBatch(len(batch), packed)

        def remaining() -> Iterator[np.ndarray]:
            for epoch, end in enumerate(self.epoch_ends):
                if end > first_step:
                    yield from self.plan(epoch)[first_step - end :]

        return map_in_threads(pack_parts, remaining(), min(self.threads, available_cores()))

    def capacities(self, parts: int) -> list[dict[str, int]]:
        """Return, for each bucket, the capacity that holds any part of any of its batches."""
        if parts not in self._part_capacities:
            self._part_capacities[parts] = [
                dict(zip(self._names, np.maximum(totals, 1).tolist(), strict=True))
                | {name: max(int(sizes[members].max()), 1) for name, sizes in self._longest.items()}
                for totals, members in zip(self._largest_parts(parts), self._members, strict=True)
            ]
        return self._part_capacities[parts]

    def _capacity_for(self, members: np.ndarray, size: int) -> np.ndarray:
        """Return the capacity to which the batches of one bucket are filled."""
        version = self._version[members]
        sizes = self._sizes[members[version == version.min()]]
        mean = sizes.mean(axis=0)
        # A bucket whose examples are larger than the average has fewer of them in a batch.
        count = size * min(1, self._sizes[self._version == 0, 1].mean() / max(mean[1], 1))
        # The first total decides when a batch is full. The count and the others get slack, so that they seldom do.
        _, first_varies, *others_vary = sizes.std(axis=0) > 0
        slack = np.array([1.2 if first_varies else 1, 1, *np.where(others_vary, 1.06, 1)])
        # A batch must hold the bucket's largest example, and never needs to hold more than the whole bucket.
        capacity = np.minimum(np.ceil(count * mean * slack), sizes.sum(axis=0))
        return np.maximum(capacity, self._sizes[members].max(axis=0)).astype(int)

    def _largest_parts(self, parts: int) -> np.ndarray:
        if parts == 1:  # This does not depend on the seed, so a run with another seed finds its code compiled.
            return np.stack(self._batch_capacity)
        largest = np.ones_like(self._batch_capacity)
        for plan in map(self.plan, range(self.epochs)):
            # Number all the parts of the epoch, add up the sizes in each, and keep each bucket's largest sums.
            examples = np.concatenate(plan)
            batch_of = np.repeat(np.arange(len(plan)), [len(batch) for batch in plan])
            part_of = batch_of * parts + self._deal(plan, parts)
            sums = np.stack([np.bincount(part_of, column) for column in self._sizes[examples].T], axis=1).astype(int)
            np.maximum.at(largest, self._bucket[examples], sums[part_of])
        return largest

    def _deal(self, batches: list[np.ndarray], parts: int) -> np.ndarray:
        """Return a part for each example. Each batch is dealt largest first, back and forth, to even the parts out."""
        examples = np.concatenate(batches)
        if parts == 1:
            return np.zeros(len(examples), int)
        lengths = [len(batch) for batch in batches]
        batch_of = np.repeat(np.arange(len(batches)), lengths)
        batch_start = np.cumsum(lengths) - lengths
        order = np.lexsort((-self._sizes[examples, 1], batch_of))
        rank_in_batch = np.argsort(order) - batch_start[batch_of]
        turn = rank_in_batch % (2 * parts)
        return np.minimum(turn, 2 * parts - 1 - turn)
