"""Word features: conjunctions of what the parse says of a word, its neighbours and its head.

Every sentence begins with one extra row, the virtual root. It is the head of the parse's roots, and it stands for
the last word emitted before any has been. So word `j` is the sentence's row `j + 1`.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from drnn_jax.data.arrays import segment_starts
from drnn_jax.data.numbered import NumberedSentences, Words
from drnn_jax.data.parse import Parse
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.data.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.engines.interface import OrderModelSpec, Params
from drnn_jax.predict.front_end import FrontEnd

_VIRTUAL = 1  # In every column's vocabulary, the virtual root's number follows UNKNOWN.
_RESERVED = 2
# The columns that are computed from a word's form. Its shape is the Unicode category of its first character, which
# tells capitals, digits and punctuation apart in any script.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "form": str.lower,
    "suffix": lambda form: form[-3:].lower(),
    "prefix": lambda form: form[:4].lower(),
    "shape": lambda form: unicodedata.category(form[:1] or " "),
}
_CHUNK_SENTENCES = 1 << 15  # The keys of this many sentences, with the copies that sorting makes, take about 200 MB.

# A template joins columns of the word itself or of a related word. `side` says whether a word follows its head.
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
_TEXT = ("form", "suffix", "prefix", "shape")


@dataclass(frozen=True, eq=False)
class Features:
    """A model's feature set: a vocabulary for each column of a parse, and the conjunctions that are common.

    Attributes:
        templates: The kinds of conjunction. Each word has one feature of each kind.
        vocabularies: The numbering of each column's values.
        keys: The common conjunctions, sorted. A feature's number is its index here plus one.
        text_vocabulary: The words of the sentence encoder, if the model has one.
        first_rare: Training saw the words of `text_vocabulary` from this number on only once.
        front_end: The pretrained encoder, if the model has one.
    """

    templates: tuple[str, ...]
    vocabularies: Mapping[str, Vocabulary]
    keys: np.ndarray
    text_vocabulary: Vocabulary | None = None
    first_rare: int = 0
    front_end: FrontEnd | None = None

    @classmethod
    def of(cls, parses: Sequence[Parse], config: ReorderConfig) -> "Features":
        """Collect the features that occur at least `config.min_count` times in `parses`."""
        templates = _CONTEXT if config.model == "context" else _SYNTACTIC + _LEXICAL * config.lexical
        templates = _TEXT if config.format == "text" else templates
        least = {"tag": 1, "relation": 1} | {name: config.min_count for name in _SPELLINGS if name in templates}
        vocabularies = {name: Vocabulary.of(_column(parses, name), count, _RESERVED) for name, count in least.items()}
        # Count the keys one chunk at a time, merging each chunk into the distinct keys so far.
        keys, counts = np.zeros((2, 0), np.int64)
        for start in range(0, len(parses), _CHUNK_SENTENCES):
            more = _words_with_keys(parses[start : start + _CHUNK_SENTENCES], templates, vocabularies).features.ravel()
            keys, place = np.unique(np.concatenate([keys, more]), return_inverse=True)
            counts = np.bincount(place, np.concatenate([counts, np.ones(len(more))]))
        keys = keys[counts >= config.min_count]
        if config.encoder is None:
            return cls(templates, vocabularies, keys)
        forms = Counter(_column(parses, "form"))
        first_rare = len(Vocabulary.of(forms, min_count=2))
        front_end = FrontEnd.named(config.encoder, config.freeze_encoder)
        return cls(templates, vocabularies, keys, Vocabulary.of(forms), first_rare, front_end)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], front_end: FrontEnd | None = None) -> "Features":
        """Undo `to_json`."""
        vocabularies = {name: Vocabulary(entries, _RESERVED) for name, entries in saved["vocabularies"].items()}
        keys = np.array(saved["keys"], np.int64)
        words = Vocabulary(saved["words"]) if "words" in saved else None
        return cls(tuple(saved["templates"]), vocabularies, keys, words, saved.get("first_rare", 0), front_end)

    def to_json(self) -> dict[str, Any]:
        """Return the features as plain data, for a model folder."""
        vocabularies = {name: vocabulary.entries for name, vocabulary in self.vocabularies.items()}
        saved: dict[str, Any] = {"templates": self.templates, "vocabularies": vocabularies, "keys": self.keys.tolist()}
        if self.text_vocabulary is not None:  # A run resumes only if this entry is unchanged, so add nothing else.
            saved |= {"words": self.text_vocabulary.entries, "first_rare": self.first_rare}
        return saved

    def __len__(self) -> int:
        return len(self.keys) + 1

    def spec(self, config: ReorderConfig) -> OrderModelSpec:
        """Return what an engine needs to know of a model with these features."""
        return OrderModelSpec(
            config,
            features=len(self),
            tags=len(self.vocabularies["tag"]),
            relations=len(self.vocabularies["relation"]),
            words=len(self.text_vocabulary or ()),
            pretrained=self.front_end.architecture if self.front_end else None,
        )

    def words(self, parses: Sequence[Parse], params: Params = None) -> Words:
        """Look up the features of every word. With the model's `params`, a pretrained encoder is run on them."""
        starts = range(0, max(len(parses), 1), _CHUNK_SENTENCES)
        chunks = [self._look_up(parses[start : start + _CHUNK_SENTENCES])[:-1] for start in starts]
        length, _, head, tag, relation, features = map(np.concatenate, zip(*chunks, strict=True))
        text = None
        if self.text_vocabulary is not None:
            word = np.array(self.text_vocabulary.numbers(_column(parses, "form")), np.int32)
            text = NumberedSentences(word, np.full_like(word, UNKNOWN), length, self.first_rare)  # Nothing is copied.
            if self.front_end:
                text = self.front_end.attach(text, [parse.forms for parse in parses], params)
        return Words(length, segment_starts(length + 1), head, tag, relation, features, text)

    def _look_up(self, parses: Sequence[Parse]) -> Words:
        words = _words_with_keys(parses, self.templates, self.vocabularies)
        place = np.searchsorted(self.keys, words.features.T).T  # One template's keys at a time fit in the cache.
        known = np.append(self.keys, -1)[place] == words.features
        return words._replace(features=np.where(known, place + 1, UNKNOWN).astype(np.min_scalar_type(len(self))))


def _column(parses: Sequence[Parse], name: str) -> Iterator[str]:
    if name in ("tag", "relation"):
        return chain.from_iterable(parse.tags if name == "tag" else parse.relations for parse in parses)
    return map(_SPELLINGS[name], chain.from_iterable(parse.forms for parse in parses))


def _words_with_keys(
    parses: Sequence[Parse], templates: Sequence[str], vocabularies: Mapping[str, Vocabulary]
) -> Words:
    """Return words whose features are keys. A key has the template and its parts as the digits of one number."""
    length = np.array([len(parse.heads) for parse in parses], np.int32)
    start = segment_starts(length + 1)
    first = np.repeat(start, length + 1)  # the virtual root of each row's sentence
    row = np.arange(len(first))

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
