"""Train a sentence-to-tree model from Python objects."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import jax

from drnn_jax.decoder.codec import Pair, TreeCodec
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.counts import words_of
from drnn_jax.decoder.search.coverage import Coverage
from drnn_jax.decoder.topology import SENTENCE
from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format, stream_format
from drnn_jax.formats.prefix import PrefixFormat
from drnn_jax.formats.sources import SourceFormat, read_source, source_format_for
from drnn_jax.grammar.automaton import Automaton
from drnn_jax.hardware import select_tuning
from drnn_jax.options import override
from drnn_jax.tasks.additions import as_older_run, helpful_additions, predates_additions
from drnn_jax.tasks.fit_parser import check_vectors, dev_scores, fit_codec, fit_parser, load_initial
from drnn_jax.tasks.parser import Parser
from drnn_jax.text.encoders import is_pretrained
from drnn_jax.text.source_trees import SourceTree
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.folder import Description, digest, local_folder
from drnn_jax.trees.bleu import corpus_bleu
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
    data = {"training": _digest(pairs), "dev": _digest(dev)}
    pairs = writable_pairs(pairs, config)
    is_older_run = predates_additions(folder, data)
    if preset == "default" and not initial and not is_older_run:
        additions = [name for name in helpful_additions(pairs, config) if name not in options]
        (config,) = override(dict.fromkeys(additions, True), config)
        if additions and jax.process_index() == 0:
            log.info("For these trees the model gets %s.", " and ".join(f"`{name}`" for name in additions))
    automaton = _grammar(grammar, format, [tree for _, tree in pairs], config)
    codec = fit_codec(pairs, config, automaton, initial)
    coverage = None
    if config.coverage:
        coverage = Coverage.fit((words_of(sentence, config), tree) for sentence, tree in pairs)

    def evaluate(parser: Parser) -> dict[str, float]:
        predicted = parser.predict(sentence for sentence, _ in dev)
        if codec.topology is SENTENCE:
            references = [tree.words() for _, tree in dev]
            return {"score": corpus_bleu([tree.words() if tree else [] for tree in predicted], references)}
        return dev_scores([tree for _, tree in dev], predicted, config.unordered)

    def describe(parser: Parser) -> Description:
        return as_older_run(parser.describe()) if is_older_run else parser.describe()

    return fit_parser(
        Parser(codec, None, 0, format, coverage, column=column, grammar=automaton, source_format=notation),
        pairs,
        recipe,
        evaluate=evaluate if dev else None,
        describe=describe,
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
    if absent := set(config.unordered).difference(*(tree.labels for _, tree in pairs)):
        log.warning("No training tree has the unordered label %s.", ", ".join(map(repr, sorted(absent))))
    return config, recipe


def writable_pairs(pairs: Sequence[Pair], config: TreeConfig) -> Sequence[Pair]:
    """Return the pairs whose trees the topology can write, and warn of how many are left out and why."""
    if config.topology != "left-right":
        return pairs
    kept, causes, codec = [], Counter[str](), TreeCodec.fit([], TreeConfig(topology=config.topology))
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
