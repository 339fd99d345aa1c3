"""Turn an engine's arrays into ranked predictions, and those into an answer. Searches and exports share this."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from drnn_jax.data.numbered import NumberedTrees
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import LAST_PLACE, TreeConfig
from drnn_jax.engines.interface import FoundTrees
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.coverage import Coverage
from drnn_jax.predict.numbering import build_trees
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
    codec: TreeCodec, coverage: Coverage | None, ranking: Ranking, found: FoundTrees, sentences: Sequence[Sequence[str]]
) -> Iterator[list[Prediction]]:
    """Yield the predictions for each normalised sentence, best first. Those that a caller drops are freed at once."""
    trees = build_trees(codec, NumberedTrees(found.label, found.parent, found.left, found.size), sentences)
    columns = (column.ravel().tolist() for column in (found.score, found.cut, found.blocked, found.ranking_score))
    fields = zip(trees, *columns, strict=True)
    n_best = found.size.shape[1]
    first_token = 0
    for words in sentences:
        predictions = [
            Prediction(tree, score, cut, blocked).ranked(ranking_score)
            for tree, score, cut, blocked, ranking_score in islice(fields, n_best)
            if tree is not None
        ]
        if codec.tags and found.tags is not None:
            tags = found.tags[first_token : first_token + len(words)]
            first_token += len(words)
            for prediction in predictions:
                prediction.tagging_score = tagging_score(prediction.tree, tags, codec.tags)
        if ranking.reranks:
            _rerank(codec.config, coverage, words, predictions, ranking.has_limit)
        yield predictions


def _rerank(
    config: TreeConfig, coverage: Coverage | None, words: Sequence[str], predictions: list[Prediction], has_limit: bool
) -> None:
    """Add the reranker's terms to each ranking score, and sort the list by it."""
    smoothing_per_node = -math.log(1 - config.smoothing)  # Label smoothing would otherwise favour small trees.
    trees = [prediction.tree for prediction in predictions]
    covered = coverage.scores(words, trees) if coverage else [0.0] * len(trees)
    for prediction, coverage_score in zip(predictions, covered, strict=True):
        bonus = config.coverage * coverage_score
        bonus += config.tag_reranking * prediction.tagging_score + smoothing_per_node * len(prediction.tree)
        penalty = LAST_PLACE if prediction.cut and not has_limit else 0
        prediction.ranked(prediction.ranking_score + bonus + penalty)
    predictions.sort(key=lambda prediction: -prediction.ranking_score)
