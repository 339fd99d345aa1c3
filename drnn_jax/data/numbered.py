"""Sentences, trees and parses as numbers, which is the form in which engines and training take them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from drnn_jax.data.arrays import segment_starts
from drnn_jax.data.subwords import SubwordArrays


@dataclass(frozen=True)
class NumberedSentences:
    """Any number of sentences, with their tokens end to end. A sentence may be empty.

    Attributes:
        word: Each token's number in the word vocabulary.
        copy_labels: The label that copying each token gives. From the size of the label vocabulary upward, it is the
            position in its sentence of the first token that gives the same.
        lengths: The number of tokens in each sentence.
        first_rare: Training saw the words from this number on only once.
        columns: Whatever else the model reads of each token, by the names of the fields of `Sentences`: `features`,
            `rare_features`, `kind`, `tag` and a pretrained encoder's `vectors`.
        parents: If the inputs are trees, each token's parent, counted from its tree's first node.
        subwords: The input of a pretrained encoder that is being fine-tuned. A search gets `vectors` instead.
    """

    word: np.ndarray
    copy_labels: np.ndarray
    lengths: np.ndarray
    first_rare: int
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    parents: np.ndarray | None = None
    subwords: SubwordArrays | None = None

    @cached_property
    def starts(self) -> np.ndarray:
        """The first token of each sentence."""
        return segment_starts(self.lengths)


class NumberedTrees(NamedTuple):
    """Any number of trees as the decoder writes them, with their nodes end to end.

    Attributes:
        label: The node's label. From the size of the vocabulary upward, it is a position to copy from.
        parent: The node's parent, counted from its tree's root, which has -1.
        left: Whether the node is a left child.
        sizes: The number of nodes in each tree.
    """

    label: np.ndarray
    parent: np.ndarray
    left: np.ndarray
    sizes: np.ndarray


class Words(NamedTuple):
    """Any number of parses, end to end. Each has a row for its virtual root, and then a row for each word.

    Attributes:
        length: The number of words in each sentence.
        start: The row of each sentence's virtual root.
        head: The position of the row's head in its sentence, or `NO_PARENT`.
        tag: The number of the row's tag.
        relation: The number of the row's relation.
        features: The row's feature of each template, or `UNKNOWN` where that was rare in training.
        text: The input of the sentence encoder, if the model has one.
    """

    length: np.ndarray
    start: np.ndarray
    head: np.ndarray
    tag: np.ndarray
    relation: np.ndarray
    features: np.ndarray
    text: NumberedSentences | None = None
