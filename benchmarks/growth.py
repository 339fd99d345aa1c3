"""How the time and memory of a training step grow with each of its sizes, on generated trees."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import matplotlib.figure
import numpy as np

from benchmarks.timing import Settings, race
from drnn_jax import Tree, TreeCodec, TreeConfig
from drnn_jax.tasks.tree_batches import default_tile

SHAPES: dict[str, Callable[[int], int]] = {  # a node's parent
    "chain": lambda node: node - 1,
    "star": lambda node: min(node - 1, 0),
    "bush": lambda node: (node - 1) // 3,
}


class Case(NamedTuple):
    trees: int = 20
    state: int = 128
    labels: int = 100
    nodes: int = 15
    words: int = 10
    shape: str = "bush"


# For each plot, the field that varies and its cases.
SWEEPS = {
    "trees in a batch": ("trees", [Case(trees=size) for size in (20, 128, 1024)]),
    "state size": ("state", [Case(state=size) for size in (32, 128, 512)]),
    "labels": ("labels", [Case(labels=size) for size in (100, 2000, 60_000)]),
    "words in a sentence": ("words", [Case(words=size) for size in (10, 50, 250)]),
    "nodes in one tree": ("nodes", [Case(1, nodes=n, shape=shape) for shape in SHAPES for n in (10, 1000, 10_000)]),
}


def run(plots: Path, settings: Settings) -> dict[str, Any]:
    """Milliseconds and megabytes for the loss and its gradient in each case. Each sweep's plot goes in `plots`."""
    plots.mkdir(parents=True, exist_ok=True)
    measured = {case: _measure(case, settings) for case in dict.fromkeys(c for _, cs in SWEEPS.values() for c in cs)}
    results = {}
    for title, (field, cases) in SWEEPS.items():
        for case in cases:
            name = "_".join([field, str(getattr(case, field)), *[case.shape] * (field == "nodes")])
            results[f"{name}_ms"], results[f"{name}_mb"] = measured[case]
        _plot(title, field, {case: measured[case] for case in cases}).savefig(plots / f"{field}.png", dpi=80)
    return results


def _pairs(case: Case, count: int) -> Iterator[tuple[list[str], Tree]]:
    rng, parents = np.random.default_rng(0), [SHAPES[case.shape](node) for node in range(case.nodes)]
    for _ in range(count):
        words, labels = rng.integers(500, size=case.words), rng.integers(case.labels, size=case.nodes)
        yield [f"w{word}" for word in words], Tree([f"l{label}" for label in labels], parents)


def _measure(case: Case, settings: Settings) -> tuple[float, float]:
    everything = [f"w{word}" for word in range(500)], Tree.node(*(f"l{label}" for label in range(case.labels)))
    codec = TreeCodec.fit([everything], replace(TreeConfig(), state_size=case.state))
    batch = codec.pack(list(_pairs(case, case.trees)), tile=settings.tile or default_tile(case.trees))
    model, key = codec.model(), jax.random.key(0)
    shapes = jax.eval_shape(model.init, key, *batch)
    arguments = jax.device_put((jax.tree.map(lambda leaf: np.full(leaf.shape, 0.01, np.float32), shapes), batch, key))
    step = jax.jit(jax.grad(model.loss, has_aux=True)).lower(*arguments).compile()
    rate = race({"step": lambda: bool(jax.block_until_ready(step(*arguments)))}, settings)["step"]
    memory: Any = step.memory_analysis()
    return 1e3 / rate.median, (
        memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    ) / 1e6


def _plot(title: str, field: str, measured: dict[Case, tuple[float, float]]) -> matplotlib.figure.Figure:
    figure = matplotlib.figure.Figure((8, 3), layout="constrained")
    for column, (axes, unit) in enumerate(zip(figure.subplots(1, 2), ("milliseconds", "megabytes"), strict=True)):
        for shape in dict.fromkeys(case.shape for case in measured):
            points = [(getattr(case, field), cost[column]) for case, cost in measured.items() if case.shape == shape]
            axes.loglog(*zip(*points, strict=True), marker="o", label=shape)
        axes.set(xlabel=title, ylabel=unit)
        if field == "nodes":
            axes.legend()
    return figure
