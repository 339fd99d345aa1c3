"""Choose a tree model's options and its schedule from the preset and the data."""

import logging
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax

from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.data.raw import tokenize
from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.options import override
from drnn_jax.predict.codec import Pair
from drnn_jax.predict.counts import words_of
from drnn_jax.training.config import Recipe, check_optimizer_options

log = logging.getLogger(__name__)

CHOSEN_FROM_DATA = ("tokenizer", "bit_context", "anchors")

_PAPER_RECIPE = Recipe(
    learning_rate=0.003, warmup=0, decay=0.0, l2=1e-5, clip_norm=0.0, clip_element=5.0, average=False
)
_AMBIGUOUS_SHARE = 0.02  # Logical forms have none at all, and dependency trees about 0.08.
_SAMPLE_PAIRS = 5000
_CLEAR_SHARE = 0.02  # A smaller gain does not justify splitting text that may have been tokenized with care.


def parser_settings(
    pairs: Sequence[Pair], preset: str, options: Mapping[str, Any], initial: TreeConfig | None = None
) -> tuple[TreeConfig, Recipe]:
    """Return a preset's model and recipe for this data, changed by `options`. An `initial` model replaces its own."""
    if preset not in ("default", "paper"):
        raise InputError(f"there is no preset {preset!r}. Choose default or paper.")
    config = TreeConfig.paper() if preset == "paper" else TreeConfig()
    if all(tree.positions is not None for _, tree in pairs):
        config = replace(config, topology="left-right")
    if all(isinstance(source, Tree | SourceTree) for source, _ in pairs):
        config = replace(config, encoder="tree")
    config = initial or config

    # Larger data needs fewer epochs, and affords the larger batches that an accelerator needs.
    epochs = min(max(round(40 * (600 / len(pairs)) ** 0.6), 4), 300)
    if preset == "paper":
        epochs = math.ceil(1.5 * epochs)
    is_frozen = options.get("freeze_encoder", config.freeze_encoder)
    if is_pretrained(options.get("encoder", config.encoder)) and not is_frozen:
        epochs = max(round(0.6 * epochs), 3)  # It learns sooner, and costs far more.
    recipe = _PAPER_RECIPE if preset == "paper" else Recipe()
    recipe = replace(recipe, epochs=epochs, batch=select_tuning().tree_batch(len(pairs)))

    if options.get("attention") is False:
        options = {"copy": False, "lexicon": False, **options}
    config, recipe = override(options, config, recipe)
    check_optimizer_options(recipe, options)
    return config, recipe


def suited_to_data(config: TreeConfig, pairs: Sequence[Pair], preset: str, options: Mapping[str, Any]) -> TreeConfig:
    """Set the options `CHOSEN_FROM_DATA` for a new model, unless the `options` have done so."""
    if "tokenizer" not in options and not config.reads_trees and is_raw_text(pairs):
        _tell("The sentences are not tokenized, so the model gets `tokenizer='raw'`.")
        config = replace(config, tokenizer="raw")
    if preset != "default":
        return config

    # A node's bits tell its next sibling something new only if its label does not say whether it has children.
    as_inner = Counter(tree.labels[node] for _, tree in pairs for node in set(tree.parents[1:]))
    everywhere = Counter(label for _, tree in pairs for label in tree.labels)
    is_ambiguous = (as_inner & (everywhere - as_inner)).total() > _AMBIGUOUS_SHARE * everywhere.total()
    is_worth_its_time = {
        "bit_context": is_ambiguous and config.topology in ("bits", "left-right"),
        "anchors": config.attention and all(tree.positions is not None for _, tree in pairs),
    }
    additions: dict[str, Any] = {
        name: True for name, gains in is_worth_its_time.items() if gains and name not in options
    }
    if additions:
        _tell(f"For these trees the model gets {' and '.join(f'`{name}`' for name in additions)}.")
    return replace(config, **additions)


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
        # A translation shares hyphens and apostrophes with its source by chance, and a vocabulary has those anyway.
        labels = {label for label in tree.labels if any(map(str.isalnum, label))}
        copies_gained += len(labels.intersection(raw)) - len(labels.intersection(spaced))
    if copies_gained > _CLEAR_SHARE * len(sample):
        return True
    return copies_gained >= 0 and _new_word_share(spaced_counts) - _new_word_share(raw_counts) > _CLEAR_SHARE


def _new_word_share(counts: Counter[str]) -> float:
    """Estimate the share of new words in more such text, by the share that occur once (Good-Turing)."""
    return sum(count == 1 for count in counts.values()) / max(counts.total(), 1)


def writable_pairs(pairs: Sequence[Pair], config: TreeConfig) -> Sequence[Pair]:
    """Return the pairs in a form that the topology can write. Left and right children need projective trees."""
    if config.topology != "left-right":
        return pairs
    for number, (_, tree) in enumerate(pairs, 1):
        if tree.positions is None:
            raise InputError(
                f"left and right children need dependency trees, but training tree {number} has no word order. "
                "Train on CoNLL-U, or choose another `topology`."
            )
    writable = [(sentence, tree.projective()) for sentence, tree in pairs]
    lifted = sum(old is not new for (_, old), (_, new) in zip(pairs, writable, strict=True))
    if lifted:
        _tell(f"{lifted} of {len(pairs)} trees have crossing arcs, so the model learns their projective forms.")
    return writable


def check_unordered(unordered: Sequence[str], trees: Sequence[Tree]) -> None:
    """Refuse an unordered label that misspells one of the trees' own. One that they simply lack has no effect."""

    def letters(label: str) -> str:
        return "".join(sorted(filter(str.isalnum, label.casefold()))) or label

    absent = sorted(set(unordered).difference(*(tree.labels for tree in trees)))
    if not absent:
        return
    inner = {tree.labels[node] for tree in trees for node in set(tree.parents[1:])}
    spelled = {letters(label): label for label in sorted(inner.difference(unordered))}
    for label in absent:
        for piece in (label, *re.split(r"[\s,;|]+", label)):
            if letters(piece) in spelled:
                raise InputError(
                    f"no training tree has the label {label!r}, but some have {spelled[letters(piece)]!r}. "
                    "Give `unordered` each label on its own, as the trees spell it."
                )
    _tell(f"No training tree has the unordered label {', '.join(map(repr, absent))}.")


def _tell(message: str) -> None:
    if jax.process_index() == 0:
        log.info("%s", message)
