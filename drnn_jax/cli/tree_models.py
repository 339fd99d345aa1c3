"""The `drnn tree` commands that use a model. They import JAX only once their arguments and files have been read."""

import json
import logging
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, arg

from drnn_jax.cli.flags import Columns, Switch, given, overrides, refuse_file_as_label
from drnn_jax.cli.output import refuse_stdout_as_folder, safe_stdout
from drnn_jax.decoder.config import Search, TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.dependencies import words
from drnn_jax.formats.notations import Format, Notation, format_of
from drnn_jax.formats.output import is_stream, write_files
from drnn_jax.formats.record import join_words
from drnn_jax.formats.records import format_record, read_pairs, read_with_sentences
from drnn_jax.formats.sentences import read_sentences
from drnn_jax.formats.tables import normalize_column
from drnn_jax.formats.text import display_name, errors_at
from drnn_jax.runtime import tune_process
from drnn_jax.training.config import Job, Recipe
from drnn_jax.trees.tree import Tree

if TYPE_CHECKING:
    from drnn_jax.tasks.parser import Parser

log = logging.getLogger(__name__)

RecipeFlags, JobFlags, SearchFlags = map(overrides, (Recipe, Job, Search))
ModelFlags, ExportFlags = overrides(TreeConfig, but=["autodiff"]), overrides(Search, but=["n_best", "rerank"])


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
    model: ModelFlags,  # type: ignore[valid-type]
    recipe: RecipeFlags,  # type: ignore[valid-type]
    job: JobFlags,  # type: ignore[valid-type]
) -> None:
    """Train a model that maps sentences to trees. Repeat the command to resume an unfinished run.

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
    """
    refuse_file_as_label(given(model).get("unordered"), trees)
    if dev_source and not dev:
        raise InputError("--dev-source holds the sentences of --dev. Give --dev too.")
    if dev_columns and not dev:
        raise InputError("--dev-columns names the columns of --dev. Give --dev too.")
    refuse_stdout_as_folder(out)
    pairs = read_pairs(trees, format, source, columns)
    try:
        dev_pairs = read_pairs(dev, format, dev_source, dev_columns or columns) if dev else []
    except InputError as error:  # The dev file has flags of its own.
        raise InputError(re.sub(r"`(?=(source|columns)[`=])", "`dev_", error.message), error.file, error.line) from None
    tune_process()
    from drnn_jax.tasks.train_parser import train_parser

    train_parser(
        pairs,
        dev=dev_pairs,
        folder=out,
        preset=preset,
        vectors=vectors,
        format=(format or "brackets") if columns else format_of(trees, format),
        column=normalize_column(columns[0]) if columns else None,
        job=Job(**given(job)),
        **given(model, recipe),
    )


def predict(
    model: Positional[Path],
    sentences: Positional[str] = "-",
    *,
    to: Literal[Notation, "text"] | None = None,
    scores: Switch = False,
    column: Annotated[str | None, arg(metavar="SOURCE")] = None,
    search: SearchFlags,  # type: ignore[valid-type]
) -> None:
    """Write a tree for each sentence, and an empty record for an empty one.

    Args:
        model: The model's folder.
        sentences: One sentence on each line. Text after a tab is ignored.
        to: The notation to write. The default is that of the training data. `text` is a tree's words.
        scores: Write each sentence's trees as one line of JSON, with their log-probabilities. --n-best implies it.
        column: A table's column of sentences: a header name, or a number from 1. By default, the one trained on.
    """
    options = given(search)
    scores = scores or Search(**options).n_best > 1
    parser = _load(model)
    notation: Any = to or parser.format

    def format_tree(tree: Tree | None) -> str:
        return format_record(tree, notation) if notation != "text" else join_words(words(tree) if tree else ()) + "\n"

    from drnn_jax.cli.streaming import arrived

    number, cut, out = 0, [], safe_stdout()
    windows = arrived(read_sentences(sentences, column, parser.column), sentences)
    for window in parser.search_windows(windows, **options):
        for found in window:
            if scores:
                trees = [
                    {"tree": format_tree(one.tree).rstrip("\n"), "score": one.score, "cut": one.cut} for one in found
                ]
                print(json.dumps(trees))
            else:
                out.write(format_tree(found[0].tree if found else None))
            number += 1
            if found and found[0].cut and not options.keys() & {"max_depth", "max_nodes"}:
                cut.append(number)
        sys.stdout.flush()
    if cut:
        log.warning("Trees cut short at the node limit: %d, the first at record %d. See --max-nodes.", len(cut), cut[0])


def likelihood(
    model: Positional[Path],
    trees: Positional[str] = "-",
    *,
    source: str | None = None,
    format: Format | None = None,
    nodes: Switch = False,
    columns: Columns = None,
) -> None:
    """Write each tree's log-probability, given its sentence.

    Args:
        model: The model's folder.
        trees: The trees, with their sentences.
        source: The sentences, one on each line, if the trees do not come with them.
        format: The trees' format. By default the suffix decides, or else it is brackets.
        nodes: Write a line of JSON for each tree, with the label and topology terms of each node.
        columns: Read a table, with the sentence and the tree in these columns: header names, or numbers from 1.
    """
    records, parser = list(read_with_sentences(trees, format, source, columns)), _load(model)
    for record in records:
        with errors_at(display_name(trees), record.line):
            if record.tree:
                parser.codec.unfold(record.tree)
    # Pass strings, so that the model splits each sentence as it did in training.
    pairs = [(" ".join(record.sentence or ()), record.tree) for record in records if record.tree]
    found = iter(parser.likelihood(pairs))
    for record in records:
        terms = next(found) if record.tree else []
        total = sum(node.of_label + node.of_topology for node in terms)
        result = {"score": total, "nodes": [node._asdict() for node in terms]} if nodes else total
        print(json.dumps(result) if terms else "")


def export(
    model: Positional[Path],
    *,
    out: Annotated[str, arg(metavar="PATH")],
    sentences: int = 32,
    length: int = 64,
    search: ExportFlags,  # type: ignore[valid-type]
) -> None:
    """Serialise a model's search with jax.export, so that it can be called without this package.

    Args:
        model: The model's folder.
        out: The file to write, which must be new. `-` is standard output.
        sentences: How many sentences one call takes.
        length: How many words each sentence may have.
    """
    if os.path.exists(out) and not is_stream(out):
        raise InputError("this exists already. Choose another --out.", out)
    if out == "-" and sys.stdout.isatty():
        raise InputError("an export is binary, and standard output is a terminal. Redirect it, or name a file.")
    write_files({out: _load(model).export(sentences=sentences, length=length, **given(search))})


def _load(model: Path) -> "Parser":
    tune_process()
    from drnn_jax.tasks.load import load

    return load(model, "trees")
