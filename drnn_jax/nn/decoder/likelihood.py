"""What teacher forcing returns."""

from flax import struct
from jaxtyping import Array, Float


class Likelihood(struct.PyTreeNode):
    """The log-probabilities of a forest under teacher forcing, and its nodes' states. Padding has log-probability 0.

    Attributes:
        tree: Each tree's log-probability, which is the sum of its nodes' two terms.
        label: The log-probability of each node's label.
        topology: The log-probability of each node's bits.
        uniform: Each node's mean log-probability over all labels and positions, for label smoothing.
        ancestral: Each node's state from equation 1.
        fraternal: Each node's state from equation 2.
        predictive: Each node's state from equation 3.
        output: What each node's label is predicted from: `predictive` after attention and dropout.
        tagging: For a model with a tagging loss, the log-probability of all the batch's tags.

    Example:
        >>> import jax
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> pairs = [("a b", parse_tree("(f a b)"))]
        >>> codec = TreeCodec.fit(pairs)
        >>> terms, _ = jax.eval_shape(codec.model().init_with_output, jax.random.key(0), *codec.pack(pairs))
        >>> terms.tree.shape, terms.label.shape, terms.predictive.shape
        ((1,), (3,), (3, 128))
    """

    tree: Float[Array, "trees"]
    label: Float[Array, "nodes"]
    topology: Float[Array, "nodes"]
    uniform: Float[Array, "nodes"]
    ancestral: Float[Array, "nodes state"]
    fraternal: Float[Array, "nodes state"]
    predictive: Float[Array, "nodes state"]
    output: Float[Array, "nodes state"]
    tagging: Float[Array, ""] | None = None
