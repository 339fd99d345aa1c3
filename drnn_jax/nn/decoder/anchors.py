"""Anchors, which tell a node where in the sentence its parent and its previous sibling came from.

A node's anchor is a distribution over the sentence's positions. It depends on the node's label and not on its state,
so teacher forcing computes all the anchors before either recurrence, and a search still labels many nodes at once.
"""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from drnn_jax.nn.decoder.memory import MemoryView
from drnn_jax.nn.precision import Dense

# Saved models depend on these three constants.
_SPELLING_BONUS = 5.0  # for a position whose word is the label itself
_REACH = 2  # Each position this close to an anchor has a gate of its own.
_GATE_GAIN = 3.0


class Anchors(nn.Module):
    """Finds the anchors of labels, and steers a node's attention by the anchors of its two predecessors."""

    @nn.compact
    def locate(
        self, view: MemoryView, label: Int[Array, "nodes"], vector: Float[Array, "nodes width"], votes: Array | None
    ) -> Float[Array, "nodes length"]:
        """Return the anchor of each label, given its vector and each word's vote for it in the lexicon."""
        scores = view.dot(Dense(view.width, name="to_query")(vector)).astype(jnp.float32) / math.sqrt(view.width)
        if votes is not None:
            scores += votes.astype(jnp.float32)
        if view.has_copy_labels:
            scores += _SPELLING_BONUS * (view.copy_labels == label[:, None])
        return view.softmax(view.mask_scores(scores))

    @nn.compact
    def bias(self, predictive: Float[Array, "nodes state"], anchors: list[Array]) -> Float[Array, "nodes length"] | int:
        """Score each position by whether it lies at, near or after each anchor. The node's state sets the weights."""
        if not anchors:
            return 0
        places = [place for anchor in anchors for place in _places_around(anchor)]
        gates = Dense(len(places), kernel_init=nn.initializers.zeros, name="to_gates")(predictive).astype(jnp.float32)
        return _GATE_GAIN * jnp.asarray(sum(gates[:, index, None] * place for index, place in enumerate(places)))


def _places_around(anchor: Float[Array, "nodes length"]) -> list[Float[Array, "nodes length"]]:
    """Return the anchor shifted by each distance within reach, and then its mass before each position."""
    padded = jnp.pad(anchor, ((0, 0), (_REACH, _REACH)))
    shifted = [padded[:, start : start + anchor.shape[1]] for start in range(2 * _REACH + 1)]
    return [*shifted, jnp.cumsum(anchor, axis=1) - anchor]
