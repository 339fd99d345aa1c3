"""Count the words and labels of training data, from which a tree model's vocabularies are made."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from drnn_jax.data.code_tokens import tokenize_code
from drnn_jax.data.raw import tokenize, word_features
from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.tokens import split_words, text_of
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.schema.spans import OUTSIDE, pointer, tags_of

Sentence: TypeAlias = str | Sequence[str] | Tree
"""A list of words, or a string that the model splits. For the tree encoder it is a tree."""


def words_of(sentence: Sentence, config: TreeConfig | None = None) -> Sequence[str]:
    """Return the words of a training sentence, for a model with this config."""
    if config and isinstance(sentence, Tree | SourceTree) != config.reads_trees and len(sentence):
        remedy = "Give it a Tree, as `parse_tree` makes." if config.reads_trees else "Trees need `encoder='tree'`."
        raise InputError(f"this model reads {'trees' if config.reads_trees else 'sentences'}. {remedy}")
    if isinstance(sentence, Tree):
        return SourceTree.of(sentence)
    if config and config.tokenizer == "raw":
        return tokenize(text_of(sentence))
    if config and config.tokenizer == "code":
        return tokenize_code(text_of(sentence))
    return split_words(sentence) if isinstance(sentence, str) else sentence


def copy_names(words: Sequence[str], config: TreeConfig) -> Sequence[str]:
    """Return the label that copying each position gives: its word or, in a model with spans, its pointer."""
    return list(map(pointer, range(len(words)))) if config.spans else words


def first_rare(counts: Counter[str]) -> int:
    """Return the number from which a vocabulary of these counts has the entries that were seen only once."""
    return 1 + sum(count > 1 for count in counts.values())


class Counts(NamedTuple):
    """How often each string occurs, and what holds for all the data."""

    words: Counter[str]
    labels: Counter[str]
    features: Counter[str]
    tags: Counter[str]
    lower: bool
    dependencies: bool

    @classmethod
    def of(cls, pairs: Iterable[tuple[Sentence, Tree]], config: TreeConfig) -> "Counts":
        """Count some data. With copying, a leaf that occurs in its sentence is not counted as a label."""
        words, labels, features = (Counter[str]() for _ in range(3))
        tags = Counter([OUTSIDE])
        dependencies = True
        for source, tree in pairs:
            sentence = words_of(source, config)
            words.update(sentence)
            copyable = set(copy_names(sentence, config) if config.copy else ())
            inner = () if config.spans else set(tree.parents)
            labels.update(label for node, label in enumerate(tree.labels) if node in inner or label not in copyable)
            dependencies &= tree.positions is not None
            if config.word_shapes:
                features.update(word_features(sentence))
            if config.tagging:
                tags.update(tags_of(tree, len(sentence)))
        keeps_case = config.reads_trees or config.tokenizer == "code"
        lower = not keeps_case and all(word == word.lower() for word in words)
        if config.word_shapes:  # The shape has the case, and the codec looks up in lower case any word that it lacks.
            words = Counter(map(str.lower, words.elements()))
        return cls(words, labels, features, tags, lower, dependencies)

    def merged(self, other: "Counts") -> "Counts":
        """Return the counts of two data sets together."""
        return Counts(
            self.words + other.words,
            self.labels + other.labels,
            self.features + other.features,
            self.tags + other.tags,
            self.lower and other.lower,
            self.dependencies and other.dependencies,
        )
