"""Train a sentence-to-tree model from Python objects."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.decoder.codec import Pair, TreeCodec, words_of
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.search.coverage import Coverage
from drnn_jax.decoder.topology import SENTENCE
from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format, stream_format
from drnn_jax.formats.vectors import read_vectors
from drnn_jax.hardware import select_tuning
from drnn_jax.options import override
from drnn_jax.tasks.parser import Parser
from drnn_jax.tasks.recipe import run_training
from drnn_jax.tasks.tree_batches import plan_batches
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.folder import digest, local_folder
from drnn_jax.trees.bleu import corpus_bleu
from drnn_jax.trees.metrics import score_trees
from drnn_jax.trees.tree import Tree

log = logging.getLogger(__name__)


def train_parser(
    pairs: Sequence[Pair],
    *,
    dev: Sequence[Pair] = (),
    folder: str | PathLike[str] | None = None,
    preset: Literal["default", "paper"] = "default",
    vectors: str | PathLike[str] | None = None,
    format: Format = "brackets",
    job: Job | None = None,
    column: str | int | None = None,
    **options: Any,
) -> Parser:
    """Train a sentence-to-tree model on every device, with sizes and a schedule that suit the data.

    Args:
        pairs: The training data, as `(sentence, tree)` pairs.
        dev: Held-out pairs. The epoch that scores best on them is kept.
        folder: Where to save the model. The same call again resumes an unfinished run.
        preset: Our default model and recipe, or the published ones.
        vectors: A file of word vectors in GloVe's text format, from which the encoder's vectors start.
        format: The notation in which the command line will write this model's trees.
        job: How to use the machine.
        column: The column of a table that the sentences came from. The command line reads it from later tables.
        **options: Any field of `TreeConfig`, and the recipe's options such as `epochs`. They override the preset.

    Returns:
        The trained model.

    Example:
        >>> pairs = [("call Ada", Tree.node("call", "Ada"))]
        >>> train_parser(pairs, preset="paper", state_size=4, epochs=1).codec.labels.entries
        ('Ada', 'call')
    """
    job, format = job or Job(), stream_format(format)
    folder = None if folder is None else local_folder(folder)
    connect(job)
    if not pairs:
        raise InputError("there is nothing to train on. Give at least one sentence and its tree.")
    if not all(isinstance(tree, Tree) for _, tree in (*pairs, *dev)):
        raise InputError("each pair must hold a sentence and a Tree. `parse_tree` makes one from text.")
    config, recipe = parser_settings(pairs, preset, options)
    if recipe.patience and not dev:
        raise InputError("`patience` stops on dev scores. Give `dev` too.")
    if folder is not None and not all(
        isinstance(part, str) for part in (config.cell, config.encoder_cell, config.encoder)
    ):
        raise InputError(
            "a model folder cannot name a cell or an encoder of your own. Train without one, or call `fit`."
        )
    data = {"training": _digest(pairs), "dev": _digest(dev), "word vector": None}
    pairs = _writable(pairs, config)
    codec = TreeCodec.fit(pairs, config)
    table: Mapping[str, np.ndarray] = {}
    if vectors is not None:
        if config.encoder != "recurrent":
            raise InputError("`vectors` start the word vectors of the recurrent encoder. Leave it or `encoder` out.")
        table, codec = _word_vectors(vectors, codec, options.get("word_size"))
        data["word vector"] = digest((word, vector.tobytes()) for word, vector in table.items())

    examples, model = codec.examples(pairs), codec.model()
    coverage = Coverage.fit((words_of(sentence), tree) for sentence, tree in pairs) if config.coverage else None
    largest_nodes, typical_nodes = np.quantile(examples.trees.sizes, [1, 0.99], method="lower").tolist()
    untrained = Parser(codec, None, largest_nodes, format, coverage, typical_nodes, column)

    def init(key: Array, batch: Any) -> PyTree:
        params = model.init(key, *batch)
        if table:
            encoder, rows = params["params"]["encoder"], np.array(codec.words.numbers(list(table)))
            known = jax.numpy.broadcast_to(np.stack(list(table.values())), encoder["word_vectors"][..., rows, :].shape)
            encoder["word_vectors"] = encoder["word_vectors"].at[..., rows, :].set(known)
        return params

    def evaluate(params: PyTree) -> dict[str, float]:
        predicted = replace(untrained, params=params).predict(sentence for sentence, _ in dev)
        if codec.topology is SENTENCE:
            return {
                "score": corpus_bleu([tree.words() if tree else [] for tree in predicted], [t.words() for _, t in dev])
            }
        scores = score_trees([tree for _, tree in dev], predicted, config.unordered)
        # Exact match alone is too coarse to choose by where few trees are wholly right.
        return {
            "exact": scores["exact"],
            "edge_f1": scores["edge_f1"],
            "score": (scores["exact"] + scores["edge_f1"]) / 2,
        }

    params = run_training(
        recipe,
        init,
        model.loss,
        plan_batches(
            examples,
            size=recipe.batch,
            epochs=recipe.epochs,
            seed=recipe.seed,
            tile=job.tile,
        ),
        evaluate=evaluate if dev else None,
        folder=folder,
        description=untrained.describe() | {"data": data},
        job=job,
    )
    return replace(untrained, params=params)


def parser_settings(pairs: Sequence[Pair], preset: str, options: Mapping[str, Any]) -> tuple[TreeConfig, Recipe]:
    """Return a preset's model and recipe for this data, changed by `options`."""
    count = len(pairs)
    # Larger data affords larger batches, and an accelerator needs them.
    batch = select_tuning().tree_batch(count)
    recipe = Recipe(batch=batch, epochs=min(max(round(40 * (600 / count) ** 0.6), 4), 300))
    if preset == "paper":
        config = TreeConfig.paper()
        recipe = replace(recipe, warmup=0, decay=0.0, l2=1e-5, clip_norm=0.0, clip_element=5.0, average=False)
        recipe = replace(recipe, epochs=math.ceil(1.5 * recipe.epochs), learning_rate=0.003)
    elif preset == "default":
        config = TreeConfig()
    else:
        raise InputError(f"there is no preset {preset!r}. Choose default or paper.")
    if all(tree.positions is not None for _, tree in pairs):
        config = replace(config, topology="left-right")
    if options.get("attention") is False:
        options = {"copy": False, "lexicon": False, **options}
    config, recipe = override(options, config, recipe)
    if absent := set(config.unordered).difference(*(tree.labels for _, tree in pairs)):
        log.warning("No training tree has the unordered label %s.", ", ".join(map(repr, sorted(absent))))
    return config, recipe


def _writable(pairs: Sequence[Pair], config: TreeConfig) -> Sequence[Pair]:
    """Return the pairs whose trees the topology can write, and warn of how many are left out and why."""
    if config.topology != "left-right":
        return pairs
    kept, causes, codec = [], Counter[str](), TreeCodec.fit([], config)
    for pair in pairs:
        try:
            codec.unfold(pair[1])
            kept.append(pair)
        except InputError as error:
            causes[error.message] += 1
    if not kept:
        raise InputError(f"no training tree can be used: {causes.most_common(1)[0][0]}")
    for cause, count in causes.items():
        log.warning("Skipping %d of %d training trees: %s", count, len(pairs), cause)
    return kept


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


def _digest(pairs: Sequence[Pair]) -> str:
    return digest((tuple(words_of(sentence)), tree.labels, tree.parents, tree.positions) for sentence, tree in pairs)
