"""Compare a file of predictions with a gold file: the scores, and how each wrong answer differs."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drnn_jax.data.bleu import corpus_bleu
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_metrics import is_exact_match, score_trees
from drnn_jax.errors import InputError, excerpt
from drnn_jax.formats.dependencies import words
from drnn_jax.formats.json_values import JsonRecord, canonical, function_of, json_pointer, shorten
from drnn_jax.formats.lines import File, display_name
from drnn_jax.formats.notations import Format
from drnn_jax.formats.record import Record
from drnn_jax.formats.tables import Column
from drnn_jax.formats.tree_files import read_predictions

log = logging.getLogger(__name__)


class Mistake(NamedTuple):
    """A wrong answer, with the line and the sentence of its gold record."""

    line: int
    sentence: str
    differences: list[str]


class Comparison:
    """The records of a gold file, each with its prediction. Those with a tree in neither file are left out."""

    def __init__(
        self,
        gold: File,
        predicted: File,
        format: Format | None,
        columns: Sequence[Column] | None,
        unordered: Sequence[str],
    ) -> None:
        records = list(read_predictions(gold, predicted, format, columns))
        for expected, found in records:
            _check_pair(expected, found, display_name(gold), display_name(predicted))
        self.pairs = [(expected, found) for expected, found in records if expected.tree or found.tree]
        self.unordered = unordered
        gold_labels = {label for expected, _ in records if expected.tree for label in expected.tree.labels}
        if not gold_labels:
            raise InputError("the file holds no tree to score against. Name the gold file first.", display_name(gold))
        if len(self.pairs) < len(records):
            log.info("Records with a tree in neither file are not scored: %d.", len(records) - len(self.pairs))
        _check_unordered(unordered, gold_labels)

    def scores(self, ignore_root: bool) -> dict[str, float]:
        """Return what `score_trees` does, with `bleu` for dependency trees, and the number of `trees`."""
        gold = [expected.tree for expected, _ in self.pairs]
        predicted = [found.tree for _, found in self.pairs]
        scores = score_trees(gold, predicted, self.unordered, ignore_root)
        if all(tree.positions for tree in gold + predicted if tree):
            scores["bleu"] = corpus_bleu(list(map(words, predicted)), list(map(words, gold)))
        return scores | {"trees": len(self.pairs)}

    def mistakes(self) -> list[Mistake]:
        """List the wrong answers."""
        return [
            Mistake(expected.line, text_of(expected.sentence or ()), _differences(expected, found))
            for expected, found in self.pairs
            if not is_exact_match(expected.tree, found.tree, self.unordered)
        ]

    def by_root(self) -> dict[str, dict[str, float]]:
        """Return exact match and the number of trees for each label of the gold root, commonest first."""
        matches = defaultdict(list)
        for expected, found in self.pairs:
            matches[_root_label(expected)].append(is_exact_match(expected.tree, found.tree, self.unordered))
        commonest_first = sorted(matches.items(), key=lambda item: (-len(item[1]), item[0]))
        return {root: {"exact": 100 * sum(hits) / len(hits), "trees": len(hits)} for root, hits in commonest_first}


def _check_pair(gold: Record, predicted: Record, gold_file: str, predicted_file: str) -> None:
    """Refuse a prediction that says that it answers another sentence, or whose sentence has no gold tree."""
    is_abstention = isinstance(gold, JsonRecord) and gold.abstained
    if gold.sentence and not gold.tree and not is_abstention and predicted.tree:
        message = "this sentence has no tree. Give it one, or if it is a title, delete it."
        raise InputError(message, gold_file, gold.line)
    expected = _comparable_source(gold)
    stated = _comparable_source(predicted)
    if expected and stated and stated != expected:
        sentences = [excerpt(text_of(record.sentence or ())) for record in (predicted, gold)]
        cause = f"this answers {sentences[0]!r}, but line {gold.line} of the gold file has {sentences[1]!r}"
        raise InputError(f"{cause}. Predict from the gold file's sentences, in order.", predicted_file, predicted.line)


def _comparable_source(record: Record) -> str:
    """Return a record's source sentence without its case and spaces, which tokenizing changes."""
    sentence = _squeeze(record.sentence or ())
    # A dependency tree that states no source has its own words as its sentence. They may be a translation.
    is_tree_words = record.tree and record.tree.positions and sentence == _squeeze(words(record.tree))
    return "" if is_tree_words else sentence


def _squeeze(sentence: Sequence[str]) -> str:
    return "".join(unicodedata.normalize("NFC", "".join(sentence)).casefold().split())


def _check_unordered(unordered: Sequence[str], gold_labels: set[str]) -> None:
    """Refuse a label that is plainly mistyped. One that is merely absent from this gold file changes no score."""
    absent = sorted(set(unordered) - gold_labels)
    spellings = {label.casefold(): label for label in gold_labels}
    for label in absent:
        meant = [spellings[part] for part in re.split(r"[,\s]+", label.casefold()) if part in spellings]
        if meant:
            remedy = "Spell each label as the trees do, with spaces between them."
            raise InputError(f"`unordered` has {label!r}, but the gold trees have {meant[0]!r}. {remedy}")
    if absent:
        log.warning("No gold tree has the unordered label %s.", ", ".join(map(repr, absent)))


def _root_label(record: Record) -> str:
    """Return the label of a record's root. For a JSON object, that is the name of its function, if it has one."""
    if isinstance(record, JsonRecord) and isinstance(record.target, dict):
        return function_of(record.target) or "{}"
    return record.tree.labels[0] if record.tree else "(no tree)"


def _differences(gold: Record, predicted: Record) -> list[str]:
    """Return a line for each path at which two JSON values differ, or for each edge that only one of two trees has."""
    if not gold.tree or not predicted.tree:
        return ["no answer was given" if gold.tree else "no answer was expected"]
    if isinstance(gold, JsonRecord) and isinstance(predicted, JsonRecord):
        return list(_value_differences(gold.target, predicted.target, ()))
    expected = _edges(gold.tree)
    found = _edges(predicted.tree)
    lines = [f"missing {edge}" for edge in (expected - found).elements()]
    lines += [f"extra {edge}" for edge in (found - expected).elements()]
    return lines or ["the same edges are in another order, or under other nodes"]


def _edges(tree: Tree) -> Counter[str]:
    below_root = [f"{tree.labels[node]} under {tree.labels[tree.parents[node]]}" for node in range(1, len(tree))]
    return Counter([f"root {tree.labels[0]}", *below_root])


def _value_differences(gold: object, predicted: object, path: tuple[str | int, ...]) -> Iterator[str]:
    if isinstance(gold, list) and isinstance(predicted, list):  # An array is compared as an object of its indices.
        gold = dict(enumerate(gold))
        predicted = dict(enumerate(predicted))
    if isinstance(gold, dict) and isinstance(predicted, dict):
        for key in gold | predicted:
            if key not in predicted:
                yield f"{json_pointer((*path, key))}: missing {shorten(gold[key])}"
            elif key not in gold:
                yield f"{json_pointer((*path, key))}: extra {shorten(predicted[key])}"
            else:
                yield from _value_differences(gold[key], predicted[key], (*path, key))
    elif canonical(gold) != canonical(predicted):
        yield f"{json_pointer(path) or 'the value'}: expected {shorten(gold)}, got {shorten(predicted)}"
