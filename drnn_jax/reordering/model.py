"""What all reordering models share: a recurrence over the emitted words, and a softmax over those that remain."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.reordering.layers import count_before
from drnn_jax.reordering.sentences import Sentences
from drnn_jax.reordering.softmax import Prefix, Scorer, permutation_log_softmax

_BLOCK = 4  # candidates that search scores at once in each lane


class Move(NamedTuple):
    """From one position of a sentence to another. The arrays broadcast together."""

    sentence: Int[Array, "..."]
    source: Int[Array, "..."]
    target: Int[Array, "..."]


class Choice(NamedTuple):
    """A word that might extend a lane of a `Prefix`. The arrays broadcast together."""

    sentence: Int[Array, "..."]
    lane: Int[Array, "..."]
    word: Int[Array, "..."]


class ReorderModel(nn.Module):
    """A distribution over the orders of parsed sentences.

    A model defines `recurrent`, `encode`, `read`, `score` and perhaps `query`. Teacher forcing and search both run
    on those, so they cannot disagree.
    """

    config: ReorderConfig
    features: int  # how many word features, tags and relations there are
    tags: int
    relations: int
    tuning: Tuning | None = None

    def encode(self, sentences: Sentences) -> PyTree:
        """The memory: all that can be computed before any word is emitted."""
        raise NotImplementedError

    def read(self, sentences: Sentences, memory: PyTree, move: Move) -> Float[Array, "... input"]:
        """The recurrence's input after `move`, whose target is the word just emitted."""
        raise NotImplementedError

    def query(self, sentences: Sentences, memory: PyTree, prefix: Prefix, state: Array) -> PyTree:
        """What the scorer needs of each prefix, given the recurrence's state after it."""
        return state

    def score(self, sentences: Sentences, memory: PyTree, prefix: Prefix, query: PyTree, choice: Choice) -> Array:
        """The logit of each choice."""
        raise NotImplementedError

    def __call__(self, sentences: Sentences, orders: Int[Array, "*shape words"]) -> Float[Array, "*shape words"]:
        """The log-probability of each step of `orders`, and zero past a sentence's end.

        Each sentence has one order or, as beam search gives them, several.
        """
        sentences, orders = jax.tree.map(jnp.asarray, (sentences, orders))
        memory = self.encode(sentences)
        if orders.ndim == 2:
            return self._force(sentences, memory, orders)
        each = nn.vmap(
            lambda model, lane: model._force(sentences, memory, lane),
            variable_axes={"params": None},
            split_rngs={"params": False, "dropout": False},
            in_axes=1,
            out_axes=1,
        )
        return each(self, orders)

    def _force(self, sentences: Sentences, memory: PyTree, orders: Int[Array, "sentences words"]) -> Array:
        prefix = Prefix.each_of(orders, sentences.mask)

        # A sentence's row t runs step t. The last row has no step left, and nothing reads it.
        at = sentences.sentence, jnp.minimum(sentences.position + 1, sentences.longest - 1)
        inputs = self.read(sentences, memory, Move(jnp.asarray(at[0]), prefix.second_last[at], prefix.last[at]))
        steps = sentences.row(jnp.arange(len(orders))[:, None], jnp.arange(sentences.longest)[None] - 1)
        state = self.recurrent(sentences.forward, inputs, steps)

        # Only the words that remain are scored, which on typical text is an eighth of the padded square.
        sentence, step, later = sentences.choices
        word = orders[sentence, later]
        choice = Choice(sentence, jnp.minimum(step, sentences.longest - 1), word)
        logits = self.score(sentences, memory, prefix, self.query(sentences, memory, prefix, state), choice)
        square = (
            jnp.zeros(prefix.remaining.shape, jnp.float32)
            .at[sentence, step, word]
            .add(logits.astype(jnp.float32), mode="drop")
        )
        log_probabilities = permutation_log_softmax(square, prefix.remaining)
        return jnp.where(sentences.mask, jnp.take_along_axis(log_probabilities, orders[..., None], -1)[..., 0], 0)

    @nn.nowrap
    def scorer(self, params: PyTree, sentences: Sentences) -> Scorer:
        """This model on `sentences`, for any of the searches."""
        params, sentences = jax.tree.map(jnp.asarray, (params, sentences))
        memory = self.apply(params, sentences, method="encode")
        apply: Any = partial(self.apply, params, sentences, memory)

        def step(state: Array, prefix: Prefix) -> tuple[Array, Array]:
            state, query = apply(state, prefix, method="_advance")
            return state, _score_remaining(
                partial(apply, prefix, query, method="score"), prefix.remaining, self.tuning or select_tuning()
            )

        dtype = jax.tree.leaves(params)[0].dtype
        return Scorer(step, sentences.mask, jnp.zeros((len(sentences.length), self.config.state_size), dtype))

    def _advance(self, sentences: Sentences, memory: PyTree, state: Array, prefix: Prefix) -> tuple[Array, PyTree]:
        inputs = self.read(sentences, memory, Move(jnp.arange(len(state))[:, None], prefix.second_last, prefix.last))
        state = self.recurrent.step(lax.collapse(state, 0, 2), lax.collapse(inputs, 0, 2)).reshape(state.shape)
        return state, self.query(sentences, memory, prefix, state)


def _score_remaining(
    score: Callable[[Choice], Array], remaining: Bool[Array, "sentences lanes words"], tuning: Tuning
) -> Float[Array, "sentences lanes words"]:
    """The logits of the words that remain, a block of them at a time, so that a step costs less as they dwindle."""
    sentence, lane, word = jnp.indices(remaining.shape, sparse=True)
    if not tuning.skip_padding:
        every = Choice(*(index.ravel() for index in jnp.broadcast_arrays(sentence, lane, word)))
        return score(every).reshape(remaining.shape).astype(jnp.float32)
    blocks, rank = -(-remaining.shape[-1] // _BLOCK), count_before(remaining)
    place = rank // _BLOCK, sentence, lane, rank % _BLOCK  # an emitted word shares the next remaining word's
    listed = jnp.zeros((blocks, *remaining.shape[:2], _BLOCK), jnp.int32)
    listed = listed.at[place].max(jnp.where(remaining, word, 0))

    def score_block(words: Array) -> Array:
        choice = Choice(*(index.ravel() for index in jnp.broadcast_arrays(sentence, lane, words)))
        return score(choice).reshape(words.shape).astype(jnp.float32)

    def score_if_needed(block: tuple[Array, Array]) -> Array:
        return lax.cond(block[0], score_block, lambda words: jnp.zeros(words.shape, jnp.float32), block[1])

    logits = lax.map(score_if_needed, (_BLOCK * jnp.arange(blocks) < jnp.max(rank + remaining), listed))
    return logits[place]
