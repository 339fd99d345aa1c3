"""Train a model that answers raw text with JSON values."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from os import PathLike
from typing import Any

from drnn_jax.data.tokens import Tokens
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.json_values import JsonRecord, canonical
from drnn_jax.options import check_type
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.json_parser import CALIBRATION, JsonParser
from drnn_jax.predict.parser import Parser
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.privacy import with_private_values_withheld
from drnn_jax.store.folder import digest, folder_path, holds_model
from drnn_jax.training.cluster import connect
from drnn_jax.training.config import Job
from drnn_jax.training.recipes.earlier_run import EarlierRun, find_earlier_run, has_data, has_settings
from drnn_jax.training.recipes.fit_parser import check_vectors, fit_codec, fit_parser, load_initial, origin
from drnn_jax.training.recipes.json_dev import Question, calibrated, epoch_scores, varied_questions
from drnn_jax.training.recipes.json_plan import JsonPlan, JsonPlanner
from drnn_jax.training.recipes.json_report import report
from drnn_jax.training.recipes.training_schema import GivenSchema, starting_layout
from drnn_jax.training.recipes.variation import Variation, added_counts
from drnn_jax.training.run_folder import add_file

log = logging.getLogger(__name__)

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
        schema: A JSON Schema or a list of tools, the path of either, or a Pydantic model. By default it is inferred
            from the examples.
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
    check_type("language", language, str | None)
    check_vectors(vectors, options)
    initial = load_initial(init, JsonParser)
    initial_parser = initial.parser if initial else None

    given = None if schema is None else GivenSchema.read(schema)
    start, masks = starting_layout(given, calls, [record for record in dev_records if record.tree], initial)
    planner = JsonPlanner(start, records, bool(dev_records), language, vary, initial, options)

    def goes_on_with(run: EarlierRun) -> bool:
        # An older run may have the schema as the user spelled it.
        if "layout" not in run or run["layout"]["schema"] not in (start.schema.document, given and given.document):
            return False
        if not job.overwrite:  # A run with other settings is refused later, with the difference.
            return True
        plan = planner.plan(run)
        has_vectors = run["data"].get("word vector") is not None
        return (
            has_data(run, {**plan.data, **origin(initial_parser)})
            and has_vectors == (vectors is not None)
            and run.get("column") == column
            and has_settings(run, plan.config, plan.recipe, unknown={"word_size"} if has_vectors else ())
        )

    # Plan a new run, or the rest of the one in the folder.
    fingerprints = {"training": _digest(records), "dev": _digest(dev_records)}
    earlier = find_earlier_run(folder, fingerprints, goes_on_with)
    plan = planner.plan(earlier)
    layout = plan.layout
    report(layout, records, plan.encoded, dev_records)
    if plan.held_out:
        purpose = "to choose the epoch and to fit the confidence. Give `dev` to train on them all"
        log.info("%d of the %d examples are held out, %s.", len(plan.held_out), len(records), purpose)
        dev_records = list(plan.held_out)

    # Count the vocabularies in the examples as they are, in which rare words are still rare.
    searched = compile_layout(layout, numbers_anywhere=True)
    added = added_counts() if plan.varies else None
    codec = fit_codec(plan.pairs, plan.config, searched, initial_parser, folder, added)
    codec = replace(codec, language=layout.language, corrects_spelling=plan.varies)
    if earlier:
        codec = TreeCodec.from_json(plan.config, earlier["vocabularies"], codec.front_end)

    # Draw the examples of the later epochs, and variations of the dev examples.
    questions = list(map(Question.of, dev_records))
    versions = []
    varied_dev = []
    if plan.varies:
        variation = Variation(plan.pairs, layout.language, plan.makes_up_requests)
        seed = plan.recipe.seed
        versions = [variation.draw(plan.pairs, f"{seed} {number}") for number in range(1, _version_count(plan))]
        for number in range(_DEV_VERSIONS):
            varied_dev += varied_questions(dev_records, layout, variation, f"{seed} dev {number}")

    def narrowed(model: JsonParser) -> JsonParser:
        return reduce(JsonParser.narrowed, masks, model)

    def evaluate(parser: Parser) -> dict[str, float]:
        return epoch_scores(JsonParser(parser, layout), questions + varied_dev[: len(varied_dev) // _DEV_VERSIONS])

    # Train a tree model on them, under the layout's grammar.
    parser = fit_parser(
        Parser(codec, None, 0, column=column, grammar=compile_layout(layout)),
        plan.pairs,
        plan.recipe,
        evaluate=evaluate if questions else None,
        describe=lambda parser: narrowed(JsonParser(parser, layout)).describe(),
        data={**fingerprints, **plan.data},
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


def _version_count(plan: JsonPlan) -> int:
    """Return how many versions of the examples a run has, with the originals. Further epochs repeat them."""
    most = _MOST_FROZEN_VERSIONS if plan.config.freeze_encoder else _MOST_VARIED_EXAMPLES // len(plan.pairs)
    return max(min(plan.recipe.epochs, most), 2)


def _digest(records: Sequence[JsonRecord]) -> str:
    return digest((record.text, canonical(record.target) if record.tree else None) for record in records)
