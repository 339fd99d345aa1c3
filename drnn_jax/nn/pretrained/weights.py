"""Read a `safetensors` checkpoint into the parameter tree of `PretrainedEncoder`."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax.numpy  # noqa: F401  This teaches NumPy the dtype bfloat16.
import numpy as np

from drnn_jax.data.architecture import Architecture
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.nn.pretrained.files import damaged

_WORD_TABLE = "embeddings.word_embeddings.weight"
_OLD_SUFFIXES = {".gamma": ".weight", ".beta": ".bias"}
_BERT = {
    "layer": "encoder.layer",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
_DISTILBERT = {
    "layer": "transformer.layer",
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attention_output": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "output_norm": "output_layer_norm",
}


def read_weights(paths: Sequence[Path], architecture: Architecture, config: dict[str, Any]) -> dict[str, Any]:
    """Return the groups `embeddings` and `transformer` in float32. A task's head and the pooler are not read."""
    safetensors = import_extra("safetensors")
    with ExitStack() as stack:
        file_of: dict[str, Any] = {}
        for path in paths:
            try:
                file = stack.enter_context(safetensors.safe_open(path, framework="np"))
            except (safetensors.SafetensorError, OSError) as error:
                raise damaged(path, error) from error
            file_of |= dict.fromkeys(file.keys(), file)
        place = paths[0] if len(paths) == 1 else paths[0].parent
        return _convert(_Checkpoint(file_of, place), architecture, config)


class _Checkpoint:
    """The tensors of some open files, which are named without a task's prefix such as `bert.`."""

    def __init__(self, file_of: Mapping[str, Any], path: Path) -> None:
        self._file_of = file_of
        self._path = path
        prefix = next((name.removesuffix(_WORD_TABLE) for name in file_of if name.endswith(_WORD_TABLE)), "")
        self._stored_names = {_current_name(name.removeprefix(prefix)): name for name in file_of}

    def tensor(self, name: str, *shape: int) -> np.ndarray:
        remedy = "Use the config.json and the weights of one model, without quantisation."
        if name not in self._stored_names:
            raise InputError(f"the weights have no tensor {name}. {remedy}", self._path)
        stored_name = self._stored_names[name]
        file = self._file_of[stored_name]
        stored = file.get_slice(stored_name)
        found = tuple(stored.get_shape())
        dtype = stored.get_dtype()
        if found != shape or dtype not in ("F64", "F32", "F16", "BF16"):
            raise InputError(f"{name} is {dtype} of shape {found}, not floats of shape {shape}. {remedy}", self._path)
        return file.get_tensor(stored_name).astype(np.float32, copy=False)

    def dense(self, names: list[str], inputs: int, outputs: int) -> dict[str, np.ndarray]:
        """Return one linear layer whose outputs are those of all the named layers."""
        kernel = np.concatenate([self.tensor(f"{name}.weight", outputs, inputs) for name in names]).T.copy()
        return {"kernel": kernel, "bias": np.concatenate([self.tensor(f"{name}.bias", outputs) for name in names])}

    def norm(self, name: str, width: int) -> dict[str, np.ndarray]:
        return {"scale": self.tensor(f"{name}.weight", width), "bias": self.tensor(f"{name}.bias", width)}


def _current_name(name: str) -> str:
    return next((name.removesuffix(old) + new for old, new in _OLD_SUFFIXES.items() if name.endswith(old)), name)


def _convert(checkpoint: _Checkpoint, architecture: Architecture, config: dict[str, Any]) -> dict[str, Any]:
    width = architecture.width
    inner = architecture.feed_forward_width
    names = _DISTILBERT if config["model_type"] == "distilbert" else _BERT
    words = checkpoint.tensor(_WORD_TABLE, architecture.vocabulary_size, width)
    positions = checkpoint.tensor("embeddings.position_embeddings.weight", config["max_position_embeddings"], width)
    positions = positions[-architecture.positions :]  # RoBERTa never uses its first rows.
    if names is _BERT:  # Every subword has the first token type, so that vector can be added to each position's.
        types = checkpoint.tensor("embeddings.token_type_embeddings.weight", config.get("type_vocab_size", 2), width)
        positions = positions + types[0]

    transformer: dict[str, Any] = {"input_norm": checkpoint.norm("embeddings.LayerNorm", width)}
    for index in range(architecture.layers):
        layer = {part: f"{names['layer']}.{index}.{name}" for part, name in names.items()}
        transformer[f"layer_{index}"] = {
            "query_key_value": checkpoint.dense([layer["query"], layer["key"], layer["value"]], width, width),
            "attention_output": checkpoint.dense([layer["attention_output"]], width, width),
            "attention_norm": checkpoint.norm(layer["attention_norm"], width),
            "expand": checkpoint.dense([layer["expand"]], width, inner),
            "contract": checkpoint.dense([layer["contract"]], inner, width),
            "output_norm": checkpoint.norm(layer["output_norm"], width),
        }
    return {"embeddings": {"subwords": words, "positions": positions}, "transformer": transformer}
