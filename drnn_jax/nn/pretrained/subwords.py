"""One packed batch of subwords.

A subword belongs to the first word that it overlaps. A word can be left with none, because it shares a subword with
the word before it or because the tokenizer drops it. It then borrows the last subword of the words before it, or else
the special token that opens the sentence.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from drnn_jax.data.arrays import padded, segment_positions, segment_starts
from drnn_jax.data.subwords import NO_WORD, PADDING, SubwordArrays
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.recurrence.dropout import dropout_ids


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


def pack_subwords(arrays: SubwordArrays, indices: np.ndarray, capacity: Mapping[str, int]) -> Subwords:
    """Pack the sentences at `indices`, without a Python loop. The capacity has each name that `needed` returns."""
    sizes = arrays.sizes[indices]
    lengths = arrays.lengths[indices]
    subwords = capacity["subwords"]
    sentence, offset = segment_positions(sizes)
    source = arrays.starts[indices][sentence] + offset

    # Lay the subwords out one window to a row, and the words one sentence to a row.
    position = offset % arrays.positions
    window = np.cumsum(position == 0) - 1
    windows = capacity["examples"] + capacity["extra_windows"]
    window_subwords = np.full((windows, capacity["window_length"]), PADDING, np.int32)
    window_subwords[window, position] = np.arange(len(source))
    word_sentence, word_position = segment_positions(lengths)
    sentence_words = np.full((capacity["examples"], capacity["length"]), PADDING, np.int32)
    sentence_words[word_sentence, word_position] = np.arange(len(word_sentence))

    # Find each word's last subword, or else its sentence's first. The running maximum is what each word would borrow.
    is_owned = arrays.word[source] != NO_WORD
    word = np.where(is_owned, segment_starts(lengths)[sentence] + arrays.word[source], NO_WORD)
    last = segment_starts(sizes)[word_sentence]
    np.maximum.at(last, word[is_owned], np.flatnonzero(is_owned))

    token = padded(arrays.token[source], subwords)
    padded_position = padded(position, subwords)
    return Subwords(
        token=token,
        position=padded_position,
        word=padded(word, subwords, NO_WORD),
        dropout_id=padded(dropout_ids(indices[sentence], offset), subwords),
        cell=padded(window * capacity["window_length"] + position, subwords),
        window_subwords=window_subwords,
        borrowed=padded(np.maximum.accumulate(last), capacity["words"]),
        sentence_words=sentence_words,
        vectors=None if arrays.embeddings is None else embed(arrays.embeddings, token, padded_position),
    )


def embed(
    tables: Mapping[str, BatchArray], token: BatchArray, position: BatchArray
) -> Float[BatchArray, "subwords width"]:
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
    sentence = index // width
    offset = index % width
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
