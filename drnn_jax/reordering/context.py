"""The context model: the permutation softmax with an encoder, tree paths and coverage features."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from drnn_jax.arrays import gather
from drnn_jax.precision import Dense
from drnn_jax.recurrence.recurrent import Recurrent
from drnn_jax.reordering.encoder import ParseEncoder
from drnn_jax.reordering.layers import (
    Category,
    Embeddings,
    binned,
    capped,
    count_before,
    flag,
)
from drnn_jax.reordering.model import Choice, Move, ReorderModel
from drnn_jax.reordering.packing import PackedParses
from drnn_jax.reordering.softmax import Prefix

_GAIN = 10.0  # This brings the embeddings of moves and coverage to the scale of the encoder's normalised output.
_RANK = 24  # The rank of the bilinear score for emitting a word while another, to its left, remains.


class _Memory(NamedTuple):
    emitted: Float[Array, "rows state"]  # each word as the recurrence's input
    last: Float[Array, "rows state"]  # each word as the last one emitted
    leftmost: Float[Array, "rows state"]  # each word as the leftmost one that remains
    candidate: Float[Array, "rows state"]  # each word as the next one to emit
    overtaking: Float[Array, "sentences words words"]  # the score for emitting word 2 while word 1 remains
    below: Float[Array, "sentences words words"]  # 1 where the first word lies under the second
    descendants: Float[Array, "sentences words"]


class _Query(NamedTuple):
    vector: Float[Array, "sentences lanes state"]
    before: Int[Array, "sentences lanes words"]  # how many words remain to the left of each word
    below: Float[Array, "sentences lanes words"]  # how many remain under each word
    overtaking: Float[Array, "sentences lanes words"]


class ContextModel(ReorderModel):
    """Scores a word by a two-layer network over its context, the move that leads to it, and the remaining words."""

    def setup(self) -> None:
        width = self.config.state_size
        self.encoder = ParseEncoder(self.config, self.features, self.vocabulary_size, self.tuning)
        self.roles, self.overtaking = Dense(4 * width), Dense(2 * _RANK)
        self.recurrent = Recurrent("gru", width, tuning=self.tuning)
        self.emitted_move, self.choice = Embeddings(width, _GAIN), Embeddings(width, _GAIN)
        self.from_state, self.hidden, self.logit = Dense(width), Dense(width // 2), Dense(1, use_bias=False)

    def encode(self, sentences: PackedParses) -> _Memory:
        words = self.encoder(sentences)
        emitted, last, leftmost, candidate = jnp.split(self.roles(words), 4, axis=-1)
        sentence, word = jnp.indices(sentences.mask.shape, sparse=True)
        left, right = jnp.split(gather(self.overtaking(words), sentences.row(sentence, word)), 2, axis=-1)
        overtaking = jnp.triu(left @ right.mT, 1) / _RANK
        ups = jnp.asarray(sentences.ups)[:, 1:, 1:]
        below = ((ups > 0) & (ups.mT == 0)).astype(jnp.float32)
        return _Memory(emitted, last, leftmost, candidate, overtaking, below, below.sum(axis=1))

    def read(self, sentences: PackedParses, memory: _Memory, move: Move) -> Array:
        word = gather(memory.emitted, sentences.row(move.sentence, move.target))
        return word + self.emitted_move([binned(move.target - move.source), _path(sentences, move)])

    def query(self, sentences: PackedParses, memory: _Memory, prefix: Prefix, state: Array) -> _Query:
        sentence, remaining = jnp.arange(len(state))[:, None], prefix.remaining.astype(jnp.float32)
        before = count_before(prefix.remaining)
        leftmost = jnp.sum((before == 0) & ~prefix.remaining, axis=-1)
        vector = (
            self.from_state(state)
            + gather(memory.last, sentences.row(sentence, prefix.last))
            + gather(memory.leftmost, sentences.row(sentence, leftmost))
        )
        return _Query(vector, before, remaining @ memory.below, remaining.astype(state.dtype) @ memory.overtaking)

    def score(self, sentences: PackedParses, memory: _Memory, prefix: Prefix, query: _Query, choice: Choice) -> Array:
        sentence, lane, word = choice
        move = Move(sentence, gather(prefix.last, (sentence, lane)), word)
        features = [
            binned(word - move.source),
            _path(sentences, move),
            *_coverage(sentences, memory, prefix, query, choice),
        ]
        hidden = (
            gather(query.vector, (sentence, lane))
            + gather(memory.candidate, sentences.row(sentence, word))
            + self.choice(features)
        )
        return self.logit(nn.relu(self.hidden(nn.relu(hidden))))[..., 0] + gather(query.overtaking, choice)


def _path(sentences: PackedParses, move: Move) -> Category:
    """Categorise a move by how many UPs and DOWNs it takes, and whether it leads to the right."""
    assert sentences.ups is not None
    ups = gather(sentences.ups, (move.sentence, move.source + 1, move.target + 1))
    downs = gather(sentences.ups, (move.sentence, move.target + 1, move.source + 1))
    return capped(ups, 4) & capped(downs, 4) & flag(move.target > move.source)


def _coverage(
    sentences: PackedParses, memory: _Memory, prefix: Prefix, query: _Query, choice: Choice
) -> list[Category]:
    """Categorise a candidate by which words remain around it, both in the sentence and in the tree."""
    sentence, lane, word = choice

    def remains(other: Array) -> Category:
        inside = jnp.clip(other, 0, sentences.longest - 1)
        return flag((other == inside) & gather(prefix.remaining, (sentence, lane, inside)))

    head, below = gather(sentences.head, sentences.row(sentence, word)), gather(query.below, choice).astype(int)
    emitted_below = gather(memory.descendants, (sentence, word)).astype(int) - below
    return [
        binned(gather(query.before, choice)) & remains(word - 1) & remains(word + 1),
        capped(below, 3) & capped(emitted_below, 2) & remains(head) & flag(head < word),
    ]
