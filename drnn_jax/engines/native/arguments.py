"""Convert NumPy arrays to the library's records. The lengths of arrays are checked here, and their contents there."""

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from drnn_jax.engines.interface import TreeModelSpec
from drnn_jax.engines.native import library
from drnn_jax.errors import InputError
from drnn_jax.schema.tables import GrammarTables

_LARGEST = 2**31 - 1


def bounded(number: int) -> int:
    """Return the nearest number that fits in 32 bits. ctypes would wrap a larger one around, and say nothing."""
    return max(min(number, _LARGEST), -_LARGEST)


def checked(name: str, values: ArrayLike | None, dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array of this shape as the library reads it: contiguous, aligned, and with no integer changed."""
    array = np.asarray(values)
    if array.shape != shape:
        found = "is missing" if values is None else f"has the shape {array.shape}"
        raise InputError(f"the array {name} {found}, but this model needs the shape {shape}. Make it for this model.")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    wants_integers = np.issubdtype(dtype, np.integer)
    if array.size and not np.can_cast(array.dtype, np.int64 if wants_integers else np.float64, "same_kind"):
        raise InputError(f"the array {name} holds {array.dtype}, but must hold {np.dtype(dtype)}. Convert it.")
    with np.errstate(over="ignore"):  # The library refuses the infinity that a huge float becomes.
        converted = array.astype(dtype, order="C")
    if wants_integers and not np.array_equal(converted, array):
        raise InputError(f"the array {name} holds a number that is out of range. Make it for this model.")
    return converted


def point_to(record: ctypes.Structure, arrays: Mapping[str, np.ndarray]) -> None:
    """Set a record's pointers. The arrays must outlive it."""
    for name, array in arrays.items():
        setattr(record, name, array.ctypes.data)


def as_matrices(params: Mapping[str, Any], scope: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield each parameter's path and its values as a float32 matrix, leaving out a pretrained encoder's."""
    for name, value in params.items():
        if not isinstance(value, Mapping):
            matrix = np.atleast_2d(np.asarray(value))
            yield f"{scope}{name}", checked(f"{scope}{name}", matrix, np.float32, matrix.shape[-2:])
        elif name != "pretrained":
            yield from as_matrices(value, f"{scope}{name}/")


def config_of(spec: TreeModelSpec, input_size: int) -> library.Config:
    """Describe a model whose encoder reads `input_size` numbers at each token, besides any word vector."""
    config = spec.config
    sizes = {
        "labels": spec.labels,
        "words": spec.words,
        "tags": spec.tags,
        "state_size": config.state_size,
        "label_size": config.label_size,
        "layers": config.layers,
        "word_size": 0 if spec.pretrained else config.word_size,
        "input_size": input_size,
    }
    options = "bidirectional attention copy lexicon label_first parent_context spans bit_context anchors"
    return library.Config(
        **{name: bounded(size) for name, size in sizes.items()},
        **{name: getattr(config, name) for name in options.split()},
        is_encoded=config.reads_trees,
        cell_is_gru=config.cell == "gru",
        encoder_cell_is_gru=config.encoder_cell == "gru",
    )


class GrammarRecord(NamedTuple):
    """A grammar as the library reads it."""

    tables: GrammarTables
    record: library.Grammar
    arrays: dict[str, np.ndarray]  # all that the record points to


def grammar_record(tables: GrammarTables, labels: int) -> GrammarRecord:
    """Describe a grammar's tables, for a model with so many labels."""
    record = library.Grammar()
    if np.shape(tables.label_class) != (labels,):
        raise InputError("the grammar was compiled for other labels. Compile it with this model's `codec.labels`.")
    record.states = tables.min_nodes.size
    record.kinds = tables.copy_class.size
    record.entries = tables.allowed.size
    is_plain = tables.row_start is None and tables.owner is None
    shape = (record.states, record.entries // max(record.states, 1)) if is_plain else (record.entries,)
    state_type = np.dtype(np.uint16 if tables.child_state.dtype == np.uint16 else np.uint32)
    record.state_bytes = state_type.itemsize
    arrays = {
        "allowed": checked("allowed", tables.allowed, np.uint8, shape),
        "child_state": checked("child_state", tables.child_state, state_type, shape),
        "sibling_state": checked("sibling_state", tables.sibling_state, state_type, shape),
        "min_nodes": checked("min_nodes", tables.min_nodes, np.int32, (record.states,)),
        "label_class": checked("label_class", tables.label_class, np.int32, (labels,)),
        "copy_class": checked("copy_class", tables.copy_class, np.int32, (record.kinds,)),
    }
    if not is_plain:
        arrays["row_start"] = checked("row_start", tables.row_start, np.int32, (record.states,))
        arrays["owner"] = checked("owner", tables.owner, np.int32, shape)
    point_to(record, arrays)
    return GrammarRecord(tables, record, arrays)
