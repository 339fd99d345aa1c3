"""Word features: conjunctions of what the parse says of a word, its neighbours and its head.

Every sentence begins with one extra row, the virtual root. It is the head of the parse's roots, and it stands for
the last word emitted before any has been. So word `j` is the sentence's row `j + 1`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.text.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.trees.parse import Parse
from drnn_jax.trees.tree import NO_PARENT

_VIRTUAL, _RESERVED = 1, 2  # in every vocabulary, the virtual root's number follows UNKNOWN
_SUFFIX = 3  # letters
_AT_ONCE = 1 << 15  # sentences, whose keys and the copies for sorting them take some 200 MB

# A template joins columns of the word or of another. `side` says whether a word follows its head.
_SYNTACTIC = (
    "tag",
    "relation",
    "tag relation side",
    "left.tag left.relation",
    "right.tag right.relation",
    "head.tag head.relation",
    "tag left.tag",
    "tag right.tag",
    "relation head.relation side",
    "tag relation head.tag side",
    "tag left.tag right.tag",
)
_LEXICAL = ("form",)
_CONTEXT = ("tag", "relation side", "tag relation head.tag side", "form", "suffix")


class Words(NamedTuple):
    """The rows of any number of sentences, one after another."""

    length: Int[np.ndarray, "sentences"]  # in words, so one less than the sentence's rows
    start: Int[np.ndarray, "sentences"]  # the row of the virtual root
    head: Int[np.ndarray, "rows"]  # a position in the sentence, or NO_PARENT
    tag: Int[np.ndarray, "rows"]
    relation: Int[np.ndarray, "rows"]
    features: Int[np.ndarray, "rows templates"]  # UNKNOWN where the feature was rare in training


@dataclass(frozen=True, eq=False)
class Features:
    """What a model knows of words: a vocabulary for each column of a parse, and the conjunctions that are common."""

    templates: tuple[str, ...]
    vocabularies: Mapping[str, Vocabulary]
    keys: Int[np.ndarray, "features"]  # sorted; a feature's number is its place here plus one

    @classmethod
    def of(cls, parses: Sequence[Parse], config: ReorderConfig) -> "Features":
        """The features that occur `config.min_count` times in `parses`."""
        templates = _CONTEXT if config.model == "context" else _SYNTACTIC + _LEXICAL * config.lexical
        least = {"tag": 1, "relation": 1} | {name: config.min_count for name in ("form", "suffix") if name in templates}
        vocabularies = {name: Vocabulary.of(_column(parses, name), count, _RESERVED) for name, count in least.items()}
        keys, counts = np.zeros((2, 0), np.int64)
        for start in range(0, len(parses), _AT_ONCE):
            more = _describe(parses[start : start + _AT_ONCE], templates, vocabularies).features.ravel()
            keys, place = np.unique(np.concatenate([keys, more]), return_inverse=True)
            counts = np.bincount(place, np.concatenate([counts, np.ones(len(more))]))
        return cls(templates, vocabularies, keys[counts >= config.min_count])

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Features":
        vocabularies = {name: Vocabulary(entries, _RESERVED) for name, entries in saved["vocabularies"].items()}
        return cls(tuple(saved["templates"]), vocabularies, np.array(saved["keys"], np.int64))

    def to_json(self) -> dict[str, Any]:
        vocabularies = {name: vocabulary.entries for name, vocabulary in self.vocabularies.items()}
        return {"templates": self.templates, "vocabularies": vocabularies, "keys": self.keys.tolist()}

    def __len__(self) -> int:
        return len(self.keys) + 1

    def words(self, parses: Sequence[Parse]) -> Words:
        """The numbered features of every word."""
        if len(parses) > _AT_ONCE:
            parts = [self.words(parses[start : start + _AT_ONCE]) for start in range(0, len(parses), _AT_ONCE)]
            words = Words(*map(np.concatenate, zip(*parts, strict=True)))
            return words._replace(start=np.cumsum(words.length + 1) - words.length - 1)
        words = _describe(parses, self.templates, self.vocabularies)
        place = np.searchsorted(self.keys, words.features.T).T  # a template at a time, which stays in the cache
        known = np.append(self.keys, -1)[place] == words.features
        return words._replace(features=np.where(known, place + 1, UNKNOWN).astype(np.min_scalar_type(len(self))))


def _column(parses: Sequence[Parse], name: str) -> Iterator[str]:
    if name in ("tag", "relation"):
        return chain.from_iterable(parse.tags if name == "tag" else parse.relations for parse in parses)
    start = -_SUFFIX if name == "suffix" else 0
    return (form[start:].lower() for parse in parses for form in parse.forms)


def _describe(parses: Sequence[Parse], templates: Sequence[str], vocabularies: Mapping[str, Vocabulary]) -> Words:
    """Words whose features are keys: the template and its parts, as the digits of one number."""
    length = np.array([len(parse.heads) for parse in parses], np.int32)
    start = np.cumsum(length + 1) - length - 1
    first, row = np.repeat(start, length + 1), np.arange(len(length) + length.sum())

    def rows(values: Sequence[int], virtual: int) -> np.ndarray:
        result = np.full(len(row), virtual, np.int32)
        result[row != first] = values
        return result

    head = rows(list(chain.from_iterable(parse.heads for parse in parses)), NO_PARENT)
    columns = {name: rows(known.numbers(_column(parses, name)), _VIRTUAL) for name, known in vocabularies.items()}
    columns["side"] = first + 1 + head < row
    sizes = {name: len(vocabulary) for name, vocabulary in vocabularies.items()} | {"side": 2}
    # The last word's right neighbour is a virtual root too: the next sentence's, or the first one's.
    places = {"": row, "left": np.maximum(row - 1, first), "right": np.roll(row, -1), "head": first + 1 + head}
    keys = np.zeros((len(templates), len(row)), np.int64)
    for index, template in enumerate(templates):
        for place, _, name in (part.rpartition(".") for part in template.split()):
            keys[index] = keys[index] * sizes[name] + columns[name][places[place]]
    keys += np.arange(len(templates))[:, None] << 56
    return Words(length, start, head, columns["tag"], columns["relation"], keys.T)
