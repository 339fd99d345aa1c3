"""A tree model's vocabularies, and the public ways to pack sentences and trees with them.

`numbering.py` does the conversion itself. The methods that return JAX's types import `nn` when they are called.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from drnn_jax.data.arrays import resolve_capacity
from drnn_jax.data.batching import largest_capacity
from drnn_jax.data.numbered import NumberedTrees
from drnn_jax.data.tokens import NO_BREAK_SPACES, as_tokens, split_words
from drnn_jax.data.topology import NO_TREE, SENTENCE, TOPOLOGIES, Nodes, Topology
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN, Vocabulary
from drnn_jax.engines.interface import TreeModelSpec
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.predict.attributes import with_attributes
from drnn_jax.predict.counts import Counts, Sentence, first_rare, words_of
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.predict.numbering import build_trees, number_pairs
from drnn_jax.predict.spelling import Corrector
from drnn_jax.schema.language import Language

if TYPE_CHECKING:
    from drnn_jax.nn.decoder.model import TreeModel
    from drnn_jax.nn.packing.examples import Examples
    from drnn_jax.nn.packing.forest import Forest
    from drnn_jax.nn.packing.sentences import Sentences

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
        language: For a JSON model, how its requests write numbers.
        corrects_spelling: An unknown word is read as the known one from which it differs by a typing slip.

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
    language: Language | None = None
    corrects_spelling: bool = False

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

        words = counted(self.words, self.first_rare)
        features = counted(self.features, self.first_rare_feature)
        return Counts(words, counted(self.labels), features, counted(self.tags), self.lower, self.dependencies)

    def model(self) -> "TreeModel":
        """Build the Flax module for these vocabularies.

        Returns:
            A `TreeModel`. If the config asks for an ensemble, each of its parameters has a leading axis of members.

        Example:
            >>> TreeCodec.fit([("a b", Tree.node("f"))]).model().words
            3
        """
        from drnn_jax.engines.jax.tree_engine import tree_module

        return tree_module(self.spec)

    @property
    def spec(self) -> TreeModelSpec:
        """What an engine needs to know of the model."""
        return TreeModelSpec(
            self.config,
            labels=len(self.labels),
            words=len(self.words),
            features=len(self.features or ()),
            tags=len(self.tags or ()),
            pretrained=self.front_end.architecture if self.front_end else None,
        )

    def pack(
        self, pairs: Sequence[Pair], *, capacity: dict[str, int] | None = None, tile: int | None = None
    ) -> tuple["Sentences", "Forest"]:
        """Pack sentences and their trees into one batch.

        Args:
            pairs: The sentences and their trees.
            capacity: Sizes to pad to. Batches of equal capacity have equal shapes, so they stack and share compiled
                code. By default the batch is just large enough.
            tile: How many nodes a recurrence steps at once. By default this suits the device.

        Returns:
            The arguments of the model: the packed sentences and the forest.

        Example:
            >>> pairs = [("a b", Tree.node("f", "a"))]
            >>> codec = TreeCodec.fit(pairs)
            >>> sentences, forest = codec.pack(pairs, capacity={"nodes": 4})
            >>> forest.tree.tolist()
            [0, 0, -1, -1]
        """
        examples = self.examples(pairs)
        return _pack_all(examples, examples.pack, capacity, tile)

    def pack_sentences(
        self, sentences: Sequence[Sentence], *, capacity: dict[str, int] | None = None, tile: int | None = None
    ) -> "Sentences":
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
    ) -> "Forest":
        """Pack trees that have no sentences, for a decoder on an encoding of your own.

        Args:
            trees: The trees. A label that the vocabulary lacks becomes the unknown label.
            capacity: As for `pack`.
            tile: As for `pack`.

        Returns:
            The forest.

        Example:
            >>> trees = [Tree.node("f", "a")]
            >>> codec = TreeCodec.fit(trees)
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
            >>> small = [Tree.node("f")]
            >>> large = [Tree.node("f", "a", "b")]
            >>> TreeCodec.fit(large).capacity(small, large)["nodes"]
            3
        """
        return largest_capacity([_capacity(self.examples(pairs), None) for pairs in batches])

    def unpack(self, forest: "Forest", sentences: Sequence[Sentence] | None = None) -> list[Tree | None]:
        """Convert a forest back to Python trees.

        Args:
            forest: A packed forest, or the result of a search.
            sentences: Each tree's sentence, from which copied labels are taken. A forest with no copies needs none.

        Returns:
            A tree for each sentence, or without them for each place in the forest. None stands for a missing tree.
            If the forest has `attributes`, they become the trees' `values`.

        Example:
            >>> pairs = [("call Ada", Tree.node("call", "Ada"))]
            >>> codec = TreeCodec.fit(pairs)
            >>> codec.unpack(codec.pack(pairs)[1], ["call Bob"])[0].labels
            ('call', 'Bob')
        """
        real = np.flatnonzero(np.asarray(forest.tree) != NO_TREE)
        columns = forest.tree, forest.label, forest.parent, forest.left
        tree, label, parent, left = (np.asarray(column)[real] for column in columns)
        if sentences is None and label.max(initial=0) >= len(self.labels):
            raise InputError("these trees copy words from their sentences. Give `unpack` the sentences too.")
        words = [()] * forest.trees if sentences is None else [self.normalise(sentence) for sentence in sentences]

        # A tree's nodes lie together, so a parent's index in its tree is its distance from the root.
        root = real[np.searchsorted(tree, tree)]
        parent = np.where(parent == NO_PARENT, NO_PARENT, parent - root)
        kept = tree < len(words)  # A search also writes trees for the padding sentences.
        lengths = np.array([len(sentence) for sentence in words], int)
        if (label[kept] >= len(self.labels) + lengths[tree[kept]]).any():
            raise InputError("a tree copies a word from past its sentence's end. Give the sentences that were packed.")
        sizes = np.bincount(tree[kept], minlength=len(words))
        trees = list(build_trees(self, NumberedTrees(label[kept], parent[kept], left[kept], sizes[:, None]), words))
        if forest.attributes is None:
            return trees
        nodes = label, parent, left, np.asarray(forest.attributes)[real]
        by_tree = zip(trees, *(np.split(column, np.cumsum(sizes)) for column in nodes), strict=False)
        return [own and with_attributes(own, self.topology, *rows) for own, *rows in by_tree]

    def examples(self, pairs: Iterable[tuple[Sentence, Tree | None] | Tree]) -> "Examples":
        """Convert pairs to numbers, ready to be packed many times."""
        from drnn_jax.nn.packing.examples import Examples

        sentences, trees = number_pairs(self, map(_as_pair, pairs))
        return Examples.of(sentences, trees, self.config)

    def normalise(self, sentence: Sentence) -> Sequence[str]:
        """Return a sentence's words as the model reads and copies them."""
        if self.config.reads_trees or isinstance(sentence, Tree):
            return words_of(sentence, self.config)
        if self.config.tokenizer != "spaces" or self.front_end:  # These keep the text as it was typed.
            tokens = as_tokens(words_of(sentence, self.config))
            return tokens.lower() if self.lower else tokens
        if isinstance(sentence, str):
            text = sentence.lower() if self.lower else sentence
            return split_words(text) if self.no_break else text.split()
        return [word.lower() for word in sentence] if self.lower else sentence

    def unfold(self, tree: Tree) -> Nodes:
        """Return the nodes that the decoder writes for a tree."""
        return self.topology.unfold(tree.sorted(self.config.unordered))

    def written_nodes(self, tree: Tree) -> list[int | None]:
        """Return the index in `tree` of each node of `unfold(tree)`, or None for a token that the topology adds."""
        in_order = tree.sorted(self.config.unordered)
        order = tree.sorting_order(self.config.unordered)
        # Unfold a copy whose labels are the nodes' indices.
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
        if self.no_break:
            saved["no_break"] = True
        if self.features:
            saved |= {"features": self.features.entries, "first_rare_feature": self.first_rare_feature}
        if self.tags:
            saved["tags"] = self.tags.entries
        if self.language:
            saved["language"] = asdict(self.language)
        if self.corrects_spelling:
            saved["corrects_spelling"] = True
        return saved

    @classmethod
    def from_json(cls, config: TreeConfig, saved: dict[str, Any], front_end: FrontEnd | None = None) -> "TreeCodec":
        """Undo `to_json`."""
        fields: dict[str, Any] = {
            name: Vocabulary(saved[name]) for name in saved.keys() & {"words", "features", "tags"}
        }
        fields["labels"] = Vocabulary(saved["labels"], TOPOLOGIES[config.topology].reserved)
        if "language" in saved:
            fields["language"] = Language(**saved["language"])
        return cls(config, **(saved | fields), front_end=front_end)

    @cached_property
    def corrector(self) -> Corrector:
        """What finds the known word behind a typing slip."""
        return Corrector(self.words)

    @cached_property
    def label_names(self) -> tuple[str | int, ...]:
        """The label of each number. A token that the topology adds keeps its number."""
        return (self.labels.string(UNKNOWN), *range(1, self.labels.reserved), *self.labels.entries)


def _pack_all(examples: "Examples", pack: Callable[..., T], wanted: dict[str, int] | None, tile: int | None) -> T:
    """Pack all the examples into one batch, with one of their `pack` methods."""
    capacity = _capacity(examples, wanted)
    return pack(np.arange(len(examples.trees.sizes)), capacity, tile or select_tuning().tree_tile(capacity["examples"]))


def _capacity(examples: "Examples", wanted: dict[str, int] | None) -> dict[str, int]:
    """Return the capacity of one batch of all the examples: what they need, or more where that is `wanted`."""
    return resolve_capacity(examples.needed([np.arange(len(examples.trees.sizes))]), wanted)


def _as_pair(example: Any) -> tuple[Sentence, Any]:
    return ((), example) if isinstance(example, Tree) else example
