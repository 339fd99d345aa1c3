"""The transformer of the BERT family (Devlin et al., 2019) over packed subwords, and the word states made from it."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.subwords import PADDING
from drnn_jax.nn.arrays import FORBIDDEN, gather
from drnn_jax.nn.precision import Dense, at_least_float32
from drnn_jax.nn.pretrained.subwords import Subwords, embed
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.sharding import Layer


def _gelu(values: Array) -> Array:
    # `jax.nn.gelu` calls erfc, which is far slower than erf on a CPU.
    return 0.5 * values * (1 + jax.lax.erf(values * 0.5**0.5))


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"gelu": _gelu, "gelu_tanh": jax.nn.gelu, "relu": jax.nn.relu}
_LayerNorm = partial(nn.LayerNorm, use_fast_variance=False)  # Some of these models have features with a huge mean.


class PretrainedEncoder(Layer):
    """Gives each word a state: a learned mix of all the layers, averaged over the word's subwords and normalised.

    The parameters are `embeddings`, which are frozen, `transformer`, which is fine-tuned, and `mix` and `norm`, which
    are new. `Pretrained.params` has their starting values, so `init` is needed only for their shapes.

    Attributes:
        architecture: The transformer's sizes.
        dropout: The share of the transformer's features to drop, when it is applied with `rngs={"dropout": key}`.
    """

    architecture: Architecture
    dropout: float = 0.1

    def setup(self) -> None:
        self.embeddings = _Embeddings(self.architecture)
        self.transformer = _Transformer(self.architecture, self.dropout)
        self.mix = self.param("mix", nn.initializers.zeros, (self.architecture.layers + 1,), jnp.float32)
        self.norm = _LayerNorm()

    def __call__(self, subwords: Subwords) -> Float[Array, "words width"]:
        layers = self.hidden_states(subwords)
        shares = jax.nn.softmax(at_least_float32(self.mix))
        mixed = sum(share * at_least_float32(layer) for share, layer in zip(shares, layers, strict=True))
        return self.norm(_word_means(jnp.asarray(mixed), subwords)).astype(layers[0].dtype)

    def hidden_states(self, subwords: Subwords) -> list[Float[Array, "subwords width"]]:
        """Return the transformer's input, and then the output of each of its layers."""
        vectors = self.embeddings(subwords) if subwords.vectors is None else subwords.vectors
        return self.transformer(jnp.asarray(vectors, self.mix.dtype), subwords)


class _Embeddings(Layer):
    architecture: Architecture

    @nn.compact
    def __call__(self, subwords: Subwords) -> Float[Array, "subwords width"]:
        sizes = self.architecture
        tables = {
            name: jnp.asarray(self.param(name, nn.initializers.normal(0.02), (rows, sizes.width), jnp.float32))
            for name, rows in (("subwords", sizes.vocabulary_size), ("positions", sizes.positions))
        }
        return jnp.asarray(embed(jax.lax.stop_gradient(tables), subwords.token, subwords.position))


class _Transformer(nn.Module):
    architecture: Architecture
    dropout: float

    @nn.compact
    def __call__(self, rows: Float[Array, "subwords width"], subwords: Subwords) -> list[Array]:
        rows = _LayerNorm(self.architecture.epsilon, name="input_norm")(rows)
        states = [Dropout(self.dropout)(rows, subwords.dropout_id)]
        for index in range(self.architecture.layers):
            states.append(_Layer(self.architecture, self.dropout, name=f"layer_{index}")(states[-1], subwords))
        return states


class _Layer(nn.Module):
    architecture: Architecture
    dropout: float

    @nn.compact
    def __call__(self, rows: Float[Array, "subwords width"], subwords: Subwords) -> Float[Array, "subwords width"]:
        sizes = self.architecture
        dropout = partial(Dropout(self.dropout), dropout_id=subwords.dropout_id)
        attended = _attend(Dense(3 * sizes.width, name="query_key_value")(rows), subwords, sizes.heads)
        rows += dropout(Dense(sizes.width, name="attention_output")(attended))
        rows = _LayerNorm(sizes.epsilon, name="attention_norm")(rows)
        inner = _ACTIVATIONS[sizes.activation](Dense(sizes.feed_forward_width, name="expand")(rows))
        rows += dropout(Dense(sizes.width, name="contract")(inner))
        return _LayerNorm(sizes.epsilon, name="output_norm")(rows)


def _attend(projected: Float[Array, "subwords _"], subwords: Subwords, heads: int) -> Float[Array, "subwords width"]:
    """Let each subword attend to its own window. Only this function lays the subwords out one window to a row."""
    index = jnp.asarray(subwords.window_subwords)
    query, key, value = gather(projected, index).reshape(*index.shape, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = at_least_float32(jnp.einsum("whqd,whkd->whqk", query, key)) * query.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(index[:, None, None] == PADDING, FORBIDDEN, scores))
    attended = jnp.einsum("whqk,whkd->wqhd", shares.astype(value.dtype), value)
    return gather(attended.reshape(index.size, -1), subwords.cell)


def _word_means(rows: Float[Array, "subwords width"], subwords: Subwords) -> Float[Array, "words width"]:
    """Return the mean of each word's subwords, or the subword that it borrows if it has none."""
    add_up = partial(jax.ops.segment_sum, segment_ids=subwords.word, num_segments=len(subwords.borrowed))
    counts = add_up(jnp.ones_like(rows[:, :1]))
    return jnp.where(counts > 0, add_up(rows) / jnp.maximum(counts, 1), gather(rows, subwords.borrowed))
