"""Plan batches from the seed, the epoch and the examples' sizes alone.

Every host, with any number of devices, derives the same plan, and a resumed run needs only its step.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from drnn_jax.errors import InputError


class Batches:
    """Shuffled batches that are filled to a fixed capacity, so that each bucket of examples compiles one shape.

    Args:
        pack: `pack(indices, examples=..., **capacity)` turns some examples, perhaps none, into arrays whose shapes
            depend on the capacity alone. The capacity has a number for each name in `totals` and `longest`.
        totals: For each name, every example's size in something that adds up over a batch, such as nodes.
        longest: For each name, every example's size in something that is padded to the batch's largest.
        bucket: A number for each example. Only examples with the same number share a batch.
        size: How many examples of average size a batch holds. Buckets of larger examples hold fewer.
        epochs: Passes over the examples.
        seed: Decides the order.
        unit: What the progress bar calls an example.
    """

    def __init__(
        self,
        pack: Callable[..., Any],
        *,
        totals: Mapping[str, np.ndarray],
        longest: Mapping[str, np.ndarray] | None = None,
        bucket: np.ndarray | None = None,
        size: int,
        epochs: int,
        seed: int = 0,
        unit: str = "examples",
        threads: int = 1,
    ) -> None:
        self.pack, self.epochs, self.seed, self.unit = pack, epochs, seed, unit
        self.threads = threads
        self._names, self._longest = ["examples", *totals], dict(longest or {})
        sizes = np.stack(list(totals.values()), axis=1)
        if not len(sizes):
            raise InputError("there is nothing to train on. Give at least one example.")
        self._sizes = np.pad(sizes, ((0, 0), (1, 0)), constant_values=1)
        self._bucket = np.unique(np.zeros(len(sizes)) if bucket is None else bucket, return_inverse=True)[1]
        self._members = [np.flatnonzero(self._bucket == index) for index in range(self._bucket.max() + 1)]
        self._room = [self._room_for(members, size) for members in self._members]
        self.epoch_ends = np.cumsum([len(self.plan(epoch)) for epoch in range(epochs)]).tolist()
        self.steps: int = self.epoch_ends[-1]

    def plan(self, epoch: int) -> list[np.ndarray]:
        """The examples of each of an epoch's batches."""
        rng, batches = np.random.default_rng([self.seed, epoch]), []
        for members, room in zip(self._members, self._room, strict=True):
            members = rng.permutation(members)
            used = np.cumsum(np.pad(self._sizes[members], ((1, 0), (0, 0))), axis=0).T
            ends = np.min([np.searchsorted(u, u + r, "right") - 1 for u, r in zip(used, room, strict=True)], axis=0)
            start = 0
            while start < len(members):
                batches.append(members[start : ends[start]])
                start = ends[start]
        return [batches[index] for index in rng.permutation(len(batches))]

    def packed(self, first_step: int = 0, parts: int = 1, own: slice = slice(None)) -> Iterator[tuple[int, list[Any]]]:
        """From `first_step` on: how many examples a batch has, and the `own` of its `parts`, each packed alike."""
        capacities = self._capacities(parts)
        for epoch, end in enumerate(self.epoch_ends):
            plan = self.plan(epoch) if end > first_step else []
            for batch in plan[max(first_step - end + len(plan), 0) :]:
                capacity, part = capacities[self._bucket[batch[0]]], self._deal([batch], parts)
                yield len(batch), [self.pack(batch[part == index], **capacity) for index in range(parts)[own]]

    def _room_for(self, members: np.ndarray, size: int) -> np.ndarray:
        mean = self._sizes[members].mean(axis=0)
        count = size * min(1, self._sizes[:, 1].mean() / max(mean[1], 1))
        # The first total decides when a batch is full. The count and the others get slack, so that they seldom do.
        _, first_varies, *others_vary = self._sizes[members].std(axis=0) > 0
        slack = np.array([1.2 if first_varies else 1, 1, *np.where(others_vary, 1.06, 1)])
        return np.maximum(np.ceil(count * mean * slack), self._sizes[members].max(axis=0)).astype(int)

    def _deal(self, batches: list[np.ndarray], parts: int) -> np.ndarray:
        """A part for each example. Each batch is dealt largest first, back and forth, to even the parts out."""
        examples, lengths = np.concatenate(batches), [len(batch) for batch in batches]
        order = np.lexsort((-self._sizes[examples, 1], np.repeat(np.arange(len(batches)), lengths)))
        turn = (np.argsort(order) - np.repeat(np.cumsum(lengths) - lengths, lengths)) % (2 * parts)
        return np.minimum(turn, 2 * parts - 1 - turn)

    def _capacities(self, parts: int) -> list[dict[str, int]]:
        """For each bucket, the capacity that holds any part of any of its batches."""
        # One part needs just the room that batches are filled to, so other seeds find their code compiled.
        most = np.stack(self._room) if parts == 1 else np.ones_like(self._room)
        for plan in map(self.plan, range(self.epochs if parts > 1 else 0)):
            examples = np.concatenate(plan)
            part = np.repeat(np.arange(len(plan)), [len(batch) for batch in plan]) * parts + self._deal(plan, parts)
            used = np.stack([np.bincount(part, column) for column in self._sizes[examples].T], axis=1).astype(int)
            np.maximum.at(most, self._bucket[examples], used[part])
        return [
            dict(zip(self._names, np.maximum(totals, 1).tolist(), strict=True))
            | {name: max(int(sizes[members].max()), 1) for name, sizes in self._longest.items()}
            for totals, members in zip(most, self._members, strict=True)
        ]
