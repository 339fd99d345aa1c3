"""Load a pretrained encoder, and use it as a pure function."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from os import PathLike, fspath
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.arrays import resolve_capacity, round_up, segment_positions, segment_starts
from drnn_jax.data.batching import cut_into_batches, largest_capacity, length_classes
from drnn_jax.data.subword_tokenizer import SubwordTokenizer
from drnn_jax.data.subwords import PADDING, SubwordArrays
from drnn_jax.data.tokens import split_words
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.hardware import select_tuning
from drnn_jax.nn.arrays import FORBIDDEN, gather
from drnn_jax.nn.compiler import jit
from drnn_jax.nn.encoding import Encoding
from drnn_jax.nn.precision import at_least_float32
from drnn_jax.nn.pretrained.encoder import PretrainedEncoder
from drnn_jax.nn.pretrained.files import CONFIG, TOKENIZER, ModelFiles, damaged
from drnn_jax.nn.pretrained.subwords import Subwords, pack_subwords
from drnn_jax.nn.pretrained.weights import read_weights
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.threads import map_in_threads

_BATCH_SUBWORDS = 1024


@dataclass(frozen=True, eq=False)
class Pretrained:
    """A pretrained transformer as a sentence encoder, with a state for each word. Make one with `load_pretrained`.

    Attributes:
        name: Its name on the Hugging Face Hub, or its folder.
        revision: Its commit on the Hub or, for a folder, a digest of its weights.
        architecture: Its sizes. `architecture.width` is the width of a word's state.
        tokenizer: What splits sentences into its subwords.
        weights: The pretrained part of `params`, as float32 NumPy arrays.

    Example:
        >>> bert = load_pretrained("encoder")
        >>> encoding = jax.eval_shape(bert.apply, bert.params, bert.pack(["call the dentist", "stop"]))
        >>> encoding.memory.shape, encoding.row.shape
        ((4, 8), (2, 3))
    """

    name: str
    revision: str
    architecture: Architecture
    tokenizer: SubwordTokenizer = field(repr=False)
    weights: Mapping[str, Any] = field(repr=False)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters from which fine-tuning starts, as NumPy arrays.

        `embeddings` gets no gradient, so leave it out of the optimiser. `transformer` needs a low learning rate, such
        as 0.0001. `mix` weights the layers, equally at first, and `norm` normalises the result.
        """
        width = self.architecture.width
        norm = {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}
        mix = np.zeros(self.architecture.layers + 1, np.float32)
        return jax.tree.map(np.asarray, {**self.weights, "mix": mix, "norm": norm})

    @cached_property
    def layers_on_device(self) -> dict[str, Any]:
        """The `params` but for the embeddings, on a device, so that a frozen encoder copies them only once."""
        refuse_forked_process()
        return jax.device_put({name: part for name, part in self.params.items() if name != "embeddings"})

    def pack(self, sentences: Sequence[str | Sequence[str]], capacity: Mapping[str, int] | None = None) -> Subwords:
        """Tokenize sentences and pack them into one batch.

        Args:
            sentences: Lists of words, or strings of words between spaces.
            capacity: Sizes to pad to, so that several batches share compiled code. `capacity` computes them.

        Returns:
            The input of `apply`.

        Example:
            >>> load_pretrained("encoder").pack(["call the dentist", "stop"]).sentence_words.tolist()
            [[0, 1, 2], [3, -1, -1]]
        """
        arrays = self._tokenize(sentences)
        everything = np.arange(len(sentences))
        return pack_subwords(arrays, everything, resolve_capacity(arrays.needed(everything), capacity))

    def capacity(self, *batches: Sequence[str | Sequence[str]]) -> dict[str, int]:
        """Measure some batches, so that `pack` can give them all one shape.

        Args:
            *batches: Lists of sentences.

        Returns:
            The least capacity that holds any one of them.

        Example:
            >>> load_pretrained("encoder").capacity(["call the dentist"], ["stop", "call"])["words"]
            3
        """
        needs = [self._tokenize(batch).needed(np.arange(len(batch))) for batch in batches or [[]]]
        return largest_capacity(needs)

    def apply(self, params: PyTree, subwords: Subwords, key: Array | None = None) -> Encoding:
        """Encode a batch. This is a pure function, which works under `jit` and `grad`.

        Args:
            params: `self.params`, or what training made of them. The encoder computes in their dtype.
            subwords: A batch from `pack`.
            key: A random key turns the transformer's dropout on.

        Returns:
            An encoding whose `memory` has a row for each word, with the sentences end to end. Its `row` and `mask`
            have one sentence to a row, and its `summary` is the mean of each sentence's words.

        Example:
            >>> bert = load_pretrained("encoder")
            >>> jax.eval_shape(bert.apply, bert.params, bert.pack(["call the dentist"])).summary.shape
            (1, 8)
        """
        rngs = None if key is None else {"dropout": key}
        states: Any = PretrainedEncoder(self.architecture).apply({"params": params}, subwords, rngs=rngs)
        row = jnp.asarray(subwords.sentence_words)
        mask = row != PADDING
        total = jnp.where(mask[..., None], gather(at_least_float32(states), row), 0).sum(1)
        summary = total / jnp.maximum(mask.sum(1, keepdims=True), 1)
        return Encoding(summary.astype(states.dtype), states, mask, row=row)

    def word_states(
        self,
        sentences: Sequence[str | Sequence[str]] | SubwordArrays,
        *,
        layers: Sequence[int] | None = None,
        params: PyTree | None = None,
    ) -> Float[np.ndarray, "words width"]:
        """Encode a whole data set once, for a model that keeps the encoder frozen.

        Args:
            sentences: Lists of words, strings of words between spaces, or what `tokenizer` made of them.
            layers: The layers to average. 0 is the embeddings, and -1 is the last. By default, the mix in `params`.
            params: By default the pretrained ones, which average all the layers.

        Returns:
            A float32 row for each word, with the sentences end to end.

        Example:
            >>> load_pretrained("encoder").word_states(["call the dentist", "stop"], layers=[-1]).shape
            (4, 8)
        """
        refuse_forked_process()
        arrays = sentences if isinstance(sentences, SubwordArrays) else self._tokenize(sentences)
        params = dict(self.params if params is None else params)
        arrays = replace(arrays, embeddings=jax.device_get(params.pop("embeddings")))
        params = jax.device_put(params if layers is None else {**params, "mix": self._mix_of(layers)})
        states = np.empty((arrays.lengths.sum(), self.architecture.width), np.float32)
        first_word = segment_starts(arrays.lengths)
        encoder = _compiled_encoder(self.architecture)

        def encode(planned: tuple[np.ndarray, dict[str, int]]) -> tuple[np.ndarray, np.ndarray]:
            batch, capacity = planned
            return batch, np.asarray(encoder({"params": params}, pack_subwords(arrays, batch, capacity)))

        _, threads = select_tuning().search_replicas(1)
        for batch, encoded in map_in_threads(encode, _plan_batches(arrays), threads):
            sentence, position = segment_positions(arrays.lengths[batch])
            states[first_word[batch][sentence] + position] = encoded[: len(sentence)]
        return states

    def _tokenize(self, sentences: Sequence[str | Sequence[str]]) -> SubwordArrays:
        if isinstance(sentences, str):
            raise InputError("`sentences` is one string. Put it in a list.")
        return self.tokenizer([split_words(words) if isinstance(words, str) else words for words in sentences])

    def _mix_of(self, layers: Sequence[int]) -> np.ndarray:
        """Return the logits that average these layers."""
        last = self.architecture.layers
        if not len(layers) or not all(-last - 1 <= layer <= last for layer in layers):
            raise InputError(f"`layers` is {list(layers)}. Choose one or more, from 0 to {last}.")
        logits = np.full(last + 1, FORBIDDEN, np.float32)
        logits[list(layers)] = 0
        return logits


def load_pretrained(name_or_folder: str | PathLike[str], revision: str | None = None) -> Pretrained:
    """Load BERT, DistilBERT, RoBERTa, XLM-RoBERTa, or a sentence-transformers model that is built on one of them.

    This needs the `pretrained` extra. It reads `config.json`, `tokenizer.json` and `model.safetensors` or its shards,
    and nothing else, so no code from the model is ever run. A sentence-transformers model's pooling is not used.

    Args:
        name_or_folder: A folder, or a name on the Hugging Face Hub such as `sentence-transformers/all-MiniLM-L6-v2`.
        revision: A branch, tag or commit on the Hub. By default, the main branch. It may also follow the name, as in
            `NAME@REVISION`.

    Returns:
        The encoder, with its weights and its tokenizer.

    Example:
        >>> load_pretrained("encoder").architecture.layers
        1
    """
    for library in ("safetensors", "tokenizers"):  # A missing library is reported before anything is downloaded.
        import_extra(library)
    files = ModelFiles(fspath(name_or_folder), revision)
    text = files.text(CONFIG)
    try:
        # A setting that is null has its default.
        config = {name: value for name, value in dict(json.loads(text)).items() if value is not None}
    except (TypeError, ValueError) as error:
        raise damaged(files.path(CONFIG), error) from error
    architecture = Architecture.from_config(config, files.name)
    tokenizer = SubwordTokenizer(files.text(TOKENIZER), architecture.positions)
    tokenizer.check(architecture.vocabulary_size)
    weights = read_weights(files.weights(), architecture, config)
    return Pretrained(files.name, files.revision(), architecture, tokenizer, weights)


@cache
def _compiled_encoder(architecture: Architecture) -> jax.stages.Wrapped:
    return jit(PretrainedEncoder(architecture).apply)


def _plan_batches(arrays: SubwordArrays) -> Iterator[tuple[np.ndarray, dict[str, int]]]:
    """Yield batches with their capacities, which take few values, whatever the data."""
    for size, members in length_classes(arrays.sizes):
        subwords = size if len(members) == 1 else max(_BATCH_SUBWORDS, size)
        examples = 1 if len(members) == 1 else max(subwords * 5 // 4 // size, 1)
        # A word that has no subword of its own is rare, so words are seldom more than subwords.
        words = subwords * round_up(-(-arrays.lengths[members].max() // subwords), least=1)
        capacity = {"examples": examples, "words": words, "subwords": subwords, "length": words}
        capacity |= {"window_length": min(size, arrays.positions)}
        capacity |= {"extra_windows": subwords // arrays.positions if size > arrays.positions else 0}
        sizes = np.stack([np.ones_like(arrays.sizes), arrays.sizes, arrays.lengths], axis=1)
        yield from ((batch, capacity) for batch in cut_into_batches(members, sizes, (examples, subwords, words)))
