"""Find the compiled library, and declare its C interface. `src/interface.h` describes each record and function."""

import ctypes
import logging
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_float, c_int32, c_int64, c_uint32, c_void_p
from functools import cache
from importlib.util import find_spec
from itertools import count, takewhile
from typing import NamedTuple

from drnn_jax.engines.native.checksum import source_checksum
from drnn_jax.errors import InputError

log = logging.getLogger(__name__)

_REMEDY = "Install a C++17 compiler, GCC or Clang, and then install drnn-jax again."


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Config(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "labels words tags state_size label_size layers word_size input_size"),
        *_fields(c_bool, "is_encoded cell_is_gru encoder_cell_is_gru bidirectional"),
        *_fields(c_bool, "attention copy lexicon label_first parent_context spans bit_context anchors"),
    )


class Parameter(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("values", c_void_p), ("rows", c_int64), ("columns", c_int64))


class Grammar(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "allowed child_state sibling_state min_nodes label_class copy_class row_start owner"),
        *_fields(c_int64, "entries states kinds state_bytes"),
    )


class Request(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "sentences tokens"),
        *_fields(c_void_p, "lengths node_limits word copy_labels kind inputs states summary"),
        *_fields(c_int32, "beam n_best max_depth"),
        ("length_reward", c_float),
        ("grammar", Grammar),
        ("threads", c_int32),
        *_fields(c_void_p, "size score ranking_score cut blocked tags"),
    )


class Plan(ctypes.Structure):
    _fields_ = (("groups", c_int64), *_fields(c_double, "thread_bytes result_bytes operations"))


_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "drnn_instruction_set": (c_char_p, [c_int32]),
    "drnn_load": (c_char_p, [POINTER(Config), POINTER(Parameter), c_int64, c_int32, POINTER(c_void_p)]),
    "drnn_free_model": (None, [c_void_p]),
    "drnn_plan": (c_char_p, [c_void_p, POINTER(Request), POINTER(Plan), POINTER(c_void_p)]),
    "drnn_work": (c_char_p, [c_void_p]),
    "drnn_cancel": (None, [c_void_p]),
    "drnn_collect": (None, [c_void_p, c_void_p, c_void_p]),
    "drnn_free_job": (None, [c_void_p]),
}


class NativeStatus(NamedTuple):
    """Whether the native engine can run here.

    Attributes:
        problem: Why it cannot, with the remedy, or None if it can.
        instruction_sets: Those of `avx512`, `avx2` and `portable` that this processor has. The first is used.
    """

    problem: str | None
    instruction_sets: tuple[str, ...] = ()


@cache
def native_status() -> NativeStatus:
    """Report whether the library was built from these sources, and which instruction sets it can use."""
    try:
        library = load_library()
    except InputError as error:
        return NativeStatus(str(error))
    names = takewhile(bool, map(library.drnn_instruction_set, count()))
    return NativeStatus(None, tuple(name.decode() for name in names))


@cache
def is_usable() -> bool:
    """Return whether the library can run here. If one was built and cannot, warn once that JAX takes its place."""
    problem = native_status().problem
    if problem and library_path():
        log.warning("Searching with JAX, which is several times slower on a CPU, because %s", problem)
    return problem is None


def library_path() -> str | None:
    """Return the file that the installation built, if it built one."""
    spec = find_spec("drnn_jax.engines.native._library")
    return spec.origin if spec else None


@cache
def load_library() -> ctypes.CDLL:
    """Return the library, whose functions release the interpreter's lock. Raise InputError if it cannot be used."""
    path = library_path()
    if path is None:
        raise InputError(f"the native engine was not built. {_REMEDY}")
    try:
        library = ctypes.CDLL(path)
        library.drnn_checksum.restype = c_uint32
    except (OSError, AttributeError) as error:
        raise InputError(f"the native engine cannot be loaded ({error}). {_REMEDY}") from error
    if library.drnn_checksum() != source_checksum():
        remedy = "Install drnn-jax again, or in a checkout run `python setup.py build_ext --inplace`."
        raise InputError(f"the native engine was built from other sources. {remedy}")
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


def check(error: bytes | None) -> None:
    """Raise the error that a function of the library returned, if it returned one."""
    if error:
        raise InputError(error.decode())


class Handle:
    """Owns an object of the library, and keeps alive all that this object points to."""

    def __init__(self, free: Callable[[c_void_p], None], *needs: object) -> None:
        self.pointer = c_void_p()
        self._free = free
        self._needs = needs

    def __del__(self) -> None:
        self._free(self.pointer)
