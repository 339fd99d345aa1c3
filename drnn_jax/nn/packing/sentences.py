"""Sentences as arrays: a whole data set on the host, and one packed batch of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.arrays import padded, segment_positions, segment_starts
from drnn_jax.data.topology import NO_LABEL
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.structure import StructureArrays
from drnn_jax.nn.pretrained.subwords import SubwordArrays, Subwords
from drnn_jax.nn.recurrence.chains import both_directions, one_chain_to_a_lane
from drnn_jax.nn.recurrence.dropout import dropout_ids
from drnn_jax.nn.recurrence.schedule import ZEROS, Schedule
from drnn_jax.nn.recurrence.tree_passes import Structure


class Sentences(struct.PyTreeNode):
    """A packed batch of sentences, which a sentence encoder reads. Its tokens lie end to end, with padding last.

    Attributes:
        word: Each token's number in the word vocabulary.
        rare: Whether training saw the token's word only once.
        dropout_id: The number that decides the token's dropout mask.
        token: The token at each position of each sentence, and -1 past the sentence's end.
        copy_labels: The label that copying each position gives, and -1 past the sentence's end.
        forward: The schedule of a recurrence from left to right.
        backward: The schedule of a recurrence from right to left.
        features: For a model with word shapes, the numbers of each token's prefix, suffix and shape.
        rare_features: Whether training saw each of those only once.
        kind: For a model with spans, whether a whole number (1), a fraction (2) or neither (0) starts at each token.
        tag: For the tagging loss, the number of each token's tag.
        subwords: For a pretrained encoder that is being fine-tuned, its input.
        vectors: For a pretrained encoder that has run already, its state for each token.
        structure: If the inputs are trees, their shapes. The tokens are then their nodes, depth-first.

    Example:
        >>> from drnn_jax import Tree, TreeCodec
        >>> codec = TreeCodec.fit([("a b", Tree.node("f"))])
        >>> sentences = codec.pack_sentences(["b a", "b"])
        >>> sentences.words.tolist(), sentences.mask.tolist()
        ([[2, 1], [2, 0]], [[True, True], [True, False]])
    """

    word: Int[BatchArray, "tokens"]
    rare: Bool[BatchArray, "tokens"]
    dropout_id: Int[BatchArray, "tokens"]
    token: Int[BatchArray, "sentences length"]
    copy_labels: Int[BatchArray, "sentences length"]
    forward: Schedule
    backward: Schedule
    features: Int[BatchArray, "tokens 3"] | None = None
    rare_features: Bool[BatchArray, "tokens 3"] | None = None
    kind: Int[BatchArray, "tokens"] | None = None
    tag: Int[BatchArray, "tokens"] | None = None
    subwords: Subwords | None = None
    vectors: Float[BatchArray, "tokens width"] | None = None
    structure: Structure | None = None

    @property
    def mask(self) -> Bool[Array, "sentences length"]:
        """Which positions hold a word."""
        return jnp.asarray(self.token) != ZEROS

    @property
    def words(self) -> Int[Array, "sentences length"]:
        """The word numbers, with one sentence to a row."""
        return jnp.where(self.mask, jnp.asarray(self.word)[self.token], UNKNOWN)

    @property
    def kinds(self) -> Int[Array, "sentences length"] | None:
        """The kinds with one sentence to a row, as `Grammar.with_kinds` takes them."""
        return None if self.kind is None else jnp.where(self.mask, jnp.asarray(self.kind)[self.token], 0)


@dataclass(frozen=True)
class SentenceArrays:
    """Any number of sentences, with their tokens end to end. Any selection is packed without a Python loop."""

    word: np.ndarray
    copy_labels: np.ndarray
    lengths: np.ndarray  # of each sentence
    first_rare: int  # training saw the words from this number on only once
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # the optional fields of `Sentences`, by token
    subwords: SubwordArrays | None = None
    structure: StructureArrays | None = None

    @property
    def subword_totals(self) -> dict[str, np.ndarray]:
        """Each sentence's further sizes that add up over a batch, if it has subwords."""
        return self.subwords.totals if self.subwords else {}

    @property
    def subword_longest(self) -> dict[str, np.ndarray]:
        """Each sentence's further sizes that are padded to the largest in a batch, if it has subwords."""
        return self.subwords.longest if self.subwords else {}

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int], tile: int | None) -> Sentences:
        """Pack the sentences at `indices` into the capacities `examples`, `words`, `length` and the subwords'."""
        tokens, shape, lengths = capacity["words"], (capacity["examples"], capacity["length"]), self.lengths[indices]
        sentence, position = segment_positions(lengths)
        rows = np.repeat(self._starts[indices], lengths) + position
        index, word = np.arange(len(rows), dtype=np.int32), self.word[rows]

        token, copy_labels = np.full(shape, ZEROS, np.int32), np.full(shape, NO_LABEL, np.int32)
        cell = sentence * shape[1] + position
        token.ravel()[cell], copy_labels.ravel()[cell] = index, self.copy_labels[rows]

        forward, backward = both_directions(lengths, rows=tokens, longest=shape[1], width=tile)
        columns: dict[str, Any] = {
            name: padded(own[rows], tokens, dtype=own.dtype) for name, own in self.columns.items()
        }
        return Sentences(
            word=padded(word, tokens),
            rare=padded(word >= self.first_rare, tokens, dtype=bool),
            dropout_id=padded(dropout_ids(np.repeat(indices, lengths), position), tokens),
            token=token,
            copy_labels=copy_labels,
            forward=forward,
            backward=backward,
            subwords=self.subwords.pack(indices, capacity) if self.subwords else None,
            structure=self.structure.pack(indices, capacity, tile) if self.structure else None,
            **columns,
        )

    @cached_property
    def _starts(self) -> np.ndarray:
        return segment_starts(self.lengths)


def sentences_from_rows(
    words: Int[Array, "sentences length"], copy_labels: Int[Array, "sentences length"]
) -> Sentences:
    """Pack sentences that lie one to a row, with `copy_labels` of -1 past their ends. This works under `jit`."""
    index = jnp.arange(words.size).reshape(words.shape)
    token = jnp.where(copy_labels == NO_LABEL, ZEROS, index)
    beside = jnp.pad(token, ((0, 0), (1, 1)), constant_values=ZEROS)
    schedules = one_chain_to_a_lane(beside[:, :-2]), one_chain_to_a_lane(beside[:, 2:], reverse=True)
    return Sentences(words.ravel(), jnp.zeros(words.size, bool), index.ravel(), token, copy_labels, *schedules)
