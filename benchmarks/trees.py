"""Trees a second on ATIS, in training and in greedy decoding, for the default model and the paper's.

Our figures include packing on the host. PyTorch is handed its batches ready made.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.steps import TORCH_DEVICE, Steps, TorchOptimizer, race_baselines
from benchmarks.timing import Rate, Settings, peak_memory, ratio
from benchmarks.torch_trees import TorchDRNN, to_batch, to_text
from drnn_jax.decoder.codec import Pair, TreeCodec
from drnn_jax.decoder.config import Search
from drnn_jax.decoder.examples import Examples
from drnn_jax.formats.records import read_pairs
from drnn_jax.tasks.parser import Parser
from drnn_jax.tasks.train_parser import settings_for
from drnn_jax.tasks.tree_batches import default_tile, plan_batches
from drnn_jax.training.config import Recipe
from drnn_jax.training.devices import fetch

Work = Callable[[], float]
_TORCH_BATCHES = (384, 768, 2304)


def run(data: Path, settings: Settings) -> dict[str, Any]:
    """The default model's figures, and the same for the paper's with the prefix `paper_`."""
    pairs = read_pairs(data / "atis" / "train.txt")
    default, paper = (_measure(pairs, preset, settings) for preset in ("default", "paper"))
    return default | {f"paper_{name}": value for name, value in paper.items() if name != "peak_memory_gb"}


def _measure(pairs: list[Any], preset: str, settings: Settings) -> dict[str, Any]:
    options = {"unordered": ("and", "or")} | ({"batch": settings.batch} if settings.batch else {})
    config, recipe = settings_for(pairs, preset, options)
    codec = TreeCodec.fit(pairs, config)
    examples, model = codec.examples(pairs), codec.model()
    batches = plan_batches(
        examples, size=recipe.batch, epochs=1, seed=0, tile=settings.tile or default_tile(recipe.batch)
    )
    packed = [batch for _, (batch,) in islice(batches.packed(), 64)]
    params = jax.jit(model.init)(jax.random.key(0, impl="unsafe_rbg"), *packed[0])
    steps = Steps(params, model.loss, batches, recipe, settings.precision)
    results: dict[str, Any] = {"batch": recipe.batch, "train_compile_seconds": _seconds(partial(steps, 1))}
    steps(
        500 if settings.search else 1
    )  # decoding is timed on a model that has learned to write trees of the usual size
    parser = Parser(codec, fetch(steps.state.model), int(examples.sizes.max()))
    results["peak_memory_gb"] = peak_memory()

    baselines = {"level_batched": _torch_training(parser, recipe, packed, by_level=True)}
    baselines["node_by_node"] = _torch_training(parser, recipe, packed, by_level=False)
    rates = race_baselines(
        {"ours": steps, "matmul": _matmul()}, {name: [work] for name, work in baselines.items()}, settings
    )
    flops = Rate.of([rate * _training_flops(parser, examples) for rate in rates["ours"].samples])
    results |= _compare("train", rates, baselines) | {"matmul_share": ratio(flops, rates["matmul"])}
    results["matmul_gflops"] = Rate.of([rate / 1e9 for rate in rates["matmul"].samples])

    if not settings.search:
        return results

    decoded = pairs[::2]  # the file is sorted by length
    sentences = codec.examples((sentence, None) for sentence, _ in decoded)

    def search(beam: int) -> int:
        return sum(len(indices) for indices, _ in parser.decode(sentences, Search(beam, n_best=beam)))

    results["greedy_compile_seconds"] = _seconds(partial(search, 1)) - _seconds(partial(search, 1))
    decoders = {"level_batched": [_torch_greedy(parser, decoded, size) for size in _TORCH_BATCHES]}
    beam = {"beam": partial(search, 5)} if preset == "default" else {}
    rates = race_baselines({"ours": partial(search, 1), **beam}, decoders, settings)
    if beam:
        results |= {"beam_5_trees_per_second": rates["beam"], "greedy_vs_beam_5": ratio(rates["ours"], rates["beam"])}
    return results | _compare("greedy", rates, decoders)


def _compare(task: str, rates: Mapping[str, Rate], baselines: Mapping[str, Any]) -> dict[str, Rate]:
    results = {f"{task}_trees_per_second": rates["ours"]}
    for name in baselines:
        results[f"{task}_{name}_trees_per_second"] = rates[name]
        results[f"{task}_vs_{name}"] = ratio(rates["ours"], rates[name])
    return results


def _torch_training(parser: Parser, recipe: Recipe, packed: list[Any], by_level: bool) -> Work:
    model = TorchDRNN(parser.codec.config, parser.params).to(TORCH_DEVICE)
    optimizer = TorchOptimizer(model.parameters(), recipe)
    batches = cycle([to_batch(*batch, TORCH_DEVICE) for batch in packed])  # type: ignore[call-arg]

    def trained() -> Iterator[int]:
        for batch in batches:
            trees = len(batch.grid)
            for tree in range(1 if by_level else trees):
                loss = model.loss_by_level(batch) if by_level else model.loss_by_node(batch, tree)
                (loss / trees).backward()
                yield trees if by_level else 1
            optimizer.step()

    return partial(next, trained())


def _torch_greedy(parser: Parser, pairs: list[Pair], size: int) -> Work:
    model = TorchDRNN(parser.codec.config, parser.params).to(TORCH_DEVICE).eval()
    sentences = sorted((sentence for sentence, _ in pairs), key=len)
    packed = [parser.codec.pack_sentences(sentences[start : start + size]) for start in range(0, len(sentences), size)]
    texts = [to_text(batch, TORCH_DEVICE) for batch in packed]

    def work() -> int:
        for text in texts:
            model.greedy(text, parser.largest * 5 // 4)
        return len(sentences)

    return work


def _matmul(size: int = 2048) -> Work:
    matrix, square = jax.device_put(np.ones((size, size), np.float32)), jax.jit(lambda matrix: matrix @ matrix)
    return lambda: 2 * size * square(matrix).block_until_ready().size


def _training_flops(parser: Parser, examples: Examples) -> float:
    """The matrix FLOPs of one step for an average tree, without padding. The gradient costs twice the forward pass."""
    totals, encoder, decoder = examples.totals, parser.params["params"]["encoder"], parser.params["params"]["decoder"]

    def size(params: Any) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(params) if leaf.ndim == 2 and len(leaf) > 1)

    each_node = size([decoder["to_predictive"], decoder.get("attention"), decoder["readout"]["to_labels"]])
    # Scores, context and the copied word's state, and the lexicon's votes.
    each_pair = (3 * parser.codec.config.state_size + len(parser.codec.labels)) * parser.codec.config.attention
    products = (
        totals["words"] * size([encoder["forward"], encoder.get("backward")])
        + totals["inner"] * size(decoder["ancestral"])
        + totals["elder"] * size(decoder["fraternal_0"])
        + totals["nodes"] * (each_node + totals["words"] * each_pair)
    )
    return 3 * 2 * float(products.mean())


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
