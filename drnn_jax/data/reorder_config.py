"""The options of a reordering model, and the defaults that suit a corpus."""

from dataclasses import dataclass
from typing import Any, Literal

from drnn_jax.data.encoder_names import check_freezing
from drnn_jax.errors import InputError
from drnn_jax.options import check, option

_TUNING_SENTENCES = 27_000  # the size of the corpus on which the defaults were tuned
_RNN_RM_DEFAULTS = {"dropout": 0.4, "min_count": 50, "epochs": 7, "batch": 64, "weight_decay": 0.25}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "base": _RNN_RM_DEFAULTS | {"state_size": 64, "learning_rate": 0.004},
    "fragment": _RNN_RM_DEFAULTS | {"state_size": 64, "learning_rate": 0.004, "weight_decay": 0.4, "epochs": 6},
    "gru": _RNN_RM_DEFAULTS | {"state_size": 32, "learning_rate": 0.006},
    "context": {"min_count": 20, "epochs": 8, "batch": 48, "learning_rate": 0.005, "weight_decay": 0.2},
}
_TEXT_DEFAULTS = {"state_size": 64, "min_count": 4}


@dataclass(frozen=True)
class ReorderConfig:
    """The reordering model.

    Each field carries its own description, which `drnn reorder train --help` also prints. In Python, `encoder` may
    be the class of a sentence encoder.

    Example:
        >>> ReorderConfig(encoder="recurrent").model
        'context'
    """

    model: Literal["base", "fragment", "gru", "context"] = option(
        "context", "Base RNN-RM, Fragment RNN-RM, GRU-RM, or the more accurate context model."
    )
    lexical: bool = option(False, "Let base, fragment and gru read word forms, as the context model always does.")
    state_size: int = option(48, "The width of the recurrent state and of the scorer.", least=2)
    layers: int = option(2, "Layers of the context model's encoder.", least=1)
    min_count: int = option(20, "How often a word feature must occur in training to be used.", least=1)
    dropout: float = option(0.25, "The share of features that training drops.", least=0, below=1)
    encoder: str | None = option(
        None, "A sentence encoder for the context model: recurrent, or a pretrained model on the Hub or in a folder."
    )
    freeze_encoder: bool = option(False, "Do not fine-tune a pretrained encoder. Its output is then computed once.")
    format: Literal["conllu", "text"] = option(
        "conllu", "What the model reads: dependency parses, or tokenized text with one sentence on each line."
    )

    def __post_init__(self) -> None:
        check(self)
        check_freezing(self.encoder, self.freeze_encoder)
        if self.encoder == "tree":
            raise InputError("that encoder reads trees in the place of sentences. Choose another `encoder`.")
        if self.encoder is not None and self.model != "context":
            raise InputError("`encoder` belongs to the context model. Leave it out, or set `model` to context.")
        if self.format == "text" and self.model != "context":
            remedy = "Give it parses, or leave `model` out to train the context model on text."
            raise InputError(f"the {self.model} model needs a dependency parse of each sentence. {remedy}")


def default_options(model: str, sentences: int, format: str = "conllu") -> dict[str, Any]:
    """Return the options of the model and the recipe that suit this number of training sentences."""
    scale = max(sentences, 1) / _TUNING_SENTENCES
    tuned = _DEFAULTS.get(model, _DEFAULTS["context"])  # `ReorderConfig` refuses an unknown model
    tuned = tuned | _TEXT_DEFAULTS if format == "text" else tuned
    return tuned | {
        "model": model,
        "min_count": max(round(tuned["min_count"] * min(scale, 1) ** 0.5), 2),
        "batch": max(round(tuned["batch"] * min(scale, 1) ** 0.5), 8),
        "epochs": min(max(round(tuned["epochs"] * scale**-0.1), 2), 20),
    }
