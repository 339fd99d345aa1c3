"""Tune a translation system's weights for BLEU, and compare two systems by the paired bootstrap."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from train.phrase_based import Translation, Words

_ORDER = 4
_SHARPNESS = 2.0  # Scores are multiplied by this before the softmax, when the language model's weight is 1.
_CAUTION = 0.3  # the BLEU that a step must gain to move the scores of a sentence's candidates by one unit
_LANGUAGE_MODEL = 1  # Only the weights' ratios matter, so this one stays fixed.


def statistics(words: Words, reference: Words) -> list[int]:
    """Return what a sentence adds to corpus BLEU: the matching n-grams, all n-grams, and the reference's length.

    >>> statistics("a b c".split(), "a b".split())
    [2, 1, 0, 0, 3, 2, 1, 0, 2]
    """

    def ngrams(words: Words, n: int) -> Counter[tuple[str, ...]]:
        return Counter(zip(*(words[start:] for start in range(n)), strict=False))

    orders = range(1, _ORDER + 1)
    matches = [(ngrams(words, n) & ngrams(reference, n)).total() for n in orders]
    return [*matches, *(max(len(words) - n + 1, 0) for n in orders), len(reference)]


def bleu(totals: np.ndarray) -> np.ndarray:
    """Return BLEU in percent from summed `statistics`, which lie along the last axis and need not be whole."""
    totals = np.maximum(totals, 1e-9)
    precision = np.log(totals[..., :_ORDER] / totals[..., _ORDER:-1]).mean(-1)
    return 100 * np.exp(precision + np.minimum(1 - totals[..., -1] / totals[..., _ORDER], 0))


def tune(
    translate: Callable[[list[float]], Sequence[Sequence[Translation]]],
    references: Sequence[Words],
    weights: list[float],
    rounds: int,
) -> list[float]:
    """Return the weights that gave the best BLEU in any round of minimum-risk training (Smith and Eisner, 2006).

    `translate(weights)` gives several translations of each sentence, best first. Each round adds those to a pool, and
    moves the weights to raise the BLEU that is expected under a softmax over the pool.
    """
    pools: list[dict[Translation, list[int]]] = [{} for _ in references]
    tried = []
    for _ in range(rounds):
        found = translate(weights)
        for pool, own, reference in zip(pools, found, references, strict=True):
            pool |= {one: statistics(one.words, reference) for one in own if one not in pool}
        tried.append((bleu(np.sum([pool[own[0]] for pool, own in zip(pools, found, strict=True)], 0)), weights))
        weights = _raise_expected_bleu(pools, np.array(weights))
    return max(tried)[1]


def _raise_expected_bleu(pools: Sequence[dict[Translation, list[int]]], weights: np.ndarray) -> list[float]:
    shape = len(pools), max(map(len, pools))
    features = np.zeros((*shape, len(weights)))
    counts = np.zeros((*shape, 2 * _ORDER + 1))
    absent = np.full(shape, -np.inf)
    for row, pool in enumerate(pools):
        own = np.array([one.features for one in pool])
        features[row, : len(pool)] = own - own.mean(0)
        counts[row, : len(pool)] = list(pool.values())
        absent[row, : len(pool)] = 0
    # A step is measured in the features' deviations. It leaves alone a feature that never varies, such as the jumps
    # of a monotone search.
    deviation = features[absent == 0].std(0)
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0.01)
    scale[_LANGUAGE_MODEL] = 0

    def loss(step: np.ndarray) -> float:
        probability = softmax(_SHARPNESS * features @ (weights + scale * step) + absent, axis=1)
        return float(_CAUTION * np.mean(step**2) - bleu(np.tensordot(probability, counts, 2)))

    return (weights + scale * minimize(loss, np.zeros_like(weights), method="L-BFGS-B").x).tolist()


def paired_interval(ours: np.ndarray, theirs: np.ndarray, samples: int = 2000) -> tuple[float, float, float]:
    """Return how far one system's BLEU is above another's, and the ends of its 95% interval (Koehn, 2004).

    Each argument has a row of `statistics` for each sentence. Both are resampled with the same sentences.
    """
    draws = np.random.default_rng(0).multinomial(len(ours), np.full(len(ours), 1 / len(ours)), samples)
    low, high = np.percentile(bleu(draws @ ours) - bleu(draws @ theirs), [2.5, 97.5])
    return float(bleu(ours.sum(0)) - bleu(theirs.sum(0))), float(low), float(high)
