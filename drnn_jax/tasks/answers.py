"""What a `JsonParser` returns, and the evidence from which its confidence is estimated."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drnn_jax.tasks.predictions import Prediction

_LARGEST_MARGIN = 10.0


@dataclass(frozen=True)
class Answer:
    """A JSON model's answer to one request.

    Attributes:
        source: The request.
        target: The JSON value, or None if the model abstained.
        abstained: Whether there is no answer, because the request is empty or the confidence is too low.
        score: The model's log-probability of its best value, even if it abstained. None for an empty request.
        confidence: The estimated probability that this value is right. None if the model had no dev data.
        offsets: For each copied string and number, its JSON pointer, and its start and end in `source`.
        errors: How the value breaks the keywords that a search cannot enforce. It is empty for a valid value.
        alternatives: With `n_best`, the next best values, as answers without a confidence.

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


def confidence_features(best: Prediction, rivals: Sequence[Prediction], unknown_share: float) -> list[float]:
    """Describe the best tree, and how far it leads the trees of other values. Saved models depend on this list."""
    margin = min([_LARGEST_MARGIN, *(max(best.ranking_score - one.ranking_score, 0) for one in rivals)])
    return [
        best.score,
        best.score / len(best.tree),
        math.log(len(best.tree)),
        math.log(0.01 - min(best.tagging_score, 0)),
        margin,
        math.log1p(margin),
        unknown_share,
    ]
