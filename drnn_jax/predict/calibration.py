"""Turn features of an answer into the probability that it is right, by logistic regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import mul

import numpy as np

_PENALTY = 1.0  # on the weights of the standardised features
_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Calibration:
    """A fitted logistic regression for whole answers, and one for their single values, which an older model lacks.

    A feature adds no more to the logit than its ceiling, which is the most that it added for a dev answer. A strange
    request lies far outside of the fitted range, where a weight that chance gave the wrong sign would make it certain.
    """

    weights: Sequence[float]
    bias: float
    value_weights: Sequence[float] = ()
    value_bias: float = 0.0
    ceilings: Sequence[float] = ()
    value_ceilings: Sequence[float] = ()

    @classmethod
    def fit(cls, features: Sequence[Sequence[float]], is_right: Sequence[bool]) -> "Calibration":
        """Fit the regression to held-out answers.

        >>> fitted = Calibration.fit([[0.0], [1.0]] * 50, [False, True] * 50)
        >>> fitted([0.0]) < 0.1 and fitted([1.0]) > 0.9
        True
        """
        rows = np.array(features, float)
        mean = rows.mean(0)
        scale = np.maximum(rows.std(0), 1e-3)
        inputs = np.column_stack([(rows - mean) / scale, np.ones(len(rows))])
        # Platt's targets keep a small dev set from promising certainty.
        right = sum(is_right)
        targets = np.where(is_right, (right + 1) / (right + 2), 1 / (len(rows) - right + 2))
        penalty = np.diag([_PENALTY] * len(mean) + [1e-6])
        weights = np.zeros(inputs.shape[1])
        for _ in range(_NEWTON_STEPS):
            predicted = _sigmoid(inputs @ weights)
            curvature = inputs.T * (predicted * (1 - predicted)) @ inputs + penalty
            step = np.linalg.solve(curvature, inputs.T @ (predicted - targets) + penalty @ weights)
            weights -= step / max(1, abs(step).max())  # A full step can overshoot where the classes barely overlap.
        # Fold the standardisation into the weights.
        folded = weights[:-1] / scale
        return cls(folded.tolist(), float(weights[-1] - folded @ mean), ceilings=(rows * folded).max(0).tolist())

    def __call__(self, features: Sequence[float]) -> float:
        return _probability(self.weights, self.bias, self.ceilings, features)

    def of_value(self, features: Sequence[float]) -> float:
        """Return the probability that one value of an answer is right."""
        return _probability(self.value_weights, self.value_bias, self.value_ceilings, features)


def _probability(weights: Sequence[float], bias: float, ceilings: Sequence[float], features: Sequence[float]) -> float:
    # An older model has no ceilings, and weights for only the first features. `map` stops with those.
    terms = map(min, map(mul, weights, features), ceilings or repeat(math.inf))
    return (1 + math.tanh((sum(terms) + bias) / 2)) / 2


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
