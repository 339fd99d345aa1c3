"""The permutation softmax: a distribution over the orders of a sentence, from any function that scores its words."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.nn.arrays import FORBIDDEN

NO_WORD = -1
"""The last word emitted, before any has been."""


class Prefix(NamedTuple):
    """Unfinished orders. Each sentence has several lanes, such as a beam's hypotheses or the steps of a known order.

    Attributes:
        last: The position of the last word emitted, or -1 if there is none.
        second_last: The position of the word emitted before it, or -1.
        remaining: Which words have not been emitted.

    Example:
        >>> Prefix.empty(jnp.ones((1, 3), bool)).then(jnp.array([[2]])).last.tolist()
        [[2]]
    """

    last: Int[Array, "sentences lanes"]
    second_last: Int[Array, "sentences lanes"]
    remaining: Bool[Array, "sentences lanes words"]

    @classmethod
    def empty(cls, mask: Bool[Array, "sentences words"], lanes: int = 1) -> "Prefix":
        """Start orders in which nothing has been emitted.

        Args:
            mask: Which positions hold a word.
            lanes: The number of lanes for each sentence.

        Returns:
            Prefixes in which every word remains.

        Example:
            >>> Prefix.empty(jnp.array([[True, False]]), lanes=2).remaining.tolist()
            [[[True, False], [True, False]]]
        """
        nothing = jnp.full((len(mask), lanes), NO_WORD, jnp.int32)
        return cls(nothing, nothing, jnp.repeat(mask[:, None], lanes, axis=1))

    @classmethod
    def each_of(cls, orders: Int[Array, "sentences words"], mask: Bool[Array, "sentences words"]) -> "Prefix":
        """Return every prefix of each order. Lane t holds the first t words."""
        step = jnp.arange(orders.shape[1], dtype=orders.dtype)
        emitted_at = jnp.zeros_like(orders).at[jnp.arange(len(orders))[:, None], orders].max(step[None] * mask)
        earlier = jnp.pad(orders, ((0, 0), (2, 0)), constant_values=NO_WORD)
        return cls(earlier[:, 1:-1], earlier[:, :-2], mask[:, None] & (emitted_at[:, None] >= step[None, :, None]))

    def then(self, word: Int[Array, "sentences lanes"]) -> "Prefix":
        """Emit one more word in each lane.

        Args:
            word: The position to emit in each lane.

        Returns:
            The longer prefixes.

        Example:
            >>> Prefix.empty(jnp.ones((1, 3), bool)).then(jnp.array([[1]])).remaining.tolist()
            [[[True, False, True]]]
        """
        others = jnp.arange(self.remaining.shape[-1])[None, None] != word[..., None]
        return Prefix(word, self.last, self.remaining & others)


class Scorer(NamedTuple):
    """A model that is bound to a batch of sentences. It is all that a search needs.

    Attributes:
        step: `step(state, prefix)` reads the prefix's last word, and returns the new state and a logit for every word.
        mask: Which positions hold a word. Padding comes last.
        state: The first state. Its arrays have a row for each sentence, and `step` gets them with an axis of lanes
            after that one.

    Example:
        >>> from drnn_jax import greedy_orders
        >>> def rightmost_first(state, prefix):
        ...     return state, jnp.broadcast_to(jnp.arange(3.0), prefix.remaining.shape)
        >>> greedy_orders(Scorer(rightmost_first, mask=jnp.ones((1, 3), bool))).order.tolist()
        [[2, 1, 0]]
    """

    step: Callable[[PyTree, Prefix], tuple[PyTree, Float[Array, "sentences lanes words"]]]
    mask: Bool[Array, "sentences words"]
    state: PyTree = None


def permutation_log_softmax(
    logits: Float[Array, "*lanes words"], remaining: Bool[Array, "*lanes words"]
) -> Float[Array, "*lanes words"]:
    """Apply equation 1's softmax, which runs over the remaining words alone.

    Args:
        logits: A score for every word.
        remaining: Which words have not been emitted.

    Returns:
        The log-probability of emitting each word next, in float32.

    Example:
        >>> jnp.exp(permutation_log_softmax(jnp.zeros(3), jnp.array([True, False, True]))).round(2).tolist()
        [0.5, 0.0, 0.5]
    """
    # A word that the scorer forbids with -inf must still beat one that is already emitted.
    logits = jnp.maximum(logits.astype(jnp.float32), FORBIDDEN / 1000)
    return jax.nn.log_softmax(jnp.where(remaining, logits, FORBIDDEN))
