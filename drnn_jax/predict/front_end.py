"""A pretrained encoder as a part of a tree model or a reordering model.

Weights that never change stay outside the model's parameters, so neither the optimiser nor a checkpoint holds them.
They are the embeddings of an encoder that is fine-tuned, and all the weights of a frozen one. A model folder has them
once, beside the tokenizer.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.encoder_names import is_pretrained
from drnn_jax.data.tokens import text_of
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.nn.packing.sentences import SentenceArrays
from drnn_jax.nn.pretrained.model import Pretrained, load_pretrained
from drnn_jax.nn.pretrained.subwords import subwords_from_rows
from drnn_jax.nn.pretrained.tokenizer import SubwordTokenizer

SCOPE = "pretrained"
"""The name of the fine-tuned part among a model's parameters."""

_TOKENIZER, _WEIGHTS = "encoder/tokenizer.json", "encoder/fixed.safetensors"


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """A pretrained encoder, and whether its transformer is frozen."""

    encoder: Pretrained
    frozen: bool
    memo: dict[Any, Any] | None = None  # the states of each list of sentences that has been encoded

    @classmethod
    def named(cls, encoder: Any, frozen: bool) -> "FrontEnd | None":
        """Load the pretrained model that a config's `encoder` names, or return None if it names none."""
        return cls(load_pretrained(encoder), frozen) if is_pretrained(encoder) else None

    def remembering(self) -> "FrontEnd":
        """Return a copy that, if it is frozen, encodes each list of sentences only once. That suits the dev data."""
        return replace(self, memo={}) if self.frozen else self

    def attach(self, arrays: SentenceArrays, sentences: Sequence[Sequence[str]], params: PyTree) -> SentenceArrays:
        """Add what the encoder gives these sentences.

        That is each word's state if the encoder is frozen, or if the model's `params` are known, as in a search.
        Otherwise it is the subwords, from which the model computes the states itself.
        """
        subwords = replace(self.encoder.tokenizer(sentences), embeddings=self.encoder.weights["embeddings"])
        if params is None and not self.frozen:
            return replace(arrays, subwords=subwords)
        memo = {} if self.memo is None else self.memo
        if (key := tuple((text_of(words), *words) for words in sentences)) not in memo:
            memo[key] = self.encoder.word_states(subwords, params=self._all_weights(params))
        return replace(arrays, columns={**arrays.columns, "vectors": memo[key]})

    def states_of_rows(
        self, params: PyTree, tokens: Int[Array, "sentences width"], words: Int[Array, "sentences width"], length: int
    ) -> Float[Array, "words _"]:
        """Return the state of each of `length` positions of each sentence, from rows of token ids. It can be traced."""
        subwords = subwords_from_rows(tokens, words, length, self.encoder.architecture.positions)
        return self.encoder.apply(jax.tree.map(jnp.asarray, self._all_weights(params)), subwords).rows()[0]

    def start(self, params: PyTree) -> PyTree:
        """Return a new model's parameters, with the pretrained weights in place of the random ones."""
        if self.frozen:
            return params
        flat, pretrained = flatten_dict(params), flatten_dict(self.encoder.params)
        for path in flat:
            if SCOPE in path:
                flat[path] = pretrained[path[path.index(SCOPE) + 1 :]]
        return unflatten_dict(flat)

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The files that a model folder needs, by their paths in it."""
        fixed = self.encoder.weights if self.frozen else {"embeddings": self.encoder.weights["embeddings"]}
        weights = import_extra("safetensors.numpy").save(flatten_dict(fixed, sep="."))
        return {_TOKENIZER: self.encoder.tokenizer.definition.encode(), _WEIGHTS: weights}

    def to_json(self) -> dict[str, Any]:
        """Describe the encoder and its `files`, for a model folder."""
        names = {"name": self.encoder.name, "revision": self.encoder.revision, "frozen": self.frozen}
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return names | {"architecture": asdict(self.encoder.architecture), "files": checksums}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any] | None, folder: Path) -> "FrontEnd | None":
        """Undo `to_json`, for the model in `folder`."""
        if saved is None:
            return None
        files = {name: (folder / name).read_bytes() if (folder / name).is_file() else b"" for name in saved["files"]}
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != saved["files"][name]:
                raise InputError("the file is missing or damaged. Restore a copy of the model.", folder / name)
        architecture = Architecture(**saved["architecture"])
        tokenizer = SubwordTokenizer(files[_TOKENIZER].decode(), architecture.positions)
        weights = unflatten_dict(import_extra("safetensors.numpy").load(files[_WEIGHTS]), sep=".")
        return cls(Pretrained(saved["name"], saved["revision"], architecture, tokenizer, weights), saved["frozen"])

    def _all_weights(self, params: PyTree) -> PyTree:
        embeddings = {"embeddings": self.encoder.weights["embeddings"]}
        if self.frozen:
            return self._frozen_weights | embeddings
        own = {path[path.index(SCOPE) + 1 :]: leaf for path, leaf in flatten_dict(params).items() if SCOPE in path}
        return unflatten_dict(own) | embeddings

    @cached_property
    def _frozen_weights(self) -> dict[str, Any]:
        with jax.ensure_compile_time_eval():  # An export may be the first to ask for them.
            return jax.device_put({name: own for name, own in self.encoder.params.items() if name != "embeddings"})
