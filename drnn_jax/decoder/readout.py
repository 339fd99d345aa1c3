"""From a node's predictive state to its label and its bits: equations 4 to 7, with attention and copying."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import FORBIDDEN, Ints, gather
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.source import Source
from drnn_jax.decoder.topology import STOP, TOPOLOGIES, Topology
from drnn_jax.trees.forest import Site
from drnn_jax.trees.vocabulary import UNKNOWN

_LEXICON_GAIN = 3.0
_LEXICON_RANK = 64  # of a lexicon too large to hold whole
_WHOLE_LEXICON = 1 << 20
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
        return self.words * self.labels > _WHOLE_LEXICON or self.labels > 1 << 11

    def setup(self) -> None:
        config, bits, zeros = self.config, len(self.topology.bits), nn.initializers.zeros
        dense = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        self.to_labels = self.param("to_labels", dense, (config.state_size, self.labels))
        self.label_bias = self.param("label_bias", zeros, (1, self.labels))
        if bits:
            self.to_bits = nn.Dense(bits, kernel_init=zeros)
            if config.label_first:
                self.label_to_bits = self.param("label_to_bits", zeros, (self.labels, bits * config.state_size))
                self.label_bit_bias = self.param("label_bit_bias", zeros, (self.labels, bits))
            else:
                self.label_shifts = self.param("label_shifts", zeros, (bits, self.labels))
        if config.copy:
            self.to_pointer = nn.Dense(1, kernel_init=zeros)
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
            total = jnp.logaddexp(*(jax.nn.logsumexp(part, axis=-1) for part in (logits, evidence.pointer)))
            written = jnp.where(jnp.arange(self.labels)[None] == label[:, None], logits, FORBIDDEN).max(-1)
            copied = jnp.where(evidence.spelling == label[:, None], evidence.pointer, FORBIDDEN)
            chosen = jax.nn.logsumexp(jnp.concatenate([written[:, None], copied], axis=-1), axis=-1)
            possible = [(part, part > FORBIDDEN / 2) for part in (logits, evidence.pointer)]
            mean = sum(jnp.where(mask, part, 0).sum(-1) for part, mask in possible) / sum(
                m.sum(-1) for _, m in possible
            )
            return chosen - total, mean - total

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
        choices, positions = self.topology.choices, evidence.pointer.shape[1]

        def of_labels(bits: Ints) -> Array:
            logits = self._label_logits(evidence, site, bits[None])
            written, copied = jnp.split(jax.nn.softmax(jnp.hstack([logits, evidence.pointer])), [self.labels], axis=1)
            merged = jnp.pad(written, ((0, 0), (0, positions)))
            return merged.at[jnp.arange(len(merged))[:, None], evidence.spelling].add(copied)

        # Multiplying probabilities takes one logarithm for each outcome, where adding their logarithms takes several.
        joint = jax.vmap(of_labels, out_axes=1)(choices[:1] if self.config.label_first else choices)
        for bit, logits in enumerate(self._bit_logits(evidence, site, None)):
            if logits.shape[1] > 1:  # copied words share the unknown label's weights
                logits = jnp.hstack([logits, jnp.repeat(logits[:, UNKNOWN, None], positions, axis=1)])
            odds_against = jnp.exp(jnp.minimum(-logits, 80))[:, None]
            on = 1 / (1 + odds_against)
            joint *= jnp.where(choices[None, :, bit, None], jnp.where(logits[:, None] > -80, on, 0), odds_against * on)
        return jnp.maximum(jnp.log(joint), FORBIDDEN)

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

    def _label_logits(self, evidence: Evidence, site: Site, bits: Ints) -> Float[Array, "nodes labels"]:
        logits = evidence.output @ self.to_labels + self.label_bias  # eq. 4
        if self.topology.bits and not self.config.label_first:
            logits += jnp.asarray(bits, logits.dtype) @ self.label_shifts  # eq. 7
        if evidence.votes is not None:
            logits += evidence.votes @ self.lexicon_labels if self.factored else evidence.votes
        logits = logits.astype(jnp.float32)
        if self.topology.implied:
            barred = self.topology.barred_stop(site, None if self.config.label_first else jnp.asarray(bits))
            logits = jnp.where(barred[:, None] & (jnp.arange(self.labels) == STOP)[None], FORBIDDEN, logits)
        return logits

    def _bit_logits(self, evidence: Evidence, site: Site, label: Array | None) -> list[Float[Array, "nodes #labels"]]:
        """For each predicted bit, its logit given each node's `label`, or given every label in turn if that is None."""
        output, each = evidence.output, []
        if self.config.label_first and self.topology.bits:
            if label is None:
                label, weights, bias = jnp.arange(self.labels)[None], self.label_to_bits, self.label_bit_bias[None]
                shifts = [output @ part.T for part in jnp.hsplit(weights, len(self.topology.bits))]
            else:
                label = jnp.where(label < self.labels, label, UNKNOWN)[:, None]
                weights, bias = gather(self.label_to_bits, label[:, 0]), gather(self.label_bit_bias, label)
                shifts = [
                    (output * part).sum(1, keepdims=True) for part in jnp.hsplit(weights, len(self.topology.bits))
                ]
        for bit, edge in enumerate(self.topology.bits):
            logits = self.to_bits(output)[:, bit, None]  # eq. 5 and 6
            if self.config.label_first:
                logits += shifts[bit] + bias[..., bit]
            barred = self.topology.barred_bit(edge, site, label if self.config.label_first else None)
            each.append(jnp.where(barred, FORBIDDEN, logits.astype(jnp.float32)))
        return each
