"""The context model's encoder, which describes each word in its sentence and in its tree."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.arrays import gather
from drnn_jax.hardware import Tuning
from drnn_jax.precision import Dense, at_least_float32
from drnn_jax.recurrence.dropout import Dropout
from drnn_jax.recurrence.recurrent import Recurrent
from drnn_jax.reordering.layers import WordEmbeddings
from drnn_jax.reordering.sentences import Sentences


class Encoder(nn.Module):
    """Residual layers, each a BiGRU and then one round of messages between heads and their dependents."""

    features: int
    width: int  # of one direction
    layers: int
    dropout: float
    tuning: Tuning | None

    @nn.compact
    def __call__(self, sentences: Sentences) -> Float[Array, "rows 2*width"]:
        dropout_id, drop = sentences.dropout_id, Dropout(self.dropout)
        words = WordEmbeddings(self.features, self.width, self.dropout)(sentences)
        words = nn.LayerNorm()(Dense(2 * self.width)(words))
        for _ in range(self.layers):
            words += self._along_sentence(sentences, drop(words, dropout_id))
            words += self._along_arcs(sentences, drop(words, dropout_id))
            words = nn.LayerNorm()(words)
        return drop(words, dropout_id)

    def _along_sentence(self, sentences: Sentences, words: Array) -> Array:
        assert sentences.backward is not None, "these sentences were packed for another model"
        rows, ways = jnp.arange(len(words)), (sentences.forward, sentences.backward)
        return jnp.hstack([Recurrent("gru", self.width, tuning=self.tuning)(way, words, rows) for way in ways])

    def _along_arcs(self, sentences: Sentences, words: Array) -> Array:
        own, downward, upward = jnp.hsplit(Dense(3 * self.width)(words), 3)
        head = sentences.row(sentences.sentence, sentences.head)
        from_head, to_head = nn.relu(own + gather(downward, head)), nn.relu(upward + gather(own, head))
        from_dependents = jax.ops.segment_sum(
            at_least_float32(jnp.where(sentences.position[:, None] >= 0, to_head, 0)), head, len(own)
        ).astype(own.dtype)
        return Dense(2 * self.width)(jnp.hstack([from_head, from_dependents]))
