"""The context model: the permutation softmax with an encoder, tree paths and coverage features."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.nn.arrays import gather
from drnn_jax.nn.precision import Dense, at_least_float32
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.reordering.encoder import ParseEncoder
from drnn_jax.nn.reordering.layers import Category, Embeddings, binned, capped, count_before, flag
from drnn_jax.nn.reordering.model import Choice, Move, ReorderModel
from drnn_jax.nn.reordering.packing import PackedParses
from drnn_jax.nn.reordering.softmax import Prefix

_GAIN = 10.0  # This brings the embeddings of moves and coverage to the scale of the encoder's normalised output.
_RANK = 24  # The rank of the bilinear score for emitting a word while another, to its left, remains.


class _Kinship(NamedTuple):
    descendants: Int[Array, "sentences words"]
    head: Int[Array, "sentences words"]


class _Pairs(NamedTuple):
    # What word 1 adds to word 2 while it remains. The first square is a score for overtaking it. For parses there is
    # a second: 2 where word 1 lies under word 2, and 1 where it is its head. One product then sums both.
    terms: Float[Array, "sentences words squares"]
    kinship: _Kinship | None  # None for text


class _Memory(NamedTuple):
    emitted: Float[Array, "rows state"]  # each word as the recurrence's input
    last: Float[Array, "rows state"]  # each word as the last one emitted
    leftmost: Float[Array, "rows state"]  # each word as the leftmost one that remains
    candidate: Float[Array, "rows state"]  # each word as the next one to emit
    overtaking_factors: Float[Array, "rows factors"]
    pairs: _Pairs | None = None
    moves: list[Array] | None = None


class _Query(NamedTuple):
    vector: Float[Array, "sentences lanes state"]
    coverage: list[Category]  # for every lane and word
    overtaking: Float[Array, "sentences lanes words"]


class ContextModel(ReorderModel):
    """Scores a word by a two-layer network over its context, the move that leads to it, and the remaining words."""

    def setup(self) -> None:
        width = self.config.state_size
        self.encoder = ParseEncoder(self.config, self.features, self.vocabulary_size, self.tuning, self.pretrained)
        self.roles = Dense(4 * width)
        self.overtaking = Dense(2 * _RANK)
        self.recurrent = Recurrent("gru", width, tuning=self.tuning)
        self.emitted_move = Embeddings(width, _GAIN)
        self.choice = Embeddings(width, _GAIN)
        self.from_state = Dense(width)
        self.hidden = Dense(width // 2)
        self.logit = Dense(1, use_bias=False)

    def encode(self, sentences: PackedParses) -> _Memory:
        words = self.encoder(sentences)
        emitted, last, leftmost, candidate = jnp.split(self.roles(words), 4, axis=-1)
        return _Memory(emitted, last, leftmost, candidate, self.overtaking(words))

    def encode_pairs(self, sentences: PackedParses, memory: _Memory) -> _Memory:
        rows = sentences.row(*jnp.indices(sentences.mask.shape, sparse=True))
        left, right = jnp.split(gather(memory.overtaking_factors, rows), 2, axis=-1)
        # Words are counted in float32 in every precision, because bfloat16 cannot count beyond 256.
        overtaking = jnp.triu(at_least_float32(left @ right.mT), 1) / _RANK
        if self.config.format == "text":
            return memory._replace(pairs=_Pairs(overtaking, None))
        ups = jnp.asarray(sentences.ups)[:, 1:, 1:]
        below = (ups > 0) & (ups.mT == 0)
        head = gather(sentences.head, rows)
        is_head = jnp.arange(sentences.longest)[None, :, None] == head[:, None]
        terms = jnp.concatenate([overtaking, 2 * below + is_head], axis=2, dtype=overtaking.dtype)
        return memory._replace(pairs=_Pairs(terms, _Kinship(below.sum(axis=1), head)))

    def move_features(self, sentences: PackedParses, move: Move) -> list[Category]:
        """Categorise a move by its distance, and by how many UPs and DOWNs it takes and in which direction."""
        if self.config.format == "text":
            return [binned(move.target - move.source)]
        assert sentences.ups is not None
        ups = gather(sentences.ups, (move.sentence, move.source + 1, move.target + 1))
        downs = gather(sentences.ups, (move.sentence, move.target + 1, move.source + 1))
        return [binned(move.target - move.source), capped(ups, 4) & capped(downs, 4) & flag(move.target > move.source)]

    def read(self, sentences: PackedParses, memory: _Memory, move: Move) -> Array:
        word = gather(memory.emitted, sentences.row(move.sentence, move.target))
        return word + self.emitted_move(self.find_move_features(sentences, memory, move))

    def query(self, sentences: PackedParses, memory: _Memory, prefix: Prefix, state: Array) -> _Query:
        assert memory.pairs is not None
        sentence = jnp.arange(len(state))[:, None]
        before = count_before(prefix.remaining)
        leftmost = jnp.sum((before == 0) & ~prefix.remaining, axis=-1)
        vector = (
            self.from_state(state)
            + gather(memory.last, sentences.row(sentence, prefix.last))
            + gather(memory.leftmost, sentences.row(sentence, leftmost))
        )
        sums = prefix.remaining.astype(memory.pairs.terms.dtype) @ memory.pairs.terms
        overtaking, kin = jnp.split(sums, [sentences.longest], axis=2)
        coverage = _coverage(memory.pairs.kinship, prefix.remaining, before, kin.astype(jnp.int32))
        return _Query(vector, coverage, overtaking)

    def score(self, sentences: PackedParses, memory: _Memory, prefix: Prefix, query: _Query, choice: Choice) -> Array:
        sentence, lane, word = choice
        move = Move(sentence, gather(prefix.last, (sentence, lane)), word)
        coverage = [Category(gather(value, choice), size) for value, size in query.coverage]
        hidden = (
            gather(query.vector, (sentence, lane))
            + gather(memory.candidate, sentences.row(sentence, word))
            + self.choice(self.find_move_features(sentences, memory, move) + coverage)
        )
        return self.logit(nn.relu(self.hidden(nn.relu(hidden))))[..., 0] + gather(query.overtaking, choice)


def _coverage(
    kinship: _Kinship | None,
    remaining: Bool[Array, "sentences lanes words"],
    before: Int[Array, "sentences lanes words"],
    kin: Int[Array, "sentences lanes _"],
) -> list[Category]:
    """Categorise every word by which words remain around it, both in the sentence and in the tree."""
    beside = jnp.pad(remaining, ((0, 0), (0, 0), (1, 1)))
    in_sentence = binned(before) & flag(beside[..., :-2]) & flag(beside[..., 2:])
    if kinship is None:
        return [in_sentence]
    # A word has only one head, so a single sum both counts the words under it and looks its head up.
    below, head_remains = jnp.divmod(kin, 2)
    emitted_below = kinship.descendants[:, None] - below
    head_is_left = kinship.head[:, None] < jnp.arange(remaining.shape[-1])[None, None]
    return [in_sentence, capped(below, 3) & capped(emitted_below, 2) & flag(head_remains) & flag(head_is_left)]
