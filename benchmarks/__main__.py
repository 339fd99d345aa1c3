"""`python -m benchmarks [BENCHMARK] [--data DIR] [--json]`."""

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

from benchmarks import kernels, release
from benchmarks.settings import Settings
from drnn_jax.diagnostics.timing import Rate
from drnn_jax.errors import InputError
from drnn_jax.hardware import TUNING_VARIABLE
from drnn_jax.runtime import tune_process

Benchmark = Literal[
    "all", "trees", "reorder", "encoder", "pretrained", "launches", "commands", "growth", "memory", "release"
]


def main(
    which: Positional[Benchmark] = "all",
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
    tf32: bool = True,
    torch_compile: FlagCreatePairsOff[bool] = False,
    plots: Path = Path("plots"),
    released: Path | None = None,
    rows: tuple[release.Row, ...] = (),
    scratch: Path | None = None,
) -> None:
    """Time training and search beside PyTorch. Several values of an option are swept, with one result for each.

    Args:
        which: `all` is both model families beside PyTorch. The others are the tree encoder beside PyTorch, a
            pretrained encoder beside transformers, the kernels that a GPU would launch, whole commands, sweeps of
            each size, the memory of a million records, and this checkout against another.
        data: The folder that holds atis/, reorder-de-en/, sst/ and zapier/. Without it, `trees`, `reorder`,
            `encoder` and `launches` generate data.
        json: Print one object for each setting: medians, and their ranges under "spread".
        backend: By default, the best that JAX finds.
        precision: Of our training steps.
        batch: Examples in a training batch, for every contender. By default, what training uses, and for trees also
            the fastest of each side.
        tile: Lanes in a tile of the recurrence. By default, what training uses.
        seconds: The least time of one sample.
        repeats: Samples of each contender.
        search: Time the searches, or the encoder's inference, as well as training.
        tf32: Let both libraries round the operands of float32 products to TF32 on a GPU.
        torch_compile: Also try each PyTorch baseline with its cells under torch.compile, and keep the faster form.
        plots: The folder for the plots of `growth`.
        released: The other checkout, for `release`.
        rows: What `release` measures. By default, everything.
        scratch: A folder in which `release` keeps its models and caches for the next run. By default none is kept.
    """
    if repeats < 1:
        raise InputError(f"--repeats is {repeats}. It must be at least 1.")
    if data is None and which in ("commands", "memory", "release"):
        raise InputError("--data is missing. Name the folder that holds atis/ and reorder-de-en/.")
    if backend:
        os.environ["JAX_PLATFORMS"] = backend
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The contenders share the card.
    show = _print_json if json else _print_table
    if which == "release":
        if data is None or released is None:
            raise InputError("--released is missing. Name the root of the checkout to compare with.")
        return show(release.run(data, released, rows, scratch, Settings(seconds=seconds, repeats=repeats)))
    against_pytorch = which in ("all", "trees", "reorder", "encoder", "pretrained")
    if against_pytorch:  # The baselines use one GPU, so both sides see only the first.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if which == "launches":
        kernels.configure_compiler()
        os.environ[TUNING_VARIABLE] = "accelerator"
        show = _print_json if json else _print_launches
    if which in ("all", "trees", "launches"):
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that compile times are real
    tune_process(device_per_core=against_pytorch)
    from drnn_jax.engines.jax.devices import describe

    context: dict[str, Any] = {"devices": describe(), "data": str(data or "generated")}
    if against_pytorch:
        from benchmarks.torch_runtime import set_tf32, torch_device

        set_tf32(tf32)
        context |= {"pytorch_device": torch_device(), "tf32": tf32 and torch_device() == "cuda"}
    for chosen in product(precision, batch or [None], tile or [None]):
        settings = Settings(*chosen, seconds, repeats, search, plots, torch_compile)
        results: dict[str, Any] = {}
        for name in ("trees", "reorder") if which == "all" else (which,):
            results |= import_module(f"benchmarks.{name}").run(data, settings)
        show(context | {"precision": settings.precision} | results)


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


def _print_launches(results: dict[str, Any]) -> None:
    table = Table("program", "kernels", "real lanes", "temporary MB", "seconds to compile", box=None)
    for name, program in results.items():
        if not isinstance(program, dict):
            continue
        costs = f"{program['lane_share']:.0%}", f"{program['temporary_mb']:,.0f}", f"{program['compile_seconds']:.1f}"
        table.add_row(name, f"{program['kernels']:,}", *costs, style="bold")
        for loop in program["loops"]:
            table.add_row(f"  {loop['name']}", f"{loop['turns']} x {loop['kernels_per_turn']}")
    Console().print(table)
    print(
        f"Around a step that computes nothing, the main thread works for {results['main_thread_ms_per_step']:.2f} ms. "
        f"With packing, a step takes {results['wall_ms_per_step']:.1f} ms. Transfers: {results['transfers_per_step']}."
    )


if __name__ == "__main__":
    try:
        tyro.cli(main, prog="python -m benchmarks")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
