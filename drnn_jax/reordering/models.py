"""Build the model that a configuration describes."""

from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.reordering.context import ContextModel
from drnn_jax.reordering.features import Features
from drnn_jax.reordering.model import ReorderModel
from drnn_jax.reordering.rnn_rm import BaseModel, FragmentModel


def make_model(config: ReorderConfig, features: Features) -> ReorderModel:
    """Return the Flax module that `config` describes, with a vector for each of `features`."""
    model = {"base": BaseModel, "gru": BaseModel, "fragment": FragmentModel, "context": ContextModel}[config.model]
    tags, relations = (len(features.vocabularies[column]) for column in ("tag", "relation"))
    words = len(features.text_vocabulary or ())
    pretrained = features.front_end.encoder.architecture if features.front_end else None
    return model(config, len(features), tags, relations, vocabulary_size=words, pretrained=pretrained)
