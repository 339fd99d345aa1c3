"""Train a sentence-to-tree model from Python objects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

from drnn_jax.data.bleu import corpus_bleu
from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.topology import SENTENCE
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format, stream_format
from drnn_jax.formats.prefix import PrefixFormat
from drnn_jax.formats.sources import SourceFormat, read_source, source_format_for
from drnn_jax.options import check_type
from drnn_jax.predict.codec import Pair
from drnn_jax.predict.counts import words_of
from drnn_jax.predict.coverage import Coverage
from drnn_jax.predict.parser import Parser
from drnn_jax.schema.automaton import Automaton
from drnn_jax.store.folder import digest, folder_path
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job
from drnn_jax.training.recipes import tree_settings
from drnn_jax.training.recipes.earlier_run import EarlierRun, find_earlier_run, has_settings
from drnn_jax.training.recipes.fit_parser import check_vectors, dev_scores, fit_codec, fit_parser, load_initial, origin
from drnn_jax.training.recipes.program_grammar import program_grammar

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
        format: The notation in which the command line will write this model's trees. `prefix` and `python` also bring
            their grammars.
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
    folder = None if folder is None else folder_path(folder)
    connect(job)
    if not pairs:
        raise InputError("there is nothing to train on. Give at least one sentence and its tree.")
    if format == "json" or not all(isinstance(tree, Tree) for _, tree in (*pairs, *dev)):
        remedy = "`parse_tree` makes one from text, and `train_json` takes JSON values."
        raise InputError(f"each pair must hold a sentence and a Tree. {remedy}")
    check_vectors(vectors, options)
    initial = load_initial(init, Parser)

    # Choose the settings, and read the sources as the encoder needs them.
    config, recipe = tree_settings.parser_settings(pairs, preset, options, initial.codec.config if initial else None)
    if format == "python" and not (initial or config.reads_trees or "tokenizer" in options):
        options["tokenizer"] = "code"
        config = replace(config, tokenizer="code")
    if source_format and not config.reads_trees:
        raise InputError("`source_format` describes source trees. Add `encoder='tree'`.")
    source_format = source_format or (initial.source_format if initial else None)
    notation = source_format_for(format, source_format) if config.reads_trees else None
    if notation:
        pairs = [(read_source(source, notation), tree) for source, tree in pairs]
        dev = [(read_source(source, notation), tree) for source, tree in dev]

    # Suit the model to the data. Without `overwrite`, a run with other settings is refused later, with the difference.
    data: dict[str, object] = {"training": _digest(pairs), "dev": _digest(dev)}
    unknown = {*tree_settings.CHOSEN_FROM_DATA, "word_size"}.difference(options)  # Word vectors will set `word_size`.
    earlier = find_earlier_run(
        folder, data | origin(initial), lambda run: not job.overwrite or has_settings(run, config, recipe, unknown)
    )
    if earlier and not _PREPARATION.keys() <= earlier["data"].keys():
        pairs, config = _as_older_run(earlier, pairs, config, options)
    else:
        data |= _PREPARATION
        pairs = tree_settings.writable_pairs(pairs, config)
        if not initial:
            config = tree_settings.suited_to_data(config, pairs, preset, options)
        if "unordered" in options:
            tree_settings.check_unordered(config.unordered, [tree for _, tree in pairs])

    # Fit the parts that need no gradient, and then the parameters.
    automaton = _grammar(grammar, format, pairs, config, initial)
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


def _as_older_run(
    run: EarlierRun, pairs: Sequence[Pair], config: TreeConfig, options: Mapping[str, Any]
) -> tuple[Sequence[Pair], TreeConfig]:
    """Return the pairs and the config with which a run of an older version began, so that it can resume."""
    if config.topology == "left-right":
        pairs = [(words, tree) for words, tree in pairs if tree.positions is not None and tree.projective() is tree]
    kept = run["config"].keys() & set(tree_settings.CHOSEN_FROM_DATA).difference(options)
    return pairs, replace(config, **{name: run["config"][name] for name in kept})


def _grammar(
    grammar: object, format: Format, pairs: Sequence[Pair], config: TreeConfig, initial: Parser | None
) -> Automaton | None:
    """Return the grammar that was asked for, together with the format's own."""
    trees = [tree for _, tree in pairs]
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
    if format == "python":
        programs = program_grammar(pairs, config, initial.codec.labels.entries if initial else ())
        grammar = grammar & programs if grammar else programs
    if grammar and config.topology != "bits":
        raise InputError("a grammar, as in format prefix or python, needs `topology='bits'`. Leave one of them out.")
    return grammar


def _digest(pairs: Sequence[Pair]) -> str:
    def entry(words: Sequence[str], tree: Tree) -> tuple[object, ...]:
        shape = [words.parents] if isinstance(words, SourceTree) else []
        return tuple(words), tree.labels, tree.parents, tree.positions, *shape

    return digest(entry(words_of(sentence), tree) for sentence, tree in pairs)
