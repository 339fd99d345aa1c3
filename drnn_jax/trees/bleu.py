"""BLEU of tokenised sentences."""

from collections.abc import Iterable, Sequence


def corpus_bleu(hypotheses: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    """sacrebleu's corpus BLEU in percent: cased, on the words as given, with one reference for each sentence.

    >>> round(corpus_bleu([["a", "b", "c", "d"]], [["a", "b", "c", "d"]]))
    100
    """
    from sacrebleu.metrics import BLEU  # slow to import, and most commands never need it

    if not hypotheses:
        return 0.0
    # `force` silences a warning that the text looks tokenised. `effective_order` serves a corpus with no 4-gram.
    metric = BLEU(tokenize="none", force=True, effective_order=True)
    return metric.corpus_score(list(map(spaced, hypotheses)), [list(map(spaced, references))]).score


def spaced(words: Iterable[str]) -> str:
    """Words with a space between them. One that holds a space would count as two, so it gets `_` there."""
    return " ".join("_".join(word.split()) or "_" for word in words)
