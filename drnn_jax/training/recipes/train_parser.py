"""Train a sentence-to-tree model from Python objects."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import jax

from drnn_jax.data.bleu import corpus_bleu
from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.topology import SENTENCE
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format, stream_format
from drnn_jax.formats.prefix import PrefixFormat
from drnn_jax.formats.sources import SourceFormat, read_source, source_format_for
from drnn_jax.hardware import select_tuning
from drnn_jax.options import check_type, override
from drnn_jax.predict.codec import Pair
from drnn_jax.predict.counts import words_of
from drnn_jax.predict.coverage import Coverage
from drnn_jax.predict.parser import Parser
from drnn_jax.schema.automaton import Automaton
from drnn_jax.store.folder import digest, local_folder
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job, Recipe, check_optimizer_options
from drnn_jax.training.recipes.data_options import ADDITIONS, helpful_additions, is_raw_text
from drnn_jax.training.recipes.earlier_run import find_earlier_run
from drnn_jax.training.recipes.fit_parser import (
    check_vectors,
    dev_scores,
    fit_codec,
    fit_parser,
    initial_model_entry,
    load_initial,
)

log = logging.getLogger(__name__)

_CHOSEN = ("tokenizer", *ADDITIONS)  # the options that a new run chooses from its data
# A run whose `data` lacks this entry skipped trees with crossing arcs, and may have made fewer choices from its data.
_PREPARATION = {"preparation": 2}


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
    grammar: Automaton | Literal["trees"] | None = None,
    init: str | PathLike[str] | Parser | None = None,
    source_format: SourceFormat | None = None,
    **options: Any,
) -> Parser:
    """Train a sentence-to-tree model on every device, with sizes and a schedule that suit the data.

    Args:
        pairs: The training data, as `(sentence, tree)` pairs. Pairs of trees give a model with the tree encoder.
        dev: Held-out pairs. The epoch that scores best on them is kept.
        folder: Where to save the model. The same call again resumes an unfinished run.
        preset: Our default model and recipe, or the published ones.
        vectors: A file of word vectors in GloVe's text format, from which the encoder's vectors start.
        format: The notation in which the command line will write this model's trees.
        job: How to use the machine.
        column: The column of a table that the sentences came from. The command line reads it from later tables.
        grammar: A grammar that is saved with the model, and that all its searches follow. `"trees"` allows only the
            patterns of the training trees.
        init: A trained model, or its folder, to start from. It gives the model's options, and gains any new words
            and labels.
        source_format: With `encoder="tree"`, the notation of source trees that are text. By default it is `format`.
        **options: Any field of `TreeConfig`, and the recipe's options such as `epochs`. They override the preset.
            `optimizer` may be an Optax optimiser.

    Returns:
        The trained model.

    Example:
        >>> pairs = [("call Ada", Tree.node("call", "Ada"))]
        >>> train_parser(pairs, preset="paper", state_size=4, epochs=1).codec.labels.entries
        ('Ada', 'call')
    """
    check_type("format", format, str)
    check_type("source_format", source_format, str | None)
    job = Job() if job is None else job
    format = stream_format(format)
    folder = None if folder is None else local_folder(folder)
    connect(job)
    if not pairs:
        raise InputError("there is nothing to train on. Give at least one sentence and its tree.")
    if format == "json" or not all(isinstance(tree, Tree) for _, tree in (*pairs, *dev)):
        remedy = "`parse_tree` makes one from text, and `train_json` takes JSON values."
        raise InputError(f"each pair must hold a sentence and a Tree. {remedy}")
    check_vectors(vectors, options)
    initial = load_initial(init, Parser)
    config, recipe = parser_settings(pairs, preset, options, initial.codec.config if initial else None)
    if source_format and not config.reads_trees:
        raise InputError("`source_format` describes source trees. Add `encoder='tree'`.")
    source_format = source_format or (initial.source_format if initial else None)
    notation = source_format_for(format, source_format) if config.reads_trees else None
    if notation:
        pairs, dev = ([(read_source(source, notation), tree) for source, tree in own] for own in (pairs, dev))
    data: dict[str, Any] = {"training": _digest(pairs), "dev": _digest(dev)}

    earlier = _earlier_run(folder, data | initial_model_entry(initial), config, recipe, options, job.overwrite)
    if earlier and not _PREPARATION.keys() <= earlier["data"].keys():
        pairs, config = _as_older_run(pairs, config, earlier["config"], options)
    else:
        data |= _PREPARATION
        pairs = writable_pairs(pairs, config)
        config = config if initial else _suited_to_data(config, pairs, preset, options)
        if "unordered" in options:
            _check_unordered(config.unordered, [tree for _, tree in pairs])

    automaton = _grammar(grammar, format, [tree for _, tree in pairs], config)
    codec = fit_codec(pairs, config, automaton, initial, folder)
    coverage = None
    if config.coverage:
        coverage = Coverage.fit((words_of(sentence, config), tree) for sentence, tree in pairs)

    def evaluate(parser: Parser) -> dict[str, float]:
        # A tree that was cut short still earns some edge F1, which tells early epochs apart.
        predicted = [found[0].tree if found else None for found in parser.search(sentence for sentence, _ in dev)]
        if codec.topology is SENTENCE:
            references = [tree.words() for _, tree in dev]
            return {"score": corpus_bleu([tree.words() if tree else [] for tree in predicted], references)}
        return dev_scores([tree for _, tree in dev], predicted, config.unordered)

    return fit_parser(
        Parser(codec, None, 0, format, coverage, column=column, grammar=automaton, source_format=notation),
        pairs,
        recipe,
        evaluate=evaluate if dev else None,
        describe=Parser.describe,
        data=data,
        initial=initial,
        vectors=vectors,
        word_size=options.get("word_size"),
        folder=folder,
        job=job,
    )


def parser_settings(
    pairs: Sequence[Pair], preset: str, options: Mapping[str, Any], initial: TreeConfig | None = None
) -> tuple[TreeConfig, Recipe]:
    """Return a preset's model and recipe for this data, changed by `options`. An `initial` model replaces its own."""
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
    if all(isinstance(source, Tree | SourceTree) for source, _ in pairs):
        config = replace(config, encoder="tree")
    if initial:
        config = initial
    if is_pretrained(options.get("encoder", config.encoder)) and not options.get(
        "freeze_encoder", config.freeze_encoder
    ):
        recipe = replace(recipe, epochs=max(round(0.6 * recipe.epochs), 3))  # It learns sooner, and costs far more.
    if options.get("attention") is False:
        options = {"copy": False, "lexicon": False, **options}
    config, recipe = override(options, config, recipe)
    check_optimizer_options(recipe, options)
    return config, recipe


def writable_pairs(pairs: Sequence[Pair], config: TreeConfig) -> Sequence[Pair]:
    """Return the pairs in a form that the topology can write. Left and right children need projective trees."""
    if config.topology != "left-right":
        return pairs
    for number, (_, tree) in enumerate(pairs, 1):
        if tree.positions is None:
            raise InputError(
                f"left and right children need dependency trees, but training tree {number} has no word order. "
                "Train on CoNLL-U, or choose another `topology`."
            )
    writable = [(sentence, tree.projective()) for sentence, tree in pairs]
    lifted = sum(old is not new for (_, old), (_, new) in zip(pairs, writable, strict=True))
    if lifted:
        _tell(f"{lifted} of {len(pairs)} trees have crossing arcs, so the model learns their projective forms.")
    return writable


def _earlier_run(
    folder: Path | None,
    data: Mapping[str, Any],
    config: TreeConfig,
    recipe: Recipe,
    options: Mapping[str, Any],
    overwrite: bool,
) -> dict[str, Any]:
    """Return the entries of the run that this call continues, or nothing if it starts a new one."""
    if not overwrite:  # A run with other settings is refused later, by a message that names the difference.
        return find_earlier_run(folder, data, {})
    settings = asdict(config) | vars(recipe)
    unknown = {*_CHOSEN, "word_size"}.difference(options)  # Word vectors will set `word_size`.
    if not isinstance(recipe.optimizer, str):
        unknown.add("optimizer")
    return find_earlier_run(folder, data, {name: settings[name] for name in settings.keys() - unknown})


def _as_older_run(
    pairs: Sequence[Pair], config: TreeConfig, saved: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Sequence[Pair], TreeConfig]:
    """Return the pairs and the config with which a run of an older version began, so that it can resume."""
    if config.topology == "left-right":
        pairs = [(words, tree) for words, tree in pairs if tree.positions is not None and tree.projective() is tree]
    kept = {name: saved[name] for name in _CHOSEN if name in saved and name not in options}
    return pairs, replace(config, **kept)


def _suited_to_data(config: TreeConfig, pairs: Sequence[Pair], preset: str, options: Mapping[str, Any]) -> TreeConfig:
    """Choose the tokenizer and the additions of a new model, unless the `options` have done so."""
    if "tokenizer" not in options and not config.reads_trees and is_raw_text(pairs):
        _tell("The sentences are not tokenized, so the model gets `tokenizer='raw'`.")
        config = replace(config, tokenizer="raw")
    helpful = helpful_additions(pairs, config) if preset == "default" else []
    additions = [name for name in helpful if name not in options]
    if additions:
        _tell(f"For these trees the model gets {' and '.join(f'`{name}`' for name in additions)}.")
    return override(dict.fromkeys(additions, True), config)[0]


def _check_unordered(unordered: Sequence[str], trees: Sequence[Tree]) -> None:
    """Refuse an unordered label that misspells one of the trees' own. One that they simply lack has no effect."""

    def letters(label: str) -> str:
        return "".join(sorted(filter(str.isalnum, label.casefold()))) or label

    absent = sorted(set(unordered).difference(*(tree.labels for tree in trees)))
    if not absent:
        return
    inner = {tree.labels[node] for tree in trees for node in set(tree.parents[1:])}
    spelled = {letters(label): label for label in sorted(inner.difference(unordered))}
    for label in absent:
        for piece in (label, *re.split(r"[\s,;|]+", label)):
            if letters(piece) in spelled:
                raise InputError(
                    f"no training tree has the label {label!r}, but some have {spelled[letters(piece)]!r}. "
                    "Give `unordered` each label on its own, as the trees spell it."
                )
    _tell(f"No training tree has the unordered label {', '.join(map(repr, absent))}.")


def _tell(message: str) -> None:
    if jax.process_index() == 0:
        log.info("%s", message)


def _grammar(grammar: Any, format: Format, trees: Sequence[Tree], config: TreeConfig) -> Automaton | None:
    """Return the grammar that was asked for, together with the arities of prefix notation."""
    if isinstance(grammar, str) and grammar == "trees":
        grammar = Automaton.from_trees(tree.sorted(config.unordered) for tree in trees)
    if not isinstance(grammar, Automaton | None):
        raise InputError(f'`grammar` is {grammar!r}. Give an Automaton, or "trees".')
    if format == "prefix":
        declared = getattr(format, "arities", PrefixFormat().arities)
        arities = {label: {count} for label, count in declared.items()}
        for tree in trees:  # A word may state an arity of its own.
            for label, children in zip(tree.labels, tree.children(), strict=True):
                if len(children) != declared.get(label, 0):
                    arities.setdefault(label, {0}).add(len(children))
        well_formed = Automaton.from_arities(arities)
        grammar = grammar & well_formed if grammar else well_formed
    if grammar and config.topology != "bits":
        raise InputError("a grammar, which format prefix has too, needs `topology='bits'`. Leave one of them out.")
    return grammar


def _digest(pairs: Sequence[Pair]) -> str:
    def entry(words: Sequence[str], tree: Tree) -> tuple[Any, ...]:
        shape = [words.parents] if isinstance(words, SourceTree) else []
        return tuple(words), tree.labels, tree.parents, tree.positions, *shape

    return digest(entry(words_of(sentence), tree) for sentence, tree in pairs)
