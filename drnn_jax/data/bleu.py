"""BLEU of tokenized sentences."""

from collections.abc import Iterable, Sequence


def corpus_bleu(hypotheses: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    """Return sacrebleu's corpus BLEU in percent, with one reference each. It is cased, and not tokenized again."""
    from sacrebleu.metrics import BLEU  # It is slow to import, and most commands never need it.

    if not hypotheses:
        return 0.0
    # `force` silences a warning that the text looks tokenized. `effective_order` handles a corpus with no 4-gram.
    metric = BLEU(tokenize="none", force=True, effective_order=True)
    return metric.corpus_score(list(map(spaced, hypotheses)), [list(map(spaced, references))]).score


def spaced(words: Iterable[str]) -> str:
    """Join words with spaces. A space inside a word becomes `_`, because the word would otherwise count as two."""
    return " ".join("_".join(word.split()) or "_" for word in words)
