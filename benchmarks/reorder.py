"""Sentences a second in training and beam search for each reordering model, and for GRU-RM in PyTorch.

Every contender starts from numbered words in training and from parses in search, so packing is timed too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.steps import Steps, fastest
from benchmarks.timing import Settings, race, ratio
from benchmarks.torch_reorder import TorchReorderer, TorchTrainer
from drnn_jax.formats.alignments import read_references
from drnn_jax.reordering.features import Features
from drnn_jax.reordering.models import make_model
from drnn_jax.tasks.reorderer import Reorderer, default_tile
from drnn_jax.tasks.train_reorderer import Pairs, reorder_batches, reorder_loss, settings_for
from drnn_jax.training.config import Recipe
from drnn_jax.trees.parse import Parse

_BEAM, _STEPS, _SEARCHED = 4, 8, 4096
Work = Callable[[], int]


def run(data: Path, settings: Settings) -> dict[str, Any]:
    """The rates on `data/reorder-de-en`, and GRU-RM's ratios to both PyTorch baselines."""
    folder = data / "reorder-de-en"
    pairs = read_references(str(folder / "train.de.conllu.gz"), str(folder / "train.giza.align.gz"))
    parses, searched = [parse for parse, _ in pairs], [parse for parse, _ in pairs[:_SEARCHED]]
    training: dict[str, Work] = {}
    search: dict[str, Work] = {}
    baselines: dict[str, dict[str, dict[str, Work]]] = {"train": {}, "beam": {}}
    for model in ("base", "fragment", "gru", "context"):
        config, recipe = settings_for(model, len(pairs), {"batch": settings.batch} if settings.batch else {})
        features = Features.of(parses, config)
        batches = reorder_batches(pairs, config, features, recipe, settings.tile or default_tile())
        _, (batch,) = next(batches.packed())
        params = jax.jit(make_model(config, features).init)(jax.random.key(0, impl="unsafe_rbg"), *batch)
        reorderer = Reorderer(config, features, jax.device_get(params))
        training[model] = Steps(
            reorderer.params, partial(reorder_loss, reorderer.module), recipe, settings.precision
        ).over(batches, 16 * recipe.batch)
        search[model] = partial(_search, reorderer, searched)
        if model == "gru":
            for name, batched in (("pytorch", False), ("pytorch_batched", True)):
                baselines["train"][name] = {"": _torch_training(reorderer, pairs, recipe, batched)}
                some, sizes = (searched, (64, _SEARCHED)) if batched else (searched[::30], (1,))
                baselines["beam"][name] = {f"{size}": partial(_torch_search, reorderer, some, size) for size in sizes}

    results: dict[str, Any] = {}
    for task, contenders in (("train", training), ("beam", search))[: 1 + settings.search]:
        rates = race(
            contenders | {name: fastest(forms, settings)[1] for name, forms in baselines[task].items()}, settings
        )
        results |= {f"reorder_{task}_{name}": rate for name, rate in rates.items()}
        results |= {
            f"reorder_{task}_vs_{name}": ratio(rates["gru"], rates[name]) for name in ("pytorch", "pytorch_batched")
        }
    return results | {"reorder_pytorch_device": "cpu"}


def _search(reorderer: Reorderer, parses: Sequence[Parse]) -> int:
    return len(list(reorderer.reorder(parses, _BEAM)))


def _equal_lengths(length: np.ndarray, size: int) -> list[np.ndarray]:
    """Batches of up to `size` sentences that need no padding."""
    groups = [np.flatnonzero(length == value) for value in np.unique(length)]
    return [batch for group in groups for batch in np.split(group, range(size, len(group), size))]


def _torch_training(reorderer: Reorderer, pairs: Pairs, recipe: Recipe, batched: bool) -> Work:
    trainer, words = TorchTrainer(reorderer, recipe), reorderer.features.words([parse for parse, _ in pairs])
    by_length, rng = _equal_lengths(words.length, recipe.batch), np.random.default_rng(0)
    # Steps of the golden ratio visit short and long batches evenly, even in a brief sample.
    plan = cycle(by_length[index] for index in np.argsort(np.argsort(np.arange(len(by_length)) * 0.6180339887 % 1)))

    def work() -> int:
        done = 0
        for _ in range(_STEPS if batched else 2):
            parts = [next(plan)] if batched else list(rng.integers(len(pairs), size=(recipe.batch, 1)))
            trainer.step(words, [(part, np.array([pairs[index][1] for index in part])) for part in parts])
            done += sum(map(len, parts))
        return done

    return work


def _torch_search(reorderer: Reorderer, parses: Sequence[Parse], size: int) -> int:
    model, words = TorchReorderer(reorderer).eval(), reorderer.features.words(parses)
    return sum(len(model.beam(words, batch, _BEAM)) for batch in _equal_lengths(words.length, size))
