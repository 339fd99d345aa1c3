"""What a sentence encoder is given and what it returns. Both model families use encoders through this interface."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.sentences import Sentences
from drnn_jax.nn.recurrence.recurrent import Cell


class Encoding(struct.PyTreeNode):
    """The output of any encoder. Only the summary is always needed.

    Args:
        summary: One vector for each input, from which its root's ancestral state starts.
        memory: For attention, a vector for each position: `[inputs, length, width]`, or `[rows, width]` with `row`.
        mask: False for padding positions. None if there are none.
        words: For the lexicon, the word number at each position.
        copy_labels: For copying, the label that each position gives.
        row: For a memory of shape `[rows, width]`, each position's row.

    Example:
        >>> Encoding(summary=jnp.zeros((2, 8)), memory=jnp.zeros((2, 5, 8))).rows()[1].shape
        (2, 5)
    """

    summary: Float[BatchArray, "..."]
    memory: Float[BatchArray, "..."] | None = None
    mask: Bool[BatchArray, "..."] | None = None
    words: Int[BatchArray, "..."] | None = None
    copy_labels: Int[BatchArray, "..."] | None = None
    row: Int[BatchArray, "..."] | None = None

    @classmethod
    def of(cls, sentences: Sentences, summary: Float[Array, "sentences _"], states: Float[Array, "..."]) -> "Encoding":
        """Complete an encoder's output with what the packed sentences already say.

        Args:
            sentences: The encoder's input.
            summary: One vector for each sentence.
            states: One vector for each token, `[tokens, width]`, or each position, `[sentences, length, width]`.

        Returns:
            An encoding that supports attention, the lexicon and copying.

        Example:
            >>> from drnn_jax import Tree, TreeCodec
            >>> sentences = TreeCodec.fit([("a b", Tree.node("f"))]).pack_sentences(["b a", "b"])
            >>> Encoding.of(sentences, jnp.zeros((2, 8)), jnp.zeros((3, 8))).row.tolist()
            [[0, 1], [2, -1]]
        """
        row = jnp.asarray(sentences.token) if states.ndim == 2 else None
        return cls(summary, states, sentences.mask, sentences.words, sentences.copy_labels, row)

    def rows(self) -> tuple[Float[Array, "rows width"], Int[Array, "inputs length"]]:
        """Return the memory as a matrix, and each position's row in it, after checking that the fields agree."""
        if self.memory is None:
            raise InputError("the encoding has no memory. Give it one, or set `attention=False`.")
        memory = jnp.asarray(self.memory)
        if memory.ndim not in ((3,) if self.row is None else (2, 3)):
            layout = "[inputs, length, width]" if self.row is None else "[rows, width]"
            raise InputError(f"the encoding's memory has the shape {memory.shape}. It must be {layout}.")
        row = jnp.arange(memory[..., 0].size).reshape(memory.shape[:2]) if self.row is None else jnp.asarray(self.row)
        expected = (len(self.summary), row.shape[-1])
        by_position = {"memory": row, "mask": self.mask, "words": self.words, "copy_labels": self.copy_labels}
        for name, field in by_position.items():
            if field is not None and jnp.shape(field) != expected:
                raise InputError(
                    f"the encoding's {name} covers {jnp.shape(field)} positions, but its summary and memory make "
                    f"{expected}. Give every field one row for each input, and one column for each position."
                )
        return memory.reshape(-1, memory.shape[-1]), row


@dataclass(frozen=True)
class EncoderConfig:
    """What a model tells its sentence encoder. An encoder uses the fields that apply to it.

    Attributes:
        words: The size of the word vocabulary.
        state_size: The width that suits the model. It also accepts states and summaries of any other width.
        word_size: The width of word vectors.
        layers: The number of layers.
        cell: The recurrent cell.
        bidirectional: Whether to read the sentence both ways.
        dropout: The share of features to drop in training.
        word_dropout: How often a rare word becomes unknown in training.
        autodiff: Whether forward-mode differentiation must work.
        tuning: The settings for the kind of device, or None for the selected ones.
        features: The size of the vocabulary of prefixes, suffixes and shapes, or 0 if the sentences have none.
        pretrained: The sizes of the transformer whose states replace the word vectors, if there is one.
    """

    words: int
    state_size: int
    word_size: int
    layers: int = 1
    cell: Cell = "lstm"
    bidirectional: bool = True
    dropout: float = 0.0
    word_dropout: float = 0.0
    autodiff: bool = False
    tuning: Tuning | None = None
    features: int = 0
    pretrained: Architecture | None = None


def encoder_class(encoder: str | type[nn.Module]) -> Callable[..., nn.Module]:
    """Find a sentence encoder, which is a Flax module from `Sentences` to an `Encoding`, by its name or class."""
    if not isinstance(encoder, str):
        return encoder
    name = "recurrent" if is_pretrained(encoder) else encoder  # A pretrained model gives that one its inputs.
    return import_module(f"drnn_jax.nn.encoders.{name}").Encoder
