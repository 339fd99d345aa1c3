"""Train a model that answers raw text with JSON values."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from statistics import fmean
from typing import Any

from drnn_jax.decoder.config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import JsonRecord, canonical, read_json_file, tree_of
from drnn_jax.formats.output import write_files
from drnn_jax.formats.text import errors_at
from drnn_jax.structured.calibration import Calibration
from drnn_jax.structured.compiler import compile_layout
from drnn_jax.structured.inference import infer_schema
from drnn_jax.structured.layout import Encoded, Layout
from drnn_jax.structured.schema import Schema
from drnn_jax.structured.spans import has_overlap
from drnn_jax.tasks.fit_parser import check_vectors, dev_scores, fit_codec, fit_parser, load_initial
from drnn_jax.tasks.json_parser import CALIBRATION, DEFAULT_BEAM, JsonParser, check_satisfiable
from drnn_jax.tasks.parser import Parser
from drnn_jax.tasks.train_parser import parser_settings
from drnn_jax.text.raw import tokenize
from drnn_jax.text.tokens import text_of
from drnn_jax.text.vocabulary import Vocabulary
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job
from drnn_jax.training.folder import digest, local_folder, newest_step

log = logging.getLogger(__name__)

_CONFIG = TreeConfig(tokenizer="raw", word_shapes=True, spans=True, tagging=1.0, tag_reranking=0.7, coverage=0.0)
_MOST_OVERLAPPING = 0.05  # If a larger share of the examples copy a token twice, one tag for each token misleads.


def train_json(
    examples: Iterable[Mapping[str, Any] | tuple[str, Any]],
    *,
    schema: Any = None,
    dev: Iterable[Mapping[str, Any] | tuple[str, Any]] = (),
    folder: str | PathLike[str] | None = None,
    init: str | PathLike[str] | JsonParser | None = None,
    vectors: str | PathLike[str] | None = None,
    job: Job | None = None,
    column: str | int | None = None,
    **options: Any,
) -> JsonParser:
    """Train a model that answers raw text with JSON values, on every device.

    Args:
        examples: Dictionaries with a `"source"` text and a `"target"` value, or `(text, value)` pairs.
        schema: A JSON Schema, or the path of one. By default it is inferred from the examples.
        dev: Held-out examples. They choose the epoch, and calibrate the confidence.
        folder: Where to save the model. The same call again resumes an unfinished run.
        init: A trained JSON model, or its folder, to start from.
        vectors: As for `train_parser`.
        job: How to use the machine.
        column: As for `train_parser`.
        **options: As for `train_parser`, such as `epochs` or `encoder`.

    Returns:
        The trained model.

    Example:
        >>> examples = [{"source": "call Ada", "target": {"name": "Ada"}}]
        >>> train_json(examples, state_size=4, epochs=1).schema["properties"]
        {'name': {'type': 'string'}}
    """
    job, folder = job or Job(), None if folder is None else local_folder(folder)
    connect(job)
    records, dev_records = _records(examples, "example"), _records(dev, "dev example")
    if not records:
        raise InputError("there is nothing to train on. Give at least one text and its value.")
    check_vectors(vectors, options)
    initial = load_initial(init, JsonParser)
    layout = _starting_layout(schema, records, dev_records, initial)
    encoded = [_encode(layout, record) for record in records]
    layout = layout.extended(encoded)
    pairs = [(_text(record), one.tree) for record, one in zip(records, encoded, strict=True)]
    _report(layout, encoded, dev_records)

    defaults = initial.parser.codec.config if initial else _CONFIG
    if options.get("tagging") == 0 or fmean(has_overlap(tree) for _, tree in pairs) > _MOST_OVERLAPPING:
        defaults = replace(defaults, tag_reranking=0.0)
    config, recipe = parser_settings(pairs, "default", options, defaults)
    if config.tokenizer != "raw" or config.unordered or not config.spans:
        raise InputError("`tokenizer` and `unordered` do not apply to JSON. Leave them out.")
    automaton, first = compile_layout(layout), initial.parser if initial else None

    def evaluate(parser: Parser) -> dict[str, float]:
        answers = JsonParser(parser, layout).search(map(_text, dev_records), beam=1)
        predicted = [None if answer.abstained else tree_of(answer.target) for answer in answers]
        return dev_scores([record.tree for record in dev_records], predicted)

    parser = fit_parser(
        Parser(fit_codec(pairs, config, automaton, first, folder), None, 0, column=column, grammar=automaton),
        pairs,
        recipe,
        evaluate=evaluate if dev_records else None,
        describe=lambda parser: JsonParser(parser, layout).describe(),
        data={"training": _digest(records), "dev": _digest(dev_records)},
        initial=first,
        vectors=vectors,
        word_size=options.get("word_size"),
        folder=folder,
        job=job,
    )
    model = _calibrated(JsonParser(parser, layout), dev_records)
    if model.calibrations and folder and newest_step(folder):  # In a cluster, some processes have no such folder.
        write_files({folder / CALIBRATION: model.calibration_file()})
    return model


def _records(examples: Iterable[Any], role: str) -> list[JsonRecord]:
    """Give each example a place that messages can name. Those from a file have one."""
    records = []
    for number, example in enumerate(examples, 1):
        if isinstance(example, Mapping) and example.keys() >= {"source", "target"}:
            example = example["source"], example["target"]
        if isinstance(example, tuple | list) and len(example) == 2 and isinstance(example[0], str):
            with errors_at(role, number):
                example = JsonRecord.of(*example, role, number)  # type: ignore[call-arg]
        if not isinstance(example, JsonRecord) or not example.tree:
            raise InputError('give a dictionary with a "source" string and a "target", or such a pair.', role, number)
        records.append(example)
    return records


def _starting_layout(
    given: Any, records: Sequence[JsonRecord], dev: Sequence[JsonRecord], initial: JsonParser | None
) -> Layout:
    """Return the layout of the given schema, which the examples must satisfy, or else of one that suits them."""
    if given is None:
        if initial and not any(initial.layout.schema.errors(record.target) for record in records):
            return initial.layout
        if initial:
            log.warning(
                "Some examples break the initial model's schema, so a new one is inferred from these alone. "
                "Give `schema` to keep your own."
            )
        return Layout(Schema(infer_schema([(_text(record), record.target) for record in records])))
    path = fspath(given) if isinstance(given, str | PathLike) else None
    document = given if path is None else read_json_file(path)
    with errors_at(path or "`schema`", None):
        layout = Layout(Schema(document))
        automaton = compile_layout(layout)
        labels = Vocabulary(symbol for symbol in set().union(*automaton.rules) if isinstance(symbol, str))
        check_satisfiable(automaton, labels, "no finite value satisfies the schema")
    for record in (*records, *dev):
        if errors := layout.schema.errors(record.target):
            message = f"the target breaks the schema: {errors[0]}. Correct the one or the other."
            raise InputError(message, record.file, record.line)
    return initial.layout if initial and initial.layout.schema.document == layout.schema.document else layout


def _report(layout: Layout, encoded: Sequence[Encoded], dev: Sequence[JsonRecord]) -> None:
    """Say what the model will not be able to promise or to write."""
    if unenforced := layout.schema.unenforced:
        log.warning(
            "The search cannot enforce %s. Answers are validated afterwards, and those that fail have errors.",
            ", ".join(unenforced),
        )
    if unknown := layout.schema.unknown_formats:
        log.warning("These formats are not validated, because jsonschema has no checker: %s.", ", ".join(unknown))
    if not any(alternative.pointers for alternative in layout.schema.root.alternatives):
        log.warning("The schema allows any value. Is it an example of a value, and not a JSON Schema?")
    written, scalars = sum(len(one.literals) for one in encoded), sum(one.scalars for one in encoded)
    if written:
        log.info("%d of %d training values are not in their text, so they are learned as labels.", written, scalars)
    fitting = [_encode(layout, record) for record in dev if layout.schema.root.accepts(record.target)]
    if len(fitting) < len(dev):
        cause = "Dev examples that have a key, a type or a choice that training lacks"
        log.warning("%s: %d of %d. The model cannot get them right.", cause, len(dev) - len(fitting), len(dev))
    if fitting:
        lost, total = sum(map(layout.unwritable, fitting)), sum(one.scalars for one in fitting)
        cause = "the model cannot produce, because they are neither in the text nor in the training data"
        log.info("Dev values that %s: %d of %d (%.1f%%).", cause, lost, total, 100 * lost / max(total, 1))


def _calibrated(model: JsonParser, dev: Sequence[JsonRecord]) -> JsonParser:
    if not (dev := [record for record in dev if record.sentence]):
        return model
    calibrations = {}
    for name, beam in (("greedy", 1), ("beam", DEFAULT_BEAM)):
        answers, features = zip(*next(model.uncalibrated([list(map(_text, dev))], beam=beam)), strict=True)
        is_right = [tree_of(answer.target) == record.tree for answer, record in zip(answers, dev, strict=True)]
        if answered := [(own, right) for own, right in zip(features, is_right, strict=True) if own]:
            calibrations[name] = Calibration.fit(*zip(*answered, strict=True))
    log.info("With the default search, %.1f%% of the dev answers are right.", 100 * fmean(is_right))
    if len(set(is_right)) == 1:
        cause = "right" if is_right[0] else "wrong"
        log.warning("Every dev answer is %s, so the confidence will be the same for every request.", cause)
    return replace(model, calibrations=calibrations)


def _encode(layout: Layout, record: JsonRecord) -> Encoded:
    return layout.encode(record.target, tokenize(_text(record)))


def _text(record: JsonRecord) -> str:
    return text_of(record.sentence if record.sentence is not None else "")


def _digest(records: Sequence[JsonRecord]) -> str:
    return digest((_text(record), canonical(record.target)) for record in records)
