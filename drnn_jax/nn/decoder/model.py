"""Whole sentence-to-tree models, and their loss."""

import math
from dataclasses import replace
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.topology import NO_TREE
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather, take_rows
from drnn_jax.nn.decoder.attributes import Attributes
from drnn_jax.nn.decoder.drnn import DRNN
from drnn_jax.nn.decoder.likelihood import Likelihood
from drnn_jax.nn.decoder.stepper import NodeState, Stepper
from drnn_jax.nn.decoder.tagger import Tagger
from drnn_jax.nn.encoding import EncoderConfig, Encoding, encoder_class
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
        >>> pairs = synthetic_pairs(3)
        >>> codec = TreeCodec.fit(pairs)
        >>> model = codec.model()
        >>> params = jax.eval_shape(model.init, jax.random.key(0), *codec.pack(pairs))
        >>> jax.eval_shape(model.apply, params, *codec.pack(pairs)).tree.shape
        (3,)
        >>> total, count = jax.eval_shape(model.loss, params, codec.pack(pairs), jax.random.key(1))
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
    def stepper(self, params: PyTree, sentences: Sentences, attributes: Attributes | None = None) -> Stepper:
        """Encode some sentences, and bind the decoder to them.

        Args:
            params: The model's parameters.
            sentences: The packed sentences.
            attributes: As for `DRNN.stepper`.

        Returns:
            What `greedy_trees`, `sample_trees` and `beam_trees` take.
        """
        parts = jax.tree.map(jnp.asarray, params["params"])
        encoding = self.encode({"params": parts}, sentences)
        tags = None
        if self.tags:
            encoding, tags = Tagger(self.tags, parent=None).bind({"params": parts["tagger"]})(encoding)
        stepper = self._decoder(parent=None).stepper({"params": parts["decoder"]}, encoding, attributes)
        return replace(stepper, tags=tags)

    @nn.nowrap
    def encode(self, params: PyTree, sentences: Sentences) -> Encoding:
        """Run the sentence encoder alone."""
        return self._encoder(parent=None).bind({"params": params["params"].get("encoder", {})})(sentences)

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
        config = self.config
        sentences, forest = batch
        terms = cast(Likelihood, self.apply(params, sentences, forest, rngs={"dropout": key}))
        label = (1 - config.smoothing) * terms.label + config.smoothing * terms.uniform
        total = -(config.label_weight * label + config.topology_weight * terms.topology).sum()
        if terms.tagging is not None:
            total -= config.tagging * terms.tagging
        return total, jnp.sum((forest.depth == 0) & (forest.tree != NO_TREE))

    @nn.nowrap
    def _teacher_force(self, sentences: Sentences, forest: Forest) -> Likelihood:
        encoding = self._encoder(parent=self)(sentences)
        tagging = None
        if self.tags:
            encoding, tags = Tagger(self.tags, parent=self, name="tagger")(encoding)
            if sentences.tag is not None:
                is_gold = jax.nn.one_hot(gather(sentences.tag, sentences.token), self.tags, dtype=bool)
                tagging = jnp.where(is_gold & sentences.mask[..., None], tags, 0).sum()
        return self._decoder(parent=self)(encoding, forest).replace(tagging=tagging)

    @nn.nowrap
    def _encoder(self, parent: nn.Module | None) -> nn.Module:
        shared = "layers", "bidirectional", "dropout", "word_dropout", "autodiff", "state_size", "word_size"
        options = {name: getattr(self.config, name) for name in shared}
        options |= {"features": self.features, "pretrained": self.pretrained}
        config = EncoderConfig(self.words, cell=self.config.encoder_cell, tuning=self.tuning, **options)
        return encoder_class(self.config.encoder)(config, parent=parent, name="encoder")

    @nn.nowrap
    def _decoder(self, parent: nn.Module | None) -> DRNN:
        return DRNN(self.labels, self.words, self.config, self.tuning, parent=parent, name="decoder")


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
        label = _log_mean(each.label)
        joint = _log_mean(each.label + each.topology)
        tree = forest.sum_by_tree(joint)
        uniform, tagging = jax.tree.map(lambda terms: terms.mean(0), (each.uniform, each.tagging))
        return each.replace(tree=tree, label=label, topology=joint - label, uniform=uniform, tagging=tagging)

    @nn.nowrap
    def loss(self, params: PyTree, batch: tuple[Sentences, Forest], key: Array) -> tuple[Array, Array]:
        """Return the mean of the members' own losses, and the number of trees in the batch."""
        keys = jax.random.split(key, self.config.ensemble)
        totals, counts = jax.lax.map(lambda member: self.member.loss(member[0], batch, member[1]), (params, keys))
        return totals.mean(), counts[0]

    @nn.nowrap
    def stepper(self, params: PyTree, sentences: Sentences, attributes: Attributes | None = None) -> Stepper:
        """Return a stepper whose state is a list of the members' states."""
        if attributes is not None:
            raise InputError("an `ensemble` has no single output to make `attributes` from. Search with one model.")
        members = [self.member.stepper(take_rows(params, index), sentences) for index in range(self.config.ensemble)]

        def advance(cell: int, states: list[NodeState], site: Site) -> list[NodeState]:
            return [member.advance(cell, state, site) for member, state in zip(members, states, strict=True)]

        def outcomes(states: list[NodeState], site: Site) -> Array:
            return _log_mean([member.outcomes(state, site) for member, state in zip(members, states, strict=True)])

        tags = _log_mean([member.tags for member in members if member.tags is not None]) if self.tags else None
        roots = [member.root for member in members]
        return replace(members[0], root=roots, advance=advance, outcomes=outcomes, tags=tags)


def _log_mean(log_probabilities: Array | list[Array]) -> Array:
    return jax.nn.logsumexp(jnp.asarray(log_probabilities), axis=0) - math.log(len(log_probabilities))
