"""Sentences as arrays, and the recurrent encoder that turns them into what the decoder reads."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import BatchArray, gather, padded, round_up, segment_positions
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.hardware import Tuning
from drnn_jax.recurrence.dropout import Dropout, serials
from drnn_jax.recurrence.recurrent import Recurrent
from drnn_jax.recurrence.schedule import ZEROS, Schedule, column_schedule, schedule
from drnn_jax.text.vocabulary import UNKNOWN
from drnn_jax.trees.forest import NO_LABEL


class Encoding(struct.PyTreeNode):
    """What the decoder reads, from any encoder. Only the summary is always needed."""

    summary: Float[Array, "trees width"]  # the root's ancestral state
    memory: Float[Array, "trees length width"] | None = None  # for attention
    mask: Bool[BatchArray, "trees length"] | None = None  # false for padding; None if there is none
    words: Int[BatchArray, "trees length"] | None = None  # for the lexicon
    spelling: Int[BatchArray, "trees length"] | None = None  # for copying: the label that each position spells
    row: Int[BatchArray, "trees length"] | None = None  # for a memory of shape [rows, width]: each position's row


class Sentences(struct.PyTreeNode):
    """A batch of sentences. Their tokens lie one after another, with padding last."""

    word: Int[BatchArray, "tokens"]
    rare: Bool[BatchArray, "tokens"]  # seen only once in training
    serial: Int[BatchArray, "tokens"]  # keys the token's dropout
    token: Int[BatchArray, "trees length"]  # the token at each position of each sentence; ZEROS past its end
    spelling: Int[BatchArray, "trees length"]  # the label that copying the position gives; NO_LABEL past the end
    forward: Schedule
    backward: Schedule

    @property
    def mask(self) -> Bool[Array, "trees length"]:
        return jnp.asarray(self.token) != ZEROS

    @property
    def words(self) -> Int[Array, "trees length"]:
        """The words, one sentence to a row, for an encoder of one's own."""
        return jnp.where(self.mask, jnp.asarray(self.word)[self.token], UNKNOWN)


def pack_sentences(
    word: np.ndarray,
    rare: np.ndarray,
    spelling: np.ndarray,
    lengths: np.ndarray,
    example: np.ndarray,
    *,
    tile: int | None,
    capacity: dict[str, int],
) -> Sentences:
    """Pack sentences of `lengths` tokens. `example` numbers them, for dropout."""
    tokens, shape = capacity["words"], (capacity["examples"], capacity["length"])
    index, (sentence, position) = np.arange(len(word)), segment_positions(lengths)
    token, spelled = np.full(shape, ZEROS, np.int32), np.full(shape, NO_LABEL, np.int32)
    token[sentence, position], spelled[sentence, position] = index, spelling
    # A sentence has only one token ready at a time, and the longest is about twice as long as the average.
    width, real = tile and min(tile, round_up(shape[0] // 2)), np.arange(tokens) < len(word)
    forward, backward = (
        schedule(padded(np.where(begins, ZEROS, before), tokens), real, width=width, items=tokens, longest=shape[1])
        for begins, before in ((position == 0, index - 1), (position == lengths[sentence] - 1, index + 1))
    )
    serial = padded(serials(example[sentence], position), tokens)
    return Sentences(padded(word, tokens), padded(rare, tokens, dtype=bool), serial, token, spelled, forward, backward)


def row_sentences(words: Int[Array, "trees length"], spelling: Int[Array, "trees length"]) -> Sentences:
    """Sentences that lie one to a row, with a `spelling` of NO_LABEL past their ends. This works under `jit`."""
    index = jnp.arange(words.size).reshape(words.shape)
    token = jnp.where(spelling == NO_LABEL, ZEROS, index)
    beside = jnp.pad(token, ((0, 0), (1, 1)), constant_values=ZEROS)
    schedules = column_schedule(beside[:, :-2]), column_schedule(beside[:, 2:], reverse=True)
    return Sentences(words.ravel(), jnp.zeros(words.size, bool), index.ravel(), token, spelling, *schedules)


class Encoder(nn.Module):
    """An LSTM or GRU over the sentence, in one or both directions."""

    words: int
    config: TreeConfig
    tuning: Tuning | None = None

    @nn.compact
    def __call__(self, sentences: Sentences) -> Encoding:
        config, dropout = self.config, Dropout(self.config.dropout)
        known = Dropout(config.word_dropout).keep(sentences.serial, 1)[:, 0] | ~sentences.rare
        word = jnp.where(known, sentences.word, UNKNOWN)
        table = self.param("word_vectors", nn.initializers.normal(0.3), (self.words, config.word_size))
        vectors, lookup = (dropout(gather(table, word), sentences.serial), None) if dropout.active else (table, word)

        token = jnp.asarray(sentences.token)
        directions = {"forward": (sentences.forward, token.max(axis=1)), "backward": (sentences.backward, token[:, 0])}
        names = list(directions)[: 1 + config.bidirectional]
        states, summary = [], []
        for name in names:
            order, last = directions[name]
            cell = Recurrent(
                config.encoder_cell,
                config.state_size // len(names),
                config.layers,
                config.autodiff,
                self.tuning,
                name=name,
            )
            outputs = cell(order, vectors, jnp.concatenate([jnp.arange(len(word)), last]), lookup=lookup)
            states.append(outputs[: len(word)])
            summary.append(outputs[len(word) :])
        memory = dropout(jnp.concatenate(states, axis=-1), sentences.serial)
        return Encoding(
            jnp.concatenate(summary, axis=-1), memory, sentences.mask, gather(word, token), sentences.spelling, token
        )
