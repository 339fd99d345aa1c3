"""Trees a second in training and in greedy decoding, for the default model and the paper's, on ATIS or data like it.

Our figures include packing on the host. PyTorch is handed its batches ready made, on the same device.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.settings import Settings
from benchmarks.torch_runtime import TorchOptimizer, torch_device, with_replicas, with_thread_counts
from benchmarks.torch_trees import Text, TorchDRNN, to_batch, to_text
from drnn_jax import Parser, read_pairs, tree_batches
from drnn_jax.data.tree_config import Search
from drnn_jax.diagnostics.data import atis_like_pairs
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.timing import Rate, Work, compile_seconds, ratio
from drnn_jax.diagnostics.workloads import train_briefly, untrained_parser
from drnn_jax.engines.interface import TreeQuery, default_node_limit
from drnn_jax.nn.packing.examples import Examples
from drnn_jax.predict.codec import Pair
from drnn_jax.predict.engines import TreeEngines
from drnn_jax.predict.numbering import number_sentences
from drnn_jax.training.config import Recipe

# For each of PyTorch's devices: the trees beyond which our training gains nothing, and its batches in decoding.
_LARGE_BATCH = {"cpu": 256, "cuda": 4096}
_DECODING_BATCHES = {"cpu": (256, 768, 2304), "cuda": (1024, 2304, 8192)}
_BUCKET_GROWTH = (
    math.inf,
    1.5,
    1.2,
)  # The ratio of the sizes in one length bucket and the next. Infinity is one bucket.
_LEAST_BATCHES = 4  # The data is repeated until an epoch has this many batches.


def run(data: Path | None, settings: Settings) -> dict[str, Any]:
    """Return the default model's figures, and the same for the paper's model with the prefix `paper_`."""
    pairs: list[Any] = read_pairs(data / "atis" / "train.txt") if data else atis_like_pairs()
    default, paper = (_measure(pairs, preset, settings) for preset in ("default", "paper"))
    return default | {f"paper_{name}": value for name, value in paper.items()}


def _measure(pairs: list[Pair], preset: str, settings: Settings) -> dict[str, Any]:
    unordered = {"and", "or"} & {label for _, tree in pairs for label in tree.labels}
    parser, recipe = untrained_parser(pairs, preset, unordered=tuple(unordered))
    usual = settings.batch or recipe.batch
    start = partial(TrainingSteps.from_recipe, parser.params, parser.module.loss, recipe, settings.precision)
    steps = start()

    def batches(size: int) -> Any:
        copies = math.ceil(_LEAST_BATCHES * size / len(pairs))
        return tree_batches(parser.codec, pairs * copies, size=size, tile=settings.tile)

    def theirs(sizes: list[int], by_level: bool = True) -> tuple[str, Work]:
        forms = {}
        for size in sizes:
            packed = [batch for _, (batch,) in islice(batches(size).packed(), 64)]
            growths = _BUCKET_GROWTH if by_level and parser.codec.config.attention else [math.inf]
            for growth, (mode, compiled) in product(growths, settings.torch_modes.items()):
                work = _torch_training(parser, recipe, packed, by_level, growth, compiled)
                forms[f"batch {size}, bucket growth {growth}, {mode}"] = work
        return settings.fastest(with_thread_counts(forms))

    contenders = {"default_batch": steps.work(batches(usual)), "matmul": _matmul()}
    results: dict[str, Any] = {"train_compile_seconds": compile_seconds(contenders["default_batch"])}
    if settings.search:  # Decoding is timed on a model that has learned to write trees of the usual size.
        parser = replace(parser, params=train_briefly(steps, batches(usual)))

    forms = {}
    for devices in sorted({steps.mesh.size, jax.device_count()}):  # a CPU as one device, and as one for each core
        large = settings.batch or _LARGE_BATCH[torch_device()] * devices
        own = steps if devices == steps.mesh.size else start(devices)
        forms[f"batch {large}, devices {devices}"] = own.work(batches(large))
    results["train_form"], contenders["ours"] = settings.fastest(forms)
    sizes = [settings.batch] if settings.batch else sorted({large // 2, large, 2 * large})
    results["train_level_batched_form"], contenders["level_batched"] = theirs(sizes)
    results["default_batch_level_batched_form"], contenders["default_batch_level_batched"] = theirs([usual])
    _, contenders["node_by_node"] = theirs([usual], by_level=False)
    rates = settings.rates(contenders)
    flops = _training_flops(parser, parser.codec.examples(pairs))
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
    sentences = number_sentences(parser.codec, (parser.codec.normalise(sentence) for sentence, _ in pairs))
    engines = TreeEngines(parser.codec.spec, parser.params)

    def search(beam: int) -> int:
        query = TreeQuery(Search(beam, n_best=beam), parser.largest_nodes, parser.largest_nodes)
        return len(engines.for_search(query, len(pairs)).search(sentences, query).size)

    greedy = partial(search, 1)
    results: dict[str, Any] = {"greedy_compile_seconds": compile_seconds(greedy)}
    with with_replicas(_torch_greedy_forms(parser, pairs, settings)) as forms:
        results["greedy_level_batched_form"], theirs = replace(settings, seconds=0).fastest(forms)
        rates = settings.rates({"ours": greedy, "level_batched": theirs})
    if parser.codec.config.attention:
        beam = replace(settings, repeats=1).rates({"beam": partial(search, 5)})
        results["beam_5_trees_per_second"] = beam["beam"].median
    return results | _compare("greedy", rates.pop("ours"), rates)


def _compare(task: str, ours: Rate, baselines: Mapping[str, Rate]) -> dict[str, Rate]:
    results = {f"{task}_trees_per_second": ours}
    for name, theirs in baselines.items():
        results |= {f"{task}_{name}_trees_per_second": theirs, f"{task}_vs_{name}": ratio(ours, theirs)}
    return results


def _torch_training(
    parser: Parser, recipe: Recipe, packed: list[Any], by_level: bool, growth: float, compiled: bool
) -> Work:
    model = TorchDRNN(parser.codec.config, parser.params, compiled).to(torch_device())
    optimizer = TorchOptimizer(model.parameters(), recipe)
    batches = cycle([to_batch(sentences, forest, torch_device(), growth) for sentences, forest in packed])

    def trained() -> Iterator[int]:
        for batch in batches:
            trees = len(batch.by_bucket)
            for tree in range(1 if by_level else trees):
                loss = model.loss_by_level(batch) if by_level else model.loss_by_node(batch, tree)
                (loss / trees).backward()
                yield trees if by_level else 1
            optimizer.step()

    return partial(next, trained())


def _torch_greedy_forms(parser: Parser, pairs: list[Pair], settings: Settings) -> dict[str, list[Work]]:
    """Return the jobs that decode all the sentences, for each batch size, with and without length buckets."""
    sentences = sorted((sentence for sentence, _ in pairs), key=len)
    device = torch_device()
    forms: dict[str, list[Work]] = {}
    max_nodes = default_node_limit(parser.largest_nodes, 0)
    for mode, compiled in settings.torch_modes.items():
        model = TorchDRNN(parser.codec.config, parser.params, compiled).to(device).eval()
        for size, growth in product(_DECODING_BATCHES[device], _BUCKET_GROWTH[:2]):
            texts = [to_text(parser.codec.pack_sentences(part), device) for part in cut(sentences, size, growth)]
            texts.sort(key=lambda text: -text.words.numel())
            jobs: list[Work] = [partial(_torch_greedy, model, text, max_nodes) for text in texts]
            forms[f"batch {size}, bucket growth {growth}, {mode}"] = jobs
    return forms


def cut(sentences: list[Any], size: int, growth: float) -> list[list[Any]]:
    """Cut sentences, sorted by length, into batches whose longest is at most `growth` times their shortest.

    Sentences of under eight words count as eight, because their padding costs less than another batch.
    """
    batches: list[list[Any]] = []
    for sentence in sentences:
        if not batches or len(batches[-1]) == size or len(sentence) > growth * max(len(batches[-1][0]), 8):
            batches.append([])
        batches[-1].append(sentence)
    return batches


def _torch_greedy(model: TorchDRNN, text: Text, max_nodes: int) -> int:
    model.greedy(text, max_nodes)
    return len(text.words)


def _matmul(size: int = 2048) -> Work:
    matrix = jax.device_put(np.ones((size, size), np.float32))
    square = jax.jit(lambda matrix: matrix @ matrix)
    return lambda: 2 * size * square(matrix).block_until_ready().size


def _training_flops(parser: Parser, examples: Examples) -> float:
    """The matrix FLOPs that the equations ask of an average tree, without padding. The gradient costs twice more."""
    totals = examples.totals
    encoder = parser.params["params"]["encoder"]
    decoder = parser.params["params"]["decoder"]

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
