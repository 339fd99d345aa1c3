"""Train a reordering model on parses and their reference orders."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.data.order_metrics import score_orders
from drnn_jax.data.parse import Parse, check_order
from drnn_jax.data.reorder_config import ReorderConfig, default_options
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.memory_limit import require_memory
from drnn_jax.nn.reordering.model import ReorderModel
from drnn_jax.nn.reordering.packing import PackedParses, pack_orders, pack_parses, sentence_sizes
from drnn_jax.options import check_type, override
from drnn_jax.predict.reorderer import Reorderer, check_can_be_saved, check_scheme
from drnn_jax.predict.streams import windows
from drnn_jax.predict.word_features import Features
from drnn_jax.store.folder import digest, folder_path
from drnn_jax.training.batches import Batches
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job, Recipe, check_optimizer_options
from drnn_jax.training.recipes.earlier_run import find_earlier_run, pinned_encoder
from drnn_jax.training.recipes.run import run_training
from drnn_jax.training.step import Loss, PartlyRounded

log = logging.getLogger(__name__)

_DEV_BEAM = 4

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
        pairs: Parses, each with its positions in the order wanted, such as `reference_order` returns.
        dev: Held-out pairs. The epoch with the best BLEU on them is kept, and a warning says so if even that does
            not beat the source order.
        folder: Where to save the model. The same call again resumes an unfinished run.
        model: `"context"`, or one of the published models `"base"`, `"fragment"` and `"gru"`.
        job: How to use the machine.
        **options: The model's options, such as `state_size` and `encoder`, and the recipe's, such as `epochs`. The
            defaults suit the model and the number of pairs. With `format="text"` the model reads words alone.
            `optimizer` may be an Optax optimiser.

    Returns:
        The trained model.

    Example:
        >>> from drnn_jax import synthetic_parses
        >>> train_reorderer(synthetic_parses(4), model="base", state_size=4, epochs=1).module.config.state_size
        4
    """
    check_type("model", model, str)
    job = Job() if job is None else job
    folder = None if folder is None else folder_path(folder)
    connect(job)
    config, recipe = reorderer_settings(model, len(pairs), options)
    if folder is not None:
        check_can_be_saved(config)
    _check_orders(pairs, "training")
    _check_orders(dev, "dev")

    # Collect the features. A run that has begun may resume even on data that a new one would refuse.
    data = {"training": digest(map(_record, pairs)), "dev": digest(map(_record, dev))}
    is_new = not find_earlier_run(folder, data)
    if is_new and pairs and config.format != "text" and not any(parse.is_parsed for parse, _ in pairs):
        raise InputError("the sentences have no tags and no arcs. Parse them, or give them as text: `format='text'`.")
    pinned = replace(config, encoder=pinned_encoder(config.encoder, folder))
    features = Features.of([parse for parse, _ in pairs], pinned)
    if is_new and config.format != "text":
        check_scheme(features, [parse for parse, _ in dev], "dev sentences")

    untrained = Reorderer(config, features, None)
    module = untrained.module
    description = untrained.describe()
    description["data"] = data
    dev_features = replace(features, front_end=features.front_end and features.front_end.remembering())
    evaluate = _evaluation(dev, config, dev_features) if dev else None
    params = run_training(
        recipe,
        lambda key, batch: module.init(key, *batch),
        training_loss(module),
        order_batches(untrained, pairs, size=recipe.batch, epochs=recipe.epochs, seed=recipe.seed, tile=job.tile),
        evaluate=evaluate,
        folder=folder,
        description=description,
        job=job,
        start=features.front_end.start if features.front_end else lambda params: params,
    )
    if evaluate:
        _compare_with_source_order(evaluate(params)["score"], dev)
    return Reorderer(config, features, params)


def reorderer_settings(model: str, sentences: int, options: Mapping[str, Any]) -> tuple[ReorderConfig, Recipe]:
    """Return the model and the recipe that suit this number of sentences, changed by `options`."""
    if "layers" in options and model != "context":
        raise InputError("`layers` belongs to the context model. Leave it out, or set `model` to context.")
    defaults = default_options(model, sentences, options.get("format", "conllu"))
    config, recipe = override(defaults | dict(options), ReorderConfig(), Recipe())
    check_optimizer_options(recipe, options)
    return config, recipe


def untrained_reorderer(key: Array, parses: Sequence[Parse], *, model: str = "context", **options: Any) -> Reorderer:
    """Make a model with random parameters, to train with `fit` and a loss of your own.

    Args:
        key: Decides the parameters.
        parses: The training sentences, from which the model's features are collected.
        model: As for `train_reorderer`.
        **options: The model's options, such as `state_size`.

    Returns:
        The model.

    Example:
        >>> from drnn_jax import synthetic_parses
        >>> parses = [parse for parse, _ in synthetic_parses(4)]
        >>> untrained_reorderer(jax.random.key(0), parses, model="base", state_size=4).params["params"]["theta"].shape
        (4,)
    """
    config, _ = reorderer_settings(model, len(parses), options)
    reorderer = Reorderer(config, Features.of(parses, config), None)
    sentences = reorderer.pack(parses[:1])
    orders = pack_orders([range(len(parses[0]))], sentences)
    init = jax.jit(reorderer.module.init)
    count = sum(leaf.size for leaf in jax.tree.leaves(init.eval_shape(key, sentences, orders)))
    require_memory(4 * count, f"a model of {count:,} parameters", "Lower `state_size`.")
    reorderer.params = init(key, sentences, orders)
    if reorderer.features.front_end:
        reorderer.params = reorderer.features.front_end.start(reorderer.params)
    return reorderer


def order_batches(
    reorderer: Reorderer, pairs: Pairs, *, size: int = 32, epochs: int = 1, seed: int = 0, tile: int | None = None
) -> Batches:
    """Plan the batches with which `fit` trains a reordering model.

    Args:
        reorderer: The model, whose features the batches use.
        pairs: Parses, each with its order.
        size: The number of sentences of average length in a batch.
        epochs: The number of passes over the pairs.
        seed: Decides the order of the pairs.
        tile: The number of rows that one step of a recurrence computes. The default suits the device.

    Returns:
        Batches of `(sentences, orders)`, which are the arguments of `reorderer.module`.

    Example:
        >>> from drnn_jax import load, synthetic_parses
        >>> order_batches(load("reorderer"), synthetic_parses(1) * 8, size=4, epochs=3).steps
        6
    """
    recipe = Recipe(seed=seed, epochs=epochs, batch=size)  # It checks their types and ranges.
    tuning = select_tuning()
    model = reorderer.module.config.model
    words = reorderer.features.words([parse for parse, _ in pairs])
    totals, longest = sentence_sizes(words)

    def pack(indices: np.ndarray, **capacity: int) -> tuple[PackedParses, np.ndarray]:
        sentences = pack_parses(words, indices, model=model, tile=tile or tuning.order_tile, **capacity)
        return sentences, pack_orders([pairs[index][1] for index in indices], sentences)

    return Batches(
        pack,
        totals=totals,
        longest=longest,
        # Little is padded to the longest sentence, so only outliers are worth a shape of their own.
        bucket=np.ceil(np.log2(np.maximum(words.length, 64))),
        size=recipe.batch,
        epochs=recipe.epochs,
        seed=recipe.seed,
        unit="sentences",
        threads=tuning.packing_threads,
    )


def reorder_loss(
    module: ReorderModel, params: PyTree, batch: tuple[PackedParses, Array], key: Array
) -> tuple[Array, Array]:
    """Return the negative log-likelihood of a batch's orders under dropout, and its number of words."""
    sentences, orders = batch
    steps: Any = module.apply(params, sentences, orders, rngs={"dropout": key})
    return -steps.sum(), sentences.length.sum()


def training_loss(module: ReorderModel) -> Loss:
    """Return `reorder_loss` for the training loop. Only recurrences and a sentence encoder run in bfloat16.

    The rest scores words, and its gradient is a small difference of large terms, which rounding would move by 10%.
    """

    def is_rounded(path: str) -> bool:
        return "/recurrent" in path.lower() or "/text/" in path

    return PartlyRounded(partial(reorder_loss, module), is_rounded)


def _evaluation(dev: Pairs, config: ReorderConfig, features: Features) -> Callable[[PyTree], dict[str, float]]:
    parses = [parse for parse, _ in dev]

    def evaluate(params: PyTree) -> dict[str, float]:
        reorderer = Reorderer(config, features, params)
        orders = [best.order for window in windows(parses) for (best,) in reorderer.best_orders(window, _DEV_BEAM, 1)]
        return {"score": _bleu(orders, dev)}

    return evaluate


def _bleu(orders: Sequence[Sequence[int]], dev: Pairs) -> float:
    return score_orders([parse.forms for parse, _ in dev], orders, [order for _, order in dev])["bleu"]


def _compare_with_source_order(bleu: float, dev: Pairs) -> None:
    """Report the model's dev BLEU beside that of leaving the words in place, with a warning if it is no higher."""
    if jax.process_index() != 0:
        return
    source = _bleu([range(len(parse)) for parse, _ in dev], dev)
    scores = f"scores {bleu:.2f} BLEU on the dev data, and the source order scores {source:.2f}"
    if bleu > source:
        log.info("The model %s.", scores)
    else:
        remedy = "Train on more pairs, and check that one aligner made both the training and the dev alignments."
        log.warning("the model does not beat the source order: it %s. %s", scores, remedy)


def _check_orders(pairs: Pairs, role: str) -> None:
    for index, (parse, order) in enumerate(pairs):
        check_order(order, len(parse), f"the order of {role} pair {index}")


def _record(pair: tuple[Parse, Sequence[int]]) -> str:
    parse, order = pair
    return "\t".join([*parse.forms, *parse.tags, *parse.relations, *map(str, (*parse.heads, *order))])
