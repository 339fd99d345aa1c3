"""What training a `Parser` involves, whether its trees are the user's own or stand for JSON values."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.tree_metrics import score_trees
from drnn_jax.errors import InputError
from drnn_jax.formats.vectors import read_vectors
from drnn_jax.options import check_type
from drnn_jax.predict.codec import Pair, TreeCodec
from drnn_jax.predict.counts import Counts
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.predict.load import load
from drnn_jax.predict.parser import Parser, check_can_be_saved
from drnn_jax.schema.automaton import Automaton, named_labels
from drnn_jax.schema.tables import compile_tables
from drnn_jax.store.folder import Description, digest
from drnn_jax.store.weights import checksum
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.recipes.earlier_run import pinned_encoder
from drnn_jax.training.recipes.run import run_training
from drnn_jax.training.recipes.transfer import transfer
from drnn_jax.training.recipes.tree_batches import plan_batches

log = logging.getLogger(__name__)
Model = TypeVar("Model")


def load_initial(init: object, kind: type[Model]) -> Model | None:
    """Return the model that `init` is or names, which must be of this kind."""
    model = load(init, "trees") if isinstance(init, str | PathLike) else init
    if model is None or isinstance(model, kind):
        return model
    if not hasattr(model, "describe"):
        check_type("init", model, kind)
    raise InputError("`init` is another kind of model. JSON starts only from JSON, and trees from trees.")


def origin(initial: Parser | None) -> dict[str, object]:
    """Return the entry of a run's `data` that says which model it started from."""
    return {"initial model": checksum(initial.params) if initial else None}


def fit_codec(
    pairs: Sequence[Pair],
    config: TreeConfig,
    grammar: Automaton | None,
    initial: Parser | None,
    folder: Path | None,
    added: Counts | None = None,
) -> TreeCodec:
    """Return vocabularies for the data, for a grammar's labels, and for all that `initial` knows or that is `added`.

    A pretrained encoder is loaded at the revision that a run in `folder` recorded, if there is one.
    """
    counts = Counts.of(pairs, config)
    if added:
        counts = counts.merged(added)
    if grammar:
        counts.labels.update(named_labels(grammar).difference(counts.labels))
    if not initial:
        front_end = FrontEnd.named(pinned_encoder(config.encoder, folder), config.freeze_encoder)
        return TreeCodec.from_counts(counts, config, front_end)
    for name in ("encoder", "freeze_encoder", "topology", "word_shapes", "bit_context", "anchors"):
        was = getattr(initial.codec.config, name)
        if was != getattr(config, name):
            raise InputError(f"`{name}` must stay {was}, as in the model of `init`. Leave it out.")
    return TreeCodec.from_counts(counts.merged(initial.codec.counts()), config, initial.codec.front_end)


def dev_scores(
    gold: Sequence[Tree | None], predicted: Sequence[Tree | None], unordered: Collection[str] = ()
) -> dict[str, float]:
    """Score an epoch. Exact match alone is too coarse to choose by where few trees are wholly right."""
    scores = score_trees(gold, predicted, unordered)
    return {"exact": scores["exact"], "edge_f1": scores["edge_f1"], "score": (scores["exact"] + scores["edge_f1"]) / 2}


def fit_parser(
    untrained: Parser,
    pairs: Sequence[Pair],
    recipe: Recipe,
    *,
    evaluate: Callable[[Parser], Mapping[str, float]] | None,
    describe: Callable[[Parser], Description],
    data: Mapping[str, object],
    initial: Parser | None,
    vectors: str | PathLike[str] | None,
    word_size: int | None,
    folder: Path | None,
    job: Job,
    versions: Sequence[Sequence[Pair]] = (),
) -> Parser:
    """Give a parser its node limits and its parameters.

    `data` has fingerprints of the training and dev data. The parameters start from those of `initial`, or else from
    random ones with any `vectors` or pretrained encoder. `word_size` is the width that the user asked for, if any.
    The first epoch trains on the pairs, and the later ones on their other `versions` in turn.
    """
    codec = untrained.codec
    data = {**data, "word vector": None, **origin(initial)}
    check_type("column", untrained.column, str | int | None)
    if recipe.patience and not evaluate:
        raise InputError("`patience` stops on dev scores. Give `dev` too.")
    if folder is not None:
        check_can_be_saved(codec.config)
    if untrained.grammar:
        compile_tables(untrained.grammar, codec.labels)  # It refuses an empty or oversized grammar.
    table: Mapping[str, np.ndarray] = {}
    if vectors is not None:
        if initial:
            raise InputError("`vectors` and `init` both say where training starts. Give only one.")
        table, codec = _word_vectors(vectors, codec, word_size)
        data["word vector"] = digest((word, vector.tobytes()) for word, vector in table.items())

    examples = codec.examples(chain(pairs, *versions))
    model = codec.model()
    sizes = examples.trees.sizes[: 2 * len(pairs)]  # The limits must stay as they are when more epochs extend a run.
    largest_nodes, typical_nodes = np.quantile(sizes, [1, 0.99], method="lower").tolist()
    largest_nodes = max(largest_nodes, initial.largest_nodes if initial else 0)
    untrained = replace(untrained, codec=codec, largest_nodes=largest_nodes, typical_nodes=typical_nodes)

    def start(params: PyTree) -> PyTree:
        if initial:
            return transfer(initial.params, initial.codec, params, codec)
        if table:
            encoder = params["params"]["encoder"]
            encoder["word_vectors"] = np.array(encoder["word_vectors"])
            encoder["word_vectors"][..., codec.words.numbers(table), :] = np.stack(list(table.values()))
        return codec.front_end.start(params) if codec.front_end else params

    dev_codec = replace(codec, front_end=codec.front_end and codec.front_end.remembering())
    description = describe(untrained)
    description["data"] = data
    params = run_training(
        recipe,
        lambda key, batch: model.init(key, *batch),
        model.loss,
        plan_batches(
            examples,
            size=recipe.batch,
            epochs=recipe.epochs,
            seed=recipe.seed,
            tile=job.tile,
            versions=1 + len(versions),
        ),
        evaluate=evaluate and (lambda params: evaluate(replace(untrained, codec=dev_codec, params=params))),
        folder=folder,
        description=description,
        job=job,
        start=start,
    )
    return replace(untrained, params=params)


def check_vectors(vectors: object, options: Mapping[str, Any]) -> None:
    """Refuse word vectors for an encoder that has none. This comes before a pretrained one is downloaded."""
    check_type("vectors", vectors, Path | None)
    if vectors is not None and options.get("encoder", "recurrent") != "recurrent":
        raise InputError("`vectors` start the word vectors of the recurrent encoder. Leave it or `encoder` out.")


def _word_vectors(
    path: str | PathLike[str], codec: TreeCodec, asked: int | None
) -> tuple[dict[str, np.ndarray], TreeCodec]:
    """Return the vectors of the training words, as written or in lower case, and a codec with their width."""
    words = codec.words.entries
    found = read_vectors(path, {*words, *map(str.lower, words)})
    table = {word: found.get(word, found.get(word.lower())) for word in words}
    width = len(next(iter(found.values())))
    if asked not in (None, width):
        raise InputError(
            f"these vectors have {width} numbers, but `word_size` is {asked}. Leave that option out.", path
        )
    known = {word: vector for word, vector in table.items() if vector is not None}
    log.info("%d of %d words have a vector in %s.", len(known), len(words), path)
    return known, replace(codec, config=replace(codec.config, word_size=width))
