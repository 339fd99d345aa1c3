"""`drnn tree likelihood` and `inspect`, which report what a model makes of each node."""

from collections.abc import Iterable, Sequence
from json import dumps
from typing import Any

from tyro.conf import Positional

import drnn_jax
from drnn_jax.cli import flags
from drnn_jax.cli.output import refuse_to_replace_input, refuse_to_replace_model, write_text
from drnn_jax.cli.tree_models import load_tree_model, read_inputs, writes_json
from drnn_jax.data.inspection import draw_inspections
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.lines import display_name
from drnn_jax.formats.notations import Format, implied_format
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.sentences import read_requests
from drnn_jax.formats.sources import with_source_trees
from drnn_jax.formats.tree_files import read_with_sentences


def likelihood(
    model: flags.Model,
    trees: Positional[str] = "-",
    *,
    source: flags.Source = None,
    format: Format | None = None,
    nodes: flags.Switch = False,
    columns: flags.Columns = None,
) -> None:
    """Write each tree's log-probability, given its sentence.

    Args:
        trees: The trees, with their sentences.
        format: The trees' format. By default the suffix decides, then a model's prefix or python, then brackets.
        nodes: Write a line of JSON for each tree, with the label and topology terms of each node.
    """
    parser, pairs = _read_pairs(load_tree_model(model), trees, format, source, columns)
    found = iter(parser.likelihood([(sentence, tree) for sentence, tree in pairs if tree]))
    for _, tree in pairs:
        terms = next(found) if tree else []
        total = sum(node.of_label + node.of_topology for node in terms)
        result = {"score": total, "nodes": [node._asdict() for node in terms]} if nodes else total
        print(dumps(result) if terms else "")


def inspect(
    model: flags.Model,
    sentences: Positional[str] = "-",
    *,
    gold: flags.Switch = False,
    alternatives: int = 2,
    svg: flags.Svg = None,
    json: flags.Switch = False,
    first: flags.First = None,
    beam: int | None = None,
    column: flags.Column = None,
    source: flags.Source = None,
    format: Format | None = None,
    columns: flags.Columns = None,
) -> None:
    """Draw each predicted tree with what the model attended to at each node, and the other labels that it weighed.

    Args:
        sentences: The sentences, as for `predict`.
        gold: Inspect the file's own trees instead of predicted ones. --source, --format and --columns then apply.
        alternatives: How many other labels to give for each node.
        json: Write a line of JSON for each record, with all the attention weights.
        beam: The width of the search that predicts the trees. By default, that of `predict`.
        format: With --gold, the trees' format.
    """
    misplaced = (column or beam is not None) if gold else (source or format or columns)
    if misplaced:
        raise InputError("--source, --format and --columns go with --gold, and --column and --beam without it.")
    if json and svg:
        raise InputError("--json and --svg are two different outputs. Give one of them.")
    refuse_to_replace_input("--svg", svg, sentences, source)
    refuse_to_replace_model("--svg", svg, model)
    loaded = load_tree_model(model)
    if gold:
        parser, pairs = _read_pairs(loaded, sentences, format, source, columns)
        pairs = list(flags.only_first(first, pairs))
    else:
        parser = loaded.searcher if writes_json(loaded) else loaded
        if writes_json(loaded):
            from drnn_jax.predict.json_parser import DEFAULT_BEAM

            inputs: Iterable[Sequence[str]] = read_requests(sentences, column, parser.column)
            default_beam = DEFAULT_BEAM
        else:
            inputs = read_inputs(parser, sentences, column)
            default_beam = 1
        inputs = list(flags.only_first(first, inputs))
        pairs = list(zip(inputs, parser.predict(inputs, beam=default_beam if beam is None else beam), strict=True))
    inspections = parser.inspect([(sentence, tree) for sentence, tree in pairs if tree], alternatives)
    if svg is not None:
        return write_text([draw_inspections(inspections)], svg)
    remaining = iter(inspections)
    for _, tree in pairs:
        if json:
            print(to_json(next(remaining).to_json()) if tree else "")
        else:
            print(next(remaining) if tree else "(no tree)", end="\n\n")


def _read_pairs(
    model: Any, trees: str, format: Format | None, source: str | None, columns: flags.Columns
) -> tuple["drnn_jax.Parser", list[tuple[Any, Tree | None]]]:
    """Return the model's parser, and each record's sentence with the tree that the parser would write for it."""
    if writes_json(model):
        from drnn_jax.cli.answers import with_model_trees

        records = with_model_trees(model, read_with_sentences(trees, "json", source, columns))
    else:
        # Prefix notation and code can be valid as brackets, so cannot be recognised. The model knows its operators too.
        named = format or (None if columns else implied_format(trees))
        if model.format in ("prefix", "python") and named in (None, model.format):
            format = model.format
        records = list(read_with_sentences(trees, format, source, columns))
    parser = model.parser if writes_json(model) else model
    for record in records:
        with errors_at(display_name(trees), record.line):
            if record.tree:
                parser.codec.unfold(record.tree)
    if parser.source_format:
        return parser, list(with_source_trees(records, parser.source_format, source or trees))
    # Pass strings, so that the model splits each sentence as it did in training.
    return parser, [(text_of(record.sentence or ()), record.tree) for record in records]
