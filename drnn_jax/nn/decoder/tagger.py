"""Tag each token of the sentence, beside the decoder and for its benefit."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.nn.arrays import gather
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.precision import Dense, at_least_float32


class Tagger(nn.Module):
    """A linear tagger on the encoder's states, whose beliefs are added to the memory that the decoder attends to."""

    tags: int

    @nn.compact
    def __call__(self, encoding: Encoding) -> tuple[Encoding, Float[Array, "sentences length tags"]]:
        """Return the encoding with the tags in its memory, and the log-probability of each position's tags."""
        states, row = encoding.rows()
        log_probabilities = jax.nn.log_softmax(at_least_float32(Dense(self.tags, name="to_tags")(states)))
        beliefs = jax.lax.stop_gradient(jnp.exp(log_probabilities)).astype(states.dtype)
        memory = states + Dense(states.shape[1], use_bias=False, name="from_tags")(beliefs)
        return encoding.replace(memory=memory, row=row), gather(log_probabilities, row)
