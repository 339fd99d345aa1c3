"""Trees a second on ATIS, in training and in greedy decoding, for the default model and the paper's.

Our figures include packing on the host. PyTorch is handed its batches ready made.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.steps import TORCH_DEVICE, Steps, TorchOptimizer, fastest, winner
from benchmarks.timing import Rate, Settings, race, ratio
from benchmarks.torch_trees import TorchDRNN, to_batch, to_text
from drnn_jax.decoder.codec import Pair, TreeCodec
from drnn_jax.decoder.config import Search
from drnn_jax.decoder.examples import Examples
from drnn_jax.formats.records import read_pairs
from drnn_jax.tasks.parser import Parser
from drnn_jax.tasks.train_parser import settings_for
from drnn_jax.tasks.tree_batches import default_tile, plan_batches
from drnn_jax.tasks.tree_search import default_node_limit, search_all
from drnn_jax.training.config import Recipe
from drnn_jax.training.devices import fetch, on_accelerator

Work = Callable[[], float]
_LARGE = 256  # trees for each device, beyond which training gains nothing
_TORCH_BATCHES = (384, 768, 2304)


def run(data: Path, settings: Settings) -> dict[str, Any]:
    """The default model's figures, and the same for the paper's with the prefix `paper_`."""
    pairs = read_pairs(data / "atis" / "train.txt")
    default, paper = (_measure(pairs, preset, settings) for preset in ("default", "paper"))
    return default | {f"paper_{name}": value for name, value in paper.items()}


def _measure(pairs: list[Any], preset: str, settings: Settings) -> dict[str, Any]:
    config, recipe = settings_for(pairs, preset, {"unordered": ("and", "or")})
    codec = TreeCodec.fit(pairs, config)
    examples, model, usual = codec.examples(pairs), codec.model(), settings.batch or recipe.batch
    params = jax.jit(model.init)(jax.random.key(0, impl="unsafe_rbg"), *codec.pack(pairs[:1]))
    steps = Steps(params, model.loss, recipe, settings.precision)

    def ours(size: int, steps: Steps = steps) -> Work:
        tile = settings.tile or default_tile(size // steps.mesh.size)
        return steps.over(plan_batches(examples, size=size, epochs=1, seed=0, tile=tile))

    def theirs(size: int, by_level: bool = True) -> Work:
        batches = plan_batches(examples, size=size, epochs=1, seed=0, tile=None).packed()
        return _torch_training(parser, recipe, [batch for _, (batch,) in islice(batches, 64)], by_level)

    contenders = {"default_batch": (small := ours(usual)), "matmul": _matmul()}
    results: dict[str, Any] = {"train_compile_seconds": _seconds(small) - _seconds(small)}
    for _ in range(40 * settings.search):  # decoding is timed on a model that has learned to write trees of usual size
        small()
    parser = Parser(codec, fetch(steps.state.model), int(examples.sizes.max()))

    forms = {}
    for devices in sorted({steps.mesh.size, jax.device_count()}):  # a CPU as one device, and as one for each core
        large = settings.batch or _LARGE * devices * (8 if on_accelerator() else 1)
        own = steps if devices == steps.mesh.size else Steps(params, model.loss, recipe, settings.precision, devices)
        forms[f"batch {large}, devices {devices}"] = ours(large, own)
    results["train_form"], contenders["ours"] = winner(forms, settings)
    sizes = [settings.batch] if settings.batch else sorted({usual, large // 2, large, 2 * large})
    results["train_level_batched_form"], contenders["level_batched"] = fastest(
        {f"batch {size}": theirs(size) for size in sizes}, settings
    )
    _, contenders["default_batch_level_batched"] = fastest({"": theirs(usual)}, settings)
    _, contenders["node_by_node"] = fastest({"": theirs(usual, by_level=False)}, settings)
    rates, flops = race(contenders, settings), _training_flops(parser, examples)
    results["default_batch"] = usual
    results |= _compare("train", rates["ours"], {"level_batched": rates["level_batched"]})
    results |= _compare(
        "default_batch_train", rates["default_batch"], {"level_batched": rates["default_batch_level_batched"]}
    )
    results["train_node_by_node_trees_per_second"] = rates["node_by_node"]
    results["train_vs_node_by_node"] = ratio(rates["default_batch"], rates["node_by_node"])  # at one batch size
    results["matmul_share"] = ratio(Rate.of([rate * flops for rate in rates["ours"].samples]), rates["matmul"])
    results["matmul_gflops"] = Rate.of([rate / 1e9 for rate in rates["matmul"].samples])
    return results | (_decoding(parser, pairs, settings) if settings.search else {})


def _decoding(parser: Parser, pairs: list[Pair], settings: Settings) -> dict[str, Any]:
    sentences = parser.codec.examples((sentence, None) for sentence, _ in pairs)

    def search(beam: int) -> int:
        sizes = {"usual": parser.largest, "largest": parser.largest}
        found = search_all(parser.module, parser.params, sentences, Search(beam, n_best=beam), **sizes)  # type: ignore[arg-type]
        return sum(len(indices) for indices, _ in found)

    greedy = partial(search, 1)
    results: dict[str, Any] = {"greedy_compile_seconds": _seconds(greedy) - _seconds(greedy)}
    forms = {f"batch {size}": _torch_greedy(parser, pairs, size) for size in _TORCH_BATCHES}
    results["greedy_level_batched_form"], theirs = fastest(forms, replace(settings, seconds=0))
    rates = race({"ours": greedy, "level_batched": theirs}, settings)
    if parser.codec.config.attention:
        results["beam_5_trees_per_second"] = race({"": partial(search, 5)}, replace(settings, repeats=1))[""].median
    return results | _compare("greedy", rates.pop("ours"), rates)


def _compare(task: str, ours: Rate, baselines: Mapping[str, Rate]) -> dict[str, Rate]:
    results = {f"{task}_trees_per_second": ours}
    for name, theirs in baselines.items():
        results |= {f"{task}_{name}_trees_per_second": theirs, f"{task}_vs_{name}": ratio(ours, theirs)}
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
            model.greedy(text, default_node_limit(parser.largest, 0))
        return len(sentences)

    return work


def _matmul(size: int = 2048) -> Work:
    matrix, square = jax.device_put(np.ones((size, size), np.float32)), jax.jit(lambda matrix: matrix @ matrix)
    return lambda: 2 * size * square(matrix).block_until_ready().size


def _training_flops(parser: Parser, examples: Examples) -> float:
    """The matrix FLOPs that the equations ask of an average tree, without padding. The gradient costs twice more."""
    totals, encoder, decoder = examples.totals, parser.params["params"]["encoder"], parser.params["params"]["decoder"]

    def size(params: Any) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(params) if leaf.ndim == 2 and len(leaf) > 1)

    each_node = size([decoder["to_predictive"], decoder.get("attention"), decoder["readout"]["to_labels"]])
    # Scores and context, and the lexicon's votes.
    each_pair = (2 * parser.codec.config.state_size + len(parser.codec.labels)) * parser.codec.config.attention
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
