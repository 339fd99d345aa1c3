"""`drnn tree train`, `predict` and `export`."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

import drnn_jax
from drnn_jax.cli import flags
from drnn_jax.cli.flags import given, overrides
from drnn_jax.cli.output import refuse_stdout_as_folder, write_text
from drnn_jax.cli.streaming import arrived
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.dependencies import format_words
from drnn_jax.formats.json_values import JsonRecord, read_json_file
from drnn_jax.formats.notations import Notation, format_of
from drnn_jax.formats.output import is_stream, write_files
from drnn_jax.formats.record import Record
from drnn_jax.formats.sentences import read_sentence_records, read_sentences
from drnn_jax.formats.sources import SourceFormat, source_format_for, with_source_trees
from drnn_jax.formats.tables import normalize_column
from drnn_jax.formats.tree_files import format_record, pairs_of, parse_tree, read_examples
from drnn_jax.predict.engines import EngineName
from drnn_jax.runtime import tune_lazily, tune_process
from drnn_jax.training.config import Job, Recipe

log = logging.getLogger(__name__)

ModelFlags = overrides(TreeConfig, but=["autodiff", "spans"])
RecipeFlags = overrides(Recipe)
JobFlags = overrides(Job)
SearchFlags = overrides(Search)
ExportFlags = overrides(Search, but=["n_best"])

_TEMPLATE = 'Write only trees that fill the holes of this one, such as "(and (call _) ...)".'
Template = Annotated[str | None, arg(metavar="TREE", help=_TEMPLATE)]
Narrowing = Annotated[str | None, arg(metavar="FILE", help="For a JSON model, a schema or tools that narrow its own.")]


def train(
    trees: Positional[Annotated[str, arg(metavar="TRAIN")]] = "-",
    *,
    out: Path,
    dev: str | None = None,
    source: flags.Source = None,
    dev_source: str | None = None,
    format: flags.TreeFormat = None,
    columns: flags.Columns = None,
    dev_columns: Annotated[tuple[str, str] | None, arg(metavar="SOURCE TREE")] = None,
    preset: Literal["default", "paper"] = "default",
    vectors: str | None = None,
    schema: Annotated[str | None, arg(metavar="FILE")] = None,
    language: Annotated[str | None, arg(metavar="CODE")] = None,
    vary: bool = True,
    init: Annotated[Path | None, arg(metavar="MODEL")] = None,
    grammar: Literal["trees"] | None = None,
    arities: flags.Arities = None,
    source_format: SourceFormat | None = None,
    model: ModelFlags,  # type: ignore[valid-type]
    recipe: RecipeFlags,  # type: ignore[valid-type]
    job: JobFlags,  # type: ignore[valid-type]
) -> None:
    """Train a model that maps sentences to trees or to JSON. Repeat the command to resume an unfinished run.

    Args:
        trees: The training trees, with their sentences.
        out: The model's folder.
        dev: Held-out trees. The epoch that scores best on them is kept.
        dev_source: The sentences of --dev, one on each line.
        dev_columns: The columns of --dev, if they differ from --columns.
        preset: Our default model and recipe, or the published ones. The options below override either.
        vectors: Word vectors in GloVe's text format.
        schema: For JSON data, the JSON Schema of the targets, or a list of tools. By default it is inferred.
        language: For JSON data, the language of the requests, such as de or pt-BR. Numbers are read as it writes them.
        vary: For JSON data, give the examples other values, spelling and punctuation in each epoch.
        init: Start from this trained model. It gives the model's options, and gains any new words and labels.
        grammar: Let the model write only the patterns of parents, siblings and arities that the training trees have.
        source_format: With --encoder tree, the notation of the source trees. By default it is that of --format.
    """
    options = given(model, recipe)
    flags.refuse_file_as_label(options.get("unordered"), trees)
    refuse_stdout_as_folder(out)
    if (dev_source or dev_columns) and not dev:
        raise InputError("--dev-source and --dev-columns describe --dev. Give --dev too.")
    if schema and format not in (None, "json", "jsonl"):
        raise InputError("--schema describes JSON values. Leave it or --format out.")
    format = "json" if schema else flags.read_format(format, arities)
    records = read_examples(trees, format, source, columns)
    first = next(records)
    if isinstance(first, JsonRecord):
        format = "json"
    notation = format_of(trees, format, is_table=columns is not None)

    def examples_of(records: Iterable[Record], sentences_file: str) -> list[Any]:
        if format == "json":
            return list(records)
        if options.get("encoder") != "tree":
            return pairs_of(records)
        return list(with_source_trees(records, source_format_for(notation, source_format), sentences_file))

    examples = examples_of(chain([first], records), source or trees)
    try:
        if dev:
            dev_records = read_examples(dev, format, dev_source, dev_columns or columns)
            options["dev"] = examples_of(dev_records, dev_source or dev)
    except InputError as error:  # The dev file has flags of its own.
        raise InputError(re.sub(r"`(?=(source|columns)[`=])", "`dev_", error.message), error.file, error.line) from None
    column = normalize_column(columns[0]) if columns else None
    options |= {"folder": out, "vectors": vectors, "init": init, "job": Job(**given(job)), "column": column}
    tune_process()
    if format != "json" and (language or not vary):
        raise InputError("--language and --no-vary apply only to JSON. Leave them out.")
    if format != "json":
        options |= {"preset": preset, "grammar": grammar, "source_format": source_format}
        drnn_jax.train_parser(examples, format=notation, **options)
    elif preset != "default" or grammar or source_format:
        raise InputError("--preset, --grammar and --source-format do not apply to JSON. Leave them out.")
    else:
        drnn_jax.train_json(examples, schema=schema, language=language, vary=vary, **options)


def predict(
    model: flags.Model,
    sentences: Positional[str] = "-",
    *,
    to: Literal[Notation, "text"] | None = None,
    scores: flags.Switch = False,
    column: flags.Column = None,
    schema: Narrowing = None,
    values: Annotated[str | None, arg(metavar="FILE")] = None,
    template: Template = None,
    min_confidence: Annotated[float | None, arg(metavar="P")] = None,
    offsets: flags.Switch = False,
    engine: EngineName | None = None,
    search: SearchFlags,  # type: ignore[valid-type]
) -> None:
    """Write a tree or a JSON value for each sentence, or an empty record or an abstention where there is none.

    Args:
        sentences: One sentence on each line. Text after a tab is ignored, except by a JSON model.
        to: The notation to write. The default is that of the training data. `text` is a tree's words.
        scores: Write each sentence's trees as one line of JSON, with their log-probabilities. --n-best implies it.
            A JSON model adds the score and the confidence to its records.
        values: For a JSON model, a list of names for each key. The answers prefer them, and give their listed form.
        min_confidence: For a JSON model, abstain where the confidence is lower than this.
        offsets: For a JSON model, say where each copied value stands in the request.
        engine: What runs the search. By default it is the native engine, on a CPU and for all that it covers.
    """
    if [sentences, schema, values].count("-") > 1:
        raise InputError("two files cannot both be standard input. Give a path for one of them.")
    options = given(search)
    parser = load_tree_model(model, engine)
    if writes_json(parser):
        if to or template:
            raise InputError("this model writes JSON, so --to and --template do not apply. See --schema.", model)
        from drnn_jax.cli.answers import write_answers

        parser = _narrowed(parser, schema)
        parser = parser if values is None else parser.with_values(values)
        return write_answers(parser, sentences, column, scores, offsets, min_confidence, options)
    if schema or values or offsets or min_confidence is not None:
        flags_of_json = "--schema, --values, --offsets and --min-confidence"
        raise InputError(f"{flags_of_json} are for models that were trained on JSON.", model)
    scores = scores or Search(**options).n_best > 1
    notation = parser.format if to in (None, parser.format) else to  # The model's own format knows its arities.

    def format_tree(tree: Tree | None) -> str:
        return format_words(tree) if notation == "text" else format_record(tree, notation)

    def format_scores(predictions: Sequence["drnn_jax.Prediction"]) -> str:
        entries = [
            {"tree": format_tree(prediction.tree).rstrip("\n"), "score": prediction.score, "cut": prediction.cut}
            for prediction in predictions
            if not prediction.blocked
        ]
        return json.dumps(entries) + "\n"

    grammar = _template(template)
    ranking = parser.ranking(Search(**options), False, grammar)
    number = 0
    unfinished = []
    windows = arrived(read_inputs(parser, sentences, column), sentences)
    for window in parser.search_windows(windows, grammar=grammar, **options):
        write_text(format_scores(found) if scores else format_tree(ranking.answer(found)) for found in window)
        for predictions in window:
            number += 1
            if predictions and not scores and ranking.is_unfinished(predictions[0]):
                unfinished.append(number)
        sys.stdout.flush()
    if unfinished:
        cause = "Records that are empty because their trees reached the node limit"
        log.warning("%s: %d, the first being record %d. See --max-nodes.", cause, len(unfinished), unfinished[0])


def export(
    model: flags.Model,
    *,
    out: Annotated[str, arg(metavar="PATH")],
    sentences: int = 32,
    length: int = 64,
    schema: Narrowing = None,
    template: Template = None,
    search: ExportFlags,  # type: ignore[valid-type]
) -> None:
    """Serialise a model's search with jax.export, so that it can be called without this package.

    Args:
        out: The file to write, which must be new. `-` is standard output.
        sentences: How many sentences one call takes.
        length: How many words each sentence may have.
    """
    if os.path.exists(out) and not is_stream(out):
        raise InputError("this exists already. Choose another --out.", out)
    if out == "-" and sys.stdout.isatty():
        raise InputError("an export is binary, and standard output is a terminal. Redirect it, or name a file.")
    parser = load_tree_model(model)
    if template if writes_json(parser) else schema:
        raise InputError("--schema narrows a JSON model, and --template any other. Give the one that fits.", model)
    options = given(search)
    if writes_json(parser):
        parser = _narrowed(parser, schema)
    else:
        options["grammar"] = _template(template)
    write_files({out: parser.export(sentences=sentences, length=length, **options)})


def load_tree_model(model: Path, engine: EngineName | None = None) -> Any:
    """Open a model that writes trees or JSON."""
    tune_lazily()
    return drnn_jax.load(model, "trees", engine=engine)


def writes_json(model: object) -> bool:
    """Return whether a loaded model is a `JsonParser`."""
    return hasattr(model, "schema")  # Asking for its class would make every model wait for the schema library.


def read_inputs(parser: "drnn_jax.Parser", path: str, column: str | None) -> Iterator[Sequence[str]]:
    """Yield the sentences of a file, or its source trees if the model reads those."""
    if not parser.source_format:
        return read_sentences(path, column, parser.column)
    records = read_sentence_records(path, column, parser.column)
    return (source for source, _ in with_source_trees(records, parser.source_format, path))


def _narrowed(parser: "drnn_jax.JsonParser", schema: str | None) -> "drnn_jax.JsonParser":
    if schema is None:
        return parser
    with errors_at(schema, None):
        return parser.with_schema(read_json_file(schema))


def _template(text: str | None) -> "drnn_jax.Automaton | None":
    try:
        return None if text is None else drnn_jax.Automaton.from_template(parse_tree(text))
    except InputError as error:
        raise InputError(f"--template is no tree in brackets: {error.message}") from None
