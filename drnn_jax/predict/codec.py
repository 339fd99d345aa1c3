"""Convert sentences and trees to arrays, and back."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.arrays import breadth_first_order, segment_starts
from drnn_jax.data.raw import FEATURES_PER_WORD, word_features
from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.tokens import NO_BREAK_SPACES, as_tokens, split_words
from drnn_jax.data.topology import NO_TREE, SENTENCE, TOPOLOGIES, Nodes, Topology
from drnn_jax.data.tree import NO_PARENT, Tree, breadth_first_tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.nn.decoder.model import Ensemble, TreeModel
from drnn_jax.nn.packing.examples import Examples
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.packing.sentences import SentenceArrays, Sentences
from drnn_jax.nn.packing.structure import StructureArrays
from drnn_jax.nn.packing.trees import TreeArrays
from drnn_jax.predict.counts import Counts, Sentence, copy_names, first_rare, words_of
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.schema.spans import position_kinds, tags_of

T = TypeVar("T")
Pair: TypeAlias = tuple[Sentence, Tree]


@dataclass(frozen=True)
class TreeCodec:
    """A tree model's vocabularies. It packs sentences and trees into arrays, and unpacks them. Make one with `fit`.

    Attributes:
        config: The model's options.
        words: The vocabulary of the sentences.
        labels: The vocabulary of the trees.
        first_rare: Training saw the words from this number on only once.
        lower: Every training sentence was in lower case, so input is lower-cased too.
        dependencies: The training trees were dependency trees.
        no_break: Some training word held a no-break space, so input is not split at one.
        features: The vocabulary of prefixes, suffixes and shapes, if the config has `word_shapes`.
        first_rare_feature: Training saw those from this number on only once.
        tags: The vocabulary of the tagging loss, if the config has one.
        front_end: The pretrained encoder, if the config names one. `front_end.start(params)` puts its weights into
            the parameters that the model's `init` made.

    Example:
        >>> pairs = [("a b", Tree.node("f", "a", "b"))]
        >>> codec = TreeCodec.fit(pairs)
        >>> sentences, forest = codec.pack(pairs)
        >>> codec.unpack(forest, ["a b"]) == [Tree.node("f", "a", "b")]
        True
    """

    config: TreeConfig
    words: Vocabulary
    labels: Vocabulary
    first_rare: int
    lower: bool
    dependencies: bool
    no_break: bool = False
    features: Vocabulary | None = None
    first_rare_feature: int = 1
    tags: Vocabulary | None = None
    front_end: FrontEnd | None = None

    @classmethod
    def fit(cls, pairs: Sequence[Pair | Tree], config: TreeConfig | None = None) -> "TreeCodec":
        """Build the vocabularies of some training data.

        With copying, a leaf that always occurs in its sentence gets no place among the labels.

        Args:
            pairs: Sentences with their trees, or trees alone.
            config: The model's options. By default, those of our default model.

        Returns:
            The codec for this data.

        Example:
            >>> TreeCodec.fit([("call Ada", Tree.node("call", "Ada"))]).labels.entries
            ('call',)
        """
        config = config or TreeConfig()
        return cls.from_counts(Counts.of(map(_as_pair, pairs), config), config)

    @classmethod
    def from_counts(cls, counts: Counts, config: TreeConfig, front_end: FrontEnd | None = None) -> "TreeCodec":
        """Number what was counted. A pretrained encoder is loaded, unless `front_end` has it already."""
        return cls(
            config,
            Vocabulary.of(counts.words),
            Vocabulary.of(counts.labels, reserved=TOPOLOGIES[config.topology].reserved),
            first_rare=first_rare(counts.words),
            lower=counts.lower,
            dependencies=counts.dependencies,
            no_break=any(space in word for word in counts.words for space in NO_BREAK_SPACES),
            features=Vocabulary.of(counts.features) if config.word_shapes else None,
            first_rare_feature=first_rare(counts.features),
            tags=Vocabulary.of(counts.tags) if config.tagging else None,
            front_end=front_end or FrontEnd.named(config.encoder, config.freeze_encoder),
        )

    def counts(self) -> Counts:
        """Return counts from which these vocabularies follow, as far as it matters which entries are rare."""

        def counted(vocabulary: Vocabulary | None, first_rare: int = 0) -> Counter[str]:
            entries = enumerate(vocabulary.entries, vocabulary.reserved) if vocabulary else ()
            return Counter({entry: 1 + (number < first_rare) for number, entry in entries})

        words, features = counted(self.words, self.first_rare), counted(self.features, self.first_rare_feature)
        return Counts(words, counted(self.labels), features, counted(self.tags), self.lower, self.dependencies)

    def model(self) -> TreeModel:
        """Build the Flax module for these vocabularies.

        Returns:
            A `TreeModel`. If the config asks for an ensemble, each of its parameters has a leading axis of members.

        Example:
            >>> TreeCodec.fit([("a b", Tree.node("f"))]).model().words
            3
        """
        kind = Ensemble if self.config.ensemble > 1 else TreeModel
        pretrained = self.front_end.encoder.architecture if self.front_end else None
        sizes = len(self.features or ()), len(self.tags or ()), pretrained
        return kind(len(self.labels), len(self.words), self.config, None, *sizes)

    def pack(
        self, pairs: Sequence[Pair], *, capacity: dict[str, int] | None = None, tile: int | None = None
    ) -> tuple[Sentences, Forest]:
        """Pack sentences and their trees into one batch.

        Args:
            pairs: The sentences and their trees.
            capacity: Sizes to pad to. Batches of equal capacity have equal shapes, so they stack and share compiled
                code. By default the batch is just large enough.
            tile: How many nodes a recurrence steps at once. By default this suits the device.

        Returns:
            The arguments of the model: the packed sentences and the forest.

        Example:
            >>> codec = TreeCodec.fit(pairs := [("a b", Tree.node("f", "a"))])
            >>> sentences, forest = codec.pack(pairs, capacity={"nodes": 4})
            >>> forest.tree.tolist()
            [0, 0, -1, -1]
        """
        examples = self.examples(pairs)
        return _pack_all(examples, examples.pack, capacity, tile)

    def pack_sentences(
        self, sentences: Sequence[Sentence], *, capacity: dict[str, int] | None = None, tile: int | None = None
    ) -> Sentences:
        """Pack sentences without trees, for a search.

        Args:
            sentences: Strings, or lists of words.
            capacity: As for `pack`.
            tile: As for `pack`.

        Returns:
            The packed sentences.

        Example:
            >>> TreeCodec.fit([("a b", Tree.node("f"))]).pack_sentences(["b c"]).words.tolist()
            [[2, 0]]
        """
        examples = self.examples((sentence, None) for sentence in sentences)
        return _pack_all(examples, examples.sentences.pack, capacity, tile)

    def pack_trees(
        self, trees: Sequence[Tree], *, capacity: dict[str, int] | None = None, tile: int | None = None
    ) -> Forest:
        """Pack trees that have no sentences, for a decoder on an encoding of your own.

        Args:
            trees: The trees. A label that the vocabulary lacks becomes the unknown label.
            capacity: As for `pack`.
            tile: As for `pack`.

        Returns:
            The forest.

        Example:
            >>> codec = TreeCodec.fit(trees := [Tree.node("f", "a")])
            >>> codec.unpack(codec.pack_trees(trees)) == trees
            True
        """
        examples = self.examples(trees)
        return _pack_all(examples, examples.trees.pack, capacity, tile)

    def capacity(self, *batches: Sequence[Pair | Tree]) -> dict[str, int]:
        """Find the smallest capacity that holds any one of some batches.

        Args:
            *batches: Lists of pairs, or of trees alone.

        Returns:
            A value for the `capacity` of the packing methods.

        Example:
            >>> small, large = [Tree.node("f")], [Tree.node("f", "a", "b")]
            >>> TreeCodec.fit(large).capacity(small, large)["nodes"]
            3
        """
        each = [self.examples(pairs).capacity() for pairs in batches]
        return {name: max(capacity[name] for capacity in each) for name in each[0]}

    def unpack(self, forest: Forest, sentences: Sequence[Sentence] | None = None) -> list[Tree | None]:
        """Convert a forest back to Python trees.

        Args:
            forest: A packed forest, or the result of a search.
            sentences: Each tree's sentence, from which copied labels are taken. A forest with no copies needs none.

        Returns:
            A tree for each sentence, or without them for each place in the forest. None stands for a missing tree.

        Example:
            >>> codec = TreeCodec.fit(pairs := [("call Ada", Tree.node("call", "Ada"))])
            >>> codec.unpack(codec.pack(pairs)[1], ["call Bob"])[0].labels
            ('call', 'Bob')
        """
        tree = np.asarray(forest.tree)
        real = np.flatnonzero(tree != NO_TREE)
        label, parent, left = (np.asarray(column)[real] for column in (forest.label, forest.parent, forest.left))
        if sentences is None and label.max(initial=0) >= len(self.labels):
            raise InputError("these trees copy words from their sentences. Give `unpack` the sentences too.")
        words = [()] * forest.trees if sentences is None else [self.normalise(sentence) for sentence in sentences]
        # A tree's nodes lie together, so a parent's index in its tree is its distance from the root.
        parent = np.where(parent == NO_PARENT, NO_PARENT, parent - real[np.searchsorted(tree[real], tree[real])])
        if (label - len(self.labels) >= np.array([*map(len, words), *[np.inf] * forest.trees])[tree[real]]).any():
            raise InputError("a tree copies a word from past its sentence's end. Give the sentences that were packed.")
        return self.to_trees(label, parent, left, np.bincount(tree[real], minlength=len(words)), words)

    def to_trees(
        self, label: np.ndarray, parent: np.ndarray, left: np.ndarray, sizes: np.ndarray, words: Sequence[Sequence[str]]
    ) -> list[Tree | None]:
        """Build a tree for each normalised sentence, from nodes that lie end to end. Parents count from each root."""
        sizes = sizes[: len(words)]
        label, parent, left = (column[: sizes.sum()] for column in (label, parent, left))
        # The vocabulary's labels, and then the words of all the sentences.
        copies = chain.from_iterable(copy_names(own, self.config) for own in words)
        names = np.concatenate([self.label_names, np.fromiter(map(str, copies), object)])
        first_word = np.repeat(segment_starts(np.array([len(own) for own in words], int)), sizes)
        label = np.where(label < len(self.labels), label, label + first_word)
        spans = list(pairwise([0, *np.cumsum(sizes).tolist()]))
        if self.topology is TOPOLOGIES["bits"]:  # Its nodes are the tree's own, so all the trees are sorted at once.
            order, parent = breadth_first_order(parent, sizes)
            labels, parents = tuple(names[label[order]].tolist()), tuple(parent.tolist())
            return [
                breadth_first_tree(labels[start:end], parents[start:end]) if end > start else None
                for start, end in spans
            ]
        columns = names[label].tolist(), parent.tolist(), left.tolist()
        fold = self.topology.fold
        return [
            fold(Nodes(*(column[start:end] for column in columns))) if end > start else None for start, end in spans
        ]

    def examples(self, pairs: Iterable[tuple[Sentence, Tree | None] | Tree]) -> Examples:
        """Convert pairs to numbers, ready to be packed many times."""
        label, parent, left, sizes, tag = (array("i") for _ in range(5))

        def number_trees() -> Iterator[Sequence[str]]:
            for sentence, tree in map(_as_pair, pairs):
                yield (words := self.normalise(sentence))
                names = copy_names(words, self.config) if self.config.copy else ()
                copies = dict(
                    zip(names[::-1], range(len(self.labels), len(self.labels) + len(names))[::-1], strict=True)
                )
                nodes = self.unfold(tree) if tree else Nodes((), (), ())
                label.extend(
                    name if isinstance(name, int) else self.labels.number(name) or copies.get(name, UNKNOWN)
                    for name in nodes.labels
                )
                parent.extend(nodes.parents)
                left.extend(nodes.left)
                sizes.append(len(nodes.labels))
                if self.tags:
                    tag.extend(self.tags.numbers(tags_of(tree, len(words))) if tree else [UNKNOWN] * len(words))

        sentences = self.sentence_arrays(number_trees())
        return Examples(
            replace(sentences, columns={**sentences.columns, "tag": _int32(tag)}) if self.tags else sentences,
            TreeArrays(_int32(label), _int32(parent), _int32(left) > 0, _int32(sizes), self.topology.sides),
        )

    def sentence_arrays(self, sentences: Iterable[Sequence[str]], params: PyTree = None) -> SentenceArrays:
        """Convert normalised sentences to numbers. With the model's `params`, a pretrained encoder is run on them."""
        sentences = list(sentences) if self.front_end else sentences
        word, copy_labels, lengths, features, kind, parent = (array("i") for _ in range(6))
        for words in sentences:
            numbers = self.words.numbers(words)
            if UNKNOWN in numbers:
                numbers = [own or self.words.number(form.lower()) for own, form in zip(numbers, words, strict=True)]
            word.extend(numbers)
            # A word that is no label gets the vocabulary's size plus the position where it first occurs.
            names, copies = copy_names(words, self.config), dict[str, int]()
            known = enumerate(zip(self.labels.numbers(names), names, strict=True), len(self.labels))
            copy_labels.extend([label or copies.setdefault(name, position) for position, (label, name) in known])
            lengths.append(len(words))
            if isinstance(words, SourceTree):
                parent.extend(words.parents)
            if self.features:
                features.extend(self.features.numbers(word_features(words)))
            if self.config.spans:
                kind.extend(position_kinds(as_tokens(words)))
        columns = {"kind": _int32(kind)} if self.config.spans else {}
        if self.features:
            columns["features"] = _int32(features).reshape(-1, FEATURES_PER_WORD)
            columns["rare_features"] = columns["features"] >= self.first_rare_feature
        arrays = SentenceArrays(_int32(word), _int32(copy_labels), _int32(lengths), self.first_rare, columns)
        if self.config.reads_trees:
            arrays = replace(arrays, structure=StructureArrays(_int32(parent), arrays.lengths))
        return self.front_end.attach(arrays, list(sentences), params) if self.front_end else arrays

    def split(self, text: str) -> list[str]:
        """Split a sentence at spaces, as the training sentences were split."""
        return split_words(text) if self.no_break else text.split()

    def normalise(self, sentence: Sentence) -> Sequence[str]:
        """Return a sentence's words as the model reads and copies them."""
        if self.config.reads_trees or isinstance(sentence, Tree):
            return words_of(sentence, self.config)
        if self.config.tokenizer == "raw" or self.front_end:  # These keep the text as it was typed.
            tokens = as_tokens(words_of(sentence, self.config))
            return tokens.lower() if self.lower else tokens
        if isinstance(sentence, str):
            return self.split(sentence.lower() if self.lower else sentence)
        return [word.lower() for word in sentence] if self.lower else sentence

    def unfold(self, tree: Tree) -> Nodes:
        """Return the nodes that the decoder writes for a tree."""
        return self.topology.unfold(tree.sorted(self.config.unordered))

    def written_nodes(self, tree: Tree) -> list[int | None]:
        """Return the index in `tree` of each node of `unfold(tree)`, or None for a token that the topology adds."""
        in_order, order = tree.sorted(self.config.unordered), tree.sorting_order(self.config.unordered)
        numbered = Tree([str(node) for node in order], in_order.parents, in_order.positions)
        return [int(label) if isinstance(label, str) else None for label in self.topology.unfold(numbered).labels]

    @property
    def topology(self) -> Topology:
        writes_sentences = self.dependencies and self.config.topology == "sequence"
        return SENTENCE if writes_sentences else TOPOLOGIES[self.config.topology]

    def to_json(self) -> dict[str, Any]:
        """Return everything but the config, for a model folder."""
        saved: dict[str, Any] = {"words": self.words.entries, "labels": self.labels.entries}
        saved |= {name: getattr(self, name) for name in ("first_rare", "lower", "dependencies")}
        # A run resumes only if this entry is unchanged, so a field that older runs lack is written only when it is set.
        saved |= {"no_break": True} if self.no_break else {}
        if self.features:
            saved |= {"features": self.features.entries, "first_rare_feature": self.first_rare_feature}
        return saved | {"tags": self.tags.entries} if self.tags else saved

    @classmethod
    def from_json(cls, config: TreeConfig, saved: dict[str, Any], front_end: FrontEnd | None = None) -> "TreeCodec":
        """Undo `to_json`."""
        fields: dict[str, Any] = {
            name: Vocabulary(saved[name]) for name in saved.keys() & {"words", "features", "tags"}
        }
        fields["labels"] = Vocabulary(saved["labels"], TOPOLOGIES[config.topology].reserved)
        return cls(config, **(saved | fields), front_end=front_end)

    @cached_property
    def label_names(self) -> np.ndarray:
        """The label of each number. A token that the topology adds keeps its number."""
        return np.array([self.labels.string(UNKNOWN), *range(1, self.labels.reserved), *self.labels.entries], object)


def _pack_all(examples: Examples, pack: Callable[..., T], wanted: dict[str, int] | None, tile: int | None) -> T:
    """Pack all the examples into one batch, with one of their `pack` methods."""
    capacity = examples.capacity(wanted)
    return pack(np.arange(len(examples.trees.sizes)), capacity, tile or select_tuning().tree_tile(capacity["examples"]))


def _as_pair(example: Any) -> tuple[Sentence, Any]:
    return ((), example) if isinstance(example, Tree) else example


def _int32(column: array) -> np.ndarray:
    return np.asarray(column, np.int32)
