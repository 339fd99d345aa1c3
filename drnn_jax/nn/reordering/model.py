"""What all reordering models share: a recurrence over the emitted words, and a softmax over those that remain."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.reordering.layers import Category, count_before
from drnn_jax.nn.reordering.packing import PackedParses
from drnn_jax.nn.reordering.softmax import Prefix, Scorer, permutation_log_softmax

_BLOCK = 4  # On a CPU, a search scores this many candidates at once in each lane.


class Move(NamedTuple):
    """A move from one position of a sentence to another. The arrays broadcast together."""

    sentence: Int[Array, "..."]
    source: Int[Array, "..."]
    target: Int[Array, "..."]


class Choice(NamedTuple):
    """A word that might extend a lane of a `Prefix`. The arrays broadcast together."""

    sentence: Int[Array, "..."]
    lane: Int[Array, "..."]
    word: Int[Array, "..."]

    @classmethod
    def each_of(cls, words: Int[Array, "sentences lanes candidates"]) -> "Choice":
        """Return the choices of each lane's words, as flat arrays."""
        sentence, lane, _ = jnp.indices(words.shape, jnp.int32)
        return cls(sentence.ravel(), lane.ravel(), words.ravel())


class ReorderModel(nn.Module):
    """A distribution over the orders of parsed sentences.

    A model defines `recurrent`, `encode`, `move_features`, `read` and `score`, and perhaps `encode_pairs` and
    `query`. Teacher forcing and search both run on those methods, so they cannot disagree.

    Attributes:
        config: The model's options.
        features: The number of word features.
        tags: The number of tags.
        relations: The number of relations.
        tuning: The settings for the kind of device, or None for the selected ones.
        vocabulary_size: The number of words that the sentence encoder knows, if there is one.
        pretrained: The sizes of the pretrained encoder, if there is one.
    """

    config: ReorderConfig
    features: int
    tags: int
    relations: int
    tuning: Tuning | None = None
    vocabulary_size: int = 0
    pretrained: Architecture | None = None

    def encode(self, sentences: PackedParses) -> PyTree:
        """Return the memory, a named tuple of what is known about the rows before any word is emitted.

        Its field `moves` is None until `prepare_search` fills it.
        """
        raise NotImplementedError

    def encode_pairs(self, sentences: PackedParses, memory: PyTree) -> PyTree:
        """Add the tables that have an axis of sentences to the memory. `sentences` may be a slice of the batch."""
        return memory

    def move_features(self, sentences: PackedParses, move: Move) -> list[Category]:
        """Compute the categorical features of each move."""
        raise NotImplementedError

    def find_move_features(self, sentences: PackedParses, memory: PyTree, move: Move) -> list[Category]:
        """Return `move_features`, from the memory's table of them if it has one."""
        features = self.move_features(sentences, move)  # With a table, only their sizes are used.
        if memory.moves is None:
            return features
        rows = sentences.longest + 1
        index = (move.sentence * rows + move.source + 1) * rows + move.target + 1
        return [Category(gather(table, index), size) for table, (_, size) in zip(memory.moves, features, strict=True)]

    def prepare_search(self, sentences: PackedParses, memory: PyTree) -> PyTree:
        """Complete the memory, and tabulate the features of all moves, because a beam scores most moves many times."""
        sentence, source, target = jnp.indices((len(sentences.length), *[sentences.longest + 1] * 2), jnp.int32, True)
        features = self.move_features(sentences, Move(sentence, source - 1, target - 1))
        shape = jnp.broadcast_shapes(sentence.shape, source.shape, target.shape)
        moves = [jnp.broadcast_to(feature.value, shape).ravel() for feature in features]
        return self.encode_pairs(sentences, memory)._replace(moves=moves)

    def read(self, sentences: PackedParses, memory: PyTree, move: Move) -> Float[Array, "... input"]:
        """Return the recurrence's input after `move`, whose target is the word just emitted."""
        raise NotImplementedError

    def query(self, sentences: PackedParses, memory: PyTree, prefix: Prefix, state: Array) -> PyTree:
        """Return what `score` needs to know of each prefix, given the recurrence's state after it."""
        return state

    def score(self, sentences: PackedParses, memory: PyTree, prefix: Prefix, query: PyTree, choice: Choice) -> Array:
        """Return the logit of each choice."""
        raise NotImplementedError

    def __call__(self, sentences: PackedParses, orders: Int[Array, "*shape words"]) -> Float[Array, "*shape words"]:
        """Score known orders by teacher forcing.

        Args:
            sentences: The parses, as `Reorderer.pack` returns them.
            orders: One order for each sentence, as `pack_orders` returns them, or several, as a beam search does.

        Returns:
            The log-probability of each step of each order, and zero past a sentence's end.

        Example:
            >>> from drnn_jax import Parse, load
            >>> reorderer = load("reorderer")
            >>> sentences = reorderer.pack([Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])])
            >>> steps = jax.jit(reorderer.module.apply)(reorderer.params, sentences, jnp.array([[[0, 1], [1, 0]]]))
            >>> round(float(jnp.exp(steps.sum(-1)).sum()), 3)
            1.0
        """
        sentences, orders = jax.tree.map(jnp.asarray, (sentences, orders))
        memory = self.encode_pairs(sentences, self.encode(sentences))
        if orders.ndim == 2:
            return self._teacher_force(sentences, memory, orders)
        each = nn.vmap(
            lambda model, lane: model._teacher_force(sentences, memory, lane),
            variable_axes={"params": None},
            split_rngs={"params": False, "dropout": False},
            in_axes=1,
            out_axes=1,
        )
        return each(self, orders)

    def _teacher_force(self, sentences: PackedParses, memory: PyTree, orders: Int[Array, "sentences words"]) -> Array:
        prefix = Prefix.each_of(orders, sentences.mask)

        # A sentence's row t runs step t. The last row has no step left, and nothing reads it.
        at = (sentences.sentence, jnp.minimum(sentences.position + 1, sentences.longest - 1))
        inputs = self.read(sentences, memory, Move(jnp.asarray(at[0]), prefix.second_last[at], prefix.last[at]))
        steps = sentences.row(jnp.arange(len(orders))[:, None], jnp.arange(sentences.longest)[None] - 1)
        state = self.recurrent(sentences.forward, inputs, steps)

        # Only the words that remain are scored, which on typical text is an eighth of the padded square.
        sentence, step, later = sentences.choices
        word = orders[sentence, later]
        choice = Choice(sentence, jnp.minimum(step, sentences.longest - 1), word)
        logits = self.score(sentences, memory, prefix, self.query(sentences, memory, prefix, state), choice)
        square = jnp.zeros(prefix.remaining.shape, jnp.float32)
        square = square.at[sentence, step, word].add(logits.astype(jnp.float32), mode="drop")
        log_probabilities = permutation_log_softmax(square, prefix.remaining)
        return jnp.where(sentences.mask, jnp.take_along_axis(log_probabilities, orders[..., None], -1)[..., 0], 0)

    @nn.nowrap
    def scorer(self, params: PyTree, sentences: PackedParses) -> Scorer:
        """Bind this model to a batch, for any of the searches. This works under `jit`.

        Args:
            params: The model's parameters.
            sentences: The parses, as `Reorderer.pack` returns them.

        Returns:
            The argument of `greedy_orders`, `sample_orders` and `beam_orders`.

        Example:
            >>> from drnn_jax import Parse, greedy_orders, load
            >>> reorderer = load("reorderer")
            >>> sentences = reorderer.pack([Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])])
            >>> jax.jit(lambda: greedy_orders(reorderer.module.scorer(reorderer.params, sentences)))().order.tolist()
            [[0, 1]]
        """
        params, sentences = jax.tree.map(jnp.asarray, (params, sentences))
        memory = self.bind(params).encode_pairs(sentences, self.bind(params).encode(sentences))
        tuning = self.tuning or select_tuning()

        def step(state: Array, prefix: Prefix) -> tuple[Array, Array]:
            state, query = self.bind(params).advance(sentences, memory, state, prefix)
            score = partial(self.apply, params, sentences, memory, prefix, query, method="score")
            return state, _score_remaining(score, prefix.remaining, tuning)

        return Scorer(step, sentences.mask, self.first_state(params, sentences))

    @nn.nowrap
    def first_state(self, params: PyTree, sentences: PackedParses) -> Float[Array, "sentences state"]:
        """Return the recurrence's state before any word has been emitted."""
        return jnp.zeros((len(sentences.length), self.config.state_size), jax.tree.leaves(params)[0].dtype)

    def advance(self, sentences: PackedParses, memory: PyTree, state: Array, prefix: Prefix) -> tuple[Array, PyTree]:
        """Read the last word of each prefix, and return the new state and the query."""
        inputs = self.read(sentences, memory, Move(jnp.arange(len(state))[:, None], prefix.second_last, prefix.last))
        state = self.recurrent.step(lax.collapse(state, 0, 2), lax.collapse(inputs, 0, 2)).reshape(state.shape)
        return state, self.query(sentences, memory, prefix, state)


def _score_remaining(
    score: Callable[[Choice], PyTree], remaining: Bool[Array, "sentences lanes words"], tuning: Tuning
) -> Float[Array, "sentences lanes words"]:
    """Score the words that remain. A CPU scores them in blocks, so that a step costs less when fewer remain."""

    def score_block(words: Array) -> Array:
        return score(Choice.each_of(words)).reshape(words.shape).astype(jnp.float32)

    sentence, lane, word = jnp.indices(remaining.shape, jnp.int32, sparse=True)
    if not tuning.skip_padding:
        return score_block(jnp.broadcast_to(word, remaining.shape))

    # List each lane's remaining words from the first block on. An emitted word shares the next word's place.
    blocks = -(-remaining.shape[-1] // _BLOCK)
    rank = count_before(remaining)
    place = (rank // _BLOCK, sentence, lane, rank % _BLOCK)
    listed = jnp.zeros((blocks, *remaining.shape[:2], _BLOCK), jnp.int32)
    listed = listed.at[place].max(jnp.where(remaining, word, 0))

    def score_if_needed(block: tuple[Array, Array]) -> Array:
        is_needed, words = block
        return lax.cond(is_needed, score_block, lambda words: jnp.zeros(words.shape, jnp.float32), words)

    is_needed = _BLOCK * jnp.arange(blocks) < jnp.max(rank + remaining)
    return lax.map(score_if_needed, (is_needed, listed))[place]
