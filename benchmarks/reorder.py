"""Sentences a second in training and beam search for each reordering model, and for GRU-RM in PyTorch.

Every contender starts from numbered words in training and from parses in search, so packing is timed too.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.settings import Settings
from benchmarks.torch_reorder import TorchReorderer, TorchTrainer
from benchmarks.torch_runtime import torch_device, with_replicas, with_thread_counts
from drnn_jax import Parse, Reorderer, order_batches, read_references, synthetic_parses, untrained_reorderer
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.timing import Work, ratio
from drnn_jax.diagnostics.workloads import Workload, order_workload
from drnn_jax.predict.word_features import Features

_BEAM = 4
_STEPS = 8
_SEARCHED = 4096
_GENERATED = 27_000
_BASELINES = {"pytorch": False, "pytorch_batched": True}  # Each one's name, and whether it batches its sentences.


def run(data: Path | None, settings: Settings) -> dict[str, Any]:
    """Return the rates on `data/reorder-de-en` or on generated parses, and GRU-RM's ratios to both baselines."""
    if data:
        folder = data / "reorder-de-en"
        pairs = read_references(folder / "train.de.conllu.gz", folder / "train.giza.align.gz")
    else:
        pairs = synthetic_parses(_GENERATED)
    parses = [parse for parse, _ in pairs]
    key = jax.random.key(0, impl="unsafe_rbg")
    models = {name: untrained_reorderer(key, parses, model=name) for name in ("base", "fragment", "gru", "context")}

    training = {name: _training(model, order_workload(model, pairs), settings) for name, model in models.items()}
    baselines = {
        name: with_thread_counts(_torch_training_forms(models["gru"], pairs, batched, settings))
        for name, batched in _BASELINES.items()
    }
    results = _compare("train", training, baselines, settings)
    if settings.search:
        searched = parses[:_SEARCHED]
        searches: dict[str, Work] = {name: partial(_search, model, searched) for name, model in models.items()}
        with ExitStack() as stack:
            for name, batched in _BASELINES.items():
                forms = _torch_search_forms(models["gru"], searched, batched, settings)
                baselines[name] = stack.enter_context(with_replicas(forms))
            results |= _compare("beam", searches, baselines, settings)
    return results


def _compare(
    task: str, ours: dict[str, Work], baselines: dict[str, dict[str, Work]], settings: Settings
) -> dict[str, Any]:
    best = {name: settings.fastest(forms) for name, forms in baselines.items()}
    rates = settings.rates(ours | {name: work for name, (_, work) in best.items()})
    results: dict[str, Any] = {f"reorder_{task}_{name}": rate for name, rate in rates.items()}
    for name, (form, _) in best.items():
        results |= {f"reorder_{task}_vs_{name}": ratio(rates["gru"], rates[name]), f"reorder_{task}_{name}_form": form}
    return results


def _training(reorderer: Reorderer, workload: Workload, settings: Settings) -> Work:
    size = settings.batch or workload.recipe.batch
    steps = TrainingSteps.from_recipe(workload.params, workload.loss, workload.recipe, settings.precision)
    return steps.work(order_batches(reorderer, workload.pairs, size=size, tile=settings.tile), 16 * size)


def _search(reorderer: Reorderer, parses: Sequence[Parse]) -> int:
    return len(list(reorderer.reorder(parses, _BEAM)))


def _equal_lengths(length: np.ndarray, size: int) -> list[np.ndarray]:
    """Batches of up to `size` sentences that need no padding."""
    groups = [np.flatnonzero(length == value) for value in np.unique(length)]
    return [batch for group in groups for batch in np.split(group, range(size, len(group), size))]


def _torch_training_forms(reorderer: Reorderer, pairs: list[Any], batched: bool, settings: Settings) -> dict[str, Work]:
    recipe = order_workload(reorderer, pairs).recipe
    words = reorderer.features.words([parse for parse, _ in pairs])
    size = settings.batch or recipe.batch
    by_length = _equal_lengths(words.length, size)
    rng = np.random.default_rng(0)
    # Steps of the golden ratio visit short and long batches evenly, even in a brief sample.
    plan = cycle(by_length[index] for index in np.argsort(np.argsort(np.arange(len(by_length)) * 0.6180339887 % 1)))

    def work(trainer: TorchTrainer) -> int:
        done = 0
        for _ in range(_STEPS if batched else 2):
            parts = [next(plan)] if batched else list(rng.integers(len(pairs), size=(size, 1)))
            trainer.step(words, [(part, np.array([pairs[index][1] for index in part])) for part in parts])
            done += sum(map(len, parts))
        return done

    return {
        mode: partial(work, TorchTrainer(reorderer, recipe, torch_device(), compiled))
        for mode, compiled in settings.torch_modes.items()
    }


def _torch_search_forms(
    reorderer: Reorderer, parses: Sequence[Parse], batched: bool, settings: Settings
) -> dict[str, list[Work]]:
    parses = parses if batched else parses[::30]
    forms: dict[str, list[Work]] = {}
    for size, (mode, compiled) in product((64, _SEARCHED) if batched else (1,), settings.torch_modes.items()):
        model = TorchReorderer(reorderer, compiled).to(torch_device()).eval()
        longest_first = _equal_lengths(np.array([len(parse) for parse in parses]), size)[::-1]
        groups = ([parses[index] for index in indices] for indices in longest_first)
        forms[f"batch {size}, {mode}"] = [partial(_torch_search, model, reorderer.features, group) for group in groups]
    return forms


def _torch_search(model: TorchReorderer, features: Features, parses: Sequence[Parse]) -> int:
    return len(model.beam(features.words(parses), np.arange(len(parses)), _BEAM))
