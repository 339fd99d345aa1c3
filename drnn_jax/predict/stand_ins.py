"""Find words that a model knows as values, to stand in a request for names that it does not know.

A model keeps no list of the values that it was trained on, so it is asked what it makes of each common word alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from drnn_jax.data.tree import Tree
from drnn_jax.predict.parser import Parser
from drnn_jax.schema.layout import LITERAL
from drnn_jax.schema.spans import KEY, spans_of

_MOST_WORDS = 500
_BEAM = 5
_RARITY = 1.0  # A model copies any word that it hardly knows, so a word pays this times the logarithm of its rank.


class StandIn(NamedTuple):
    """A word that a model knows under some key."""

    word: str
    literal: str | None  # the label that the word makes the model write, or None if the model copies the word


@dataclass(frozen=True, eq=False)
class StandIns:
    """The stand-ins of one model, which are found when they are first needed."""

    searcher: Parser

    @cached_property
    def _by_key(self) -> dict[str, list[StandIn]]:
        return _find_stand_ins(self.searcher)

    def under(self, key: str) -> list[StandIn]:
        """Return the stand-ins for a key, the surest first."""
        return self._by_key.get(key, [])

    def prepare(self) -> None:
        """Find them now, so that no request waits for that."""
        self.under("")


def _find_stand_ins(searcher: Parser) -> dict[str, list[StandIn]]:
    """Return, for each key, the best word that is copied and the best one for each literal. The surest come first."""
    common = [word for word in searcher.codec.words.entries if word.isalpha()][:_MOST_WORDS]
    ranks = {form: rank for rank, word in enumerate(common, 1) for form in (word, word.capitalize())}
    evidence = []
    for word, predictions in zip(ranks, searcher.search(ranks, beam=_BEAM, n_best=_BEAM, rerank=True), strict=True):
        for prediction in predictions:
            score = prediction.ranking_score - _RARITY * math.log(ranks[word])
            tree = prediction.tree
            evidence += [(score, span.key.removeprefix(KEY), StandIn(word, None)) for span in spans_of(tree)]
            evidence += [(score, key, StandIn(word, tree.labels[node])) for node, key in literal_nodes(tree)]
    best: dict[str, dict[str | None, StandIn]] = defaultdict(dict)
    for _, key, stand_in in sorted(evidence, key=lambda item: -item[0]):
        best[key].setdefault(stand_in.literal, stand_in)
    return {key: list(by_literal.values()) for key, by_literal in best.items()}


def literal_nodes(tree: Tree) -> Iterator[tuple[int, str]]:
    """Yield the node of each value that is written out, with the nearest key above it."""
    keys = [""] * len(tree)
    for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True)):
        keys[node] = label.removeprefix(KEY) if label.startswith(KEY) else keys[parent]
        if label.startswith(LITERAL):
            yield node, keys[node]
