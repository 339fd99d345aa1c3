"""The names of the tree formats, and the module that implements each.

To add a format, write `formats/NAME.py` with the three functions of `NotationModule`, and add its name to `Notation`.
"""

import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Literal, Protocol, cast, get_args

from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.lines import File, Lines, suffix
from drnn_jax.formats.prefix import PrefixFormat
from drnn_jax.formats.record import Record

Notation = Literal["brackets", "top", "prolog", "jsonl", "conllu", "ifttt", "prefix", "python"]
"""The formats that fit in one file or stream."""

Format = Literal[Notation, "parents", "json"]
"""Every tree format. `parents` is a folder of files, and `json` holds only the trees of JSON values."""

# `conllu.py` reads whole parses, which the reordering models need.
_MODULE_NAMES = {"conllu": "dependencies", "json": "json_values"}


class NotationModule(Protocol):
    """The functions that a notation's module defines.

    The module may also define `SUFFIX`, such as `".jsonl"`, to be chosen for files with that suffix.
    """

    def parse(self, text: str) -> Tree:
        """Parse the text of one tree, such as a table's cell. Raise `InputError` if it is malformed."""

    def read(self, lines: Lines, file: str) -> Iterator[Record]:
        """Yield the records of a file. `file` is its name, for messages."""

    def write(self, tree: Tree | None, sentence: Sequence[str] | None) -> str:
        """Return the text of one record, with its final newline."""


def notation_module(format: Format) -> NotationModule:
    """Return the module that reads and writes a format in a stream."""
    if format == "prefix":  # An object stands in for the module, because it also holds the operators.
        return format if isinstance(format, PrefixFormat) else PrefixFormat()
    notation = stream_format(format)
    return cast(NotationModule, import_module(f"drnn_jax.formats.{_MODULE_NAMES.get(notation, notation)}"))


def stream_format(format: Format) -> Format:
    """Return the format in which to print trees: `brackets` for the folder format, and otherwise the format itself."""
    return "brackets" if format == "parents" else _checked(format)


def format_of(path: File, format: Format | None = None, is_table: bool = False) -> Format:
    """Return `format`, or else the one that the path implies, or else `brackets`. A table's path implies none."""
    implied = None if format or is_table else implied_format(path)
    return _checked(format or implied or "brackets")


def implied_format(path: File) -> Format | None:
    """Return `parents` for a folder, and for a file the notation that claims its suffix, if there is one."""
    if os.fspath(path) != "-" and os.path.isdir(path):
        return "parents"
    suffixes = {getattr(notation_module(notation), "SUFFIX", None): notation for notation in get_args(Notation)}
    return suffixes.get(suffix(path))


def _checked(format: Format) -> Format:
    if format not in get_args(Format):
        raise InputError(f"there is no format {format!r}. Choose one of {', '.join(get_args(Format))}.")
    return format
