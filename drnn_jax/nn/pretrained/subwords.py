"""Subwords as arrays: a whole data set on the host, and one packed batch of it.

A window is a run of subwords that attend to each other. A sentence is one window, unless it has more subwords than
the transformer has positions. Then it is several full windows, which overlap.

A subword belongs to the first word that it overlaps. A word can be left with none, because it shares a subword with
the word before it or because the tokenizer drops it. It then borrows the last subword of the words before it, or else
the special token that opens the sentence.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from drnn_jax.data.arrays import padded, segment_positions, segment_starts
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.recurrence.dropout import dropout_ids

NO_WORD = -1
"""The word of a special token, of white space, of padding, and of a subword that is only context in its window."""

PADDING = -1
"""The entry past the end of a sentence or a window, in any array that has one of them to a row."""


class Subwords(struct.PyTreeNode):
    """A packed batch of sentences, which a pretrained encoder reads. `Pretrained.pack` makes it.

    Its subwords lie end to end, with padding last, and so do its words.

    Attributes:
        token: Each subword's id in the tokenizer.
        position: Each subword's position in its window.
        word: The word that each subword belongs to, or -1.
        dropout_id: The number that decides the subword's dropout mask.
        cell: Each subword's place in `window_subwords`, counted along its rows.
        window_subwords: The subword at each position of each window, and -1 past the window's end.
        borrowed: For each word, the subword whose state it takes if none belongs to it.
        sentence_words: The word at each position of each sentence, and -1 past the sentence's end.
        vectors: Each subword's embedding, if the host has looked it up. The table then need not be on the device.

    Example:
        >>> subwords = subwords_from_rows(jnp.array([[101, 7, 8, 102]]), jnp.array([[-1, 0, 0, -1]]), 1, 512)
        >>> subwords.position.tolist(), subwords.word.tolist()
        ([0, 1, 2, 3], [-1, 0, 0, -1])
    """

    token: Int[BatchArray, "subwords"]
    position: Int[BatchArray, "subwords"]
    word: Int[BatchArray, "subwords"]
    dropout_id: Int[BatchArray, "subwords"]
    cell: Int[BatchArray, "subwords"]
    window_subwords: Int[BatchArray, "windows window_length"]
    borrowed: Int[BatchArray, "words"]
    sentence_words: Int[BatchArray, "sentences length"]
    vectors: Float[BatchArray, "subwords width"] | None = None


@dataclass(frozen=True)
class SubwordArrays:
    """Any number of sentences, with their windows end to end. Any selection is packed without a Python loop."""

    token: np.ndarray
    word: np.ndarray  # counted within the sentence
    sizes: np.ndarray  # each sentence's subwords, over all its windows
    lengths: np.ndarray  # each sentence's words
    positions: int  # the size of a full window
    embeddings: Mapping[str, np.ndarray] | None = None  # the tables in which `pack` looks the subwords up

    @property
    def totals(self) -> dict[str, np.ndarray]:
        """Each sentence's sizes that add up over a batch. The capacity `examples` pays for its first window."""
        return {"subwords": self.sizes, "extra_windows": (self.sizes - 1) // self.positions}

    @property
    def longest(self) -> dict[str, np.ndarray]:
        """Each sentence's sizes that are padded to the largest in a batch."""
        return {"window_length": np.minimum(self.sizes, self.positions)}

    def needed(self, indices: np.ndarray) -> dict[str, int]:
        """Return the least capacity that `pack` needs for the sentences at `indices`."""
        sizes, lengths = self.sizes[indices], self.lengths[indices]
        return {
            "examples": len(sizes),
            "words": int(lengths.sum()),
            "length": int(lengths.max(initial=0)),
            "subwords": int(sizes.sum()),
            "extra_windows": int(((sizes - 1) // self.positions).sum()),
            "window_length": min(int(sizes.max(initial=0)), self.positions),
        }

    def pack(self, indices: np.ndarray, capacity: Mapping[str, int]) -> Subwords:
        """Pack the sentences at `indices`. The capacity has each name that `needed` returns."""
        sizes, lengths, subwords = self.sizes[indices], self.lengths[indices], capacity["subwords"]
        sentence, offset = segment_positions(sizes)
        source, position = self._starts[indices][sentence] + offset, offset % self.positions
        window, word, first_word = np.cumsum(position == 0) - 1, self.word[source], segment_starts(lengths)
        window_subwords = np.full(
            (capacity["examples"] + capacity["extra_windows"], capacity["window_length"]), PADDING, np.int32
        )
        window_subwords[window, position] = np.arange(len(source))

        word_sentence, word_position = segment_positions(lengths)
        sentence_words = np.full((capacity["examples"], capacity["length"]), PADDING, np.int32)
        sentence_words[word_sentence, word_position] = np.arange(len(word_sentence))
        word = np.where(word == NO_WORD, NO_WORD, first_word[sentence] + word)
        last, owned = segment_starts(sizes)[word_sentence], np.flatnonzero(word != NO_WORD)
        np.maximum.at(last, word[owned], owned)
        token, position = padded(self.token[source], subwords), padded(position, subwords)
        return Subwords(
            token=token,
            position=position,
            word=padded(word, subwords, NO_WORD),
            dropout_id=padded(dropout_ids(indices[sentence], offset), subwords),
            cell=padded(window * capacity["window_length"] + position[: len(source)], subwords),
            window_subwords=window_subwords,
            borrowed=padded(np.maximum.accumulate(last), capacity["words"]),
            sentence_words=sentence_words,
            vectors=None if self.embeddings is None else embed(self.embeddings, token, position),
        )

    def rows(self, width: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the token ids and word indices for `subwords_from_rows`, as `[sentences, width]` padded with -1."""
        needed = int(self.sizes.max(initial=1))
        if width is not None and width < needed:
            number = self.sizes.argmax() + 1
            raise InputError(f"sentence {number} has {needed} subwords, but a row holds {width}. Use wider rows.")
        token, word = np.full((2, len(self.sizes), width or needed), PADDING, np.int32)
        cells = segment_positions(self.sizes)
        token[cells], word[cells] = self.token, self.word
        return token, word

    @cached_property
    def _starts(self) -> np.ndarray:
        return segment_starts(self.sizes)


def embed(tables: Mapping[str, Any], token: BatchArray, position: BatchArray) -> Float[BatchArray, "subwords width"]:
    """Return the transformer's input for each subword, in NumPy or in JAX."""
    return tables["subwords"][token] + tables["positions"][position]


def subwords_from_rows(
    tokens: Int[Array, "sentences width"], words: Int[Array, "sentences width"], length: int, positions: int
) -> Subwords:
    """Pack sentences that lie one to a row, as `SubwordArrays.rows` gives them. This works under `jit`.

    Word `j` of sentence `i` becomes word `i * length + j`, as in `sentences_from_rows`. The rows do not say how many
    words a sentence has, so every position of `sentence_words` holds a word.

    Args:
        tokens: The token ids, and -1 past the sentence's end. Each run of `positions` is one window.
        words: The index in its sentence of each subword's word, or -1.
        length: The most words in a sentence.
        positions: The size of a full window.
    """
    sentences, width = tokens.shape
    window_length = min(width, positions)
    spare = -width % window_length
    index = jnp.arange(tokens.size).reshape(tokens.shape)
    sentence, offset = index // width, index % width
    window_subwords = jnp.pad(jnp.where(tokens < 0, PADDING, index), ((0, 0), (0, spare)), constant_values=PADDING)
    is_owned = (tokens >= 0) & (words >= 0) & (words < length)
    word = jnp.where(is_owned, sentence * length + words, NO_WORD).ravel()
    last = jnp.maximum(jax.ops.segment_max(index.ravel(), word, sentences * length), jnp.repeat(index[:, 0], length))
    return Subwords(
        token=jnp.maximum(tokens, 0).ravel(),
        position=(offset % window_length).ravel(),
        word=word,
        dropout_id=index.ravel(),
        cell=(index + sentence * spare).ravel(),
        window_subwords=window_subwords.reshape(-1, window_length),
        borrowed=jax.lax.cummax(last),
        sentence_words=jnp.arange(sentences * length).reshape(sentences, length),
    )
