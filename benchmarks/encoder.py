"""Trees a second for a child-sum Tree-LSTM that labels every node of SST, and how its cost grows with a tree's size.

Our figures include packing on the host. PyTorch is handed its batches ready made, on the same device. Neither side
uses dropout.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.settings import Settings
from benchmarks.torch_encoder import Batch, TorchClassifier, to_batch
from benchmarks.torch_runtime import TorchOptimizer, torch_device, with_replicas, with_thread_counts
from drnn_jax import Batches, Tree, TreeCodec, TreeEncoder, tree_batches
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.timing import Rate, Work, measure_rates, ratio
from drnn_jax.hardware import select_tuning
from drnn_jax.training.config import Recipe
from train.sentiment_model import Classifier, generated_treebank, read_treebank

_WIDTH = 64
_USUAL_BATCH = 64
_GROWTH_NODES = 1000
_RECIPE = Recipe(learning_rate=0.01, average=False, clip_norm=0)
# For each of PyTorch's devices: the batches that both sides try. Ours are for each device of JAX.
_BATCHES = {"cpu": (256, 1024, 4096), "cuda": (1024, 4096)}


def run(data: Path | None, settings: Settings) -> dict[str, Any]:
    """Return the rates on `data/sst` or on generated trees, their ratios to both baselines, and the growth."""
    if data:
        plain = data / "sst" / "train.txt"
        treebank = read_treebank(plain if plain.exists() else plain.with_suffix(".txt.gz"))
    else:
        treebank = generated_treebank(8544)
    codec = TreeCodec.fit(treebank.trees)
    values = {"sentiment": treebank.sentiments}
    model = classifier(codec)
    params = jax.device_get(jax.jit(model.init)(jax.random.key(0), codec.pack_trees(treebank.trees[:1]), {}))
    sizes = [settings.batch] if settings.batch else _BATCHES[torch_device()]
    usual = settings.batch or _USUAL_BATCH
    batches = {
        size: tree_batches(codec, treebank.trees, size=size, tile=settings.tile, node_values=values)
        for size in {usual, *sizes}
    }
    ready = {
        size: [to_batch(forest, values["sentiment"], torch_device()) for _, forest, values in islice(own, 40)]
        for size, own in batches.items()
    }
    results = _training(model, params, batches, ready, usual, settings)
    if settings.search:
        results |= _inference(model, params, batches, ready, usual, settings)
    return results | _growth(settings)


def classifier(codec: TreeCodec, width: int = _WIDTH) -> Classifier:
    """Return the model that is timed."""
    return Classifier(TreeEncoder(len(codec.labels), width, width, ordered=False, inner_inputs=False))


def _training(
    model: Classifier,
    params: Any,
    batches: dict[int, Batches],
    ready: dict[int, list[Batch]],
    usual: int,
    settings: Settings,
) -> dict[str, Any]:
    def ours(size: int, devices: int | None = None) -> Work:
        return TrainingSteps.from_recipe(params, model.loss, _RECIPE, settings.precision, devices).work(batches[size])

    def theirs(sizes: list[int], by_level: bool = True) -> tuple[str, Work]:
        forms = {
            f"batch {size}, {mode}": _torch_training(TorchClassifier(params, compiled), ready[size], by_level)
            for size, (mode, compiled) in product(sizes, settings.torch_modes.items())
            if by_level or not compiled
        }
        return settings.fastest(with_thread_counts(forms))

    large = sorted(set(batches) - {usual} or {usual})
    devices = jax.device_count()
    forms = {f"batch {size}, devices {devices}": ours(size, devices) for size in large}
    results = dict[str, Any](usual_batch=usual)
    contenders = {"usual": ours(usual)}
    results["encode_form"], contenders["ours"] = settings.fastest(forms)
    results["encode_level_batched_form"], contenders["level_batched"] = theirs(large)
    _, contenders["usual_level_batched"] = theirs([usual])
    _, contenders["node_by_node"] = theirs([usual], by_level=False)
    rates = settings.rates(contenders)
    results |= _compare("encode", rates["ours"], rates, "level_batched", "node_by_node")
    return results | _compare("usual_batch_encode", rates["usual"], {"level_batched": rates["usual_level_batched"]})


def _inference(
    model: Classifier,
    params: Any,
    batches: dict[int, Batches],
    ready: dict[int, list[Batch]],
    usual: int,
    settings: Settings,
) -> dict[str, Any]:
    predict = jax.jit(model.predict)
    on_device = jax.device_put(params)

    def label(batch: Any) -> int:
        _, forest, _ = batch
        np.asarray(predict(on_device, forest, {}))
        return int(forest.tree.max()) + 1

    large = sorted(set(batches) - {usual} or {usual})[:2]
    models = {mode: TorchClassifier(params, on).to(torch_device()) for mode, on in settings.torch_modes.items()}
    jobs: dict[str, list[Work]] = {
        f"batch {size}, {mode}": [partial(_torch_predict, models[mode], batch, True) for batch in ready[size]]
        for size, mode in product(large, models)
    }
    results: dict[str, Any] = {}
    contenders: dict[str, Work] = {}
    with ThreadPoolExecutor(select_tuning().search_replicas(1)[1]) as threads, with_replicas(jobs) as forms:
        ours = {f"batch {size}": partial(_in_threads, threads, label, batches[size]) for size in large}
        results["infer_form"], contenders["ours"] = settings.fastest(ours)
        results["infer_level_batched_form"], contenders["level_batched"] = settings.fastest(forms)
        by_node: dict[str, Work] = {"eager": partial(_torch_predict, models["eager"], ready[usual][0], False)}
        _, contenders["node_by_node"] = settings.fastest(with_thread_counts(by_node))
        rates = settings.rates(contenders)
    return results | _compare("infer", rates["ours"], rates, "level_batched", "node_by_node")


def _growth(settings: Settings) -> dict[str, Any]:
    """Return by how much the time and the scratch memory of a gradient grow when one tree has ten times the nodes."""
    shapes: dict[str, Callable[[int], Tree]] = {
        "binary": lambda nodes: Tree(["n"] * (nodes - 1), generated_treebank(1, nodes // 2).trees[0].parents),
        "chain": lambda nodes: Tree(["n"] * nodes, range(-1, nodes - 1)),
        "star": lambda nodes: Tree.node("n", *"n" * (nodes - 1)),
    }
    codec = TreeCodec.fit([Tree.node("n")])
    encoder = TreeEncoder(2, _WIDTH, _WIDTH)
    results: dict[str, Any] = {}
    params = jax.jit(encoder.init)(jax.random.key(0), codec.pack_trees([Tree.node("n")]))

    def total(params: Any, forest: Any) -> jax.Array:
        encoding: Any = encoder.apply(params, forest)
        return (encoding.memory**2).sum()

    def once(compiled: Any, forest: Any) -> int:
        jax.block_until_ready(compiled(params, forest))
        return 1

    for shape, build in shapes.items():
        work: dict[str, Work] = {}
        scratch = []
        for name, nodes in ("small", _GROWTH_NODES), ("large", 10 * _GROWTH_NODES):
            forest = jax.device_put(
                codec.pack_trees([build(nodes)], tile=settings.tile or select_tuning().tree_tile(1))
            )
            compiled: Any = jax.jit(jax.grad(total)).lower(params, forest).compile()
            work[name] = partial(once, compiled, forest)
            scratch.append(compiled.memory_analysis().temp_size_in_bytes)
        rates = measure_rates(work, settings.seconds / 4, settings.repeats)
        results[f"growth_{shape}_time"] = ratio(rates["small"], rates["large"])
        results[f"growth_{shape}_memory"] = scratch[1] / scratch[0]
    return results


def _compare(task: str, ours: Rate, theirs: dict[str, Rate], *names: str) -> dict[str, Rate]:
    results = {f"{task}_trees_per_second": ours}
    for name in names or theirs:
        results |= {f"{task}_{name}_trees_per_second": theirs[name], f"{task}_vs_{name}": ratio(ours, theirs[name])}
    return results


def _in_threads(threads: ThreadPoolExecutor, label: Callable[[Any], int], batches: Batches) -> int:
    return sum(threads.map(label, batches))


def _torch_training(model: TorchClassifier, batches: list[Batch], by_level: bool) -> Work:
    optimizer = TorchOptimizer(model.to(torch_device()).parameters(), _RECIPE)
    stream = cycle(batches)

    def work() -> int:
        batch = next(stream)
        (model.loss(batch, by_level) / len(batch.roots)).backward()
        optimizer.step()
        return len(batch.roots)

    return work


def _torch_predict(model: TorchClassifier, batch: Batch, by_level: bool) -> int:
    with torch.inference_mode():
        model.logits(batch, by_level).argmax(1).cpu()
    return len(batch.roots)
