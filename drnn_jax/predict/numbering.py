"""Turn words and trees into the numbers that an engine takes, and an engine's nodes back into trees."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from drnn_jax.data.arrays import breadth_first_order
from drnn_jax.data.code_tokens import token_kind
from drnn_jax.data.numbered import NumberedSentences, NumberedTrees
from drnn_jax.data.raw import FEATURES_PER_WORD, word_features
from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.tokens import as_tokens
from drnn_jax.data.topology import TOPOLOGIES, Nodes
from drnn_jax.data.tree import Tree, breadth_first_tree
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.engines.interface import Params
from drnn_jax.predict.counts import Sentence, copy_names
from drnn_jax.schema.numbers import Number
from drnn_jax.schema.spans import numbers_in, position_kinds, tags_of

if TYPE_CHECKING:
    from drnn_jax.predict.codec import TreeCodec


def number_sentences(
    codec: "TreeCodec", sentences: Iterable[Sequence[str]], params: Params = None
) -> NumberedSentences:
    """Number normalised sentences. With the model's `params`, a pretrained encoder is run on them."""
    columns = _TokenColumns(codec)
    for words in sentences:
        columns.add(words)
    return columns.finish(params)


def number_pairs(
    codec: "TreeCodec", pairs: Iterable[tuple[Sentence, Tree | None]], params: Params = None
) -> tuple[NumberedSentences, NumberedTrees]:
    """Number sentences and their trees, in one pass. A missing tree has no nodes."""
    columns = _TokenColumns(codec)
    label, parent, left, sizes = (array("i") for _ in range(4))
    for sentence, tree in pairs:
        words = codec.normalise(sentence)
        copies = columns.add(words)
        if not codec.config.copy:
            copies = {}
        nodes = codec.unfold(tree) if tree else Nodes((), (), ())
        # A token that the topology adds is a number already.
        label.extend(
            name if isinstance(name, int) else codec.labels.number(name) or copies.get(name, UNKNOWN)
            for name in nodes.labels
        )
        parent.extend(nodes.parents)
        left.extend(nodes.left)
        sizes.append(len(nodes.labels))
        if codec.tags:
            columns.tag.extend(codec.tags.numbers(tags_of(tree, len(words))) if tree else [UNKNOWN] * len(words))
    trees = NumberedTrees(_int32(label), _int32(parent), _int32(left) > 0, _int32(sizes))
    return columns.finish(params, with_tags=bool(codec.tags)), trees


def build_trees(codec: "TreeCodec", nodes: NumberedTrees, sentences: Sequence[Sequence[str]]) -> Iterator[Tree | None]:
    """Yield the trees of some normalised sentences. `nodes.sizes` is `[sentences, trees]`, and 0 gives None."""
    label = nodes.label
    parent = nodes.parent
    is_plain = codec.topology is TOPOLOGIES["bits"]
    if is_plain:  # Its nodes are the tree's own, so all the trees are sorted at once.
        order, parent = breadth_first_order(parent, nodes.sizes.ravel())
        label = label[order]
    numbers = label.tolist()
    parents = parent.tolist()

    names = codec.label_names
    first_copy = len(names)
    end = 0
    for words, sizes in zip(sentences, nodes.sizes.tolist(), strict=True):
        copies = copy_names(words, codec.config)
        for size in sizes:
            own = slice(end, end + size)
            end += size
            labels: list[Any] = [
                names[number] if number < first_copy else str(copies[number - first_copy]) for number in numbers[own]
            ]
            if not size:
                yield None
            elif is_plain:
                yield breadth_first_tree(tuple(labels), tuple(parents[own]))
            else:
                yield codec.topology.fold(Nodes(labels, parents[own], nodes.left[own].tolist()))


class _TokenColumns:
    """Collects what a model reads of each token. It keeps no strings, unless a pretrained encoder needs them."""

    def __init__(self, codec: "TreeCodec") -> None:
        self.codec = codec
        self.sentences: list[Sequence[str]] = []
        self.word = array("i")
        self.copy_labels = array("i")
        self.lengths = array("i")
        self.features = array("i")
        self.kind = array("i")
        self.tag = array("i")
        self.parents = array("i")

    def add(self, words: Sequence[str]) -> dict[str, int]:
        """Number a normalised sentence, and return the numbers of the labels that only copying from it can give."""
        codec = self.codec
        numbers = codec.words.numbers(words)
        if UNKNOWN in numbers:
            numbers = [number or codec.words.number(word.lower()) for number, word in zip(numbers, words, strict=True)]
        quantities = numbers_in(as_tokens(words), codec.language) if codec.config.spans else []
        spelled = _spelled_positions(words, quantities)
        if codec.corrects_spelling:
            for position, word in enumerate(words):
                if numbers[position] == UNKNOWN and position not in spelled:
                    numbers[position] = codec.corrector.number(word.lower())
        self.word.extend(numbers)
        self.lengths.append(len(words))

        # A word that is no label gets the vocabulary's size plus the position where it first occurs.
        names = copy_names(words, codec.config)
        copies: dict[str, int] = {}
        known = enumerate(zip(codec.labels.numbers(names), names, strict=True), len(codec.labels))
        self.copy_labels.extend([label or copies.setdefault(name, as_copy) for as_copy, (label, name) in known])

        if isinstance(words, SourceTree):
            self.parents.extend(words.parents)
        if codec.features:
            features = list(word_features(words))
            for position, shape in spelled.items():
                features[(position + 1) * FEATURES_PER_WORD - 1] = shape
            self.features.extend(codec.features.numbers(features))
        if codec.config.spans:
            self.kind.extend(position_kinds(as_tokens(words), quantities))
        elif codec.config.tokenizer == "code":
            self.kind.extend(map(token_kind, words))
        if codec.front_end:
            self.sentences.append(words)
        return copies

    def finish(self, params: Params, with_tags: bool = False) -> NumberedSentences:
        """Return all the sentences that were added."""
        codec = self.codec
        columns = {}
        if codec.config.spans or codec.config.tokenizer == "code":
            columns["kind"] = _int32(self.kind)
        if codec.features:
            columns["features"] = _int32(self.features).reshape(-1, FEATURES_PER_WORD)
            columns["rare_features"] = columns["features"] >= codec.first_rare_feature
        if with_tags:
            columns["tag"] = _int32(self.tag)
        parents = _int32(self.parents) if codec.config.reads_trees else None
        numbered = NumberedSentences(
            _int32(self.word), _int32(self.copy_labels), _int32(self.lengths), codec.first_rare, columns, parents
        )
        return codec.front_end.attach(numbered, self.sentences, params) if codec.front_end else numbered


def _spelled_positions(words: Sequence[str], numbers: Sequence[Number]) -> dict[int, str]:
    """Return the positions of the numbers in words, each with the shape that digits would have there."""
    shapes: dict[int, str] = {}
    for number in numbers:
        if number.in_words:
            offsets = as_tokens(words).offsets
            first, end = (bisect_left(offsets, (offset,)) for offset in (number.start, number.end))
            shapes |= dict.fromkeys(range(first, end), "+0") | {first: "=0"}
    return shapes


def _int32(column: array) -> np.ndarray:
    return np.asarray(column, np.int32)
