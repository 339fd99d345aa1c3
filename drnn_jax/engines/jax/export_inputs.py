"""The arguments of an exported tree search: plain arrays with one sentence to a row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.data.arrays import padded, segment_positions
from drnn_jax.data.topology import NO_LABEL
from drnn_jax.errors import InputError
from drnn_jax.nn.packing.sentences import Sentences, sentences_from_rows
from drnn_jax.nn.packing.structure import structure_from_rows
from drnn_jax.nn.pretrained.subwords import PADDING
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.counts import Sentence

_SUBWORDS_PER_WORD = 3


def export_inputs(codec: TreeCodec, texts: Sequence[Sentence], sentences: int, length: int) -> dict[str, np.ndarray]:
    """Return the int32 arrays that this model's export takes, in order and by name."""
    words = [codec.normalise(text) for text in texts]
    if len(words) > sentences or max(map(len, words), default=0) > length:
        raise InputError(
            f"the export has room for {sentences} sentences of {length} words. Give fewer or shorter ones."
        )
    arrays = replace(codec, front_end=None).sentence_arrays(words)
    columns = {"words": arrays.word, "copy_labels": arrays.copy_labels}
    columns |= {name: arrays.columns[name] for name in ("features", "kind") if name in arrays.columns}
    columns |= {"parents": arrays.structure.parent} if arrays.structure else {}
    inputs = {}
    for name, column in columns.items():
        inputs[name] = np.full((sentences, length, *column.shape[1:]), NO_LABEL * (name == "copy_labels"), np.int32)
        inputs[name][segment_positions(arrays.lengths)] = column
    if codec.front_end:
        rows = codec.front_end.encoder.tokenizer(words).rows(_SUBWORDS_PER_WORD * length)
        inputs["token_ids"], inputs["token_words"] = (padded(own, sentences, PADDING) for own in rows)
    return inputs


def sentences_from_inputs(codec: TreeCodec, params: PyTree, inputs: Mapping[str, Array]) -> Sentences:
    """Pack the arrays of `export_inputs` for the model. This works under `jit`."""
    columns: dict[str, Any] = {
        name: inputs[name].reshape(-1, *inputs[name].shape[2:]) for name in inputs.keys() & {"features", "kind"}
    }
    if "parents" in inputs:
        columns["structure"] = structure_from_rows(inputs["parents"], inputs["copy_labels"] != NO_LABEL)
    if "features" in columns:
        columns["rare_features"] = jnp.zeros(columns["features"].shape, bool)
    if codec.front_end:
        rows = inputs["token_ids"], inputs["token_words"]
        columns["vectors"] = codec.front_end.states_of_rows(params, *rows, length=inputs["words"].shape[1])
    return sentences_from_rows(inputs["words"], inputs["copy_labels"]).replace(**columns)
