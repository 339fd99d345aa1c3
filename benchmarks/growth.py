"""How time and memory grow with each size of a problem, on generated data and one device. Each sweep gets a plot."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

from benchmarks.settings import Settings
from drnn_jax import Parse, Tree, TreeCodec, TreeConfig, order_batches, tree_batches, untrained_reorderer
from drnn_jax.data.tree_config import Search
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.engines.jax.devices import SHARDED, StackedBatches, place
from drnn_jax.engines.jax.tree_search import search_batch
from drnn_jax.nn.reordering.search import beam_orders
from drnn_jax.training.config import Recipe
from drnn_jax.training.recipes.train_reorderer import training_loss

PARENT: dict[str, Callable[[int], int]] = {
    "chain": lambda node: node - 1,
    "star": lambda node: min(node - 1, 0),
    "bush": lambda node: (node - 1) // 3,
}


class Trees(NamedTuple):
    """A batch of like trees for the default model."""

    batch: int = 20
    state: int = 128
    labels: int = 100
    nodes: int = 15
    words: int = 10
    shape: str = "bush"


class Job(NamedTuple):
    """One call to time, and the bytes that XLA plans for it."""

    work: Callable[[], object]
    memory: int


Lines = dict[str, tuple[tuple[int, ...], Callable[[int], Job]]]
"""Each line of a plot: its sizes, and the job of each size."""


def run(data: object, settings: Settings) -> dict[str, Any]:
    """Milliseconds and megabytes of one call at each point. The points of a sweep take turns."""
    results: dict[str, float] = {}
    for name, (axis, lines) in _sweeps().items():
        points = {(line, size): job(size) for line, (sizes, job) in lines.items() for size in sizes}
        rates = settings.rates({f"{point}": partial(_once, job) for point, job in points.items()})
        measured = {point: (1e3 / rates[f"{point}"].median, job.memory / 1e6) for point, job in points.items()}
        _plot(settings.plots / f"growth-{name}.png", axis, measured)
        for (line, size), (time, memory) in measured.items():
            results |= {f"{name} {size}, {line}: ms": time, f"{name} {size}, {line}: MB": memory}
    return results


def _sweeps() -> dict[str, tuple[str, Lines]]:
    def trees(field: str, measure: Callable[[Trees], Job] = _training, **fixed: Any) -> Callable[[int], Job]:
        return lambda size: measure(Trees(**dict(fixed, **{field: size})))

    nodes = (10, 300, 10_000)
    words = (10, 50, 250)
    labels = (100, 3000, 60_000)
    shapes = {f"training, {shape}": (nodes, trees("nodes", batch=1, shape=shape)) for shape in PARENT}
    searches: dict[str, Callable[[Trees], Job]] = {"greedy": _search, "beam 5": partial(_search, beam=5)}
    orders: Lines = {
        f"training, {model}": (words, partial(_order_training, model)) for model in ("context", "fragment")
    }
    orders["beam 4, context"] = words, partial(_order_search, "context")
    return {
        "batch": ("trees in a batch", {"training": ((20, 128, 1024), trees("batch"))}),
        "state": ("state size", {"training": ((32, 128, 512), trees("state"))}),
        "labels": ("labels", {"training": (labels, trees("labels")), "greedy": (labels, trees("labels", _search))}),
        "nodes": (
            "nodes in one tree",
            shapes | {f"{name}, bush": (nodes, trees("nodes", search, batch=1)) for name, search in searches.items()},
        ),
        "words": (
            "words in a sentence",
            {"training": (words, trees("words")), "greedy": (words, trees("words", _search))},
        ),
        "reordering": ("words in a sentence", orders),
        "outlier": ("nodes in the largest tree", {"a usual batch": ((15, 10_000), partial(_training, Trees()))}),
    }


def _pairs(case: Trees) -> Iterator[tuple[list[str], Tree]]:
    random = np.random.default_rng(0)
    parents = [PARENT[case.shape](node) for node in range(case.nodes)]
    while True:
        labels = random.integers(case.labels, size=case.nodes)
        yield [f"w{n}" for n in random.integers(1000, size=case.words)], Tree([f"l{n}" for n in labels], parents)


def _model(case: Trees) -> tuple[TreeCodec, Any]:
    """A codec that knows every label and word, and parameters under which every tree grows to its limit."""
    everything = [f"w{n}" for n in range(1000)] * 2, Tree.node(*(f"l{n}" for n in range(case.labels)))
    codec = TreeCodec.fit([everything], TreeConfig(state_size=case.state))
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(codec.model().init, jax.random.key(0), *codec.pack([next(_pairs(Trees()))]))
    params = jax.tree.map(lambda leaf: random.normal(0, 0.05, leaf.shape).astype(np.float32), shapes)
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 20
    return codec, params


@cache
def _training(case: Trees, largest: int = 0) -> Job:
    """A step on a batch of the `case`, from data that may also hold one tree of the `largest` size."""
    codec, params = _model(case)
    pairs = [pair for pair, _ in zip(_pairs(case), range(case.batch * (100 if largest else 4)), strict=False)]
    pairs += [next(_pairs(Trees(nodes=largest)))] if largest else []
    batches = tree_batches(codec, pairs, size=case.batch)
    usual = next(batch for count, (batch,) in batches.packed() if count == case.batch)
    return _stepping(params, codec.model().loss, usual)


def _search(case: Trees, beam: int = 1) -> Job:
    codec, params = _model(case)
    sentences = codec.pack_sentences([words for (words, _), _ in zip(_pairs(case), range(case.batch), strict=False)])
    search = partial(search_batch, codec.model(), Search(beam), None, case.nodes)
    return _calling(search, params, (sentences, np.arange(case.batch)))


def _parses(words: int) -> list[Parse]:
    random = np.random.default_rng(0)
    columns = ([str(n) for n in row] for row in random.integers(20, size=(8, words)))
    return [Parse(row, row, row, [PARENT["bush"](word) for word in range(words)]) for row in columns]


def _order_training(model: str, words: int) -> Job:
    parses = _parses(words)
    reorderer = untrained_reorderer(jax.random.key(0, impl="unsafe_rbg"), parses, model=model)
    _, (batch,) = next(order_batches(reorderer, [(parse, range(words)) for parse in parses], size=8).packed())
    return _stepping(reorderer.params, training_loss(reorderer.module), batch)


def _order_search(model: str, words: int) -> Job:
    parses = _parses(words)
    reorderer = untrained_reorderer(jax.random.key(0, impl="unsafe_rbg"), parses, model=model)
    return _calling(
        lambda *inputs: beam_orders(reorderer.module.scorer(*inputs)), reorderer.params, reorderer.pack(parses)
    )


def _stepping(params: Any, loss: Any, batch: Any) -> Job:
    steps = TrainingSteps.from_recipe(params, loss, Recipe(), devices=1)
    placed = place(steps.mesh, SHARDED, StackedBatches.of([batch]))
    return Job(partial(steps.run, [(1, placed)]), _bytes(steps.compiled(placed)))


def _calling(function: Callable[..., Any], *inputs: Any) -> Job:
    inputs = jax.device_put(inputs)
    compiled = jax.jit(function).lower(*inputs).compile()
    return Job(lambda: jax.block_until_ready(compiled(*inputs)), _bytes(compiled))


def _bytes(compiled: Any) -> int:
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes


def _once(job: Job) -> int:
    job.work()
    return 1


def _plot(path: Path, axis: str, measured: dict[tuple[str, int], tuple[float, float]]) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    for column, (axes, unit) in enumerate(zip(figure.subplots(1, 2), ("ms a call", "MB"), strict=True)):
        for line in dict.fromkeys(line for line, _ in measured):
            sizes, values = np.array([(size, own[column]) for (name, size), own in measured.items() if name == line]).T
            axes.loglog(sizes, values, "o-", label=line)
        axes.set(xlabel=axis, ylabel=unit, ylim=(axes.get_ylim()[0] / 2, axes.get_ylim()[1] * 2))
        axes.axline((sizes[-1], values[-1]), (2 * sizes[-1], 2 * values[-1]), color="grey", ls=":", label="linear")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
