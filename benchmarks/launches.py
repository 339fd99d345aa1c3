"""The GPU kernels of the real training steps and searches, compiled for an H100 under the accelerator tuning.

Kernels that depend on each other run one after another, so for models this small their number limits a GPU's speed.
These are counts, and not times.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

import drnn_jax as drnn
from benchmarks.host import host_costs
from benchmarks.kernels import compile_for, count_loops, h100
from benchmarks.settings import Settings
from drnn_jax.diagnostics.data import atis_like_pairs
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.workloads import Workload, order_workload, train_briefly, tree_workload, untrained_parser
from drnn_jax.engines.interface import default_node_limit
from drnn_jax.engines.jax.devices import StackedBatches, make_mesh
from drnn_jax.engines.jax.order_search import search_batch
from drnn_jax.nn.decoder.stepper import WithFastPath
from drnn_jax.training.config import Recipe
from drnn_jax.training.optimizer import make_optimizer
from drnn_jax.training.step import Loss, State, make_step
from train.sentiment_model import Classifier, generated_treebank, read_treebank

_BATCH = 1024
_BEAM_BATCH = 512


class Lanes(NamedTuple):
    """How many lanes a loop steps over all its turns, and how many of them hold a real item."""

    real: int
    stepped: int


class Program(NamedTuple):
    """A jitted function with its arguments."""

    name: str
    function: Any
    arguments: tuple[Any, ...]
    lanes: Sequence[Lanes]
    search_turns: int | None = None  # The turns that a tree search takes on these arguments.


def run(data: Path | None, settings: Settings) -> dict[str, Any]:
    """Return the figures of each program, on the data sets in `data` or on generated ones."""
    device = h100()
    results = {}
    for programs in (_tree_programs, _encoder_programs, _reordering_programs):
        for program in programs(data, partial(_training_step, device, settings.precision)):
            results[program.name] = _measure(device, program)
    pairs = _atis(data)
    return results | host_costs(tree_workload(untrained_parser(pairs)[0], pairs), _BATCH)


def _atis(data: Path | None) -> list[Any]:
    return drnn.read_pairs(data / "atis" / "train.txt") if data else atis_like_pairs()


def _measure(device: Any, program: Program) -> dict[str, Any]:
    compiled = compile_for(device, program.function, *program.arguments)
    loops = count_loops(compiled.hlo, program.search_turns)
    real, stepped = np.sum(program.lanes, axis=0).tolist()
    return {
        "kernels": sum(loop.turns * loop.kernels_per_turn for loop in loops),
        "search_turns": program.search_turns,
        "lane_share": real / stepped,
        "temporary_mb": compiled.temporary_bytes / 1e6,
        "compile_seconds": compiled.seconds,
        "loops": [loop._asdict() for loop in loops],
    }


def _tree_programs(data: Path | None, training_step: Callable[..., Any]) -> Iterator[Program]:
    pairs = _atis(data)
    parser, recipe = untrained_parser(pairs)
    workload = tree_workload(parser, pairs)
    for size in (_BATCH, 20):
        batch = _fullest_batch(workload.batches(pairs, size=size))
        step, arguments = training_step(workload.loss, workload.params, recipe, batch)
        yield Program(f"train_{size}", step, arguments, _tree_lanes(*batch))

    # From here on, everything is called as the manual shows it, with default options.
    model: Any = parser.module  # Flax does not type the result of `apply`.
    chosen = _sample(pairs, _BATCH)
    sentences, forest = parser.codec.pack(chosen)
    gradient = jax.value_and_grad(lambda params, *batch: -model.apply(params, *batch).tree.mean())
    yield Program("readme_grad", jax.jit(gradient), (parser.params, sentences, forest), _tree_lanes(sentences, forest))

    params = _briefly_trained(workload)
    max_nodes = default_node_limit(parser.largest_nodes, 0)
    yield _search("greedy", partial(drnn.greedy_trees, max_nodes=max_nodes), model, params, sentences)
    sentences = parser.codec.pack_sentences([sentence for sentence, _ in chosen[:_BEAM_BATCH]])
    yield _search("beam_5", partial(drnn.beam_trees, width=5, max_nodes=max_nodes), model, params, sentences)


def _encoder_programs(data: Path | None, training_step: Callable[..., Any]) -> Iterator[Program]:
    treebank = read_treebank(data / "sst" / "train.txt.gz") if data else generated_treebank(8544)
    codec = drnn.TreeCodec.fit(treebank.trees)
    model = Classifier(drnn.TreeEncoder(len(codec.labels)))
    batch = _fullest_batch(drnn.tree_batches(codec, treebank.trees, size=_BATCH, node_values=treebank.node_values()))
    _, forest, values = batch
    params = jax.eval_shape(model.init, jax.random.key(0), forest, values)
    step, arguments = training_step(model.loss, params, Recipe(), batch)
    yield Program("tree_encoder_train", step, arguments, [Lanes(*forest.plan.ancestral.lanes_used())])


def _reordering_programs(data: Path | None, training_step: Callable[..., Any]) -> Iterator[Program]:
    if data:
        folder = data / "reorder-de-en"
        pairs = drnn.read_references(folder / "train.de.conllu.gz", folder / "train.giza.align.gz")
    else:
        pairs = drnn.synthetic_parses(4 * _BATCH)
    parses = [parse for parse, _ in pairs]
    reorderer = drnn.untrained_reorderer(jax.random.key(0), parses)
    workload = order_workload(reorderer, pairs)
    batch = _fullest_batch(workload.batches(pairs, size=_BATCH))
    step, arguments = training_step(workload.loss, workload.params, workload.recipe, batch)
    yield Program("reorder_train", step, arguments, _reading_lanes(batch[0]))

    # A search batches sentences of similar length. Its loop has a lane for each hypothesis, and a turn for each word.
    sentences = reorderer.pack(_sample([parse for parse in parses if 16 < len(parse) <= 32], _BATCH))
    emitted = Lanes(workload.beam * int(sentences.length.sum()), workload.beam * sentences.mask.size)
    search = jax.jit(partial(search_batch, reorderer.module, workload.beam))
    lanes = [*_reading_lanes(sentences), emitted]
    yield Program("reorder_beam", search, (reorderer.params, sentences), lanes)


def _training_step(
    device: Any, precision: str, loss: Loss, params: PyTree, recipe: Recipe, batch: Any
) -> tuple[Any, tuple[Any, ...]]:
    """Return the training loop's step, and its arguments."""
    optimizer = make_optimizer(recipe)
    state = State(np.int32(0), params, jax.eval_shape(optimizer.init, params), params if recipe.average else None)
    arguments = state, StackedBatches.of([batch]), np.zeros(2, np.int32), np.zeros(1, np.float32)
    return make_step(loss, optimizer, make_mesh([device]), precision), arguments


def _search(
    name: str, search: Callable[..., Any], model: drnn.TreeModel, params: PyTree, sentences: drnn.Sentences
) -> Program:
    """Describe a tree search. It is run once on the host, where a callback notes each turn of its loop."""
    widths: list[int] = []

    def counted_search(params: PyTree, sentences: drnn.Sentences) -> Any:
        stepper = model.stepper(params, sentences)
        outcomes: Any = stepper.outcomes

        def counted(state: Any, site: drnn.Site) -> Any:
            jax.debug.callback(lambda tree: widths.append(len(tree)), site.tree)
            return outcomes.fast(state, site)

        return search(replace(stepper, outcomes=WithFastPath(outcomes.plain, counted)))

    found = jax.block_until_ready(jax.jit(counted_search)(params, sentences))
    jax.effects_barrier()
    # Each of a beam's lanes counts as real for as many turns as its sentence's best tree has nodes.
    best, lanes_per_tree = (found[0], widths[0] // found[0].forest.trees) if isinstance(found, list) else (found, 1)
    labelled = Lanes(lanes_per_tree * int((best.forest.tree >= 0).sum()), sum(widths))
    function = jax.jit(lambda params, sentences: search(model.stepper(params, sentences)))
    return Program(name, function, (params, sentences), [*_reading_lanes(sentences), labelled], len(widths))


def _reading_lanes(sentences: Any) -> list[Lanes]:
    return [Lanes(*direction.lanes_used()) for direction in (sentences.forward, sentences.backward)]


def _tree_lanes(sentences: drnn.Sentences, forest: drnn.Forest) -> list[Lanes]:
    schedules = forest.plan.ancestral, *forest.plan.fraternal
    return _reading_lanes(sentences) + [Lanes(*schedule.lanes_used()) for schedule in schedules]


def _briefly_trained(workload: Workload) -> PyTree:
    """Return parameters with which a search writes trees of the usual size, and so takes the usual turns."""
    steps = TrainingSteps.from_recipe(workload.params, workload.loss, workload.recipe)
    return train_briefly(steps, workload.batches(workload.pairs, size=workload.recipe.batch))


def _fullest_batch(batches: drnn.Batches) -> Any:
    """Return the first epoch's batch with the most examples. An epoch's last batch holds only what is left over."""
    fullest = int(np.argmax([len(batch) for batch in batches.plan(0)]))
    _, (batch,) = next(batches.packed(fullest))
    return batch


def _sample(examples: Sequence[Any], count: int) -> list[Any]:
    return [examples[index] for index in np.random.default_rng(0).permutation(len(examples))[:count]]
