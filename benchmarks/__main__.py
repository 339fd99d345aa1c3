"""`python -m benchmarks [trees|reorder|commands|growth|memory] --data DIR [--json]`."""

import json as json_module
import os
import sys
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any, Literal

import tyro
from rich.console import Console
from rich.table import Table
from tyro.conf import FlagCreatePairsOff, Positional

from benchmarks.timing import Rate, Settings
from drnn_jax.errors import InputError
from drnn_jax.runtime import tune_process


def main(
    which: Positional[Literal["all", "trees", "reorder", "commands", "growth", "memory"]] = "all",
    *,
    data: Path | None = None,
    json: FlagCreatePairsOff[bool] = False,
    backend: Literal["cpu", "cuda", "tpu"] | None = None,
    precision: tuple[Literal["float32", "bfloat16"], ...] = ("float32",),
    batch: tuple[int, ...] = (),
    tile: tuple[int, ...] = (),
    seconds: float = 1.0,
    repeats: int = 5,
    search: bool = True,
    plots: Path = Path("plots"),
) -> None:
    """Time training and search beside PyTorch. Several values of an option are swept, with one result for each.

    Args:
        which: `all` is both model families beside PyTorch. The others are whole commands, sweeps of each size, and
            the memory of a million records.
        data: The folder that holds atis/ and reorder-de-en/. `growth` needs none.
        json: Print one object for each setting: medians, and their ranges under "spread".
        backend: By default, the best that JAX finds.
        precision: Of our training steps.
        batch: Examples in a training batch, for every contender. By default, what training uses, and for trees also
            the fastest of each side.
        tile: Lanes in a tile of the recurrence. By default, what training uses.
        seconds: The least time of one sample.
        repeats: Samples of each contender.
        search: Time the searches as well as training.
        plots: The folder for the plots of `growth`.
    """
    if data is None and which != "growth":
        raise InputError("--data is missing. Name the folder that holds atis/ and reorder-de-en/.")
    if backend:
        os.environ["JAX_PLATFORMS"] = backend
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card
    if which in ("all", "trees"):
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that compile times are real
    tune_process(device_per_core=which in ("all", "trees", "reorder"))
    from drnn_jax.training.devices import describe

    for chosen in product(precision, batch or [None], tile or [None]):
        results: dict[str, Any] = {"devices": describe(), "precision": chosen[0]}
        for name in ("trees", "reorder") if which == "all" else (which,):
            results = (
                import_module(f"benchmarks.{name}").run(data, Settings(*chosen, seconds, repeats, search, plots))
                | results
            )
        (_print_json if json else _print_table)(results)


def _print_json(results: dict[str, Any]) -> None:
    rates = {name: value for name, value in results.items() if isinstance(value, Rate)}
    spread = {name: [rate.low, rate.high] for name, rate in rates.items()}
    print(json_module.dumps(results | {name: rate.median for name, rate in rates.items()} | {"spread": spread}))


def _print_table(results: dict[str, Any]) -> None:
    def shown(value: Any) -> str:
        return f"{value:,.{0 if value >= 100 else 2}f}" if isinstance(value, float) else str(value)

    table = Table("measure", "median", "range", box=None)
    for name, value in results.items():
        cells = (value.median, f"{shown(value.low)} to {shown(value.high)}") if isinstance(value, Rate) else (value,)
        table.add_row(name, *map(shown, cells))
    Console().print(table)


if __name__ == "__main__":
    try:
        tyro.cli(main, prog="python -m benchmarks")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
