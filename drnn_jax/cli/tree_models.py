"""`drnn tree train`, `predict` and `export`. They import JAX only once their arguments and files have been read."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, arg

from drnn_jax.cli.flags import Arities, Columns, Switch, given, overrides, read_format, refuse_file_as_label
from drnn_jax.cli.output import refuse_stdout_as_folder, safe_stdout
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.dependencies import words
from drnn_jax.formats.json_values import JsonRecord, read_json_file
from drnn_jax.formats.notations import Format, Notation, format_of
from drnn_jax.formats.output import is_stream, write_files
from drnn_jax.formats.record import Record, join_words
from drnn_jax.formats.records import format_record, pairs_of, parse_tree, read_examples
from drnn_jax.formats.sentences import read_sentence_records, read_sentences
from drnn_jax.formats.sources import SourceFormat, source_format_for, with_source_trees
from drnn_jax.formats.tables import normalize_column
from drnn_jax.formats.text import errors_at
from drnn_jax.runtime import tune_process
from drnn_jax.schema.automaton import Automaton
from drnn_jax.training.config import Job, Recipe

if TYPE_CHECKING:
    from drnn_jax.predict.json_parser import JsonParser

log = logging.getLogger(__name__)

RecipeFlags, JobFlags, SearchFlags = map(overrides, (Recipe, Job, Search))
ModelFlags, ExportFlags = overrides(TreeConfig, but=["autodiff", "spans"]), overrides(Search, but=["n_best"])


def train(
    trees: Positional[Annotated[str, arg(metavar="TRAIN")]] = "-",
    *,
    out: Path,
    dev: str | None = None,
    source: str | None = None,
    dev_source: str | None = None,
    format: Format | None = None,
    columns: Columns = None,
    dev_columns: Columns = None,
    preset: Literal["default", "paper"] = "default",
    vectors: str | None = None,
    schema: Annotated[str | None, arg(metavar="FILE")] = None,
    init: Annotated[Path | None, arg(metavar="MODEL")] = None,
    grammar: Literal["trees"] | None = None,
    arities: Arities = None,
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
        source: The training sentences, one on each line, if the trees do not come with them.
        dev_source: The sentences of --dev, one on each line.
        format: The trees' format. By default the suffix decides, or else it is brackets.
        columns: Read a table, with the sentence and the tree in these columns: header names, or numbers from 1.
        dev_columns: The columns of --dev, if they differ from --columns.
        preset: Our default model and recipe, or the published ones. The options below override either.
        vectors: Word vectors in GloVe's text format.
        schema: The JSON Schema of the targets, for JSON data. By default it is inferred from them.
        init: Start from this trained model. It gives the model's options, and gains any new words and labels.
        grammar: Let the model write only the patterns of parents, siblings and arities that the training trees have.
        arities: For format prefix, more operators and their numbers of operands, as in "sin=1 ^=2".
        source_format: With --encoder tree, the notation of the source trees. By default it is that of --format.
    """
    refuse_file_as_label(given(model).get("unordered"), trees)
    if dev_source and not dev:
        raise InputError("--dev-source holds the sentences of --dev. Give --dev too.")
    if dev_columns and not dev:
        raise InputError("--dev-columns names the columns of --dev. Give --dev too.")
    refuse_stdout_as_folder(out)
    if schema and (format or "json") not in ("json", "jsonl"):
        raise InputError("--schema describes JSON values. Leave it or --format out.")
    format = "json" if schema else read_format(format, arities)
    first, records = _peek(read_examples(trees, format, source, columns))
    format = "json" if isinstance(first, JsonRecord) else format
    written: Any = (format or "brackets") if columns else format_of(trees, format)

    def convert(records: Iterator[Record], sources: str) -> list[Any]:
        if format == "json":
            return list(records)
        if given(model).get("encoder") != "tree":
            return pairs_of(records)
        records = with_source_trees(records, source_format_for(written, source_format), sources)
        return [(record.sentence, record.tree) for record in records]

    examples = convert(records, source or trees)
    try:
        held_out = (
            convert(read_examples(dev, format, dev_source, dev_columns or columns), dev_source or dev) if dev else []
        )
    except InputError as error:  # The dev file has flags of its own.
        raise InputError(re.sub(r"`(?=(source|columns)[`=])", "`dev_", error.message), error.file, error.line) from None
    options: dict[str, Any] = {
        "dev": held_out,
        "folder": out,
        "vectors": vectors,
        "init": init,
        "job": Job(**given(job)),
    }
    options |= {"column": normalize_column(columns[0]) if columns else None, **given(model, recipe)}
    tune_process()
    if isinstance(first, JsonRecord):
        if preset != "default" or grammar or source_format:
            raise InputError("--preset, --grammar and --source-format do not apply to JSON. Leave them out.")
        from drnn_jax.training.recipes.train_json import train_json

        train_json(examples, schema=schema, **options)
    else:
        from drnn_jax.training.recipes.train_parser import train_parser

        train_parser(examples, preset=preset, format=written, grammar=grammar, source_format=source_format, **options)


def predict(
    model: Positional[Path],
    sentences: Positional[str] = "-",
    *,
    to: Literal[Notation, "text"] | None = None,
    scores: Switch = False,
    column: Annotated[str | None, arg(metavar="SOURCE")] = None,
    schema: Annotated[str | None, arg(metavar="FILE")] = None,
    template: Annotated[str | None, arg(metavar="TREE")] = None,
    min_confidence: Annotated[float | None, arg(metavar="P")] = None,
    offsets: Switch = False,
    search: SearchFlags,  # type: ignore[valid-type]
) -> None:
    """Write a tree or a JSON value for each sentence, or an empty record or an abstention where there is none.

    Args:
        model: The model's folder.
        sentences: One sentence on each line. Text after a tab is ignored, except by a JSON model.
        to: The notation to write. The default is that of the training data. `text` is a tree's words.
        scores: Write each sentence's trees as one line of JSON, with their log-probabilities. --n-best implies it.
            A JSON model adds the score and the confidence to its records.
        column: A table's column of sentences: a header name, or a number from 1. By default, the one trained on.
        schema: For a JSON model, a schema that narrows the one it was trained with.
        template: Write only trees that fill the holes of this one, such as "(and (call _) ...)".
        min_confidence: For a JSON model, abstain where the confidence is lower than this.
        offsets: For a JSON model, say where each copied value stands in the request.
    """
    options, parser = given(search), load_tree_model(model)
    if writes_json(parser):
        if to or template:
            raise InputError("this model writes JSON, so --to and --template do not apply. See --schema.", model)
        from drnn_jax.cli.answers import write_answers

        return write_answers(_narrowed(parser, schema), sentences, column, scores, offsets, min_confidence, options)
    if schema or offsets or min_confidence is not None:
        raise InputError("--schema, --offsets and --min-confidence are for models that were trained on JSON.", model)
    scores = scores or Search(**options).n_best > 1
    notation: Any = parser.format if to in (None, parser.format) else to

    def format_tree(tree: Tree | None) -> str:
        return format_record(tree, notation) if notation != "text" else join_words(words(tree) if tree else ()) + "\n"

    from drnn_jax.cli.streaming import arrived

    grammar = _template(template)
    ranking = parser.ranking(Search(**options), False, grammar)
    out = safe_stdout()
    number = 0
    unfinished = []
    windows = arrived(read_inputs(parser, sentences, column), sentences)
    for window in parser.search_windows(windows, grammar=grammar, **options):
        for found in window:
            if scores:
                trees = [
                    {"tree": format_tree(one.tree).rstrip("\n"), "score": one.score, "cut": one.cut}
                    for one in found
                    if not one.blocked
                ]
                print(json.dumps(trees))
            else:
                out.write(format_tree(ranking.answer(found)))
            number += 1
            if found and not scores and ranking.is_unfinished(found[0]):
                unfinished.append(number)
        sys.stdout.flush()
    if unfinished:
        cause = "Records that are empty because their trees reached the node limit"
        log.warning("%s: %d, the first being record %d. See --max-nodes.", cause, len(unfinished), unfinished[0])


def export(
    model: Positional[Path],
    *,
    out: Annotated[str, arg(metavar="PATH")],
    sentences: int = 32,
    length: int = 64,
    schema: Annotated[str | None, arg(metavar="FILE")] = None,
    template: Annotated[str | None, arg(metavar="TREE")] = None,
    search: ExportFlags,  # type: ignore[valid-type]
) -> None:
    """Serialise a model's search with jax.export, so that it can be called without this package.

    Args:
        model: The model's folder.
        out: The file to write, which must be new. `-` is standard output.
        sentences: How many sentences one call takes.
        length: How many words each sentence may have.
        schema: For a JSON model, a schema that narrows the one it was trained with.
        template: Write only trees that fill the holes of this one, such as "(and (call _) ...)".
    """
    if os.path.exists(out) and not is_stream(out):
        raise InputError("this exists already. Choose another --out.", out)
    if out == "-" and sys.stdout.isatty():
        raise InputError("an export is binary, and standard output is a terminal. Redirect it, or name a file.")
    parser, options = load_tree_model(model), given(search)
    if template if writes_json(parser) else schema:
        raise InputError("--schema narrows a JSON model, and --template any other. Give the one that fits.", model)
    if writes_json(parser):
        parser = _narrowed(parser, schema)
    else:
        options["grammar"] = _template(template)
    write_files({out: parser.export(sentences=sentences, length=length, **options)})


def load_tree_model(model: Path) -> Any:
    """Open a model that writes trees or JSON."""
    tune_process()
    from drnn_jax.predict.load import load

    return load(model, "trees")


def writes_json(model: Any) -> bool:
    """Return whether a loaded model is a `JsonParser`."""
    return hasattr(model, "schema")  # Asking for its class would make every model wait for the schema library.


def read_inputs(parser: Any, path: str, column: str | None) -> Iterator[Any]:
    """Yield the sentences of a file, or its source trees if the model reads those."""
    if not parser.source_format:
        return read_sentences(path, column, parser.column)
    records = read_sentence_records(path, column, parser.column)
    return (record.sentence for record in with_source_trees(records, parser.source_format, path))


def _narrowed(parser: "JsonParser", schema: str | None) -> "JsonParser":
    if schema is None:
        return parser
    with errors_at(schema, None):
        return parser.with_schema(read_json_file(schema))


def _template(text: str | None) -> Automaton | None:
    try:
        return None if text is None else Automaton.from_template(parse_tree(text))
    except InputError as error:
        raise InputError(f"--template is no tree in brackets: {error.message}") from None


def _peek(records: Iterator[Record]) -> tuple[Record | None, Iterator[Record]]:
    first = next(records, None)
    return first, chain([first] if first else [], records)
