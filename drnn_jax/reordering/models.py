"""From a configuration to its model."""

from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.reordering.context import ContextModel
from drnn_jax.reordering.features import Features
from drnn_jax.reordering.model import ReorderModel
from drnn_jax.reordering.rnn_rm import BaseModel, FragmentModel


def make_model(config: ReorderConfig, features: Features) -> ReorderModel:
    """The Flax module that `config` describes, with a vector for each of `features`."""
    model = {"base": BaseModel, "gru": BaseModel, "fragment": FragmentModel, "context": ContextModel}[config.model]
    return model(config, len(features), len(features.vocabularies["tag"]), len(features.vocabularies["relation"]))
