"""The context model: the slides' permutation softmax, with an encoder, tree paths and coverage."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.recurrence.dropout import Dropout
from drnn_jax.recurrence.recurrent import Recurrent
from drnn_jax.reordering.layers import Category, Embeddings, WordEmbeddings, binned, capped, flag, lookup, row_serials
from drnn_jax.reordering.model import Choice, Move, ReorderModel
from drnn_jax.reordering.sentences import Sentences
from drnn_jax.reordering.softmax import Prefix


class Encoder(nn.Module):
    """Each word in its sentence: layers of a BiGRU, after each of which a word hears from its head and children."""

    features: int
    width: int
    layers: int
    dropout: float

    @nn.compact
    def __call__(self, sentences: Sentences) -> Float[Array, "rows width"]:
        assert sentences.backward is not None, "these sentences were packed for another model"
        serial, rows = row_serials(sentences), jnp.arange(len(sentences.head))
        real = (sentences.forward.slot > 0) & (sentences.position >= 0)
        head, drop = sentences.row(sentences.sentence, sentences.head), Dropout(self.dropout)
        words = nn.LayerNorm()(WordEmbeddings(self.features, self.width, self.dropout)(sentences))
        for _ in range(self.layers):
            inputs = drop(words, serial)
            both = [
                Recurrent("gru", self.width // 2)(way, inputs, rows) for way in (sentences.forward, sentences.backward)
            ]
            words += jnp.concatenate(both, axis=-1)
            own, for_children, for_head = jnp.split(nn.Dense(3 * self.width // 2)(drop(words, serial)), 3, axis=-1)
            children = jnp.zeros_like(own).at[head].add(jnp.where(real[:, None], nn.relu(for_head + own[head]), 0))
            words = nn.LayerNorm()(
                words + nn.Dense(self.width)(jnp.concatenate([nn.relu(own + for_children[head]), children], -1))
            )
        return drop(words, serial)


class _Memory(NamedTuple):
    emitted: Float[Array, "rows state"]  # each word as the recurrence's input
    last: Float[Array, "rows state"]  # as the last word emitted
    waiting: Float[Array, "rows state"]  # as the leftmost word that remains
    candidate: Float[Array, "rows state"]
    below: Float[Array, "sentences words words"]  # 1 where the first word lies in the second's subtree


class ContextModel(ReorderModel):
    """Scores a word by a two-layer network over its context, the move that leads to it, and what would be left."""

    def setup(self) -> None:
        width = self.config.state
        self.encoder = Encoder(self.features, 2 * width, self.config.layers, self.config.dropout)
        self.roles = nn.Dense(4 * width)
        self.recurrent = Recurrent("gru", width)
        self.emitted_move, self.choice = Embeddings(width), Embeddings(width)
        self.query, self.hidden, self.logit = nn.Dense(width), nn.Dense(width), nn.Dense(1, use_bias=False)

    def encode(self, sentences: Sentences) -> _Memory:
        roles = jnp.split(self.roles(self.encoder(sentences)), 4, axis=-1)
        return _Memory(*roles, below=(sentences.ups[:, 1:, 1:] == 0).swapaxes(1, 2).astype(roles[0].dtype))

    def read(self, sentences: Sentences, memory: _Memory, move: Move) -> Array:
        word = lookup(memory.emitted, sentences.row(move.sentence, move.target))
        return word + 10 * self.emitted_move([binned(move.target - move.source), _path(sentences, move)])

    def score(self, sentences: Sentences, memory: _Memory, prefix: Prefix, state: Array, choice: Choice) -> Array:
        sentence, lane, word = choice
        each = jnp.arange(len(state))[:, None]
        query = (
            self.query(state)
            + lookup(memory.last, sentences.row(each, prefix.last))
            + lookup(memory.waiting, sentences.row(each, prefix.remaining.argmax(-1)))
        )
        move = Move(sentence, lookup(prefix.last, sentence, lane), word)
        features = [binned(word - move.source), _path(sentences, move), *_coverage(sentences, memory, prefix, choice)]
        hidden = (
            lookup(query, sentence, lane)
            + lookup(memory.candidate, sentences.row(sentence, word))
            + 10 * self.choice(features)
        )
        return self.logit(nn.relu(self.hidden(nn.relu(hidden))))[..., 0]


def _path(sentences: Sentences, move: Move) -> Category:
    """How many UPs and DOWNs a move takes, and whether it leads to the right."""
    ups = lookup(sentences.ups, move.sentence, move.source + 1, move.target + 1)
    downs = lookup(sentences.ups, move.sentence, move.target + 1, move.source + 1)
    return capped(ups, 4) & capped(downs, 4) & flag(move.target > move.source)


def _coverage(sentences: Sentences, memory: _Memory, prefix: Prefix, choice: Choice) -> list[Category]:
    """What remains around a candidate: in the sentence, and in the tree."""
    sentence, lane, word = choice
    remaining = prefix.remaining.astype(memory.below.dtype)
    position = jnp.arange(sentences.longest)
    before = lookup(remaining @ (position[:, None] < position[None]).astype(remaining.dtype), *choice).astype(int)
    below = lookup(remaining @ memory.below, *choice).astype(int) - 1
    whole = lookup(memory.below.sum(1), sentence, word).astype(int) - 1
    bordered = jnp.pad(prefix.remaining, ((0, 0), (0, 0), (1, 1)))
    head = lookup(sentences.head, sentences.row(sentence, word))
    left, right, above = (flag(lookup(bordered, sentence, lane, at + 1)) for at in (word - 1, word + 1, head))
    return [binned(before) & left & right, capped(below, 3) & capped(whole - below, 2) & above & flag(head < word)]
