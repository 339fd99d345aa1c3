"""The Tree-LSTM of Tai, Socher and Manning (2015) as a Flax module, on vectors that the caller supplies."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.precision import UNIFORM, at_least_float32
from drnn_jax.nn.recurrence.tree_passes import Structure
from drnn_jax.nn.recurrence.tree_scan import Operands, plain_tree_scan, tree_scan
from drnn_jax.nn.sharding import Layer


class TreeLSTM(Layer):
    """Computes a state for each node from its input and its children's states. It computes in its parameters' dtype.

    With x a node's input, and h_k and c_k the output and the memory of its child of rank k:

        i, o, u = sigmoid, sigmoid, tanh of (W x + b + sum_k U[k mod ranks] s_k h_k)
        f_k     = sigmoid(W_f[k mod ranks] x + b_f[k mod ranks] + U_f s_k h_k)
        c       = i u + sum_k f_k c_k
        h       = o tanh(c)

    The signs s_k are ones for the first `ranks` children, and a fixed random pattern for each later `ranks` of them.
    The child-sum Tree-LSTM is the case with one set of weights and no signs.
    """

    features: int
    ordered: bool = True  # False gives the child-sum Tree-LSTM
    ranks: int = 2  # the ranks that have weights of their own, if the model is ordered
    inner_inputs: bool = True  # False reads only the leaves' inputs, as if those of the other nodes were zeros
    autodiff: bool = False  # let JAX differentiate the scan by its own rules, which is slower but supports `jvp`
    tuning: Tuning | None = None

    @nn.compact
    def __call__(self, structure: Structure, inputs: Float[Array, "nodes input"]) -> Float[Array, "nodes features"]:
        """Return each node's output h, and zeros for padding. The inputs of padding nodes are ignored."""
        features = self.features
        places = self.ranks if self.ordered else 1
        width = inputs.shape[1]
        zeros = nn.initializers.zeros
        kernel = self.param("input", UNIFORM, (width, 3 * features), jnp.float32)
        inner_kernel = self.param("children", UNIFORM, (places * features, 3 * features), jnp.float32)
        forget_kernel = self.param("forget_child", UNIFORM, (features, features), jnp.float32)
        bias = at_least_float32(self.param("bias", zeros, (1, 3 * features), jnp.float32))
        forget_offset = at_least_float32(self.param("forget_bias", zeros, (1, places * features), jnp.float32))

        # The inner nodes' terms in x need no child, so they are products before the loop.
        inputs = jnp.where(structure.is_real[:, None], inputs, 0).astype(kernel.dtype)
        inner_offset = bias
        if self.inner_inputs:
            inner = gather(inputs, structure.schedule.row)
            inner_offset += inner @ kernel
            forget_offset += inner @ self.param("forget_input", UNIFORM, (width, places * features), jnp.float32)
        forget_offset = forget_offset.reshape(-1, places, features)
        operands = Operands(inputs, kernel, bias, inner_kernel, inner_offset, forget_kernel, forget_offset)
        # XLA drops these copies. Without them, `custom_vjp` rejects NumPy arrays that `vmap` maps over inside `jit`.
        structure, operands = jax.tree.map(jnp.copy, (structure, operands))
        if self.autodiff:
            return plain_tree_scan(self.ordered, structure, operands)
        return tree_scan(self.ordered, (self.tuning or select_tuning()).skip_padding, structure, operands)
