"""A JSON model's dev data: holding it out, varying it, scoring an epoch on it, and fitting the confidence to it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tree import Tree
from drnn_jax.formats.json_values import JsonRecord, function_of, scalars_of, tree_of, value_of
from drnn_jax.predict.answers import Uncalibrated
from drnn_jax.predict.calibration import Calibration
from drnn_jax.predict.json_parser import DEFAULT_BEAM, JsonParser
from drnn_jax.predict.predictions import Prediction
from drnn_jax.schema.decoding import decode
from drnn_jax.schema.encoding import count_unwritable, encode
from drnn_jax.schema.layout import NO_CALL, Layout
from drnn_jax.schema.spans import numbers_by_position
from drnn_jax.training.recipes.fit_parser import dev_scores
from drnn_jax.training.recipes.templates import Example
from drnn_jax.training.recipes.variation import Variation

log = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT_FROM = 300
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 1000
_KEPT_FOR_EACH_FUNCTION = 5


class Question(NamedTuple):
    """A dev request, with the plain tree of its right value, or `NO_CALL` if it should get none."""

    text: str
    gold: Tree

    @classmethod
    def of(cls, record: JsonRecord) -> "Question":
        return cls(record.text, record.tree or NO_CALL)


def hold_out(records: Sequence[JsonRecord]) -> tuple[list[JsonRecord], list[JsonRecord]]:
    """Split examples into training and dev data, in the same way for every seed. Too few all stay for training."""
    if len(records) < _FEWEST_TO_HOLD_OUT_FROM:
        return list(records), []
    wanted = min(round(_HELD_OUT_SHARE * len(records)), _MOST_HELD_OUT)
    left = Counter(map(_kind, records))
    copies = Counter(record.text for record in records)
    held: set[int] = set()
    for index in Random(0).sample(range(len(records)), len(records)):
        record = records[index]
        # A request that training also has would make the model look better than it is.
        if len(held) < wanted and copies[record.text] == 1 and left[_kind(record)] > _KEPT_FOR_EACH_FUNCTION:
            left[_kind(record)] -= 1
            held.add(index)
    training = [record for index, record in enumerate(records) if index not in held]
    return training, [records[index] for index in sorted(held)]


def varied_questions(dev: Sequence[JsonRecord], layout: Layout, variation: Variation, seed: str) -> list[Question]:
    """Return a new version of each dev example that the model could get right."""
    examples = []
    for record in dev:
        if record.tree and layout.schema.root.accepts(record.target):
            encoded = encode(layout, record.target, tokenize(record.text))
            if not count_unwritable(layout, encoded):
                examples.append(Example(record.text, encoded.tree))

    def question(example: Example) -> Question:
        if example.tree == NO_CALL:
            return Question(example.text, NO_CALL)
        tokens = tokenize(example.text)
        decoded = decode(layout, example.tree, tokens, numbers_by_position(tokens, layout.language))
        is_refused = decoded.gaps or not layout.schema.root.accepts(decoded.value)
        return Question(example.text, NO_CALL if is_refused else tree_of(decoded.value))

    return list(map(question, variation.draw(examples, seed)))


def epoch_scores(model: JsonParser, questions: Sequence[Question]) -> dict[str, float]:
    """Score the greedy answers, by which an epoch is chosen."""
    answers = model.search([question.text for question in questions], beam=1)
    predicted = [
        tree_of(answer.target) if not answer.abstained else NO_CALL if question.gold == NO_CALL else None
        for answer, question in zip(answers, questions, strict=True)
    ]
    return dev_scores([question.gold for question in questions], predicted)


class _Outcome(NamedTuple):
    """A dev answer, as the confidence is fitted to it."""

    found: Uncalibrated
    gold: Tree

    @property
    def is_right(self) -> bool:
        answer = self.found.answer
        return self.gold == (NO_CALL if answer.abstained else tree_of(answer.target))


def calibrated(model: JsonParser, dev: Sequence[Question], varied: Sequence[Question]) -> JsonParser:
    """Give a model its confidences, which are fitted to the dev examples and their variations together."""
    dev = [question for question in dev if question.text.strip()]
    if not dev:
        return model
    questions = [*dev, *varied]
    texts = [question.text for question in questions]
    rules = model.answer_rules()

    def outcomes(trees: Sequence[Sequence[Prediction]]) -> list[_Outcome]:
        pairs = zip(questions, trees, strict=True)
        return [_Outcome(rules.answer(question.text, found), question.gold) for question, found in pairs]

    beams = model.trees(texts, beam=DEFAULT_BEAM)
    by_search = {"greedy": outcomes(model.trees(texts, beam=1)), "beam": outcomes(beams)}
    is_right = [outcome.is_right for outcome in by_search["beam"]]
    log.info(
        "With the default search, %.1f%% of the dev answers are right.", 100 * sum(is_right[: len(dev)]) / len(dev)
    )
    if varied:
        share = 100 * sum(is_right[len(dev) :]) / len(varied)
        log.info("With other values, spelling and punctuation, %.1f%% are.", share)

    calibrations = {}
    for name, found in by_search.items():
        # Right answers alone would make every request look certain. The beam's second trees show how wrong ones look.
        if all(outcome.is_right for outcome in found if not outcome.found.answer.abstained):
            found += [outcome for outcome in outcomes([beam[1:2] for beam in beams]) if not outcome.is_right]
        answered = [outcome for outcome in found if not outcome.found.answer.abstained]
        if answered:
            calibrations[name] = _fit(answered)
    return replace(model, calibrations=calibrations)


def _fit(outcomes: Sequence[_Outcome]) -> Calibration:
    """Fit one regression to the whole answers, and one to their single values."""
    whole = Calibration.fit([found.features for found, _ in outcomes], [outcome.is_right for outcome in outcomes])
    features = []
    is_right = []
    for found, gold in outcomes:
        expected = {} if gold == NO_CALL else scalars_of(value_of(gold))
        for pointer, value in scalars_of(found.answer.target).items():
            features.append(found.value_features[pointer])
            is_right.append(pointer in expected and expected[pointer] == value)
    if not features:
        return whole
    single = Calibration.fit(features, is_right)
    return replace(whole, value_weights=single.weights, value_bias=single.bias, value_ceilings=single.ceilings)


def _kind(record: JsonRecord) -> tuple[bool, str | None]:
    return record.abstained, function_of(record.target)
