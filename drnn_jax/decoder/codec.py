"""Sentences and trees to arrays, and back."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.encoder import Sentences
from drnn_jax.decoder.examples import Examples
from drnn_jax.decoder.model import Ensemble, TreeModel
from drnn_jax.decoder.topology import SENTENCE, TOPOLOGIES, Nodes, Topology
from drnn_jax.text.tokens import NO_BREAK_SPACES, split_words
from drnn_jax.text.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.trees.forest import NO_TREE, Forest
from drnn_jax.trees.tree import NO_PARENT, Tree

Sentence: TypeAlias = str | Sequence[str]
"""A list of words, or a string of words between spaces."""

Pair: TypeAlias = tuple[Sentence, Tree]


def words_of(sentence: Sentence) -> Sequence[str]:
    return split_words(sentence) if isinstance(sentence, str) else sentence


@dataclass(frozen=True)
class TreeCodec:
    """A model's vocabularies. It packs sentences and trees into arrays, and unpacks them.

    >>> pairs = [("a b", Tree.node("f", "a", "b"))]
    >>> codec = TreeCodec.fit(pairs)
    >>> sentences, forest = codec.pack(pairs)
    >>> codec.unpack(forest, ["a b"]) == [Tree.node("f", "a", "b")]
    True
    """

    config: TreeConfig
    words: Vocabulary
    labels: Vocabulary
    first_rare: int  # words from this number on were seen only once
    lower: bool  # every training sentence was in lower case, so input is lowered
    dependencies: bool  # the training trees were dependency trees
    no_break: bool = False  # some training words held a no-break space, so input is not split at one

    @classmethod
    def fit(cls, pairs: Sequence[Pair], config: TreeConfig | None = None) -> "TreeCodec":
        """The vocabularies of training data. With copying, a leaf that its sentence always holds is no label."""
        config, words, labels = config or TreeConfig(), Counter[str](), Counter[str]()
        for sentence, tree in pairs:
            words.update(sentence := words_of(sentence))
            copyable, inner = set(sentence if config.copy else ()), set(tree.parents)
            labels.update(label for node, label in enumerate(tree.labels) if node in inner or label not in copyable)
        return cls(
            config,
            Vocabulary.of(words),
            Vocabulary.of(labels, reserved=TOPOLOGIES[config.topology].reserved),
            first_rare=1 + sum(count > 1 for count in words.values()),
            lower=all(word == word.lower() for word in words),
            dependencies=all(tree.positions is not None for _, tree in pairs),
            no_break=any(space in word for word in words for space in NO_BREAK_SPACES),
        )

    def model(self) -> TreeModel | Ensemble:
        """The Flax module for these vocabularies."""
        model = TreeModel(len(self.labels), len(self.words), self.config)
        return Ensemble(model) if self.config.ensemble > 1 else model

    def pack(
        self, pairs: Sequence[Pair], *, capacity: dict[str, int] | None = None, tile: int | None = 32
    ) -> tuple[Sentences, Forest]:
        """One batch. Batches of equal `capacity` have equal shapes, so they stack and share compiled code.

        `tile` is how many nodes the recurrence steps at once; `None` steps one whole level.
        """
        examples = self.examples(pairs)
        return examples.pack(np.arange(len(pairs)), tile=tile, **examples.capacity(capacity))

    def pack_sentences(
        self, sentences: Sequence[Sentence], *, capacity: dict[str, int] | None = None, tile: int | None = 32
    ) -> Sentences:
        """One batch of sentences alone, for a search."""
        examples = self.examples((sentence, None) for sentence in sentences)
        return examples.pack_sentences(np.arange(len(sentences)), tile=tile, **examples.capacity(capacity))

    def capacity(self, *batches: Sequence[Pair]) -> dict[str, int]:
        """The least capacity that holds any one of `batches`."""
        each = [self.examples(pairs).capacity() for pairs in batches]
        return {name: max(capacity[name] for capacity in each) for name in each[0]}

    def unpack(self, forest: Forest, sentences: Sequence[Sentence]) -> list[Tree | None]:
        """The tree for each of `sentences`, which spell the copied words. None where the forest has no tree."""
        tree = np.asarray(forest.tree)
        real = np.flatnonzero(tree != NO_TREE)
        starts = np.searchsorted(tree[real], np.arange(len(sentences) + 1)).tolist()
        parent = np.asarray(forest.parent)[real]
        # A tree's nodes lie together, so a parent's place in its tree is its distance from the root.
        parent = np.where(parent == NO_PARENT, NO_PARENT, parent - real[np.searchsorted(tree[real], tree[real])])
        parents, (labels, left) = parent.tolist(), (np.asarray(x)[real].tolist() for x in (forest.label, forest.left))
        trees = []
        for sentence, start, end in zip(sentences, starts, starts[1:], strict=False):
            words, known = self.spelled(sentence), len(self._label_names)
            names = [self._label_names[label] if label < known else words[label - known] for label in labels[start:end]]
            trees.append(self.topology.fold(Nodes(names, parents[start:end], left[start:end])) if names else None)
        return trees

    def examples(self, pairs: Iterable[tuple[Sentence, Tree | None]]) -> Examples:
        """`pairs` as numbers, ready to be packed many times over."""
        word, spelling, lengths, label, parent, left, sizes = (array("i") for _ in range(7))
        for sentence, tree in pairs:
            words, copies = self.spelled(sentence), dict[str, int]()
            for position, form in enumerate(words, len(self.labels)):
                word.append(self.words.number(form) or self.words.number(form.lower()))
                spelling.append(self.labels.number(form) or copies.setdefault(form, position))
            nodes = self.unfold(tree) if tree else Nodes((), (), ())
            copies = copies if self.config.copy else {}
            label.extend(
                name if isinstance(name, int) else self.labels.number(name) or copies.get(name, UNKNOWN)
                for name in nodes.labels
            )
            parent.extend(nodes.parents)
            left.extend(nodes.left)
            lengths.append(len(words))
            sizes.append(len(nodes.labels))
        columns = word, spelling, lengths, label, parent, left, sizes
        return Examples(self.first_rare, self.topology.sides, *(np.asarray(column, np.int32) for column in columns))

    def spelled(self, sentence: Sentence) -> Sequence[str]:
        """A sentence's words as the model reads and copies them."""
        words = self.split(sentence) if isinstance(sentence, str) else sentence
        return [word.lower() for word in words] if self.lower else words

    def split(self, text: str) -> list[str]:
        """Split a sentence into words, as the training sentences were split."""
        return split_words(text) if self.no_break else text.split()

    def unfold(self, tree: Tree) -> Nodes:
        """The nodes that the decoder writes for `tree`."""
        return self.topology.unfold(tree.sorted(self.config.unordered))

    @property
    def topology(self) -> Topology:
        writes_sentences = self.dependencies and self.config.topology == "sequence"
        return SENTENCE if writes_sentences else TOPOLOGIES[self.config.topology]

    def to_json(self) -> dict[str, Any]:
        """All but the config."""
        vocabularies = {"words": self.words.entries, "labels": self.labels.entries}
        return (
            vocabularies
            | {name: getattr(self, name) for name in ("first_rare", "lower", "dependencies")}
            | ({"no_break": True} if self.no_break else {})
        )

    @classmethod
    def from_json(cls, config: TreeConfig, saved: dict[str, Any]) -> "TreeCodec":
        labels = Vocabulary(saved["labels"], TOPOLOGIES[config.topology].reserved)
        return cls(
            config,
            Vocabulary(saved["words"]),
            labels,
            saved["first_rare"],
            saved["lower"],
            saved["dependencies"],
            saved.get("no_break", False),
        )

    @cached_property
    def _label_names(self) -> list[str | int]:
        return [self.labels.string(UNKNOWN), *range(1, self.labels.reserved), *self.labels.entries]
