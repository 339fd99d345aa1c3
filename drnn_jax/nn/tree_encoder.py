"""Encode trees from the leaves up, so that they can be classified, or decoded as if they were sentences."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from drnn_jax.data.topology import NO_LABEL, NO_TREE
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import BatchArray, gather, gather_or_zeros
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.packing.forest import Forest
from drnn_jax.nn.packing.structure import structure_of
from drnn_jax.nn.precision import VECTORS
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.recurrence.tree_lstm import TreeLSTM
from drnn_jax.nn.sharding import Layer


class TreeEncoder(Layer):
    """A bottom-up Tree-LSTM (Tai, Socher and Manning, 2015), for trees of any arity and depth.

    It computes in the dtype of its parameters, and applies dropout if it is given `rngs={"dropout": key}`.

    Args:
        labels: The size of the label vocabulary. With None, the encoder reads only the vectors that it is given.
        state_size: The width of a node's state.
        label_size: The width of a label's vector.
        ordered: Whether the order of a node's children matters. False gives the child-sum Tree-LSTM.
        ranks: How many of a node's first children have weights of their own, if the encoder is ordered. Later children
            reuse those weights with other signs.
        inner_inputs: Whether nodes with children have an input. False reads only the leaves and the shape.
        max_nodes: The most nodes in one tree. A decoder needs it to attend to a packed forest. A searched forest
            already has such a limit.
        dropout: The share of the inputs' and the memory's features to drop in training.
        autodiff: Whether forward-mode differentiation must work. The gradient is then slower.
        tuning: The settings for the kind of device. By default they follow `DRNN_TUNING` or the back end.

    Example:
        >>> import jax
        >>> from drnn_jax import TreeCodec, parse_tree
        >>> trees = [parse_tree("(f (g a) b)"), parse_tree("(h c)")]
        >>> codec = TreeCodec.fit(trees)
        >>> encoder = TreeEncoder(len(codec.labels), state_size=16)
        >>> encoding, params = jax.eval_shape(encoder.init_with_output, jax.random.key(0), codec.pack_trees(trees))
        >>> encoding.summary.shape, encoding.memory.shape
        ((2, 16), (6, 16))
    """

    labels: int | None = None
    state_size: int = 128
    label_size: int = 64
    ordered: bool = True
    ranks: int = 2
    inner_inputs: bool = True
    max_nodes: int | None = None
    dropout: float = 0.0
    autodiff: bool = False
    tuning: Tuning | None = None

    def __post_init__(self) -> None:
        for name in ("labels", "state_size", "label_size", "ranks", "max_nodes"):
            size = getattr(self, name)
            if size is not None and not (isinstance(size, int | np.integer) and size >= 1):
                raise InputError(f"`{name}` is {size!r}. It must be a whole number, and at least 1.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"`dropout` is {self.dropout}. It must be at least 0 and below 1.")
        super().__post_init__()

    @nn.compact
    def __call__(self, forest: Forest, vectors: Float[BatchArray, "..."] | None = None) -> Encoding:
        """Encode some trees. Call it through `apply(params, forest)`.

        Args:
            forest: Packed trees, or the result of a search.
            vectors: Your own vector for each node of the forest. If the encoder has `labels`, it reads both.

        Returns:
            An encoding whose `summary` is the state of each root, and whose `memory` is the state of each node. Both
            are zeros for padding. A decoder can attend to the nodes and copy their labels.
        """
        label = jnp.asarray(forest.label)
        inputs = [] if vectors is None else [jnp.asarray(vectors)]
        if inputs and inputs[0].shape[:-1] != label.shape:
            raise InputError(
                f"`vectors` has the shape {inputs[0].shape}, but the forest has room for {len(label)} nodes. "
                "Give it one row for each, as `pack_node_values` does."
            )
        if self.labels is not None:
            label = jnp.where(label < self.labels, label, UNKNOWN)  # The others are positions in some sentence.
            table = self.param("label_vectors", VECTORS, (self.labels, self.label_size), jnp.float32)
            inputs.insert(0, gather(table, label))
        if not inputs:
            raise InputError("the tree encoder has nothing to read. Give it `labels`, or call it with `vectors`.")

        structure = structure_of(forest)
        dropout = Dropout(self.dropout)
        options = self.ordered, self.ranks, self.inner_inputs, self.autodiff, self.tuning
        cell = TreeLSTM(self.state_size, *options, name="cell")
        states = cell(structure, dropout(jnp.hstack(inputs), forest.plan.dropout_id))
        summary = gather_or_zeros(states, structure.root)
        memory = dropout(states, forest.plan.dropout_id)

        # For attention, each tree's nodes are the positions of a sentence. They lie together, from its root on.
        is_searched = forest.plan.blocks.node is None
        length = self.max_nodes or (len(label) // forest.trees if is_searched else None)
        if length is None:
            return _EncodingWithoutPositions(summary, memory)
        largest = np.bincount(forest.tree + 1)[1:].max(initial=0) if isinstance(forest.tree, np.ndarray) else 0
        if largest > length:
            raise InputError(f"a tree has {largest} nodes, but `max_nodes` is {length}. Raise it.")
        sizes = forest.sum_by_tree(jnp.asarray(forest.tree != NO_TREE, int))[:, None]
        mask = jnp.arange(length) < sizes
        row = jnp.asarray(structure.root)[:, None] + jnp.arange(length)
        words = jnp.where(mask, gather(label, row), UNKNOWN)
        summary = jnp.where(sizes > length, jnp.nan, summary)  # Under `jit`, no error can be raised.
        return Encoding(summary, memory, mask, words, jnp.where(mask, words, NO_LABEL), jnp.where(mask, row, -1))


class _EncodingWithoutPositions(Encoding):
    """The encoding of a forest whose largest tree is not known, so that its nodes cannot be laid out tree by tree."""

    def rows(self) -> tuple[Float[Array, "rows width"], Int[Array, "inputs length"]]:
        raise InputError(
            "attention needs to know how large a tree can be. Give the tree encoder `max_nodes`, "
            "or give the decoder `attention=False`."
        )
