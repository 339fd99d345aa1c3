"""The models of Miceli Barone and Attardi's slides (2015): Base RNN-RM, GRU-RM and Fragment RNN-RM."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.nn.arrays import gather
from drnn_jax.nn.precision import Dense
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.reordering.fragments import FragmentTable, find_fragment
from drnn_jax.nn.reordering.layers import Category, Embeddings, WordEmbeddings, binned
from drnn_jax.nn.reordering.model import Choice, Move, ReorderModel
from drnn_jax.nn.reordering.packing import PackedParses
from drnn_jax.nn.reordering.softmax import Prefix

_FRAGMENT_STATE = 32


class _Memory(NamedTuple):
    emitted: Float[Array, "rows state"]  # each word as the recurrence's input
    candidate: Float[Array, "rows state"]  # each word as the next one to emit
    fragments: Float[Array, "paths fragment"] | None = None
    moves: list[Array] | None = None


class BaseModel(ReorderModel):
    """Base RNN-RM (equation 1), or GRU-RM, whose recurrence is equation 3."""

    def setup(self) -> None:
        width = self.config.state_size
        self.words = WordEmbeddings(self.features, 2 * width, self.config.dropout)
        self.emitted_pair = Embeddings(width)
        self.last_pair = Embeddings(width)
        self.second_last_pair = Embeddings(width)
        self.recurrent = Recurrent("gru" if self.config.model == "gru" else "elman", width, tuning=self.tuning)
        self.theta = self.param("theta", nn.initializers.ones, (width,))

    def encode(self, sentences: PackedParses) -> _Memory:
        emitted, candidate = jnp.split(self.words(sentences), 2, axis=-1)
        return _Memory(emitted, candidate)

    def read(self, sentences: PackedParses, memory: _Memory, move: Move) -> Array:
        word = gather(memory.emitted, sentences.row(move.sentence, move.target))
        return word + self.emitted_pair(self.find_move_features(sentences, memory, move))

    def score(self, sentences: PackedParses, memory: _Memory, prefix: Prefix, state: Array, choice: Choice) -> Array:
        sentence, lane, word = choice
        last = Move(sentence, gather(prefix.last, (sentence, lane)), word)
        second_last = Move(sentence, gather(prefix.second_last, (sentence, lane)), word)
        candidate = self.candidate(sentences, memory, last, second_last)
        # Equation 1. Its bias and its log(L - t) are the same for every candidate, so the softmax cancels them.
        return (jnp.tanh(candidate) * gather(state, (sentence, lane))) @ self.theta

    def candidate(self, sentences: PackedParses, memory: _Memory, last: Move, second_last: Move) -> Array:
        """Return Θ(o) · x_o(j), where the moves lead to word j from the last two words emitted."""
        return (
            gather(memory.candidate, sentences.row(last.sentence, last.target))
            + self.last_pair(self.find_move_features(sentences, memory, last))
            + self.second_last_pair(self.find_move_features(sentences, memory, second_last)[:2])
        )

    def move_features(self, sentences: PackedParses, move: Move) -> list[Category]:
        """Conjoin the kinship and the distance of two words with each other, and with a feature of either word."""
        source = sentences.row(move.sentence, move.source)
        target = sentences.row(move.sentence, move.target)
        source_head = gather(sentences.head, source)
        target_head = gather(sentences.head, target)
        to_child = target_head == move.source
        to_parent = source_head == move.target
        to_sibling = source_head == target_head
        kinship = Category(jnp.where(to_child, 1, jnp.where(to_parent, 2, jnp.where(to_sibling, 3, 0))), 4)
        distance = binned(move.target - move.source)
        return [
            kinship & distance,
            distance & Category(gather(sentences.tag, target), self.tags),
            distance & Category(gather(sentences.tag, source), self.tags),
            kinship & Category(gather(sentences.relation, target), self.relations),
        ]


class FragmentModel(BaseModel):
    """Fragment RNN-RM: Base RNN-RM, with the automaton's path between two words as one more feature of the pair."""

    def setup(self) -> None:
        super().setup()
        self.table = FragmentTable(self.features, _FRAGMENT_STATE, self.config.dropout, self.tuning)
        self.emitted_fragment = Dense(self.config.state_size, use_bias=False)
        self.last_fragment = Dense(self.config.state_size, use_bias=False)

    def encode(self, sentences: PackedParses) -> _Memory:
        return super().encode(sentences)._replace(fragments=self.table(sentences))

    def read(self, sentences: PackedParses, memory: _Memory, move: Move) -> Array:
        fragment = find_fragment(sentences, memory.fragments, move)
        return super().read(sentences, memory, move) + self.emitted_fragment(fragment)

    def candidate(self, sentences: PackedParses, memory: _Memory, last: Move, second_last: Move) -> Array:
        fragment = find_fragment(sentences, memory.fragments, last)
        return super().candidate(sentences, memory, last, second_last) + self.last_fragment(fragment)
