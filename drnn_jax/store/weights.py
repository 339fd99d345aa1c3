"""A model's parameters as a safetensors file, in which each array is named by its path, such as `params/a/kernel`."""

import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from drnn_jax.errors import InputError

LARGE_MODEL_BYTES = 10_000_000
"""A model with more parameters than this is saved less often, in proportion, and ends with only one checkpoint."""

# All our metadata is one entry, because safetensors writes several in a random order.
_METADATA = "drnn_jax"
_DEEPEST = 100  # Code that walks the parameters is recursive.


class Weights(NamedTuple):
    """The contents of `model.safetensors`.

    Attributes:
        params: Nested dictionaries of arrays.
        model_id: The `id` in the `model.json` that they belong to.
        finished_epochs: The `epochs` of the run that ended with them, or None if it had not ended.
    """

    params: Mapping[str, Any]
    model_id: str
    finished_epochs: int | None


def named_arrays(tree: object, *path: object) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays in nested dictionaries and lists with their names, in the order of `jax.tree.leaves`."""
    if isinstance(tree, Mapping):
        for key in sorted(tree):
            yield from named_arrays(tree[key], *path, key)
    elif isinstance(tree, list | tuple):
        for index, child in enumerate(tree):
            yield from named_arrays(child, *path, index)
    elif tree is not None:
        yield "/".join(map(str, path)), np.asarray(tree)


def size_in_bytes(tree: object) -> int:
    """Return the memory that some nested arrays take."""
    return sum(array.nbytes for _, array in named_arrays(tree))


def checksum(tree: object) -> int:
    """Return a number that changes whenever the values of some nested arrays do. Saved files hold such numbers."""
    of_each_array = [zlib.crc32(array.tobytes()).to_bytes(4) for _, array in named_arrays(tree)]
    return zlib.crc32(b"".join(of_each_array))


def encode_weights(weights: Weights) -> bytes:
    """Return the file that `read_weights` reads."""
    arrays = {}
    for name, array in named_arrays(weights.params):
        # NumPy cannot read types such as bfloat16 by itself, and float32 holds them exactly.
        dtype = array.dtype if issubclass(array.dtype.type, np.number | np.bool_) else np.float32
        arrays[name] = np.asarray(array, dtype, order="C")  # safetensors ignores an array's strides.
    facts = {"model_id": weights.model_id, "finished_epochs": weights.finished_epochs}
    metadata = json.dumps(facts | {"checksum": _file_checksum(arrays, facts)})
    return safetensors.numpy.save(arrays, {_METADATA: metadata})


def read_weights(path: Path) -> Weights:
    """Read a file that may be damaged or hostile. Its arrays are contiguous copies, of any shapes and NumPy types."""
    remedy = "Restore a copy, or repeat the training command."
    if not path.is_file():  # A pipe or a device might never end.
        raise InputError(f"the file is missing, or training has not saved it yet. {remedy}", path)
    content = path.read_bytes()  # A mapped file would crash the process if something truncated it.
    try:
        arrays = safetensors.numpy.load(content)
        # The library gives the metadata only of a mapped file. It is in the JSON header, which follows its own size.
        header_size = int.from_bytes(content[:8], "little")
        header = json.loads(content[8 : 8 + header_size])
        facts = json.loads(header["__metadata__"][_METADATA])
        if facts.pop("checksum") != _file_checksum(arrays, facts):
            raise ValueError("the checksum differs")
        return Weights(_nested(arrays), **facts)
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(f"the file is damaged or was edited. {remedy}", path) from None


def _file_checksum(arrays: Mapping[str, np.ndarray], facts: Mapping[str, object]) -> int:
    """Return a checksum that covers the arrays' names, types and shapes and the metadata, as well as the values."""
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    return zlib.crc32(json.dumps([layout, facts], sort_keys=True).encode(), checksum(arrays))


def _nested(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name in sorted(arrays):
        *parents, key = name.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        if len(parents) > _DEEPEST or not isinstance(node, dict):
            raise ValueError("the names form no tree of parameters")
        node[key] = arrays[name]
    return tree
