"""Whole sentence-to-tree models, and their loss."""

import math
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.topology import NO_TREE
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather, take_rows
from drnn_jax.nn.decoder.drnn import DRNN, Likelihood
from drnn_jax.nn.decoder.stepper import NodeState, Stepper
from drnn_jax.nn.decoder.tagger import Tagger
from drnn_jax.nn.encoding import EncoderConfig, make_encoder
from drnn_jax.nn.packing.forest import Forest, Site
from drnn_jax.nn.packing.sentences import Sentences


class TreeModel(nn.Module):
    """A sentence encoder and the `DRNN`. `TreeCodec.model` builds one that fits the vocabularies.

    Args:
        labels: The size of the label vocabulary.
        words: The size of the word vocabulary.
        config: The model's options.
        tuning: The settings for the kind of device. By default they follow `DRNN_TUNING` or the back end.
        features: The size of the vocabulary of word shapes, if the config has them.
        tags: The number of tags, if the config has a tagging loss.
        pretrained: The sizes of the pretrained encoder, if the config names one.

    Example:
        >>> from drnn_jax import TreeCodec, synthetic_pairs
        >>> codec = TreeCodec.fit(pairs := synthetic_pairs(3))
        >>> model, batch, key = codec.model(), codec.pack(pairs), jax.random.key(0)
        >>> params = jax.eval_shape(model.init, key, *batch)
        >>> jax.eval_shape(model.apply, params, *batch).tree.shape
        (3,)
        >>> total, count = jax.eval_shape(model.loss, params, batch, key)
        >>> jax.eval_shape(lambda params: model.stepper(params, batch[0]).root, params).ancestral.shape
        (3, 256)
    """

    labels: int
    words: int
    config: TreeConfig = TreeConfig()
    tuning: Tuning | None = None
    features: int = 0
    tags: int = 0
    pretrained: Architecture | None = None

    @nn.compact
    def __call__(self, sentences: Sentences, forest: Forest) -> Likelihood:
        """Score known trees under teacher forcing. Call it through `apply(params, sentences, forest)`.

        Args:
            sentences: The packed sentences.
            forest: Their trees.

        Returns:
            The trees' log-probabilities and their nodes' states.
        """
        return self._teacher_force(sentences, forest)

    @nn.nowrap
    def stepper(self, params: PyTree, sentences: Sentences) -> Stepper:
        """Encode some sentences, and bind the decoder to them.

        Args:
            params: The model's parameters.
            sentences: The packed sentences.

        Returns:
            What `greedy_trees`, `sample_trees` and `beam_trees` take.
        """
        own = jax.tree.map(jnp.asarray, params["params"])
        encoding: Any = self._encoder(parent=None).apply({"params": own.get("encoder", {})}, sentences)
        tagged: Any = (encoding, None)
        if self.tags:
            tagged = Tagger(self.tags, parent=None).apply({"params": own["tagger"]}, encoding)
        return replace(self._decoder(parent=None).stepper({"params": own["decoder"]}, tagged[0]), tags=tagged[1])

    @nn.nowrap
    def loss(self, params: PyTree, batch: tuple[Sentences, Forest], key: Array) -> tuple[Array, Array]:
        """Compute equation 8 with label smoothing and dropout, in the form that `fit` takes.

        Args:
            params: The model's parameters.
            batch: The packed sentences and their trees.
            key: The key for dropout.

        Returns:
            The loss summed over the batch, and the number of trees in the batch.
        """
        config, forest = self.config, batch[1]
        terms: Any = self.apply(params, *batch, rngs={"dropout": key})
        label = (1 - config.smoothing) * terms.label + config.smoothing * terms.uniform
        total = -(config.label_weight * label + config.topology_weight * terms.topology).sum()
        if terms.tagging is not None:
            total -= config.tagging * terms.tagging
        return total, jnp.sum((forest.depth == 0) & (forest.tree != NO_TREE))

    @nn.nowrap
    def _teacher_force(self, sentences: Sentences, forest: Forest) -> Likelihood:
        encoding, tagging = self._encoder(parent=self, name="encoder")(sentences), None
        if self.tags:
            encoding, tags = Tagger(self.tags, parent=self, name="tagger")(encoding)
            if sentences.tag is not None:
                is_gold = jax.nn.one_hot(gather(sentences.tag, sentences.token), self.tags, dtype=bool)
                tagging = jnp.where(is_gold & sentences.mask[..., None], tags, 0).sum()
        return self._decoder(parent=self, name="decoder")(encoding, forest).replace(tagging=tagging)

    @nn.nowrap
    def _encoder(self, **placement: Any) -> nn.Module:
        shared = "layers", "bidirectional", "dropout", "word_dropout", "autodiff", "state_size", "word_size"
        options = {name: getattr(self.config, name) for name in shared}
        options |= {"features": self.features, "pretrained": self.pretrained}
        config = EncoderConfig(self.words, cell=self.config.encoder_cell, tuning=self.tuning, **options)
        return make_encoder(self.config.encoder, config, **placement)

    @nn.nowrap
    def _decoder(self, **placement: Any) -> DRNN:
        return DRNN(self.labels, self.words, self.config, self.tuning, **placement)


class Ensemble(TreeModel):
    """`config.ensemble` models that are used as one. Each parameter has a leading axis of members.

    Each member has its own loss, but they share their batches and the clipping of the gradient. Together, they give
    a node's label and bits the mean of their probabilities.
    """

    @property
    def member(self) -> TreeModel:
        """The module of one member, which takes one slice of the parameters."""
        sizes = self.features, self.tags, self.pretrained
        return TreeModel(self.labels, self.words, self.config, self.tuning, *sizes, parent=None)

    @nn.compact
    def __call__(self, sentences: Sentences, forest: Forest) -> Likelihood:
        """Return the mixture's `Likelihood`, whose states keep a leading axis of members."""
        each = nn.vmap(
            lambda model, *batch: model._teacher_force(*batch),
            variable_axes={"params": 0, "intermediates": 0},
            split_rngs={"params": True, "dropout": False},
            in_axes=None,
            axis_size=self.config.ensemble,
        )(self, sentences, forest)
        label, joint = _log_mean(each.label), _log_mean(each.label + each.topology)
        tree = forest.sum_by_tree(joint)
        uniform, tagging = jax.tree.map(lambda own: own.mean(0), (each.uniform, each.tagging))
        return each.replace(tree=tree, label=label, topology=joint - label, uniform=uniform, tagging=tagging)

    @nn.nowrap
    def loss(self, params: PyTree, batch: tuple[Sentences, Forest], key: Array) -> tuple[Array, Array]:
        """Return the mean of the members' own losses, and the number of trees in the batch."""
        keys = jax.random.split(key, self.config.ensemble)
        totals, counts = jax.lax.map(lambda own: self.member.loss(own[0], batch, own[1]), (params, keys))
        return totals.mean(), counts[0]

    @nn.nowrap
    def stepper(self, params: PyTree, sentences: Sentences) -> Stepper:
        """Return a stepper whose state is a list of the members' states."""
        members = [self.member.stepper(take_rows(params, index), sentences) for index in range(self.config.ensemble)]

        def advance(cell: int, states: list[NodeState], site: Site) -> list[NodeState]:
            return [one.advance(cell, state, site) for one, state in zip(members, states, strict=True)]

        def outcomes(states: list[NodeState], site: Site) -> Array:
            return _log_mean(jnp.stack([one.outcomes(state, site) for one, state in zip(members, states, strict=True)]))

        tags = _log_mean(jnp.stack([one.tags for one in members if one.tags is not None])) if self.tags else None
        roots = [one.root for one in members]
        return replace(members[0], root=roots, advance=advance, outcomes=outcomes, tags=tags)


def _log_mean(log_probabilities: Array) -> Array:
    return jax.nn.logsumexp(log_probabilities, axis=0) - math.log(len(log_probabilities))
