"""Time pieces of work in alternation, so that a noisy machine treats them alike. This module imports no JAX."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Work = Callable[[], float]
"""A function that does some work, waits for it to finish, and returns how much it was."""


class Rate(NamedTuple):
    """The median of some samples, with their range."""

    median: float
    low: float
    high: float
    samples: tuple[float, ...]

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Rate":
        return cls(statistics.median(samples), min(samples), max(samples), tuple(samples))


def measure_rates(contenders: Mapping[str, Work], seconds: float, repeats: int) -> dict[str, Rate]:
    """Return the work per second of each contender.

    Each is called once to warm up. They then take turns for `repeats` rounds, and a turn lasts at least `seconds`.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    for _ in range(repeats):
        for name, work in contenders.items():
            start = time.perf_counter()
            done = work()
            while time.perf_counter() - start < seconds:
                done += work()
            samples[name].append(done / (time.perf_counter() - start))
    return {name: Rate.of(rates) for name, rates in samples.items()}


def ratio(ours: Rate, theirs: Rate) -> Rate:
    """Divide each sample by the other's sample from the same round."""
    return Rate.of([a / b for a, b in zip(ours.samples, theirs.samples, strict=True)])


def elapsed_seconds(work: Callable[[], object]) -> float:
    """Return how long one call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compile_seconds(work: Callable[[], object]) -> float:
    """Return how much longer the first call takes than the second, which is the time to trace and compile."""
    return max(elapsed_seconds(work) - elapsed_seconds(work), 0.0)
