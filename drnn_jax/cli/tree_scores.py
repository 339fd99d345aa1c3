"""`drnn tree likelihood` and `inspect`, which report what a model makes of each node."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, arg

from drnn_jax.cli.flags import Columns, Switch, only_first
from drnn_jax.cli.output import refuse_to_replace_input, refuse_to_replace_model, write_text
from drnn_jax.cli.tree_models import load_tree_model, read_inputs, writes_json
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format, implied_format
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.records import read_with_sentences
from drnn_jax.formats.requests import read_requests
from drnn_jax.formats.sources import with_source_trees
from drnn_jax.formats.text import display_name, errors_at

if TYPE_CHECKING:
    from drnn_jax.predict.parser import Parser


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
        format: The trees' format. By default the suffix decides, or else it is brackets, or prefix for such a model.
        nodes: Write a line of JSON for each tree, with the label and topology terms of each node.
        columns: Read a table, with the sentence and the tree in these columns: header names, or numbers from 1.
    """
    parser, pairs = _read_pairs(load_tree_model(model), trees, format, source, columns)
    found = iter(parser.likelihood([(sentence, tree) for sentence, tree in pairs if tree]))
    for _, tree in pairs:
        terms = next(found) if tree else []
        total = sum(node.of_label + node.of_topology for node in terms)
        result = {"score": total, "nodes": [node._asdict() for node in terms]} if nodes else total
        print(json.dumps(result) if terms else "")


def inspect(
    model: Positional[Path],
    sentences: Positional[str] = "-",
    *,
    gold: Switch = False,
    alternatives: int = 2,
    svg: str | None = None,
    json: Switch = False,
    first: int | None = None,
    beam: int | None = None,
    column: Annotated[str | None, arg(metavar="SOURCE")] = None,
    source: str | None = None,
    format: Format | None = None,
    columns: Columns = None,
) -> None:
    """Draw each predicted tree with what the model attended to at each node, and the other labels that it weighed.

    Args:
        model: The model's folder.
        sentences: The sentences, as for `predict`.
        gold: Inspect the file's own trees instead of predicted ones. It is then read as `likelihood` reads it.
        alternatives: How many other labels to give for each node.
        svg: Draw heat maps into this SVG file instead of the terminal. `-` is standard output.
        json: Write a line of JSON for each record, with all the attention weights.
        first: Inspect only this many records.
        beam: The width of the search that predicts the trees. By default, that of `predict`.
        column: A table's column of sentences, as for `predict`.
        source: With --gold, the sentences, if the trees do not come with them.
        format: With --gold, the trees' format.
        columns: With --gold, a table's columns of the sentence and the tree.
    """
    if (column or beam is not None) if gold else (source or format or columns):
        raise InputError("--source, --format and --columns go with --gold, and --column and --beam without it.")
    if json and svg:
        raise InputError("--json and --svg are two different outputs. Give one of them.")
    refuse_to_replace_input("--svg", svg, sentences, source)
    refuse_to_replace_model("--svg", svg, model)
    loaded = load_tree_model(model)
    if gold:
        parser, pairs = _read_pairs(loaded, sentences, format, source, columns)
        pairs = list(only_first(first, pairs))
    else:
        if writes_json(loaded):
            from drnn_jax.predict.json_parser import DEFAULT_BEAM

            parser, default_beam = loaded.searcher, DEFAULT_BEAM
            read = read_requests(sentences, column, parser.column)
        else:
            parser, default_beam = loaded, 1
            read = read_inputs(parser, sentences, column)
        inputs = list(only_first(first, read))
        pairs = list(zip(inputs, parser.predict(inputs, beam=default_beam if beam is None else beam), strict=True))
    found = parser.inspect([(sentence, tree) for sentence, tree in pairs if tree], alternatives)
    if svg is not None:
        from drnn_jax.data.inspection import draw_inspections

        return write_text([draw_inspections(found)], svg)
    remaining = iter(found)
    for one in (next(remaining) if tree else None for _, tree in pairs):
        print((to_json(one.to_json()) if one else "") if json else f"{one or '(no tree)'}\n")


def _read_pairs(
    model: Any, trees: str, format: Format | None, source: str | None, columns: Columns
) -> tuple["Parser", list[tuple[Any, Tree | None]]]:
    """Return the model's parser, and each record's sentence with the tree that the parser would write for it."""
    if writes_json(model):
        from drnn_jax.cli.answers import with_model_trees

        records, parser = with_model_trees(model, read_with_sentences(trees, "json", source, columns)), model.parser
    else:
        # Prefix notation is valid as brackets, so it cannot be recognised. The model also knows its operators.
        named = format or (None if columns else implied_format(trees))
        if model.format == "prefix" and named in (None, "prefix"):
            format = model.format
        records, parser = list(read_with_sentences(trees, format, source, columns)), model
    for record in records:
        with errors_at(display_name(trees), record.line):
            if record.tree:
                parser.codec.unfold(record.tree)
    if parser.source_format:
        records = list(with_source_trees(records, parser.source_format, source or trees))
        return parser, [(record.sentence, record.tree) for record in records]
    # Pass strings, so that the model splits each sentence as it did in training.
    return parser, [(text_of(record.sentence or ()), record.tree) for record in records]
