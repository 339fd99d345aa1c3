"""Equation 2 for every fragment of a sentence at once, in O(L²) steps where the published method takes O(L³)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.reordering.layers import WordEmbeddings
from drnn_jax.nn.reordering.model import Move
from drnn_jax.nn.reordering.packing import PackedParses


class FragmentTable(nn.Module):
    """Computes the inner recurrence's last state on the path from each word to each other, including its `EMIT`.

    A path extends a shorter one by one action, so each costs one step. That holds because every fragment starts
    from zeros, and because an action's features are its word's, whatever has been emitted.
    """

    features: int
    width: int
    dropout: float
    tuning: Tuning | None

    @nn.compact
    def __call__(self, sentences: PackedParses) -> Float[Array, "paths width"]:
        assert sentences.fragments is not None, "these sentences were packed for another model"
        _, target, action, schedule = sentences.fragments
        words = WordEmbeddings(self.features, 3 * self.width, self.dropout, name="actions")(sentences)
        emit = words[:, : self.width]
        up_or_down = words[:, self.width :].reshape(-1, self.width)
        recurrent = Recurrent("elman", self.width, tuning=self.tuning, name="recurrent")
        arrived = recurrent(schedule, up_or_down, jnp.arange(len(action)), lookup=action)
        return recurrent.step(arrived, gather(emit, target))


def find_fragment(sentences: PackedParses, table: Array | None, move: Move) -> Float[Array, "... width"]:
    """Return the table's entry for each move."""
    assert sentences.fragments is not None and table is not None
    rows = sentences.length[move.sentence] + 1
    path = sentences.fragments.start[move.sentence] + (move.source + 1) * rows + move.target + 1
    return gather(table, path)
