"""What `drnn tree predict` and `likelihood` do differently for a model that writes JSON."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from drnn_jax.cli.streaming import arrived
from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import text_of
from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import JsonRecord
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.record import Record
from drnn_jax.formats.sentences import read_requests
from drnn_jax.predict.answers import Answer
from drnn_jax.predict.json_parser import JsonParser
from drnn_jax.schema.encoding import encode


def write_answers(
    model: JsonParser,
    path: str,
    column: str | None,
    scores: bool,
    offsets: bool,
    min_confidence: float | None,
    options: Mapping[str, Any],
) -> None:
    """Write a JSON record for each request of a file."""
    has_alternatives = options.get("n_best", 1) > 1

    def fields(answer: Answer) -> dict[str, Any]:
        optional = {
            "abstained": answer.abstained or None,
            "errors": answer.errors or None,
            "corrected": answer.corrected or None,
            "score": answer.score if scores or has_alternatives else None,
            "confidence": answer.confidence if scores or has_alternatives else None,
            "confidences": (answer.confidences or None) if scores else None,
            "offsets": answer.offsets if offsets else None,
        }
        return {"target": answer.target} | {name: value for name, value in optional.items() if value is not None}

    requests = arrived(read_requests(path, column, model.parser.column), path)
    for window in model.search_windows(requests, min_confidence, **options):
        for answer in window:
            alternatives = {"alternatives": list(map(fields, answer.alternatives))} if has_alternatives else {}
            print(to_json({"source": answer.source} | fields(answer) | alternatives))
        sys.stdout.flush()


def with_model_trees(model: JsonParser, records: Iterable[Record]) -> list[Record]:
    """Give each JSON record the tree that the model would write for its value."""

    def converted(record: Record) -> Record:
        if not isinstance(record, JsonRecord) or not record.tree:
            return record
        errors = model.layout.schema.errors(record.target)
        if errors:
            raise InputError(f"the target breaks the schema: {errors[0]}. Correct it.", record.file, record.line)
        tokens = tokenize(text_of(record.sentence or ()))
        return replace(record, tree=encode(model.layout, record.target, tokens).tree)

    return list(map(converted, records))
