"""Time contenders against each other: interleaved, so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Settings:
    """What is measured, and for how long. `python -m benchmarks --help` describes each field."""

    precision: Literal["float32", "bfloat16"] = "float32"
    batch: int | None = None
    tile: int | None = None
    seconds: float = 1.0
    repeats: int = 5
    search: bool = True
    plots: Path = Path("plots")


class Rate(NamedTuple):
    """A median with its range."""

    median: float
    low: float
    high: float
    samples: tuple[float, ...]

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Rate":
        return cls(statistics.median(samples), min(samples), max(samples), tuple(samples))


def race(contenders: Mapping[str, Callable[[], float]], settings: Settings) -> dict[str, Rate]:
    """Work per second of each contender, which does some work, waits for it, and says how much it was."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    for _ in range(settings.repeats):
        for name, work in contenders.items():
            start, done = time.perf_counter(), 0.0
            while not done or time.perf_counter() - start < settings.seconds:
                done += work()
            samples[name].append(done / (time.perf_counter() - start))
    return {name: Rate.of(rates) for name, rates in samples.items()}


def ratio(ours: Rate, theirs: Rate) -> Rate:
    """The ratios of samples from the same round."""
    return Rate.of([a / b for a, b in zip(ours.samples, theirs.samples, strict=True)])
