"""Sentences as arrays: a whole data set on the host, and one packed batch of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.arrays import padded, segment_positions
from drnn_jax.data.numbered import NumberedSentences
from drnn_jax.data.topology import NO_LABEL
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.structure import StructureArrays
from drnn_jax.nn.pretrained.subwords import Subwords, pack_subwords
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
    """Numbered sentences, of which any selection is packed without a Python loop."""

    numbered: NumberedSentences

    @cached_property
    def structure(self) -> StructureArrays | None:
        """If the inputs are trees, their shapes."""
        parents = self.numbered.parents
        return None if parents is None else StructureArrays(parents, self.numbered.lengths)

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int], tile: int | None) -> Sentences:
        """Pack the sentences at `indices` into the capacities `examples`, `words`, `length` and the subwords'."""
        numbered = self.numbered
        tokens = capacity["words"]
        length = capacity["length"]
        lengths = numbered.lengths[indices]
        sentence, position = segment_positions(lengths)
        rows = np.repeat(numbered.starts[indices], lengths) + position
        word = numbered.word[rows]

        # These two have one sentence to a row.
        token = np.full((capacity["examples"], length), ZEROS, np.int32)
        copy_labels = np.full_like(token, NO_LABEL)
        cell = sentence * length + position
        token.ravel()[cell] = np.arange(len(rows), dtype=np.int32)
        copy_labels.ravel()[cell] = numbered.copy_labels[rows]

        forward, backward = both_directions(lengths, rows=tokens, longest=length, width=tile)
        columns: dict[str, Any] = {
            name: padded(column[rows], tokens, dtype=column.dtype) for name, column in numbered.columns.items()
        }
        return Sentences(
            word=padded(word, tokens),
            rare=padded(word >= numbered.first_rare, tokens, dtype=bool),
            dropout_id=padded(dropout_ids(np.repeat(indices, lengths), position), tokens),
            token=token,
            copy_labels=copy_labels,
            forward=forward,
            backward=backward,
            subwords=pack_subwords(numbered.subwords, indices, capacity) if numbered.subwords else None,
            structure=self.structure.pack(indices, capacity, tile) if self.structure else None,
            **columns,
        )


def sentences_from_rows(
    words: Int[Array, "sentences length"], copy_labels: Int[Array, "sentences length"]
) -> Sentences:
    """Pack sentences that lie one to a row, with `copy_labels` of -1 past their ends. This works under `jit`."""
    index = jnp.arange(words.size).reshape(words.shape)
    token = jnp.where(copy_labels == NO_LABEL, ZEROS, index)
    beside = jnp.pad(token, ((0, 0), (1, 1)), constant_values=ZEROS)
    forward = one_chain_to_a_lane(beside[:, :-2])
    backward = one_chain_to_a_lane(beside[:, 2:], reverse=True)
    return Sentences(words.ravel(), jnp.zeros(words.size, bool), index.ravel(), token, copy_labels, forward, backward)
