"""BLEU of tokenised sentences."""

from collections.abc import Sequence


def corpus_bleu(hypotheses: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    """sacrebleu's corpus BLEU in percent: cased, on the words as given, with one reference for each sentence.

    >>> round(corpus_bleu([["a", "b", "c", "d"]], [["a", "b", "c", "d"]]))
    100
    """
    from sacrebleu.metrics import BLEU  # slow to import, and most commands never need it

    if not hypotheses:
        return 0.0
    # `force` silences the warning that the text looks tokenised, which it is.
    metric = BLEU(tokenize="none", force=True)
    return metric.corpus_score([" ".join(words) for words in hypotheses], [[" ".join(w) for w in references]]).score
