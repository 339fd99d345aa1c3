"""Measure how close predicted orders are to the reference orders."""

from bisect import bisect, insort
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from drnn_jax.data.bleu import corpus_bleu
from drnn_jax.data.parse import check_order
from drnn_jax.errors import InputError


def kendall_tau(order: Sequence[int], reference: Sequence[int]) -> float:
    """Return the share of word pairs that the two orders put the same way round."""
    inversions = 0
    seen: list[int] = []
    for rank in _ranks(order, reference):
        inversions += len(seen) - bisect(seen, rank)
        insort(seen, rank)
    return 1 - inversions / max(len(order) * (len(order) - 1) // 2, 1)


def fuzzy_reordering_score(order: Sequence[int], reference: Sequence[int]) -> float:
    """Return the share of the reference's bigrams that `order` keeps, counting those with the sentence's two ends."""
    return fmean(after == before + 1 for before, after in pairwise([-1, *_ranks(order, reference), len(order)]))


def score_orders(
    sentences: Sequence[Sequence[str]], orders: Sequence[Sequence[int]], references: Sequence[Sequence[int]]
) -> dict[str, float]:
    """Compare predicted orders with the reference orders.

    Args:
        sentences: The words of each sentence, in their source order. There must be at least one sentence.
        orders: The predicted order of each sentence.
        references: The right order of each sentence.

    Returns:
        The monolingual `bleu` in percent, and the means of Kendall's `tau` and of the fuzzy reordering score `frs`,
        which run from 0 to 1.

    Example:
        >>> scores = score_orders([["a", "b", "c", "d"]], [[0, 1, 2, 3]], [[3, 0, 1, 2]])
        >>> scores["tau"], scores["frs"]
        (0.5, 0.4)
    """
    if not len(sentences) == len(orders) == len(references) > 0:
        counts = f"{len(sentences)} sentences, {len(orders)} orders and {len(references)} references"
        raise InputError(f"there are {counts}. Give equally many of each, and at least one.")
    hypotheses = []
    targets = []
    for index, (words, order, reference) in enumerate(zip(sentences, orders, references, strict=True)):
        check_order(order, len(words), f"order {index}")
        check_order(reference, len(words), f"reference {index}")
        hypotheses.append([words[word] for word in order])
        targets.append([words[word] for word in reference])
    return {
        "bleu": corpus_bleu(hypotheses, targets),
        "tau": fmean(map(kendall_tau, orders, references)),
        "frs": fmean(map(fuzzy_reordering_score, orders, references)),
    }


def _ranks(order: Sequence[int], reference: Sequence[int]) -> list[int]:
    rank = {word: place for place, word in enumerate(reference)}
    return [rank[word] for word in order]
