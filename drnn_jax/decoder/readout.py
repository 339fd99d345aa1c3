"""From a node's predictive state to its label and its bits: equations 4 to 7, with attention and copying."""

from functools import partial, reduce
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN, BatchArray, argmax, gather
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.source import Source
from drnn_jax.decoder.stepper import Outcome
from drnn_jax.decoder.topology import STOP, TOPOLOGIES, Topology
from drnn_jax.precision import Dense
from drnn_jax.text.vocabulary import UNKNOWN
from drnn_jax.trees.forest import Site

# Saved models depend on these four.
_LEXICON_GAIN = 3.0
_LEXICON_RANK = 64  # of a lexicon with too many entries or labels to hold whole
_WHOLE_ENTRIES, _WHOLE_LABELS = 1 << 20, 1 << 11

_LOGITS_AT_ONCE = 1 << 25


class Evidence(NamedTuple):
    """What each node has gathered to decide by."""

    output: Float[Array, "nodes state"]
    votes: Float[Array, "nodes lexicon"] | None  # the lexicon's rows, weighted by attention
    pointer: Float[Array, "nodes length"]  # a logit for copying each position; no columns without copying
    spelling: Int[Array, "nodes length"]


class Readout(nn.Module):
    """Scores a given label and bits, or every label with every choice of bits, by the same equations."""

    labels: int
    words: int
    config: TreeConfig

    @property
    def topology(self) -> Topology:
        return TOPOLOGIES[self.config.topology]

    @property
    def factored(self) -> bool:
        return self.words * self.labels > _WHOLE_ENTRIES or self.labels > _WHOLE_LABELS

    def setup(self) -> None:
        config, bits, zeros = self.config, len(self.topology.bits), nn.initializers.zeros
        dense = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        self.to_labels = self.param("to_labels", dense, (config.state_size, self.labels))
        self.label_bias = self.param("label_bias", zeros, (1, self.labels))
        if bits:
            self.to_bits = Dense(bits, kernel_init=zeros)
            if config.label_first:
                self.label_to_bits = self.param("label_to_bits", zeros, (self.labels, bits * config.state_size))
                self.label_bit_bias = self.param("label_bit_bias", zeros, (self.labels, bits))
            else:
                self.label_shifts = self.param("label_shifts", zeros, (bits, self.labels))
        if config.copy:
            self.to_pointer = Dense(1, kernel_init=zeros)
        if config.lexicon:
            self.lexicon = self.param("lexicon", zeros, (self.words, _LEXICON_RANK if self.factored else self.labels))
            if self.factored:
                self.lexicon_labels = self.param("lexicon_labels", dense, (_LEXICON_RANK, self.labels))

    def __call__(
        self, evidence: Evidence, site: Site, label: Int[Array, "nodes"], goes_on: Bool[Array, "nodes 3"]
    ) -> tuple[Float[Array, "nodes"], Float[Array, "nodes"], Float[Array, "nodes"]]:
        """The log-probabilities of the given label and bits, and the mean one over labels and positions."""
        bits = goes_on[:, list(self.topology.bits)]
        of_bits = jnp.zeros(len(label))
        for bit, logits in enumerate(self._bit_logits(evidence, site, label)):
            of_bits += jax.nn.log_sigmoid(jnp.where(bits[:, bit], 1, -1) * logits[:, 0])

        def of_label(evidence: Evidence, site: Site, label: Array, bits: Array) -> tuple[Array, Array]:
            logits = self._label_logits(evidence, site, bits)
            pointer, spelled = evidence.pointer, evidence.spelling == label[:, None]
            written = jnp.where(label < self.labels, _pick(logits, label), FORBIDDEN)
            chosen = jax.nn.logsumexp(jnp.hstack([written[:, None], jnp.where(spelled, pointer, FORBIDDEN)]), axis=1)
            total = jax.nn.logsumexp(jnp.hstack([jax.nn.logsumexp(logits, axis=1, keepdims=True), pointer]), axis=1)
            # Of the labels only a stop token is ever barred. A mask over all the others would cost several passes.
            sure = self.topology.reserved if self.topology.implied else 0
            doubtful = jnp.hstack([logits[:, :sure], pointer])
            possible = doubtful > FORBIDDEN / 2
            summed = logits[:, sure:].sum(1) + jnp.where(possible, doubtful, 0).sum(1)
            return chosen - total, summed / (self.labels - sure + possible.sum(1)) - total

        arguments = evidence, site, label, bits
        if len(label) * self.labels > _LOGITS_AT_ONCE:
            # Too many logits to keep: make them a slice of the nodes at a time, and again for the gradient.
            one = jax.checkpoint(lambda row: of_label(*jax.tree.map(lambda x: x[None], row)))
            terms = jax.lax.map(one, arguments, batch_size=max(_LOGITS_AT_ONCE // 4 // self.labels, 1))
            return terms[0][:, 0], of_bits, terms[1][:, 0]
        chosen, mean = of_label(*arguments)
        return chosen, of_bits, mean

    def outcomes(self, evidence: Evidence, site: Site) -> Float[Array, "nodes choices labels"]:
        """The log-probability of every choice of bits with every label. Copies are merged by their spelling."""
        choices = self.topology.choices
        given = choices[:1] if self.config.label_first else choices
        # Multiplying probabilities takes one logarithm for each outcome, where adding their logarithms takes several.
        joint = jax.vmap(partial(self._label_probabilities, evidence, site), out_axes=1)(given)
        for bit, logits in enumerate(self._bit_logits(evidence, site, None)):
            logits = _with_copies(logits, joint.shape[-1])
            odds_against = jnp.exp(jnp.minimum(-logits, 80))[:, None]
            on = 1 / (1 + odds_against)
            joint *= jnp.where(choices[None, :, bit, None], jnp.where(logits[:, None] > -80, on, 0), odds_against * on)
        return jnp.where(joint > 0, jnp.log(jnp.where(joint > 0, joint, 1)), FORBIDDEN)  # twice, for a finite gradient

    def likeliest(self, evidence: Evidence, site: Site) -> Outcome:
        """The best of `outcomes` when the label comes first. Each bit then takes its likelier value, by itself."""
        bits, node = self._bit_logits(evidence, site, None), jnp.arange(len(site.tree))
        joint = self._label_probabilities(evidence, site, self.topology.choices[0])
        if bits:
            joint /= _with_copies(reduce(jnp.multiply, [1 + jnp.exp(-abs(logits)) for logits in bits]), joint.shape[1])
        label = argmax(joint)
        known = jnp.where(label < self.labels, label, UNKNOWN)
        choice = reduce(lambda choice, logits: 2 * choice + (gather(logits, (node, known)) > 0), bits, 0 * label)
        return Outcome(label, choice, jnp.log(gather(joint, (node, label))))

    def weigh(self, output: Array, source: Source | None, scores: Array | None, weights: Array | None) -> Evidence:
        """Add to a node's output what its attention `scores` and `weights` say about labels."""
        votes, pointer, spelling = None, jnp.zeros((len(output), 0)), jnp.zeros((len(output), 0), jnp.int32)
        if self.config.lexicon:
            assert source and weights is not None
            votes = _LEXICON_GAIN * source.average(weights, self.lexicon)
        if self.config.copy:
            assert source and scores is not None
            pointer, spelling = scores + self.to_pointer(output), source.spelling
        return Evidence(output, votes, pointer, spelling)

    def _label_probabilities(self, evidence: Evidence, site: Site, bits: BatchArray) -> Float[Array, "nodes labels"]:
        logits = jnp.hstack([self._label_logits(evidence, site, bits[None]), evidence.pointer])
        written, copied = jnp.split(jax.nn.softmax(logits), [self.labels], axis=1)
        merged = jnp.pad(written, ((0, 0), (0, copied.shape[1])))
        return merged.at[jnp.arange(len(merged))[:, None], evidence.spelling].add(copied)

    def _label_logits(self, evidence: Evidence, site: Site, bits: BatchArray) -> Float[Array, "nodes labels"]:
        output = evidence.output
        terms = [(output, self.to_labels), (jnp.ones_like(output[:, :1]), self.label_bias)]  # eq. 4
        if self.topology.bits and not self.config.label_first:
            terms += [(jnp.ones_like(output[:, :1]) * bits, self.label_shifts)]  # eq. 7
        if evidence.votes is not None and self.factored:
            terms += [(evidence.votes, self.lexicon_labels)]
        # One product, because with many labels each further sum is a pass over more memory than any cache holds.
        logits = jnp.hstack([rows for rows, _ in terms]) @ jnp.vstack([weights for _, weights in terms])
        if evidence.votes is not None and not self.factored:
            logits += evidence.votes
        logits = logits.astype(jnp.float32)
        if self.topology.implied:
            barred = self.topology.barred_stop(site, None if self.config.label_first else jnp.asarray(bits))
            logits = jnp.where(barred[:, None] & (jnp.arange(self.labels) == STOP)[None], FORBIDDEN, logits)
        return logits

    def _bit_logits(self, evidence: Evidence, site: Site, label: Array | None) -> list[Float[Array, "nodes #labels"]]:
        """For each predicted bit, its logit given each node's `label`, or given every label in turn if that is None."""
        output, count, given = evidence.output, len(self.topology.bits), None
        if not count:
            return []
        logits = jnp.split(self.to_bits(output), count, axis=1)  # eq. 5 and 6
        if self.config.label_first:
            weights, biases, given = self.label_to_bits, self.label_bit_bias, jnp.arange(self.labels)[None]
            if label is not None:
                known = jnp.where(label < self.labels, label, UNKNOWN)
                weights, biases, given = gather(weights, known), gather(biases, known), known[:, None]
            for bit, (own, bias) in enumerate(zip(jnp.hsplit(weights, count), biases.T, strict=True)):
                if label is None:
                    logits[bit] += output @ own.T + bias[None]
                else:
                    logits[bit] += ((output * own).sum(1) + bias)[:, None]
        return [
            jnp.where(self.topology.barred_bit(edge, site, given), FORBIDDEN, own.astype(jnp.float32))
            for edge, own in zip(self.topology.bits, logits, strict=True)
        ]


@jax.custom_jvp
def _pick(logits: Float[Array, "nodes labels"], label: Int[Array, "nodes"]) -> Float[Array, "nodes"]:
    """Each node's logit of its label. The gradient is a mask, which fuses with the softmax's, and not a scatter."""
    return gather(logits, (jnp.arange(len(label)), label))


_pick.defjvps(lambda change, _, logits, label: (change * jax.nn.one_hot(label, logits.shape[1])).sum(1), None)


def _with_copies(by_label: Float[Array, "nodes #labels"], columns: int) -> Float[Array, "nodes #columns"]:
    """With a column for each copied word. They share the unknown label's weights."""
    if by_label.shape[1] == 1:
        return by_label
    return jnp.hstack([by_label, jnp.repeat(by_label[:, UNKNOWN, None], columns - by_label.shape[1], axis=1)])
