"""The options of a reordering model, and the defaults that suit a corpus. This module imports no JAX."""

from dataclasses import dataclass
from typing import Any, Literal

from drnn_jax.options import check, option

_TUNED_ON = 27_000  # sentences
_SLIDES = {"dropout": 0.4, "min_count": 50, "epochs": 7, "batch": 64, "weight_decay": 0.25}
_TUNED: dict[str, dict[str, Any]] = {
    "base": _SLIDES | {"state_size": 64, "learning_rate": 0.004},
    "fragment": _SLIDES | {"state_size": 64, "learning_rate": 0.004, "weight_decay": 0.4, "epochs": 6},
    "gru": _SLIDES | {"state_size": 32, "learning_rate": 0.006},
    "context": {"min_count": 20, "epochs": 8, "batch": 48, "learning_rate": 0.005, "weight_decay": 0.2},
}


@dataclass(frozen=True)
class ReorderConfig:
    """The reordering model."""

    model: Literal["base", "fragment", "gru", "context"] = option(
        "context", "Base RNN-RM, Fragment RNN-RM, GRU-RM, or the more accurate context model."
    )
    lexical: bool = option(False, "Give the slides' models word forms too. The context model always has them.")
    state_size: int = option(48, "The width of the recurrent state and of the scorer.", least=2)
    layers: int = option(2, "Layers of the context model's encoder.", least=1)
    min_count: int = option(20, "How often a word feature must occur in training to be used.", least=1)
    dropout: float = option(0.25, "The share of features that training drops.", least=0, below=1)

    def __post_init__(self) -> None:
        check(self)


def defaults(model: str, sentences: int) -> dict[str, Any]:
    """The model and recipe options that suit so many training sentences."""
    scale = max(sentences, 1) / _TUNED_ON
    tuned = _TUNED.get(model, _TUNED["context"])  # `ReorderConfig` refuses an unknown model
    return tuned | {
        "model": model,
        "min_count": max(round(tuned["min_count"] * min(scale, 1) ** 0.5), 2),
        "batch": max(round(tuned["batch"] * min(scale, 1) ** 0.5), 8),
        "epochs": min(max(round(tuned["epochs"] * scale**-0.1), 2), 20),
    }
