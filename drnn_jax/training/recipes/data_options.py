"""Choose the options of a tree model that depend on the data: the tokenizer, bit context and anchors."""

from collections import Counter
from collections.abc import Sequence

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.predict.codec import Pair
from drnn_jax.predict.counts import words_of

ADDITIONS = "bit_context", "anchors"

_AMBIGUOUS_SHARE = 0.02  # Logical forms have none at all, and dependency trees about 0.08.
_SAMPLE_PAIRS = 5000
_CLEAR_SHARE = 0.02  # A smaller gain does not justify splitting text that may have been tokenized with care.


def helpful_additions(pairs: Sequence[Pair], config: TreeConfig) -> list[str]:
    """Return the names of the additions that gain enough on this kind of tree to be worth their time."""
    as_inner = Counter(tree.labels[node] for _, tree in pairs for node in set(tree.parents[1:]))
    everywhere = Counter(label for _, tree in pairs for label in tree.labels)
    # A node's bits tell its next sibling something new only if its label does not say whether it has children.
    is_ambiguous = (as_inner & (everywhere - as_inner)).total() > _AMBIGUOUS_SHARE * everywhere.total()
    is_helpful = {
        "bit_context": is_ambiguous and config.topology in ("bits", "left-right"),
        "anchors": config.attention and all(tree.positions is not None for _, tree in pairs),
    }
    return [name for name in ADDITIONS if is_helpful[name]]


def is_raw_text(pairs: Sequence[Pair]) -> bool:
    """Return whether these sentences are better split as raw text than at their spaces.

    They are if more labels can then be copied, as from "Call Ada." They also are if as many can and fewer words are
    new, as in a script without spaces.
    """
    sample = [pairs[index] for index in range(0, len(pairs), len(pairs) // _SAMPLE_PAIRS + 1)]
    spaced_counts = Counter[str]()
    raw_counts = Counter[str]()
    copies_gained = 0
    for sentence, tree in sample:
        spaced = words_of(sentence)
        raw = tokenize(text_of(spaced))
        spaced_counts.update(spaced)
        raw_counts.update(raw)
        labels = set(tree.labels)
        copies_gained += len(labels.intersection(raw)) - len(labels.intersection(spaced))
    if copies_gained > _CLEAR_SHARE * len(sample):
        return True
    return copies_gained >= 0 and _new_word_share(spaced_counts) - _new_word_share(raw_counts) > _CLEAR_SHARE


def _new_word_share(counts: Counter[str]) -> float:
    """Estimate the share of new words in more such text, by the share that occur once (Good-Turing)."""
    return sum(count == 1 for count in counts.values()) / max(counts.total(), 1)
