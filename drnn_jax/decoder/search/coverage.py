"""How well a tree accounts for its sentence, by IBM Model 1 from labels to words.

A decoder pays for each node that it writes and for no word that it ignores, so its commonest error is to leave
something out. This score, which reranks a beam, charges for the ignored words.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from drnn_jax.text.vocabulary import Vocabulary
from drnn_jax.trees.tree import Tree

_ROUNDS, _SMOOTHING, _LEAST_COUNT = 6, 0.003, 0.02
_MOST_LINKS = 5_000_000  # word-label pairs to learn from; more would cost memory and change little


@dataclass(frozen=True)
class Coverage:
    """P(word | label). Words that training never saw have no say."""

    background: dict[str, float]  # P(word | no label)
    links: dict[str, dict[str, float]]  # for each label, how far some words' probabilities lie above its floor
    floors: dict[str, float]

    @classmethod
    def fit(cls, pairs: Iterable[tuple[Sequence[str], Tree]]) -> "Coverage":
        """Estimate the probabilities by expectation maximisation."""
        sample, room = [], _MOST_LINKS
        for sentence, tree in pairs:
            if len(sentence) * (len(own := sorted(set(tree.labels))) + 1) <= room and sentence:
                sample.append((sentence, own))
                room -= len(sentence) * (len(own) + 1)
        if not sample:
            return cls({}, {}, {})
        words = Vocabulary.of((word for sentence, _ in sample for word in sentence), reserved=0)
        labels = Vocabulary.of(label for _, own in sample for label in own)  # number 0 is no label
        rows = [
            np.add.outer(np.multiply(words.numbers(s), len(labels)), [0, *labels.numbers(own)]) for s, own in sample
        ]
        widths = np.concatenate([np.full(*row.shape) for row in rows])
        token = np.repeat(np.arange(len(widths)), widths)
        keys, link = np.unique(np.concatenate([row.ravel() for row in rows]), return_inverse=True)
        word, label = np.divmod(keys, len(labels))

        probability = np.ones(len(keys))
        for _ in range(_ROUNDS):
            counts = np.bincount(link, probability[link] / np.bincount(token, probability[link])[token])
            totals = np.bincount(label, counts) + _SMOOTHING * len(words)
            probability = (counts + _SMOOTHING) / totals[label]

        links: dict[str, dict[str, float]] = defaultdict(dict)
        for index in np.flatnonzero((counts > _LEAST_COUNT) & (label > 0)):
            links[labels.string(label[index])][words.string(word[index])] = _short(counts[index] / totals[label[index]])
        background = dict(zip(words.entries, map(_short, probability[label == 0]), strict=True))
        return cls(
            background, dict(links), dict(zip(labels.entries, map(_short, _SMOOTHING / totals[1:]), strict=True))
        )

    def score(self, sentence: Sequence[str], tree: Tree) -> float:
        """The log-probability of the sentence's words, each drawn from one of the tree's labels or from none."""
        labels = sorted(self.floors.keys() & tree.labels)
        floor, links = sum(map(self.floors.__getitem__, labels)), [self.links.get(label, {}) for label in labels]
        return sum(
            math.log((self.background[word] + floor + sum(own.get(word, 0) for own in links)) / (len(labels) + 1))
            for word in sentence
            if word in self.background
        )


def _short(number: float) -> float:
    """Three digits, which keeps the saved table small and the same on every machine."""
    return float(f"{number:.3g}")
