"""The options of a reordering model, and the defaults that suit a corpus. This module imports no JAX."""

from dataclasses import dataclass
from typing import Any, Literal

from drnn_jax.options import check, option


@dataclass(frozen=True)
class ReorderConfig:
    """The reordering model."""

    model: Literal["base", "fragment", "gru", "context"] = option(
        "context", "Base RNN-RM, Fragment RNN-RM, GRU-RM, or the more accurate context model."
    )
    lexical: bool = option(False, "Give the slides' models word forms too. The context model always has them.")
    state: int = option(64, "The width of the recurrent state and of the scorer.", least=1)
    layers: int = option(2, "Layers of the context model's encoder.", least=1)
    min_count: int = option(5, "How often a word feature must occur in training to be used.", least=1)
    dropout: float = option(0.2, "The share of features that training drops.", least=0, below=1)

    def __post_init__(self) -> None:
        check(self)


def defaults(model: str, sentences: int) -> dict[str, Any]:
    """The model and recipe options that suit so many training sentences."""
    scale = sentences / 27_000  # the size of the corpus on which the settings were chosen
    if model == "context":
        epochs, rare = 8, 20
        options = {"state": 48, "dropout": 0.25, "learning_rate": 0.005, "weight_decay": 0.2}
    else:
        epochs, rare = 6, 50
        options = {"state": 32 if model == "gru" else 96, "dropout": 0.4, "learning_rate": 0.006, "weight_decay": 0.2}
    return options | {
        "model": model,
        "min_count": max(round(rare * min(scale, 1) ** 0.5), 2),
        "batch": max(round(64 * min(scale, 1) ** 0.5), 8),
        "epochs": min(max(round(epochs * max(scale, 1e-3) ** -0.2), 2), 30),
    }
