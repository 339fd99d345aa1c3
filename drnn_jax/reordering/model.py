"""What all reordering models share: a recurrence over the emitted words, and a softmax over those that remain."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.reordering.sentences import Sentences
from drnn_jax.reordering.softmax import Prefix, Scorer, permutation_log_softmax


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

    A model defines `recurrent`, `encode`, `read` and `score`. Teacher forcing and search both run on those.
    """

    config: ReorderConfig
    features: int  # how many word features, tags and relations there are
    tags: int
    relations: int

    def encode(self, sentences: Sentences) -> PyTree:
        """The memory: all that can be computed before any word is emitted."""
        raise NotImplementedError

    def read(self, sentences: Sentences, memory: PyTree, move: Move) -> Float[Array, "... input"]:
        """The recurrence's input after `move`, whose target is the word just emitted."""
        raise NotImplementedError

    def score(
        self,
        sentences: Sentences,
        memory: PyTree,
        prefix: Prefix,
        state: Float[Array, "sentences lanes state"],
        choice: Choice,
    ) -> Float[Array, "..."]:
        """The logit of each choice."""
        raise NotImplementedError

    def __call__(self, sentences: Sentences, orders: Int[Array, "sentences words"]) -> Float[Array, "sentences words"]:
        """The log-probability of each step of `orders`, and zero past a sentence's end."""
        sentences, orders = jax.tree.map(jnp.asarray, (sentences, orders))
        memory, prefix = self.encode(sentences), Prefix.each_of(orders, sentences.mask)

        # A sentence's row t runs step t. The last row has no step left, and nothing reads it.
        at = sentences.sentence, jnp.minimum(sentences.position + 1, sentences.longest - 1)
        inputs = self.read(sentences, memory, Move(sentences.sentence, prefix.second_last[at], prefix.last[at]))
        steps = sentences.row(jnp.arange(len(orders))[:, None], jnp.arange(sentences.longest)[None] - 1)
        state = self.recurrent(sentences.forward, inputs, steps)

        # Only the words that remain are scored, which is a seventh of the padded square on typical text.
        sentence, step, later = sentences.choices
        word = orders[sentence, later]
        logits = self.score(
            sentences, memory, prefix, state, Choice(sentence, jnp.minimum(step, sentences.longest - 1), word)
        )
        square = jnp.zeros(prefix.remaining.shape, logits.dtype).at[sentence, step, word].add(logits, mode="drop")
        log_probabilities = permutation_log_softmax(square, prefix.remaining)
        return jnp.where(sentences.mask, jnp.take_along_axis(log_probabilities, orders[..., None], -1)[..., 0], 0)

    def step(self, sentences: Sentences, memory: PyTree, state: Array, prefix: Prefix) -> tuple[Array, Array]:
        """Read each prefix's last word, and give the new state and every word's logit."""
        sentence, lane, word = jnp.indices(prefix.remaining.shape, sparse=True)
        inputs = self.read(sentences, memory, Move(sentence[..., 0], prefix.second_last, prefix.last))
        state = self.recurrent.step(jax.lax.collapse(state, 0, 2), jax.lax.collapse(inputs, 0, 2)).reshape(state.shape)
        return state, self.score(sentences, memory, prefix, state, Choice(sentence, lane, word))

    @nn.nowrap
    def scorer(self, params: PyTree, sentences: Sentences) -> Scorer:
        """This model on `sentences`, for any of the searches."""
        params, sentences = jax.tree.map(jnp.asarray, (params, sentences))
        memory = self.apply(params, sentences, method="encode")
        zeros = jnp.zeros((len(sentences.length), self.config.state), jax.tree.leaves(params)[0].dtype)
        return Scorer(
            lambda *lanes: self.apply(params, sentences, memory, *lanes, method="step"), sentences.mask, zeros
        )
