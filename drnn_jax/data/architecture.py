"""The sizes of a transformer, and how they are read from a model's `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drnn_jax.errors import InputError

_MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}
_SIZES = {  # Each field's name in BERT's config, and in DistilBERT's.
    "vocabulary_size": ("vocab_size", "vocab_size"),
    "positions": ("max_position_embeddings", "max_position_embeddings"),
    "width": ("hidden_size", "dim"),
    "layers": ("num_hidden_layers", "n_layers"),
    "heads": ("num_attention_heads", "n_heads"),
    "feed_forward_width": ("intermediate_size", "hidden_dim"),
}


@dataclass(frozen=True)
class Architecture:
    """The sizes of a transformer. Once their weights are loaded, all the supported models are the same network.

    Attributes:
        vocabulary_size: The number of subwords.
        positions: The most subwords that it reads at once, including the special ones at both ends.
        width: The width of a hidden state.
        layers: The number of layers.
        heads: The number of attention heads.
        feed_forward_width: The width inside a feed-forward block.
        activation: `gelu`, `gelu_tanh` or `relu`.
        epsilon: What layer normalisation adds to the variance.
    """

    vocabulary_size: int
    positions: int
    width: int
    layers: int
    heads: int
    feed_forward_width: int
    activation: str = "gelu"
    epsilon: float = 1e-12

    @classmethod
    def from_config(cls, config: Mapping[str, Any], name: str) -> "Architecture":
        """Read the `config.json` of the model `name`, and refuse any network that we would compute differently."""
        is_distilbert = config.get("model_type") == "distilbert"
        activation = config.get("activation" if is_distilbert else "hidden_act", "gelu")
        supported = {
            "model_type": (config.get("model_type"), _MODEL_TYPES),
            "position_embedding_type": (config.get("position_embedding_type", "absolute"), ("absolute",)),
            "is_decoder": (config.get("is_decoder", False), (False,)),
            "activation": (activation, tuple(_ACTIVATIONS)),
        }
        for setting, (value, allowed) in supported.items():
            if value not in allowed:
                raise InputError(
                    f"{name} has an unsupported architecture: its {setting} is {value!r}. Choose a standard BERT, "
                    "DistilBERT, RoBERTa or XLM-RoBERTa, or a sentence-transformers model that is built on one."
                )
        sizes = {}
        for field, keys in _SIZES.items():
            size = config.get(keys[is_distilbert])
            if not isinstance(size, int) or size < 1:
                raise InputError(f"the config.json of {name} gives {size!r} for {keys[is_distilbert]}. Correct it.")
            sizes[field] = size
        if sizes["width"] % sizes["heads"]:
            raise InputError(f"the config.json of {name} has a width that its heads do not divide. Correct it.")
        if config["model_type"].endswith("roberta"):  # Its first position comes after the id of its padding token.
            padding = config.get("pad_token_id", 1)
            if not isinstance(padding, int) or padding < 0:
                raise InputError(f"the config.json of {name} gives {padding!r} for pad_token_id. Correct it.")
            sizes["positions"] -= padding + 1
        return cls(**sizes, activation=_ACTIVATIONS[activation], epsilon=config.get("layer_norm_eps", 1e-12))
