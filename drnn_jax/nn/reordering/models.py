"""Build the model that a configuration describes."""

from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.nn.reordering.context import ContextModel
from drnn_jax.nn.reordering.model import ReorderModel
from drnn_jax.nn.reordering.rnn_rm import BaseModel, FragmentModel
from drnn_jax.predict.word_features import Features


def make_model(config: ReorderConfig, features: Features) -> ReorderModel:
    """Return the Flax module that `config` describes, with a vector for each of `features`."""
    model = {"base": BaseModel, "gru": BaseModel, "fragment": FragmentModel, "context": ContextModel}[config.model]
    tags, relations = (len(features.vocabularies[column]) for column in ("tag", "relation"))
    words = len(features.text_vocabulary or ())
    pretrained = features.front_end.encoder.architecture if features.front_end else None
    return model(config, len(features), tags, relations, vocabulary_size=words, pretrained=pretrained)
