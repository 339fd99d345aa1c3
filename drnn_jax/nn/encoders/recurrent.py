"""The default sentence encoder: an LSTM or GRU over word vectors, or over a pretrained model's states."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.encoding import EncoderConfig, Encoding
from drnn_jax.nn.packing.sentences import Sentences
from drnn_jax.nn.precision import VECTORS
from drnn_jax.nn.pretrained.encoder import PretrainedEncoder
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.recurrence.recurrent import Recurrent, run_together
from drnn_jax.nn.sharding import Layer

_FEATURE_SIZE = 32  # Saved models depend on this.


class Encoder(Layer):
    """Reads the sentence in one or both directions. The summary is the last state of each direction."""

    config: EncoderConfig

    @nn.compact
    def __call__(self, sentences: Sentences) -> Encoding:
        config = self.config
        dropout = Dropout(config.dropout)
        is_known = Dropout(config.word_dropout).keep(sentences.dropout_id, 1)[:, 0] | ~sentences.rare
        word = jnp.where(is_known, sentences.word, UNKNOWN)
        if config.pretrained:
            vectors = self._pretrained_states(sentences)
        else:
            table = self.param("word_vectors", VECTORS, (config.words, config.word_size), jnp.float32)
            vectors = gather(table, word)
        further = self._further_inputs(sentences, vectors)
        # Equal words have equal inputs unless something is added or dropped. The recurrence then projects the table.
        reads_table = not (config.pretrained or further or dropout.active)
        inputs = table if reads_table else dropout(jnp.hstack([vectors, *further]), sentences.dropout_id)

        # Each direction gives its state at every token, and then its state at the token that it reads last.
        token = jnp.asarray(sentences.token)
        names = ["forward", "backward"] if config.bidirectional else ["forward"]
        schedules = [sentences.forward, sentences.backward][: len(names)]
        last_tokens = [token.max(axis=1), token[:, 0]][: len(names)]
        reads = [jnp.concatenate([jnp.arange(len(word)), last_token]) for last_token in last_tokens]
        options = config.cell, config.state_size // len(names), config.layers, config.autodiff, config.tuning
        directions = [Recurrent(*options, name=name) for name in names]
        outputs = run_together(directions, schedules, inputs, reads, lookup=word if reads_table else None)
        states, summary = jnp.split(outputs, [len(word)])
        return Encoding.of(sentences.replace(word=word), summary, dropout(states, sentences.dropout_id))

    def _further_inputs(self, sentences: Sentences, vectors: Float[Array, "tokens _"]) -> list[Array]:
        """Return what the recurrence reads at each token besides its word's vector."""
        return [self._feature_vectors(sentences)] if self.config.features else []

    def _feature_vectors(self, sentences: Sentences) -> Float[Array, "tokens features"]:
        assert sentences.features is not None and sentences.rare_features is not None, "packed for another model"
        keep = Dropout(self.config.word_dropout, name="feature_dropout").keep
        is_known = keep(sentences.dropout_id, sentences.features.shape[1]) | ~sentences.rare_features
        table = self.param("feature_vectors", VECTORS, (self.config.features, _FEATURE_SIZE), jnp.float32)
        return gather(table, jnp.where(is_known, sentences.features, UNKNOWN)).reshape(len(is_known), -1)

    def _pretrained_states(self, sentences: Sentences) -> Float[Array, "tokens width"]:
        assert self.config.pretrained
        if sentences.vectors is None:
            assert sentences.subwords is not None, "packed for another model"
            transformer = PretrainedEncoder(self.config.pretrained, min(self.config.dropout, 0.1), name="pretrained")
            states = transformer(sentences.subwords)
        else:
            states = jnp.asarray(sentences.vectors)
        # The states have a variance of 1, and word vectors start with less.
        scale = self.param("state_scale", nn.initializers.constant(0.5), (1, 1), jnp.float32)
        return (states * scale.astype(jnp.float32)).astype(scale.dtype)
