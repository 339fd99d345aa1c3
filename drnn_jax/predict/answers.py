"""What a `JsonParser` returns, how that follows from a search's trees, and the evidence for its confidence."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import Tokens
from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.formats.json_values import is_too_deep, scalars_of
from drnn_jax.predict.calibration import Calibration
from drnn_jax.predict.candidates import NEARLY_AS_LIKELY, Candidate, choose, distinct
from drnn_jax.predict.listed_values import with_listed_values
from drnn_jax.predict.predictions import Prediction
from drnn_jax.predict.value_lists import Mention
from drnn_jax.schema.decoding import decode
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import NO_CALL, Layout
from drnn_jax.schema.spans import numbers_by_position

_LARGEST_MARGIN = 10.0
_SUREST_CORRECTION = 0.8  # What looks like a slip may be a name that the list lacks, and no dev data shows how often.
# "None of these" is one tree, while a call's probability is spread over many. So it is not enough for it to come first.
LIKELY_NO_CALL = 0.2


@dataclass(frozen=True)
class Answer:
    """A JSON model's answer to one request.

    Attributes:
        source: The request.
        target: The JSON value, or None if the model abstained.
        abstained: Whether there is no answer, for the reason in `errors`.
        score: The model's log-probability of its best value, even if it abstained. None for an empty request.
        confidence: The estimated probability that this value is right. None if the model had no dev data.
        offsets: For each copied string and number, its JSON pointer, and its start and end in `source`.
        errors: Why the model abstained, and what it understood. It is empty if there is an answer.
        alternatives: With `n_best`, the next best valid values, as answers without a confidence.
        confidences: For the JSON pointer of each string, number, boolean and null in `target`, the estimated
            probability that it is right.
        corrected: For each listed value that the request spells otherwise, its JSON pointer and what was typed.

    Example:
        >>> Answer("call Ada", {"name": "Ada"}, offsets={"/name": (5, 8)}).abstained
        False
    """

    source: str
    target: Any = None
    abstained: bool = False
    score: float | None = None
    confidence: float | None = None
    offsets: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    errors: Sequence[str] = ()
    alternatives: Sequence["Answer"] = ()
    confidences: Mapping[str, float] = field(default_factory=dict)
    corrected: Mapping[str, str] = field(default_factory=dict)


class Uncalibrated(NamedTuple):
    """An answer, with the features from which its confidence follows. An abstention has none."""

    answer: Answer
    features: Sequence[float] = ()
    value_features: Mapping[str, Sequence[float]] = MappingProxyType({})  # by JSON pointer

    def calibrated(self, calibration: Calibration | None, min_confidence: float | None) -> Answer:
        """Return the answer with its confidence, or an abstention if that is too low."""
        answer = self.answer
        if not calibration or answer.score is None:
            return answer
        if answer.abstained:
            return replace(answer, confidence=0.0)
        confidence = min(calibration(self.features), _SUREST_CORRECTION if answer.corrected else 1.0)
        if confidence >= (min_confidence or 0):
            # If the whole answer is right, so is each of its values.
            values = self.value_features.items() if calibration.value_weights else ()
            confidences = {pointer: max(calibration.of_value(features), confidence) for pointer, features in values}
            for pointer in confidences.keys() & answer.corrected:
                confidences[pointer] = min(confidences[pointer], _SUREST_CORRECTION)
            return replace(answer, confidence=confidence, confidences=confidences)
        reason = f"the confidence is below {min_confidence}"
        return replace(answer, target=None, abstained=True, confidence=confidence, offsets={}, errors=(reason,))


@dataclass(frozen=True)
class AnswerRules:
    """What turns the trees of a search into an answer.

    Attributes:
        layout: How the trees stand for values.
        masks: The schemas that narrow the layout's.
        words: The words that the model knows.
        n_best: How many values to give.
        allows_cut: Whether the caller set the node limit, and so asks for the best value within it.
        labels: The model's labels, commonest first.
    """

    layout: Layout
    masks: Sequence[Schema]
    words: Container[str]
    n_best: int = 1
    allows_cut: bool = False
    labels: Vocabulary | None = None

    def answer(self, text: str, predictions: Sequence[Prediction], mentions: Sequence[Mention] = ()) -> Uncalibrated:
        """Answer a request from its trees, which come best first."""
        tokens = tokenize(text)
        if not predictions:
            reason = "the search found no value" if tokens else "the request is empty"
            return Uncalibrated(Answer(text, abstained=True, errors=(reason,)))
        no_call = no_call_probability(predictions)
        predictions = [found for found in predictions if found.tree != NO_CALL]
        if no_call > LIKELY_NO_CALL or not predictions:
            reason = "the request matches nothing that the model was trained for"
            return Uncalibrated(Answer(text, abstained=True, score=math.log(no_call or 1e-30), errors=(reason,)))
        if self.n_best == 1:  # A tree that ranks far below any that may be chosen changes nothing, so is not read.
            lowest = predictions[0].ranking_score - NEARLY_AS_LIKELY - _LARGEST_MARGIN
            predictions[1:] = [found for found in predictions[1:] if found.ranking_score >= lowest]
        numbers = numbers_by_position(tokens, self.layout.language)
        schemas = (self.layout.schema, *self.masks)
        prediction_of = {prediction.tree: prediction for prediction in reversed(predictions)}

        def candidate_of(prediction: Prediction) -> Candidate:
            decoded = decode(self.layout, prediction.tree, tokens, numbers)
            candidate = Candidate(prediction.tree, prediction.ranking_score, decoded, schemas, self._flaw(prediction))
            return with_listed_values(candidate, tokens, mentions)

        def answer_of(candidate: Candidate) -> Answer:
            score = prediction_of[candidate.tree].score
            decoded = candidate.decoded
            return Answer(text, decoded.value, score=score, offsets=decoded.offsets, corrected=candidate.corrected)

        candidates = distinct([candidate_of(prediction) for prediction in predictions])
        chosen = choose(candidates)
        others = [candidate for candidate in candidates if candidate is not chosen]
        valid_others = (answer_of(candidate) for candidate in others if not candidate.errors)
        alternatives = tuple(islice(valid_others, self.n_best - 1))
        if chosen.errors:
            refusal = Answer(text, abstained=True, score=predictions[0].score, errors=chosen.errors)
            return Uncalibrated(replace(refusal, alternatives=alternatives))

        unknown = [
            index for index, token in enumerate(tokens) if not (token in self.words or token.lower() in self.words)
        ]
        rivals = [prediction_of[candidate.tree] for candidate in others]
        features = confidence_features(prediction_of[chosen.tree], rivals, len(unknown) / len(tokens))
        new_words = _new_words(chosen, tokens, [position for position in unknown if position not in numbers])
        has_unused_number = any(not number.in_words for number in set(numbers.values()) - chosen.decoded.numbers)
        # A model is more often wrong about a function or a key that it has seldom seen.
        rarity = math.log1p(max(self.labels.numbers(chosen.tree.labels))) if self.labels else 0.0
        features += [
            math.log(0.01 + no_call),
            bool(new_words.pointers),
            math.log1p(new_words.outside),
            has_unused_number,
            rarity,
            rarity * bool(new_words.pointers),
        ]
        value_features = {
            pointer: [
                *features,
                math.log(1.001 - share),
                pointer in chosen.decoded.offsets,
                pointer in new_words.pointers,
            ]
            for pointer, share in _agreement(chosen, candidates).items()
        }
        return Uncalibrated(replace(answer_of(chosen), alternatives=alternatives), features, value_features)

    def _flaw(self, prediction: Prediction) -> str | None:
        if prediction.blocked:
            return "the constraint allows no value"
        if prediction.cut and not self.allows_cut:
            return "the value does not fit in the limit on nodes"
        return None


def no_call_probability(predictions: Sequence[Prediction]) -> float:
    """Return the probability that a request matches no function, if the search found that answer."""
    return max((math.exp(found.score) for found in predictions if found.tree == NO_CALL), default=0.0)


class _NewWords(NamedTuple):
    """Where the words stand that training never saw."""

    pointers: set[str]  # of the copied values that have one
    outside: int  # the number that are in no copied value


def _new_words(chosen: Candidate, tokens: Tokens, positions: Sequence[int]) -> _NewWords:
    offsets = chosen.decoded.offsets.items()
    holders = [
        {pointer for pointer, (start, end) in offsets if start <= tokens.offsets[position][0] < end}
        for position in positions
    ]
    return _NewWords(set().union(*holders), holders.count(set()))


def _agreement(chosen: Candidate, candidates: Sequence[Candidate]) -> dict[str, float]:
    """Return, for each single value of the chosen candidate, the share of the beam's probability that has it too."""
    values = scalars_of(chosen.decoded.value)
    agreeing = dict.fromkeys(values, 1.0)
    total = 1.0
    for other in candidates:
        lead = max(chosen.ranking_score - other.ranking_score, -_LARGEST_MARGIN)
        if other is not chosen and lead < _LARGEST_MARGIN and not is_too_deep(other.decoded.value):
            total += math.exp(-lead)
            for pointer, _ in scalars_of(other.decoded.value).items() & values.items():
                agreeing[pointer] += math.exp(-lead)
    return {pointer: weight / total for pointer, weight in agreeing.items()}


def confidence_features(best: Prediction, rivals: Sequence[Prediction], unknown_share: float) -> list[float]:
    """Describe the best tree, and how far it leads the trees of other values. Saved models depend on this list."""
    leads = (max(best.ranking_score - rival.ranking_score, 0) for rival in rivals)
    margin = min([_LARGEST_MARGIN, *leads])
    return [
        best.score,
        best.score / len(best.tree),
        math.log(len(best.tree)),
        math.log(0.01 - min(best.tagging_score, 0)),
        margin,
        math.log1p(margin),
        unknown_share,
    ]
