"""Score how well a tree accounts for its sentence, with IBM Model 1 from labels to words.

A decoder pays for each node that it writes, but not for the words that it ignores, so its commonest error is to leave
something out. This score charges for the ignored words, and is used to rerank a beam.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from drnn_jax.data.tree import Tree
from drnn_jax.data.vocabulary import Vocabulary

_ROUNDS = 6
_SMOOTHING = 0.003
_LEAST_COUNT = 0.02  # A link with a lower expected count is not kept.
_MOST_LINKS = 5_000_000  # The word-label pairs to learn from. More would cost memory and change little.


@dataclass(frozen=True)
class Coverage:
    """The table of P(word | label). Words that training never saw do not affect a score."""

    background: dict[str, float]  # P(word | no label)
    links: dict[str, dict[str, float]]  # for each label, how far some words' probabilities lie above its floor
    floors: dict[str, float]  # for each label, the smoothed probability that every word has

    @classmethod
    def fit(cls, pairs: Iterable[tuple[Sequence[str], Tree]]) -> "Coverage":
        """Estimate the probabilities by expectation maximisation."""
        sample = []
        links_left = _MOST_LINKS
        for sentence, tree in pairs:
            names = sorted(set(tree.labels))
            link_count = len(sentence) * (len(names) + 1)
            if 0 < link_count <= links_left:
                sample.append((sentence, names))
                links_left -= link_count
        if not sample:
            return cls({}, {}, {})
        words = Vocabulary.of((word for sentence, _ in sample for word in sentence), reserved=0)
        labels = Vocabulary.of(label for _, names in sample for label in names)  # Number 0 is no label.

        # Each token may come from any label of its tree. A link is such a word and label, and has one number as key.
        tables = [
            np.add.outer(np.multiply(words.numbers(sentence), len(labels)), [0, *labels.numbers(names)])
            for sentence, names in sample
        ]
        links_per_token = np.concatenate([np.full(*table.shape) for table in tables])
        token = np.repeat(np.arange(len(links_per_token)), links_per_token)
        keys, link = np.unique(np.concatenate([table.ravel() for table in tables]), return_inverse=True)
        word, label = np.divmod(keys, len(labels))

        probability = np.ones(len(keys))
        for _ in range(_ROUNDS):
            # Share each token among its links, and then normalise the shares of each label.
            counts = np.bincount(link, probability[link] / np.bincount(token, probability[link])[token])
            totals = np.bincount(label, counts) + _SMOOTHING * len(words)
            probability = (counts + _SMOOTHING) / totals[label]

        links: dict[str, dict[str, float]] = defaultdict(dict)
        for index in np.flatnonzero((counts > _LEAST_COUNT) & (label > 0)):
            above_floor = counts[index] / totals[label[index]]
            links[labels.string(label[index])][words.string(word[index])] = _rounded(above_floor)
        background = dict(zip(words.entries, map(_rounded, probability[label == 0]), strict=True))
        floors = dict(zip(labels.entries, map(_rounded, _SMOOTHING / totals[1:]), strict=True))
        return cls(background, dict(links), floors)

    def score(self, sentence: Sequence[str], tree: Tree) -> float:
        """Return the log-probability of the words, when each is drawn from one of the tree's labels or from none."""
        return self.scores(sentence, [tree])[0]

    def scores(self, sentence: Sequence[str], trees: Sequence[Tree]) -> list[float]:
        """Like `score`, for the trees of a beam. They have most of their labels in common, and often all."""
        words = [word for word in sentence if word in self.background]
        label_sets = [tuple(sorted(self.floors.keys() & tree.labels)) for tree in trees]
        background = [self.background[word] for word in words]
        # A label's row has each word's probability under that label.
        rows = {
            label: list(map(self._probabilities[label].get, words, repeat(self.floors[label])))
            for label in set().union(*label_sets)
        }
        totals = {}
        for labels in set(label_sets):
            by_word = zip(background, *map(rows.__getitem__, labels), strict=True)
            totals[labels] = sum(map(math.log, map(sum, by_word))) - len(words) * math.log(len(labels) + 1)
        return [totals[labels] for labels in label_sets]

    @cached_property
    def _probabilities(self) -> dict[str, dict[str, float]]:
        """P(word | label), for each label's words that lie above its floor."""
        return {
            label: {word: floor + above for word, above in self.links.get(label, {}).items()}
            for label, floor in self.floors.items()
        }


def _rounded(number: float) -> float:
    """Round to three digits, which keeps the saved table small and the same on every machine."""
    return float(f"{number:.3g}")
