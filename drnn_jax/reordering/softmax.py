"""The permutation softmax: a distribution over the orders of a sentence, from any function that scores its words."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.arrays import FORBIDDEN

NO_WORD = -1
"""The last word emitted, before any has been."""


class Prefix(NamedTuple):
    """Orders in the making. Each sentence has some lanes: a beam's hypotheses, or the steps of one known order."""

    last: Int[Array, "sentences lanes"]
    second_last: Int[Array, "sentences lanes"]
    remaining: Bool[Array, "sentences lanes words"]  # the words not yet emitted

    @classmethod
    def empty(cls, mask: Bool[Array, "sentences words"], lanes: int = 1) -> "Prefix":
        """Nothing emitted yet, of the words in `mask`."""
        nothing = jnp.full((len(mask), lanes), NO_WORD, jnp.int32)
        return cls(nothing, nothing, jnp.repeat(mask[:, None], lanes, axis=1))

    @classmethod
    def each_of(cls, orders: Int[Array, "sentences words"], mask: Bool[Array, "sentences words"]) -> "Prefix":
        """Lane t holds the first t words of each order."""
        step = jnp.arange(orders.shape[1])
        emitted_at = jnp.zeros_like(orders).at[jnp.arange(len(orders))[:, None], orders].max(step[None] * mask)
        earlier = jnp.pad(orders, ((0, 0), (2, 0)), constant_values=NO_WORD)
        return cls(earlier[:, 1:-1], earlier[:, :-2], mask[:, None] & (emitted_at[:, None] >= step[None, :, None]))

    def then(self, word: Int[Array, "sentences lanes"]) -> "Prefix":
        """The prefixes with one more word."""
        others = jnp.arange(self.remaining.shape[-1])[None, None] != word[..., None]
        return Prefix(word, self.last, self.remaining & others)


class Scorer(NamedTuple):
    """All that search needs of a model, bound to a batch of sentences."""

    step: Callable[[PyTree, Prefix], tuple[PyTree, Float[Array, "sentences lanes words"]]]
    """`step(state, prefix)` reads the prefix's last word, and gives the new state and a logit for every word."""

    mask: Bool[Array, "sentences words"]
    """Which positions hold a word. Padding comes last."""

    state: PyTree = None
    """The first state. Its arrays have a row for each sentence; `step` gets them with an axis of lanes after it."""


def permutation_log_softmax(
    logits: Float[Array, "*lanes words"], remaining: Bool[Array, "*lanes words"]
) -> Float[Array, "*lanes words"]:
    """The log-probability of emitting each word next: equation 1's softmax, over the `remaining` words alone.

    >>> jnp.exp(permutation_log_softmax(jnp.zeros(3), jnp.array([True, False, True]))).round(2).tolist()
    [0.5, 0.0, 0.5]
    """
    # A word that the scorer forbids with -inf must still beat one that is already emitted.
    logits = jnp.maximum(logits.astype(jnp.float32), FORBIDDEN / 1000)
    return jax.nn.log_softmax(jnp.where(remaining, logits, FORBIDDEN))
