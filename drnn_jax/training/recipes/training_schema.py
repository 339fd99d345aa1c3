"""Decide which schema a JSON model is trained with: the one given, that of the initial model, or an inferred one."""

import logging
from collections.abc import Sequence
from os import PathLike, fspath
from typing import NamedTuple

from drnn_jax.data.tokens import text_of
from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.json_values import JsonRecord, read_json_file
from drnn_jax.predict.json_parser import JsonParser, check_satisfiable
from drnn_jax.schema.automaton import named_labels
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.dialects import read_schema
from drnn_jax.schema.inference import Example, infer_schema, looks_inferred
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import Layout

log = logging.getLogger(__name__)


class GivenSchema(NamedTuple):
    """The `schema` of `train_json`, which has been checked."""

    document: object  # as the user wrote it
    schema: Schema

    @classmethod
    def read(cls, given: object) -> "GivenSchema":
        """Read a schema, or the file at a path. Refuse one that no model can follow."""
        path = fspath(given) if isinstance(given, str | PathLike) else None
        document = given if path is None else read_json_file(path)
        with errors_at(path or "`schema`", None):
            schema = read_schema(document)
            automaton = compile_layout(Layout(schema))
            check_satisfiable(automaton, Vocabulary(named_labels(automaton)), "no finite value satisfies the schema")
        return cls(document, schema)


class Start(NamedTuple):
    """A layout to which the examples' values are still to be added, and the schemas that narrow the trained model."""

    layout: Layout
    masks: Sequence[Schema] = ()


def starting_layout(
    given: GivenSchema | None, records: Sequence[JsonRecord], dev: Sequence[JsonRecord], initial: JsonParser | None
) -> Start:
    """Return a layout whose schema the examples satisfy, or refuse the first that breaks it."""
    if given:
        _check([*records, *dev], [given.schema], "the schema", "Correct the one or the other.")
        if not initial:
            return Start(Layout(given.schema))
        is_same = initial.layout.schema.document in (given.document, given.schema.document)
        return Start(Layout(given.schema).inheriting(initial.layout), initial.masks if is_same else ())
    if not initial:
        return Start(Layout(Schema(infer_schema(_examples(records))), is_inferred=True))

    # An example of a function that narrowing has removed is welcome, since it shows the model where to abstain.
    schema = initial.layout.schema
    is_inferred = looks_inferred(schema.document) if initial.layout.is_inferred is None else initial.layout.is_inferred
    new = [record for record in records if schema.errors(record.target)]
    remedy = "Correct it, or give a `schema` that allows it, which replaces that one."
    _check(new, initial.masks if is_inferred else [schema], "the schema of the model of `init`", remedy)
    if new:
        log.info("The initial model's schema was inferred, and is widened for %d of these examples.", len(new))
        schema = Schema(infer_schema(_examples(records), earlier=schema.document))
    return Start(Layout(schema, is_inferred=is_inferred).inheriting(initial.layout), initial.masks)


def _check(records: Sequence[JsonRecord], schemas: Sequence[Schema], name: str, remedy: str) -> None:
    for record in records:
        for schema in schemas:
            for error in schema.errors(record.target):
                raise InputError(f"the target breaks {name}: {error}. {remedy}", record.file, record.line)


def _examples(records: Sequence[JsonRecord]) -> list[Example]:
    return [(text_of(record.sentence or ""), record.target) for record in records]
