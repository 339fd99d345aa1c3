"""Whole sentence-to-tree models, and their loss."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.drnn import DRNN, Likelihood
from drnn_jax.decoder.encoder import Encoder, Sentences
from drnn_jax.decoder.stepper import NodeState, Stepper
from drnn_jax.hardware import Tuning
from drnn_jax.trees.forest import NO_TREE, Forest, Site


class TreeModel(nn.Module):
    """The recurrent encoder and the `DRNN`. `apply(params, sentences, forest)` gives a `Likelihood`."""

    labels: int
    words: int
    config: TreeConfig = TreeConfig()
    tuning: Tuning | None = None

    @nn.compact
    def __call__(self, sentences: Sentences, forest: Forest) -> Likelihood:
        encoding = Encoder(self.words, self.config, self.tuning, name="encoder")(sentences)
        return DRNN(self.labels, self.words, self.config, self.tuning, name="decoder")(encoding, forest)

    @nn.nowrap
    def stepper(self, params: PyTree, sentences: Sentences) -> Stepper:
        """What searches take: one step of the decoder on these sentences."""
        encoding: Any = Encoder(self.words, self.config, self.tuning).apply(
            {"params": params["params"]["encoder"]}, sentences
        )
        return DRNN(self.labels, self.words, self.config, self.tuning).stepper(
            {"params": params["params"]["decoder"]}, encoding
        )

    @nn.nowrap
    def loss(self, params: PyTree, batch: tuple[Sentences, Forest], key: Array) -> tuple[Array, Array]:
        """Equation 8 with label smoothing and dropout, summed over the batch, and the batch's count of trees."""
        config, forest = self.config, batch[1]
        terms: Any = self.apply(params, *batch, rngs={"dropout": key})
        label = (1 - config.smoothing) * terms.label + config.smoothing * terms.uniform
        total = -(config.label_weight * label + config.topology_weight * terms.topology).sum()
        return total, jnp.sum((forest.depth == 0) & (forest.tree != NO_TREE))


@dataclass(frozen=True)
class Ensemble:
    """Several `TreeModel`s used as one, through the same methods. Each parameter has a leading axis of members.

    Each member has its own loss, but they share batches and the clipping of the gradient. Together, they give
    each node's label and bits the mean of their probabilities.
    """

    member: TreeModel

    @property
    def config(self) -> TreeConfig:
        return self.member.config

    def clone(self, **changes: Any) -> "Ensemble":
        return Ensemble(self.member.clone(**changes))

    def init(self, key: Array, sentences: Sentences, forest: Forest) -> PyTree:
        keys = jax.random.split(key, self.config.ensemble)
        return jax.lax.map(lambda key: self.member.init(key, sentences, forest), keys)

    def apply(self, params: PyTree, sentences: Sentences, forest: Forest, **options: Any) -> Likelihood:
        """The mixture's `Likelihood`, whose states keep a leading axis of members."""
        each: Any = jax.vmap(lambda params: self.member.apply(params, sentences, forest, **options))(params)
        label, joint = _log_mean(each.label), _log_mean(each.label + each.topology)
        tree = forest.sum_by_tree(joint)
        return each.replace(tree=tree, label=label, topology=joint - label, uniform=each.uniform.mean(0))

    def loss(self, params: PyTree, batch: tuple[Sentences, Forest], key: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key, self.config.ensemble)
        totals, counts = jax.lax.map(lambda own: self.member.loss(own[0], batch, own[1]), (params, keys))
        return totals.mean(), counts[0]

    def stepper(self, params: PyTree, sentences: Sentences) -> Stepper:
        members = [
            self.member.stepper(jax.tree.map(lambda leaf, index=index: leaf[index], params), sentences)
            for index in range(self.config.ensemble)
        ]

        def advance(cell: int, states: list[NodeState], site: Site) -> Any:
            return [one.advance(cell, state, site) for one, state in zip(members, states, strict=True)]

        def outcomes(states: list[NodeState], site: Site) -> Array:
            each = [one.outcomes(state, site) for one, state in zip(members, states, strict=True)]
            return _log_mean(jnp.stack(each))

        return Stepper(members[0].topology, [one.root for one in members], advance, outcomes, tuning=members[0].tuning)


def _log_mean(log_probabilities: Array) -> Array:
    return jax.nn.logsumexp(log_probabilities, axis=0) - math.log(len(log_probabilities))
