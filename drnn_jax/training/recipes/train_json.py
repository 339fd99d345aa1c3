"""Train a model that answers raw text with JSON values."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from os import PathLike
from statistics import fmean
from typing import Any, NamedTuple

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.json_values import JsonRecord, canonical, tree_of
from drnn_jax.predict.calibration import Calibration
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.json_parser import CALIBRATION, DEFAULT_BEAM, JsonParser
from drnn_jax.predict.parser import Parser
from drnn_jax.predict.predictions import Prediction
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.encoding import Encoded, count_unwritable, encode
from drnn_jax.schema.layout import Layout
from drnn_jax.schema.privacy import FEWEST_REQUESTS, with_private_values_withheld, with_public_values
from drnn_jax.schema.spans import has_overlap
from drnn_jax.store.folder import digest, folder_path, holds_model
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job
from drnn_jax.training.recipes.earlier_run import find_earlier_run
from drnn_jax.training.recipes.fit_parser import check_vectors, dev_scores, fit_codec, fit_parser, load_initial
from drnn_jax.training.recipes.training_schema import GivenSchema, starting_layout
from drnn_jax.training.recipes.tree_settings import parser_settings
from drnn_jax.training.run_folder import add_file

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
        init: A trained JSON model, or its folder, to start from. Its schema and its narrowing still hold, unless
            `schema` is another one.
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
    job = Job() if job is None else job
    folder = None if folder is None else folder_path(folder)
    connect(job)
    records = _records(examples, "example")
    dev_records = _records(dev, "dev example")
    if not records:
        raise InputError("there is nothing to train on. Give at least one text and its value.")
    check_vectors(vectors, options)
    initial = load_initial(init, JsonParser)

    # Choose the layout. A run that resumes keeps the one that its parameters were trained with, which may have the
    # schema as the user spelled it.
    given = None if schema is None else GivenSchema.read(schema)
    layout, masks = starting_layout(given, records, dev_records, initial)
    spellings = [layout.schema.document, given and given.document]
    data = {"training": _digest(records), "dev": _digest(dev_records)}
    earlier = find_earlier_run(
        folder, data, lambda run: not job.overwrite and "layout" in run and run["layout"]["schema"] in spellings
    )
    if earlier:
        layout = Layout.from_json(earlier["layout"])

    # Turn the values into trees. A filler stands for a private value, which the layout does not learn.
    texts = [_text(record) for record in records]
    encoded = [_encode(layout, record) for record in records]
    if not earlier:
        layout = with_public_values(layout, texts, encoded)
    pairs = [
        (text, _encode(layout, record, fill=True).tree if count_unwritable(layout, example) else example.tree)
        for text, record, example in zip(texts, records, encoded, strict=True)
    ]
    _report(layout, encoded, dev_records)

    # Train a tree model on them, under the layout's grammar.
    defaults = initial.parser.codec.config if initial else _CONFIG
    if options.get("tagging") == 0 or fmean(has_overlap(tree) for _, tree in pairs) > _MOST_OVERLAPPING:
        defaults = replace(defaults, tag_reranking=0.0)
    config, recipe = parser_settings(pairs, "default", options, defaults)
    if config.tokenizer != "raw" or config.unordered or not config.spans:
        raise InputError("`tokenizer` and `unordered` do not apply to JSON. Leave them out.")
    automaton = compile_layout(layout)
    initial_parser = initial.parser if initial else None
    codec = fit_codec(pairs, config, automaton, initial_parser, folder)
    if earlier:
        codec = TreeCodec.from_json(config, earlier["vocabularies"], codec.front_end)
    untrained = Parser(codec, None, 0, column=column, grammar=automaton)

    def narrowed(model: JsonParser) -> JsonParser:
        return reduce(JsonParser.narrowed, masks, model)

    def evaluate(parser: Parser) -> dict[str, float]:
        answers = JsonParser(parser, layout).search(map(_text, dev_records), beam=1)
        predicted = [None if answer.abstained else tree_of(answer.target) for answer in answers]
        return dev_scores([record.tree for record in dev_records], predicted)

    parser = fit_parser(
        untrained,
        pairs,
        recipe,
        evaluate=evaluate if dev_records else None,
        describe=lambda parser: narrowed(JsonParser(parser, layout)).describe(),
        data=data,
        initial=initial_parser,
        vectors=vectors,
        word_size=options.get("word_size"),
        folder=folder,
        job=job,
    )

    # Calibrate the confidence before narrowing, since the dev examples need not satisfy the masks.
    layout = with_private_values_withheld(layout, codec.labels, codec.tags)
    model = _calibrated(JsonParser(parser, layout), dev_records)
    if model.calibrations and folder and holds_model(folder):  # In a cluster, some processes have no such folder.
        add_file(folder / CALIBRATION, model.calibration_file())
    return narrowed(model)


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


def _report(layout: Layout, encoded: Sequence[Encoded], dev: Sequence[JsonRecord]) -> None:
    """Say what the model will not be able to write."""
    literals = sum(len(example.literals) for example in encoded)
    private = sum(count_unwritable(layout, example) for example in encoded)
    scalars = sum(example.scalars for example in encoded)
    if literals > private:
        message = "%d of %d training values are not in their text, so they are learned as labels."
        log.info(message, literals - private, scalars)
    if private:
        cause = f"their text lacks them, their key's values are copied, and under {FEWEST_REQUESTS} requests have them"
        log.info("%d of %d training values will never be written, because %s.", private, scalars, cause)
    fitting = [_encode(layout, record) for record in dev if layout.schema.root.accepts(record.target)]
    if len(fitting) < len(dev):
        cause = "Dev examples that have a key, a type or a choice that training lacks"
        log.info("%s: %d of %d. They count as wrong.", cause, len(dev) - len(fitting), len(dev))
    if fitting:
        lost = sum(count_unwritable(layout, example) for example in fitting)
        total = sum(example.scalars for example in fitting)
        cause = "the model cannot produce, because they are neither in the text nor in the training data"
        log.info("Dev values that %s: %d of %d (%.1f%%).", cause, lost, total, 100 * lost / max(total, 1))


class _Outcome(NamedTuple):
    """A dev answer, as the confidence is fitted to it."""

    features: Sequence[float]
    is_right: bool


def _calibrated(model: JsonParser, dev: Sequence[JsonRecord]) -> JsonParser:
    dev = [record for record in dev if record.sentence]
    if not dev:
        return model
    texts = [_text(record) for record in dev]
    rules = model.answer_rules()

    def outcomes(trees: Sequence[Sequence[Prediction]]) -> list[_Outcome]:
        found = map(rules.answer, texts, trees)
        return [
            _Outcome(features, tree_of(answer.target) == record.tree)
            for (answer, features), record in zip(found, dev, strict=True)
            if not answer.abstained
        ]

    greedy = model.trees(texts, beam=1)
    beams = model.trees(texts, beam=DEFAULT_BEAM)
    by_search = {"greedy": outcomes(greedy), "beam": outcomes(beams)}
    right = sum(outcome.is_right for outcome in by_search["beam"])
    log.info("With the default search, %.1f%% of the dev answers are right.", 100 * right / len(dev))

    calibrations = {}
    for name, answered in by_search.items():
        # Right answers alone would make every request look certain. The beam's second trees show how wrong ones look.
        if all(outcome.is_right for outcome in answered):
            answered += [outcome for outcome in outcomes([beam[1:2] for beam in beams]) if not outcome.is_right]
        if answered:
            calibrations[name] = Calibration.fit(*zip(*answered, strict=True))
    return replace(model, calibrations=calibrations)


def _encode(layout: Layout, record: JsonRecord, fill: bool = False) -> Encoded:
    return encode(layout, record.target, tokenize(_text(record)), fill)


def _text(record: JsonRecord) -> str:
    return text_of(record.sentence if record.sentence is not None else "")


def _digest(records: Sequence[JsonRecord]) -> str:
    return digest((_text(record), canonical(record.target)) for record in records)
