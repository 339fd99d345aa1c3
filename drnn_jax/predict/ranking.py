"""Turn the arrays of a tree search into ranked predictions, and those into an answer.

`Parser.search` and an exported search share this, so that they give the same trees.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drnn_jax.data.tree import Tree
from drnn_jax.engines.jax.tree_search import Found
from drnn_jax.nn.decoder.search.beam import LAST_PLACE
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.coverage import Coverage
from drnn_jax.predict.predictions import Prediction
from drnn_jax.schema.spans import tagging_score


class Ranking(NamedTuple):
    """What the options of a search mean for the trees that it finds."""

    reranks: bool
    has_limit: bool  # The user has limited the trees' depth or size, and so expects them to be cut.
    has_grammar: bool  # A tree that is cut is still whole and valid.

    def is_unfinished(self, prediction: Prediction) -> bool:
        """Return whether the default node limit stopped this tree, so that it is only a part of one."""
        return prediction.cut and not (self.has_limit or self.has_grammar)

    def answer(self, ranked: Sequence[Prediction]) -> Tree | None:
        """Return the best tree, or None if there is none, or if it is forbidden or unfinished."""
        if not ranked or ranked[0].blocked or self.is_unfinished(ranked[0]):
            return None
        return ranked[0].tree


def ranked_predictions(
    codec: TreeCodec,
    coverage: Coverage | None,
    ranking: Ranking,
    by_rank: Sequence[Found],
    sentences: Sequence[Sequence[str]],
) -> list[list[Prediction]]:
    """Return the predictions for each normalised sentence of a batch, best first."""
    columns = [_predictions(codec, found, sentences) for found in by_rank]
    rows = []
    for row, words in enumerate(sentences):
        predictions = list(filter(None, (column[row] for column in columns)))
        if codec.tags:
            for prediction in predictions:
                tags = by_rank[0].tags[row, : len(words)]
                prediction.tagging_score = tagging_score(prediction.tree, tags, codec.tags)
        if ranking.reranks:
            predictions = _reranked(codec, coverage, words, predictions, ranking.has_limit)
        rows.append(predictions)
    return rows


def _predictions(codec: TreeCodec, found: Found, sentences: Sequence[Sequence[str]]) -> list[Prediction | None]:
    """Return the trees of one rank. A score of -inf means that the search found no tree that was allowed."""
    is_real = np.arange(found.label.shape[1]) < found.size[:, None]
    trees = codec.to_trees(found.label[is_real], found.parent[is_real], found.left[is_real], found.size, sentences)
    columns = (column.tolist() for column in (found.score, found.cut, found.blocked, found.ranking_score))
    return [
        None if tree is None or score == -math.inf else Prediction(tree, score, cut, blocked).ranked(ranking_score)
        for tree, score, cut, blocked, ranking_score in zip(trees, *columns, strict=False)
    ]


def _reranked(
    codec: TreeCodec, coverage: Coverage | None, words: Sequence[str], predictions: list[Prediction], has_limit: bool
) -> list[Prediction]:
    config = codec.config
    smoothing_per_node = -math.log(1 - config.smoothing)  # Label smoothing would otherwise favour small trees.
    for prediction in predictions:
        bonus = config.coverage * coverage.score(words, prediction.tree) if coverage else 0
        bonus += config.tag_reranking * prediction.tagging_score + smoothing_per_node * len(prediction.tree)
        penalty = LAST_PLACE if prediction.cut and not has_limit else 0
        prediction.ranked(prediction.ranking_score + bonus + penalty)
    return sorted(predictions, key=lambda prediction: -prediction.ranking_score)
