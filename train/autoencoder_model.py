"""An autoencoder of trees, plain or variational: a `TreeEncoder`, one vector, and a `DRNN` with no attention."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import drnn_jax as drnn


def decoder_config(width: int) -> drnn.TreeConfig:
    """Describe a decoder that sees nothing of its input but the code."""
    return drnn.TreeConfig(state_size=width, label_size=16, attention=False, copy=False, lexicon=False, dropout=0.0)


class Autoencoder(nn.Module):
    """Turns a tree into a code and back. With `latent`, it is variational, and the code has that width."""

    labels: int
    config: drnn.TreeConfig
    latent: int | None = None

    def setup(self) -> None:
        self.encoder = drnn.TreeEncoder(self.labels, self.config.state_size, self.config.label_size)
        self.decoder = drnn.DRNN(self.labels, config=self.config)
        if self.latent:
            self.posterior = nn.Dense(2 * self.latent)

    def __call__(self, forest: drnn.Forest, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return each tree's log-probability given a draw of its code, and the code's KL divergence."""
        code, log_variance = self.encode(forest)
        divergence = jnp.zeros(len(code))
        if log_variance is not None:
            divergence = (code**2 + jnp.exp(log_variance) - log_variance - 1).sum(1) / 2 * (forest.roots() >= 0)
            code += jnp.exp(log_variance / 2) * jax.random.normal(key, code.shape)
        return self.decoder(drnn.Encoding(code), forest).tree, divergence

    def encode(self, forest: drnn.Forest) -> tuple[jax.Array, jax.Array | None]:
        """Return the mean of each tree's code, and the logarithm of its variance if it has one."""
        summary = jnp.asarray(self.encoder(forest).summary)
        if not self.latent:
            return summary, None
        mean, log_variance = jnp.hsplit(self.posterior(summary), 2)
        return mean, log_variance

    @nn.nowrap
    def stepper(self, params: Any, codes: jax.Array) -> Any:
        """Bind the decoder to some codes, for a search."""
        decoder = drnn.DRNN(self.labels, config=self.config, parent=None)
        return decoder.stepper({"params": params["params"]["decoder"]}, drnn.Encoding(codes))
