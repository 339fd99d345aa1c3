"""The context model's encoder, which describes each word in its sentence and in its tree."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.encoding import EncoderConfig, encoder_class
from drnn_jax.nn.precision import Dense, at_least_float32
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.recurrence.recurrent import Recurrent, run_together
from drnn_jax.nn.reordering.layers import WordEmbeddings
from drnn_jax.nn.reordering.packing import PackedParses

_WORD_DROPOUT = 0.5  # How often a sentence encoder sees a word that occurs only once as unknown, in training.


class ParseEncoder(nn.Module):
    """Applies residual layers, each of which is a BiGRU and then one round of messages along the dependency arcs.

    Text has no arcs, so there a feed-forward network takes the place of the messages.
    """

    config: ReorderConfig
    features: int
    vocabulary_size: int
    tuning: Tuning | None
    pretrained: Architecture | None = None

    @property
    def width(self) -> int:
        """The width of one direction of a BiGRU."""
        return self.config.state_size

    @nn.compact
    def __call__(self, sentences: PackedParses) -> Float[Array, "rows width"]:
        dropout = Dropout(self.config.dropout)
        words = WordEmbeddings(self.features, self.width, self.config.dropout)(sentences)
        if self.config.encoder is not None:
            words = jnp.hstack([words, self._encode_text(sentences).astype(words.dtype)])
        words = nn.LayerNorm()(Dense(2 * self.width)(words))
        for _ in range(self.config.layers):
            words += self._along_sentence(sentences, dropout(words, sentences.dropout_id))
            mix = self._feed_forward if self.config.format == "text" else partial(self._along_arcs, sentences)
            words += mix(dropout(words, sentences.dropout_id))
            words = nn.LayerNorm()(words)
        return dropout(words, sentences.dropout_id)

    def _encode_text(self, sentences: PackedParses) -> Float[Array, "rows state"]:
        """Return the sentence encoder's state for each word, and zeros for the virtual roots."""
        assert self.config.encoder and sentences.text is not None, "these sentences were packed for another model"
        config = EncoderConfig(
            words=self.vocabulary_size,
            state_size=2 * self.width,
            word_size=self.width,
            dropout=self.config.dropout,
            word_dropout=_WORD_DROPOUT,
            tuning=self.tuning,
            pretrained=self.pretrained,
        )
        states, row = encoder_class(self.config.encoder)(config, name="text")(sentences.text).rows()
        word_states = gather(states, gather(row, (sentences.sentence, sentences.position)))
        return jnp.where(sentences.position[:, None] >= 0, word_states, 0)

    def _along_sentence(self, sentences: PackedParses, words: Array) -> Array:
        assert sentences.backward is not None, "these sentences were packed for another model"
        directions = [Recurrent("gru", self.width, tuning=self.tuning) for _ in range(2)]
        rows = jnp.arange(len(words))
        return run_together(directions, [sentences.forward, sentences.backward], words, [rows, rows])

    def _feed_forward(self, words: Array) -> Array:
        hidden = nn.relu(Dense(2 * self.width)(words))
        return Dense(2 * self.width)(hidden)

    def _along_arcs(self, sentences: PackedParses, words: Array) -> Array:
        receiver, downward, upward = jnp.hsplit(Dense(3 * self.width)(words), 3)
        head = sentences.row(sentences.sentence, sentences.head)
        from_head = nn.relu(receiver + gather(downward, head))
        to_head = jnp.where(sentences.position[:, None] >= 0, nn.relu(upward + gather(receiver, head)), 0)
        from_dependents = jax.ops.segment_sum(at_least_float32(to_head), head, len(words)).astype(to_head.dtype)
        return Dense(2 * self.width)(jnp.hstack([from_head, from_dependents]))
