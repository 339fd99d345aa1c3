"""The default sentence encoder: an LSTM or GRU over word vectors."""

import flax.linen as nn
import jax.numpy as jnp

from drnn_jax.arrays import gather
from drnn_jax.recurrence.dropout import Dropout
from drnn_jax.recurrence.recurrent import Recurrent
from drnn_jax.text.encoding import EncoderConfig, Encoding
from drnn_jax.text.sentences import Sentences
from drnn_jax.text.vocabulary import UNKNOWN


class Encoder(nn.Module):
    """Reads the sentence in one or both directions. The summary is the last state of each direction."""

    config: EncoderConfig

    @nn.compact
    def __call__(self, sentences: Sentences) -> Encoding:
        config, dropout = self.config, Dropout(self.config.dropout)
        is_known = Dropout(config.word_dropout).keep(sentences.dropout_id, 1)[:, 0] | ~sentences.rare
        word = jnp.where(is_known, sentences.word, UNKNOWN)
        table = self.param("word_vectors", nn.initializers.normal(0.3), (config.words, config.word_size), jnp.float32)
        # Without dropout, equal words have equal inputs, so the recurrence can project the table instead of the tokens.
        inputs, lookup = (dropout(gather(table, word), sentences.dropout_id), None) if dropout.active else (table, word)

        token = jnp.asarray(sentences.token)
        directions = {"forward": (sentences.forward, token.max(axis=1))}
        if config.bidirectional:
            directions["backward"] = sentences.backward, token[:, 0]
        width, states, summaries = config.state_size // len(directions), [], []
        for name, (schedule, last_token) in directions.items():
            recurrent = Recurrent(config.cell, width, config.layers, config.autodiff, config.tuning, name=name)
            outputs = recurrent(schedule, inputs, jnp.concatenate([jnp.arange(len(word)), last_token]), lookup=lookup)
            states.append(outputs[: len(word)])
            summaries.append(outputs[len(word) :])
        memory = dropout(jnp.hstack(states), sentences.dropout_id)
        return Encoding.of(sentences.replace(word=word), jnp.hstack(summaries), memory)
