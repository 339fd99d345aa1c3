"""Train a model that answers raw text with JSON values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from os import PathLike
from statistics import fmean
from typing import Any

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import Tokens
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.json_values import JsonRecord, canonical
from drnn_jax.options import check_type
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.json_parser import CALIBRATION, JsonParser
from drnn_jax.predict.parser import Parser
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.encoding import Encoded, encode
from drnn_jax.schema.functions import function_names
from drnn_jax.schema.language import Language
from drnn_jax.schema.layout import NO_CALL, Layout
from drnn_jax.schema.privacy import with_private_values_withheld, with_public_values
from drnn_jax.schema.spans import has_overlap
from drnn_jax.store.folder import digest, folder_path, holds_model
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.recipes.earlier_run import EarlierRun, find_earlier_run
from drnn_jax.training.recipes.fit_parser import check_vectors, fit_codec, fit_parser, load_initial
from drnn_jax.training.recipes.json_dev import Question, calibrated, epoch_scores, hold_out, varied_questions
from drnn_jax.training.recipes.json_report import report
from drnn_jax.training.recipes.languages import language_of
from drnn_jax.training.recipes.templates import Example
from drnn_jax.training.recipes.training_schema import GivenSchema, starting_layout
from drnn_jax.training.recipes.tree_settings import parser_settings
from drnn_jax.training.recipes.variation import Variation, added_counts
from drnn_jax.training.run_folder import add_file

_CONFIG = TreeConfig(tokenizer="raw", word_shapes=True, spans=True, tagging=1.0, tag_reranking=0.7, coverage=0.0)
_MOST_OVERLAPPING = 0.05  # If a larger share of the examples copy a token twice, one tag for each token misleads.
_MORE_EPOCHS = 1.4  # Examples that vary take longer to learn.
_MOST_VARIED_EXAMPLES = 500_000  # They are all in memory at once,
_MOST_FROZEN_VERSIONS = 4  # and so are their vectors from a frozen encoder.
_DEV_VERSIONS = 3


def train_json(
    examples: Iterable[Mapping[str, Any] | tuple[str, Any]],
    *,
    schema: Any = None,
    dev: Iterable[Mapping[str, Any] | tuple[str, Any]] = (),
    language: str | None = None,
    vary: bool = True,
    folder: str | PathLike[str] | None = None,
    init: str | PathLike[str] | JsonParser | None = None,
    vectors: str | PathLike[str] | None = None,
    job: Job | None = None,
    column: str | int | None = None,
    **options: Any,
) -> JsonParser:
    """Train a model that answers raw text with JSON values, on every device.

    Args:
        examples: Dictionaries with a `"source"` text and a `"target"` value, or `(text, value)` pairs. A request
            that should get no answer has `"abstained": True` and no target.
        schema: A JSON Schema, or the path of one. By default it is inferred from the examples.
        dev: Held-out examples. They choose the epoch, and calibrate the confidence. Without them, a tenth of the
            examples are held out, if there are 300 or more.
        language: The requests' language, as a BCP 47 code such as `"de"`. Numbers are then read as it writes them, in
            words too.
        vary: Whether each epoch after the first gives the examples other values, spelling and punctuation, and makes
            up requests that match no function.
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
    calls = [record for record in records if record.tree]
    if not calls:
        raise InputError("there is nothing to train on. Give at least one text and its value.")
    check_type("vary", vary, bool)
    check_vectors(vectors, options)
    initial = load_initial(init, JsonParser)

    # Choose the layout. A run that resumes keeps the one that its parameters were trained with, which may have the
    # schema as the user spelled it.
    given = None if schema is None else GivenSchema.read(schema)
    layout, masks = starting_layout(given, calls, [record for record in dev_records if record.tree], initial)
    spellings = [layout.schema.document, given and given.document]
    data: dict[str, object] = {"training": _digest(records), "dev": _digest(dev_records)}
    earlier = find_earlier_run(
        folder, data, lambda run: not job.overwrite and "layout" in run and run["layout"]["schema"] in spellings
    )
    # A run of an older version began with no variation, and held nothing out.
    is_older_run = bool(earlier) and "varied" not in earlier["data"]
    vary = vary and not is_older_run
    chooses = vary and len(function_names(layout)) > 1
    if earlier:
        layout = Layout.from_json(earlier["layout"])
    else:
        has_no_call = chooses or len(calls) < len(records) or bool(initial and initial.layout.has_no_call)
        layout = replace(layout, has_no_call=has_no_call)
    layout = replace(layout, language=_language(language, earlier, initial))
    data |= {"varied": None if is_older_run else vary, "language": layout.language and layout.language.code}

    # Turn the values into trees. A filler stands for a private value, which the layout does not learn.
    encoded = [_encode(layout, record) for record in calls]
    if not earlier:
        layout = with_public_values(layout, [record.text for record in calls], encoded)
    report(layout, records, encoded, dev_records)
    if not dev_records and not is_older_run:
        records, dev_records = hold_out(records)
    pairs = [
        Example(record.text, _encode(layout, record, fill=True).tree if record.tree else NO_CALL) for record in records
    ]

    # Choose the settings and the vocabularies from the examples as they are, in which rare words are still rare.
    defaults = initial.parser.codec.config if initial else _CONFIG
    if options.get("tagging") == 0 or fmean(has_overlap(tree) for _, tree in pairs) > _MOST_OVERLAPPING:
        defaults = replace(defaults, tag_reranking=0.0)
    config, recipe = parser_settings(pairs, "default", options, defaults)
    if config.tokenizer != "raw" or config.unordered or not config.spans:
        raise InputError("`tokenizer` and `unordered` do not apply to JSON. Leave them out.")
    if vary and "epochs" not in options:
        recipe = replace(recipe, epochs=round(_MORE_EPOCHS * recipe.epochs))
    initial_parser = initial.parser if initial else None
    searched = compile_layout(layout, numbers_anywhere=True)
    codec = fit_codec(pairs, config, searched, initial_parser, folder, added_counts() if vary else None)
    codec = replace(codec, language=layout.language, corrects_spelling=vary)
    if earlier:
        codec = TreeCodec.from_json(config, earlier["vocabularies"], codec.front_end)

    # Draw the examples of the later epochs, and variations of the dev examples.
    questions = list(map(Question.of, dev_records))
    versions = []
    varied_dev = []
    if vary:
        variation = Variation(pairs, layout.language, chooses)
        numbers = range(1, _version_count(len(pairs), config, recipe))
        versions = [variation.draw(pairs, f"{recipe.seed} {number}") for number in numbers]
        for number in range(_DEV_VERSIONS):
            varied_dev += varied_questions(dev_records, layout, variation, f"{recipe.seed} dev {number}")

    def narrowed(model: JsonParser) -> JsonParser:
        return reduce(JsonParser.narrowed, masks, model)

    def evaluate(parser: Parser) -> dict[str, float]:
        return epoch_scores(JsonParser(parser, layout), questions + varied_dev[: len(varied_dev) // _DEV_VERSIONS])

    # Train a tree model on them, under the layout's grammar.
    parser = fit_parser(
        Parser(codec, None, 0, column=column, grammar=compile_layout(layout)),
        pairs,
        recipe,
        evaluate=evaluate if questions else None,
        describe=lambda parser: narrowed(JsonParser(parser, layout)).describe(),
        data=data,
        initial=initial_parser,
        vectors=vectors,
        word_size=options.get("word_size"),
        folder=folder,
        job=job,
        versions=versions,
    )

    # Calibrate the confidence before narrowing, since the dev examples need not satisfy the masks.
    layout = with_private_values_withheld(layout, codec.labels, codec.tags)
    model = calibrated(JsonParser(parser, layout), questions, varied_dev)
    if model.calibrations and folder and holds_model(folder):  # In a cluster, some processes have no such folder.
        add_file(folder / CALIBRATION, model.calibration_file())
    return narrowed(model)


def _records(examples: Iterable[Any], role: str) -> list[JsonRecord]:
    """Give each example a place that messages can name. Those from a file have one."""
    records = []
    for number, example in enumerate(examples, 1):
        if isinstance(example, Mapping) and example.get("abstained") is True and isinstance(example.get("source"), str):
            example = JsonRecord(Tokens.between_spaces(example["source"]), None, number, None, role, abstained=True)
        if isinstance(example, Mapping) and example.keys() >= {"source", "target"}:
            example = example["source"], example["target"]
        if isinstance(example, tuple | list) and len(example) == 2 and isinstance(example[0], str):
            with errors_at(role, number):
                example = JsonRecord.of(*example, role, number)  # type: ignore[call-arg]
        if not isinstance(example, JsonRecord) or not (example.tree or example.abstained):
            raise InputError('give a dictionary with a "source" string and a "target", or such a pair.', role, number)
        records.append(example)
    return records


def _language(code: str | None, earlier: EarlierRun, initial: JsonParser | None) -> Language | None:
    """Return the language of a run. One that resumes keeps its table, whatever CLDR says by now."""
    check_type("language", code, str | None)
    language = language_of(code) if code is not None else initial.layout.language if initial else None
    saved = earlier.get("vocabularies", {}).get("language")
    return Language(**saved) if saved and language and saved["code"] == language.code else language


def _version_count(examples: int, config: TreeConfig, recipe: Recipe) -> int:
    """Return how many versions of the examples a run has, with the originals. Further epochs repeat them."""
    most = _MOST_FROZEN_VERSIONS if config.freeze_encoder else _MOST_VARIED_EXAMPLES // examples
    return max(min(recipe.epochs, most), 2)


def _encode(layout: Layout, record: JsonRecord, fill: bool = False) -> Encoded:
    return encode(layout, record.target, tokenize(record.text), fill)


def _digest(records: Sequence[JsonRecord]) -> str:
    return digest((record.text, canonical(record.target) if record.tree else None) for record in records)
