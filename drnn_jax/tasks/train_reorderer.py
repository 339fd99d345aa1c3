"""Train a reordering model on parses and their reference orders."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.options import override
from drnn_jax.reordering.config import ReorderConfig, defaults
from drnn_jax.reordering.features import Features
from drnn_jax.reordering.metrics import score_orders
from drnn_jax.reordering.model import ReorderModel
from drnn_jax.reordering.models import make_model
from drnn_jax.reordering.sentences import Sentences, pack_orders, pack_sentences, sizes
from drnn_jax.tasks.recipe import run_training
from drnn_jax.tasks.reorderer import Reorderer
from drnn_jax.training.batches import Batches
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.folder import digest, local_folder
from drnn_jax.trees.parse import Parse, check_order

Pairs = Sequence[tuple[Parse, Sequence[int]]]


def train_reorderer(
    pairs: Pairs,
    *,
    dev: Pairs = (),
    folder: str | PathLike[str] | None = None,
    model: str = "context",
    job: Job | None = None,
    **options: Any,
) -> Reorderer:
    """Train a model to put each parse in its order, on all devices.

    Args:
        pairs: Parses, each with its positions in the order wanted, such as `reference_order` gives.
        dev: More of them, by whose BLEU the best epoch is chosen.
        folder: Where to save the model. A run that finds itself there resumes.
        model: `"context"`, or the slides' `"base"`, `"fragment"` or `"gru"`.
        job: How to use the machine.
        options: Fields of `ReorderConfig` and `Recipe`. The defaults suit the model and the number of pairs.
    """
    job = job or Job()
    folder = None if folder is None else local_folder(folder)
    connect(job)
    config, recipe = reorderer_settings(model, len(pairs), options)
    _check(pairs, "training")
    _check(dev, "dev")
    features = Features.of([parse for parse, _ in pairs], config)
    module = make_model(config, features)
    data = {"training": digest(map(_record, pairs)), "dev": digest(map(_record, dev))}
    params = run_training(
        recipe,
        lambda key, batch: module.init(key, *batch),
        partial(reorder_loss, module),
        reorder_batches(pairs, config, features, recipe, job.tile),
        evaluate=_evaluation(dev, config, features) if dev else None,
        folder=folder,
        description={"family": "reordering", "config": asdict(config), "data": data, "features": features.to_json()},
        job=job,
    )
    return Reorderer(config, features, params)


def reorderer_settings(model: str, sentences: int, options: Mapping[str, Any]) -> list[Any]:
    """The `ReorderConfig` and `Recipe` that suit so many training sentences, with `options` over them."""
    if "layers" in options and model != "context":
        raise InputError("--layers belongs to the context model's encoder. Leave it out, or use --model context.")
    return override(defaults(model, sentences) | dict(options), ReorderConfig(), Recipe())


def untrained_reorderer(key: Array, parses: Sequence[Parse], *, model: str = "context", **options: Any) -> Reorderer:
    """A model with the features of `parses` and initial parameters. `options` are fields of `ReorderConfig`."""
    config, _ = reorderer_settings(model, len(parses), options)
    blank = Reorderer(config, Features.of(parses, config), None)
    sentences = blank.pack(parses[:1])
    return Reorderer(
        config,
        blank.features,
        jax.jit(blank.module.init)(key, sentences, pack_orders([range(len(parses[0]))], sentences)),
    )


def order_batches(
    reorderer: Reorderer, pairs: Pairs, *, size: int = 32, epochs: int = 1, seed: int = 0, tile: int | None = None
) -> Batches:
    """Batches of `(sentences, orders)` for `fit`, each with about `size` sentences."""
    recipe = Recipe(seed=seed, epochs=epochs, batch=size)
    return reorder_batches(pairs, reorderer.module.config, reorderer.features, recipe, tile)


def reorder_loss(
    module: ReorderModel, params: PyTree, batch: tuple[Sentences, Array], key: Array
) -> tuple[Array, Array]:
    """The negative log-likelihood of a batch's orders under dropout, and its number of words."""
    sentences, orders = batch
    steps: Any = module.apply(params, sentences, orders, rngs={"dropout": key})
    return -steps.sum(), sentences.length.sum()


def reorder_batches(
    pairs: Pairs, config: ReorderConfig, features: Features, recipe: Recipe, tile: int | None
) -> Batches:
    """Batches of sentences with their orders."""
    words, tuning = features.words([parse for parse, _ in pairs]), select_tuning()

    def pack(indices: np.ndarray, **capacity: int) -> tuple[Sentences, np.ndarray]:
        sentences = pack_sentences(words, indices, model=config.model, tile=tile or tuning.order_tile, **capacity)
        return sentences, pack_orders([pairs[index][1] for index in indices], sentences)

    return Batches(
        pack,
        totals=sizes(words.length),
        longest={"longest": words.length},
        # Little is padded to the longest sentence, so only outliers are worth a shape of their own.
        bucket=np.ceil(np.log2(np.maximum(words.length, 64))),
        size=recipe.batch,
        epochs=recipe.epochs,
        seed=recipe.seed,
        unit="sentences",
        threads=tuning.packing_threads,
    )


def _evaluation(dev: Pairs, config: ReorderConfig, features: Features) -> Callable[[PyTree], dict[str, float]]:
    parses, references = [parse for parse, _ in dev], [order for _, order in dev]
    reorderer = Reorderer(config, features, None)

    def evaluate(params: PyTree) -> dict[str, float]:
        reorderer.params = params
        orders = list(reorderer.reorder(parses))
        return {"score": score_orders([parse.forms for parse in parses], orders, references)["bleu"]}

    return evaluate


def _check(pairs: Pairs, role: str) -> None:
    for index, (parse, order) in enumerate(pairs):
        check_order(order, len(parse), f"the order of {role} pair {index}")


def _record(pair: tuple[Parse, Sequence[int]]) -> str:
    parse, order = pair
    return "\t".join([*parse.forms, *parse.tags, *parse.relations, *map(str, (*parse.heads, *order))])
