"""A pretrained encoder as a part of a tree model or a reordering model.

Weights that never change stay outside the model's parameters, so neither the optimiser nor a checkpoint holds them.
They are the embeddings of an encoder that is fine-tuned, and all the weights of a frozen one. A model folder has them
once, beside the tokenizer. Opening and saving those files needs no JAX, but running the transformer does.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.data.numbered import NumberedSentences
from drnn_jax.data.subword_tokenizer import SubwordTokenizer
from drnn_jax.data.tokens import text_of
from drnn_jax.engines.interface import Params
from drnn_jax.errors import InputError
from drnn_jax.extras import explaining_missing_libraries, import_extra

if TYPE_CHECKING:
    from drnn_jax.nn.pretrained.model import Pretrained

_TOKENIZER = "encoder/tokenizer.json"
_WEIGHTS = "encoder/fixed.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class FrontEnd:
    """The fields of a `Pretrained`, and how a model uses it.

    Attributes:
        weights: By their paths, such as `embeddings.subwords`. A model from a folder has only the fixed ones.
        frozen: Whether training leaves the transformer as it is.
        memo: If it is not None, the states of each list of sentences that has been encoded.
    """

    name: str
    revision: str
    architecture: Architecture
    tokenizer: SubwordTokenizer
    weights: Mapping[str, np.ndarray]
    frozen: bool
    memo: dict[object, np.ndarray] | None = None

    @classmethod
    def named(cls, encoder: Any, frozen: bool) -> "FrontEnd | None":
        """Load the pretrained model that a config's `encoder` names, or return None if it names none."""
        if not is_pretrained(encoder):
            return None
        from drnn_jax.nn.pretrained.model import load_pretrained

        return cls.of(load_pretrained(encoder), frozen)

    @classmethod
    def of(cls, encoder: "Pretrained", frozen: bool) -> "FrontEnd":
        """Wrap an encoder that has been loaded."""
        from flax.traverse_util import flatten_dict

        weights = flatten_dict(encoder.weights, sep=".")
        return cls(encoder.name, encoder.revision, encoder.architecture, encoder.tokenizer, weights, frozen)

    @cached_property
    def encoder(self) -> "Pretrained":
        """The encoder as a pure function."""
        with explaining_missing_libraries():
            from flax.traverse_util import unflatten_dict

        from drnn_jax.nn.pretrained.model import Pretrained

        weights = unflatten_dict(self.weights, sep=".")
        return Pretrained(self.name, self.revision, self.architecture, self.tokenizer, weights)

    def remembering(self) -> "FrontEnd":
        """Return a copy that, if it is frozen, encodes each list of sentences only once. That suits the dev data."""
        return replace(self, memo={}) if self.frozen else self

    def attach(
        self, numbered: NumberedSentences, sentences: Sequence[Sequence[str]], params: Params
    ) -> NumberedSentences:
        """Add what the encoder gives these sentences.

        That is each word's state if the encoder is frozen, or if the model's `params` are known, as in a search.
        Otherwise it is the subwords, from which the model computes the states itself.
        """
        if params is None and not self.frozen:
            subwords = replace(self.tokenizer(sentences), embeddings=self.encoder.weights["embeddings"])
            return replace(numbered, subwords=subwords)
        memo = {} if self.memo is None else self.memo
        key = tuple((text_of(words), *words) for words in sentences)
        if key not in memo:
            memo[key] = self.encoder.word_states(self.tokenizer(sentences), params=self.all_weights(params))
        return replace(numbered, columns={**numbered.columns, "vectors": memo[key]})

    def start(self, params: Params) -> Params:
        """Return a new model's parameters, with the pretrained weights in place of the random ones."""
        from drnn_jax.nn.pretrained.fine_tuning import with_pretrained_part

        return params if self.frozen else with_pretrained_part(params, self.encoder.params)

    def all_weights(self, params: Params) -> Params:
        """Return the transformer's weights in a model that has these parameters."""
        from drnn_jax.nn.pretrained.fine_tuning import fine_tuned_part

        layers = self.encoder.layers_on_device if self.frozen else fine_tuned_part(params)
        return layers | {"embeddings": self.encoder.weights["embeddings"]}

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The files that a model folder needs, by their paths in it."""
        fixed = {path: array for path, array in self.weights.items() if self.frozen or path.startswith("embeddings.")}
        return {_TOKENIZER: self.tokenizer.definition.encode(), _WEIGHTS: import_extra("safetensors.numpy").save(fixed)}

    def to_json(self) -> dict[str, Any]:
        """Describe the encoder and its `files`, for a model folder."""
        names = {"name": self.name, "revision": self.revision, "frozen": self.frozen}
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return names | {"architecture": asdict(self.architecture), "files": checksums}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any] | None, folder: Path) -> "FrontEnd | None":
        """Undo `to_json`, for the model in `folder`."""
        if saved is None:
            return None
        files = {}
        for name, checksum in saved["files"].items():
            path = folder / name
            files[name] = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(files[name]).hexdigest() != checksum:
                raise InputError("the file is missing or damaged. Restore a copy of the model.", path)
        architecture = Architecture(**saved["architecture"])
        tokenizer = SubwordTokenizer(files[_TOKENIZER].decode(), architecture.positions)
        weights = import_extra("safetensors.numpy").load(files[_WEIGHTS])
        return cls(saved["name"], saved["revision"], architecture, tokenizer, weights, saved["frozen"])
