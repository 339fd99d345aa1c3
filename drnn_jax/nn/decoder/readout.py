"""From a node's output vector to its label and its bits: equations 4 to 7, with the lexicon and copying.

`label_logits` and `bit_logits` state the equations. Training needs their result for one known outcome, and a search
needs it for all outcomes. The tests hold these two uses, and the factored form for fast searches, to the same numbers.
"""

from functools import partial
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.topology import STOP, TOPOLOGIES, Topology
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.nn.arrays import FORBIDDEN, BatchArray, gather
from drnn_jax.nn.decoder.bits import forbids_edge, forbids_stop, log_probability_of_bits
from drnn_jax.nn.decoder.memory import Attended, MemoryView
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.precision import UNIFORM, Dense, add_bias
from drnn_jax.nn.sharding import Layer

# Saved models depend on these four constants.
_LEXICON_GAIN = 3.0
_LEXICON_RANK = 64  # of a lexicon that has too many entries or labels to be stored whole
_WHOLE_ENTRIES = 1 << 20
_WHOLE_LABELS = 1 << 11

_LOGITS_AT_ONCE = 1 << 25


class NodeFeatures(NamedTuple):
    """What the readout knows about each node."""

    output: Float[Array, "nodes state"]
    votes: Float[Array, "nodes lexicon"] | None  # the lexicon's rows, weighted by attention
    pointer: Float[Array, "nodes length"]  # a logit for copying each position; it has no columns without copying
    copy_labels: Int[Array, "nodes length"]


class Terms(NamedTuple):
    """The log-probabilities of each node's known outcome, as `Likelihood` describes them."""

    label: Float[Array, "nodes"]
    topology: Float[Array, "nodes"]
    uniform: Float[Array, "nodes"]


class Readout(Layer):
    """The distribution over a node's label and bits.

    One softmax runs over the vocabulary's labels and the sentence's positions. A label's probability is the sum of
    its own and those of the positions that give it.
    """

    labels: int
    words: int
    config: TreeConfig

    @property
    def topology(self) -> Topology:
        return TOPOLOGIES[self.config.topology]

    @property
    def has_factored_lexicon(self) -> bool:
        return self.words * self.labels > _WHOLE_ENTRIES or self.labels > _WHOLE_LABELS

    def setup(self) -> None:
        config = self.config
        bits = len(self.topology.bits)
        zeros = partial(nn.initializers.zeros, dtype=jnp.float32)
        uniform = partial(UNIFORM, dtype=jnp.float32)
        self.to_labels = self.param("to_labels", uniform, (config.state_size, self.labels))
        self.label_bias = self.param("label_bias", zeros, (1, self.labels))
        if bits:
            self.to_bits = Dense(bits, kernel_init=nn.initializers.zeros)
            if config.label_first:
                self.label_to_bits = self.param("label_to_bits", zeros, (self.labels, bits * config.state_size))
                self.label_bit_bias = self.param("label_bit_bias", zeros, (self.labels, bits))
            else:
                self.label_shifts = self.param("label_shifts", zeros, (bits, self.labels))
        if config.copy:
            self.to_pointer = Dense(1, kernel_init=nn.initializers.zeros)
        if config.lexicon:
            columns = _LEXICON_RANK if self.has_factored_lexicon else self.labels
            self.lexicon = self.param("lexicon", zeros, (self.words, columns))
            if self.has_factored_lexicon:
                self.lexicon_labels = self.param("lexicon_labels", uniform, (_LEXICON_RANK, self.labels))

    def features(self, output: Float[Array, "nodes state"], attended: Attended | None = None) -> NodeFeatures:
        """Add to each node's output what its attention says about labels."""
        votes = None
        if attended and self.config.lexicon:
            votes = _LEXICON_GAIN * attended.view.weighted_sum(attended.weights, self.lexicon)
        if attended and self.config.copy:
            pointer = attended.scores + self.to_pointer(output).astype(jnp.float32)
            return NodeFeatures(output, votes, pointer, attended.view.copy_labels)
        no_columns = (len(output), 0)
        return NodeFeatures(output, votes, jnp.zeros(no_columns, jnp.float32), jnp.zeros(no_columns, jnp.int32))

    def votes_for(self, view: MemoryView, label: Int[Array, "nodes"]) -> Float[Array, "nodes length"]:
        """Return the lexicon's vote of each word of a node's sentence for one label of the vocabulary."""
        if self.has_factored_lexicon:
            return _LEXICON_GAIN * view.dot(gather(self.lexicon_labels.T, label), self.lexicon)
        return _LEXICON_GAIN * gather(self.lexicon, (view.words, label[:, None]))

    def label_logits(
        self, features: NodeFeatures, site: Site, bits: Bool[BatchArray, "#nodes bits"]
    ) -> Float[Array, "nodes labels"]:
        """Return the logits of the vocabulary's labels. They depend on `bits` only if those are chosen first."""
        logits = self._output_logits(features).astype(jnp.float32)
        if self.topology.bits and not self.config.label_first:
            # Equation 7 stays out of that product, so that all choices of bits can share it.
            for bit, shift in zip(bits.T, self.label_shifts.astype(jnp.float32), strict=True):
                logits += jnp.where(bit[:, None], shift[None], 0)
        if self.topology.implied:
            barred = forbids_stop(self.topology, site, None if self.config.label_first else jnp.asarray(bits))
            logits = jnp.where(barred[:, None] & (jnp.arange(self.labels) == STOP)[None], FORBIDDEN, logits)
        return logits

    def bit_logits(
        self, features: NodeFeatures, site: Site, labels: Int[Array, "nodes given"] | None
    ) -> list[Float[Array, "nodes _"]]:
        """Return each predicted bit's logits, given each of a node's `labels`, or every label if that is None.

        If the bits are chosen first, they do not depend on the label, and each result has one column.
        """
        output = features.output
        count = len(self.topology.bits)
        if not count:
            return []
        logits = jnp.hsplit(self.to_bits(output), count)  # eq. 5 and 6
        given = None
        if self.config.label_first:
            given = jnp.arange(self.labels + features.pointer.shape[1])[None] if labels is None else labels
            row = jnp.where(given < self.labels, given, UNKNOWN)  # copied words share the unknown label's weights
            weights = gather(self.label_to_bits, row).reshape(*row.shape, count, -1)
            biases = gather(self.label_bit_bias, row)
            if labels is None:
                products = [output @ weights[0, :, bit].T for bit in range(count)]
            else:
                products = list(jnp.unstack(jnp.einsum("ngbs,ns->ngb", weights, output), axis=-1))
            logits = [logits[bit] + products[bit] + biases[..., bit] for bit in range(count)]
        return [
            jnp.where(forbids_edge(self.topology, edge, site, given), FORBIDDEN, logit.astype(jnp.float32))
            for edge, logit in zip(self.topology.bits, logits, strict=True)
        ]

    def __call__(
        self, features: NodeFeatures, site: Site, label: Int[Array, "nodes"], has_edge: Bool[Array, "nodes 3"]
    ) -> Terms:
        """Score each node's known label and bits."""
        bits = has_edge[:, list(self.topology.bits)]
        logits = [logit[:, 0] for logit in self.bit_logits(features, site, label[:, None])]
        of_bits = jnp.zeros(len(label), jnp.float32) + log_probability_of_bits(logits, bits.T)
        if len(label) * self.labels <= _LOGITS_AT_ONCE:
            of_label, mean = self._label_terms(features, site, label, bits)
            return Terms(of_label, of_bits, mean)

        # There are too many logits to keep, so make them for some of the nodes at a time, and again for the gradient.
        one_node = jax.checkpoint(lambda row: self._label_terms(*jax.tree.map(lambda leaf: leaf[None], row)))
        nodes_at_once = max(_LOGITS_AT_ONCE // 4 // self.labels, 1)
        of_label, mean = jax.lax.map(one_node, (features, site, label, bits), batch_size=nodes_at_once)
        return Terms(of_label[:, 0], of_bits, mean[:, 0])

    def outcomes(self, features: NodeFeatures, site: Site) -> Float[Array, "nodes choices labels"]:
        """Return the log-probability of every choice of bits with every label."""

        def of_labels(bits: BatchArray) -> Array:
            log_softmax = jax.nn.log_softmax(self._all_logits(features, site, bits))
            if not self.config.copy:
                return log_softmax
            summed = self._merge_copies(jnp.exp(log_softmax), features, "add")
            # Where the sum underflows, its largest term stands in for it. A constraint may allow only such labels.
            largest = self._merge_copies(log_softmax, features, "max")
            return jnp.where(summed > 1e-30, jnp.log(jnp.maximum(summed, 1e-30)), largest)

        choices = self.topology.choices
        of_label = jax.vmap(of_labels, out_axes=1)(choices[:1] if self.config.label_first else choices)
        logits = [logit[:, None] for logit in self.bit_logits(features, site, None)]
        return jnp.maximum(of_label + log_probability_of_bits(logits, choices.T[:, None, :, None]), FORBIDDEN)

    def label_probabilities(self, features: NodeFeatures, site: Site) -> Float[Array, "nodes labels"]:
        """Return each label's probability, for a model that chooses the label first."""
        softmax = jax.nn.softmax(self._all_logits(features, site, self.topology.choices[0]))
        return self._merge_copies(softmax, features, "add")

    def _output_logits(self, features: NodeFeatures) -> Float[Array, "nodes labels"]:
        """Return equation 4, with the lexicon's votes added."""
        if not self.has_factored_lexicon:
            logits = add_bias(features.output @ self.to_labels, self.label_bias)
            return logits if features.votes is None else logits + features.votes
        # With many labels, each sum is a pass over more than any cache holds. So all the terms are one product.
        rows = [features.output, jnp.ones_like(features.output[:, :1])]
        weights = [self.to_labels, self.label_bias]
        if features.votes is not None:
            rows.append(features.votes)
            weights.append(self.lexicon_labels)
        return jnp.hstack(rows) @ jnp.vstack(weights)

    def _all_logits(self, features: NodeFeatures, site: Site, bits: BatchArray) -> Float[Array, "nodes columns"]:
        return jnp.hstack([self.label_logits(features, site, bits[None]), features.pointer])

    def _merge_copies(self, values: Array, features: NodeFeatures, reduction: Literal["add", "max"]) -> Array:
        """Reduce each position's column of `values` into the column of the label that the position gives."""
        if not self.config.copy:
            return values
        identity = 0.0 if reduction == "add" else FORBIDDEN
        merged = jnp.where(jnp.arange(values.shape[1])[None] < self.labels, values, identity)
        update = getattr(merged.at[jnp.arange(len(merged))[:, None], features.copy_labels], reduction)
        return update(values[:, self.labels :], mode="drop", wrap_negative_indices=False)

    @nn.nowrap
    def _label_terms(self, features: NodeFeatures, site: Site, label: Array, bits: Array) -> tuple[Array, Array]:
        """Return the log-probability of each node's own label, and the mean over all labels and positions."""
        logits = self.label_logits(features, site, bits)
        pointer = features.pointer
        written = jnp.where(label < self.labels, _pick(logits, label), FORBIDDEN)
        copied = jnp.where(features.copy_labels == label[:, None], pointer, FORBIDDEN)
        chosen = jax.nn.logsumexp(jnp.hstack([written[:, None], copied]), axis=1)
        total = jax.nn.logsumexp(jnp.hstack([jax.nn.logsumexp(logits, axis=1, keepdims=True), pointer]), axis=1)
        # Of the labels, only a stop token is ever forbidden. A mask over all the others would cost several passes.
        first_unmasked = self.topology.reserved if self.topology.implied else 0
        masked = jnp.hstack([logits[:, :first_unmasked], pointer])
        is_possible = masked > FORBIDDEN / 2
        summed = logits[:, first_unmasked:].sum(1) + jnp.where(is_possible, masked, 0).sum(1)
        count = self.labels - first_unmasked + is_possible.sum(1)
        return chosen - total, summed / count.astype(summed.dtype) - total


@jax.custom_jvp
def _pick(logits: Float[Array, "nodes labels"], label: Int[Array, "nodes"]) -> Float[Array, "nodes"]:
    """Return each node's logit of its label. The gradient is a mask, which fuses with the softmax's, not a scatter."""
    return gather(logits, (jnp.arange(len(label)), label))


_pick.defjvps(
    lambda tangent, _, logits, label: (tangent * jax.nn.one_hot(label, logits.shape[1], dtype=logits.dtype)).sum(1),
    None,
)
