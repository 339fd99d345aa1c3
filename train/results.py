"""The records of finished runs, as tables and plots."""

import os
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Record:
    """What is known of one run. Times are by the clock, and include compiling."""

    set: str
    system: str
    seed: int
    settings: dict[str, Any]
    scores: dict[str, Any] | None = None  # None until the run has finished
    training_seconds: float = 0.0
    scoring_seconds: float = 0.0


@dataclass(frozen=True)
class Results:
    """The finished runs, and the folder for their plots, if these are to be saved."""

    records: Sequence[Record]
    folder: Path | None

    def systems(self, *sets: str) -> list[str]:
        """The systems that have a finished run on any of these sets, in the order of the plan."""
        return list(dict.fromkeys(record.system for record in self.records if record.set in sets))

    def values(self, set: str, system: str, score: str) -> list[Any]:
        """A score of each seed that has it. `minutes` is the time of training."""
        own = (record for record in self.records if (record.set, record.system) == (set, system))
        rows = ({"minutes": record.training_seconds / 60, **(record.scores or {})} for record in own)
        return [row[score] for row in rows if score in row]

    def cell(self, set: str, system: str, score: str, digits: int = 1) -> str:
        """A score's mean and standard deviation over the seeds."""
        return spread(self.values(set, system, score), digits)

    def seeds(self, set: str, system: str) -> int:
        return len(self.values(set, system, "minutes"))

    @contextmanager
    def plot(self, name: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.6, 3.4)) -> Iterator[Any]:
        """A grid of matplotlib axes, each of `size` inches, that is then saved as NAME.png."""
        from matplotlib.figure import Figure  # slow to import, and --help does not need it

        figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        grid = figure.subplots(rows, columns, squeeze=False)
        for axes in grid.flat:
            axes.spines[["top", "right"]].set_visible(False)
        yield grid
        if self.folder:
            draft = self.folder / f".{name}.{os.getpid()}"
            figure.savefig(draft, format="png", dpi=130)
            draft.replace(self.folder / f"{name}.png")


def grouped_bars(axes: Any, groups: Sequence[str], heights: Mapping[str, Sequence[float]]) -> None:
    """Draw a group of bars for each name in `groups`, with one bar in it for each system in `heights`."""
    width = 1 / (len(heights) + 2)
    for place, (system, own) in enumerate(heights.items()):
        offset = (place - (len(heights) - 1) / 2) * width
        axes.bar([group + offset for group in range(len(groups))], own, width, label=system)
    axes.set_xticks(range(len(groups)), groups)


def spread(values: Sequence[float], digits: int = 1) -> str:
    """The mean, and the standard deviation if there are several values."""
    if not values:
        return ""
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.{digits}f}{deviation}"


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table. A short row ends in empty cells."""
    lines = ([*row, *[""] * (len(header) - len(row))] for row in (header, ["---"] * len(header), *rows))
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)
