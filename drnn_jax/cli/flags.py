"""The flags that several commands share, each with its help, and the checks on them."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

from tyro.conf import DisallowNone, FlagCreatePairsOff, Positional, arg

from drnn_jax.errors import InputError
from drnn_jax.formats.notations import Format
from drnn_jax.formats.prefix import PrefixFormat

T = TypeVar("T")

Switch = FlagCreatePairsOff[bool]
"""A flag that is off by default, and so needs no `--no-` form."""

Model = Positional[Annotated[Path, arg(help="The model's folder.")]]
Json = Annotated[Switch, arg(help="Print one JSON object.")]
Svg = Annotated[str | None, arg(help="Draw into this SVG file instead of the terminal. `-` is standard output.")]
First = Annotated[int | None, arg(help="Draw only this many records.")]
Source = Annotated[str | None, arg(help="The sentences, one on each line, if the trees do not come with them.")]
TreeFormat = Annotated[Format | None, arg(help="The trees' format. By default the path decides, or it is brackets.")]

_COLUMNS = "Read a table, with the sentence and the tree in these columns: header names, or numbers from 1."
_COLUMN = "A table's column of sentences: a header name, or a number from 1. By default, the one trained on."
_ARITIES = 'For format prefix, more operators and their numbers of operands, as in "sin=1 ^=2".'
Columns = Annotated[tuple[str, str] | None, arg(metavar="SOURCE TREE", help=_COLUMNS)]
Column = Annotated[str | None, arg(metavar="SOURCE", help=_COLUMN)]
Arities = Annotated[str | None, arg(metavar='"LABEL=N ..."', help=_ARITIES)]


def with_arities(format: Format | None, arities: str | None) -> Any:
    """Return a format that knows these arities if it is prefix, and any other unchanged."""
    if arities is None or format != "prefix":
        return format
    entries = [entry.rpartition("=") for entry in arities.split()]
    if not all(label and re.fullmatch("[0-9]{1,9}", count) for label, _, count in entries):
        raise InputError(f'--arities is {arities!r}. Write each operator with its count, as in "sin=1 ^=2".')
    return PrefixFormat({label: int(count) for label, _, count in entries})


def read_format(format: Format | None, arities: str | None, to: str | None = None) -> Format | None:
    """Return the format to read, and refuse arities if neither it nor the format to write is prefix."""
    if arities is not None and "prefix" not in (format, to):
        raise InputError("--arities declares the operators of format prefix. Add --format prefix.")
    return with_arities(format, arities)


def overrides(options: type, *, but: Collection[str] = ()) -> Any:
    """Return a dataclass with one optional flag for each field of `options`, except those named in `but`.

    Each flag defaults to None, which leaves the choice to the preset and the data.
    """
    flags = []
    for field in dataclasses.fields(options):
        if field.name not in but:
            help = arg(help=field.metadata["help"], help_behavior_hint="")
            flags.append((field.name, Annotated[field.type | None, DisallowNone, help], None))  # type: ignore[operator]
    summary = str(options.__doc__).splitlines()[0]
    return dataclasses.make_dataclass(options.__name__, flags, frozen=True, namespace={"__doc__": summary})


def given(*groups: object) -> dict[str, Any]:
    """Return the flags that the user set, among groups that `overrides` made."""
    return {name: value for group in groups for name, value in vars(group).items() if value is not None}


def refuse_file_as_label(unordered: Sequence[str] | None, file: str) -> None:
    """Refuse a file name that `--unordered` took for a label. The command would wait for standard input."""
    if file == "-" and unordered and os.path.exists(unordered[-1]):
        raise InputError(f"--unordered took {unordered[-1]} for a label. Name the files before --unordered.")


def only_first(count: int | None, records: Iterable[T]) -> Iterator[T]:
    """Return the first `count` records, or all of them if `count` is None."""
    if count is not None and count < 1:
        raise InputError(f"--first is {count}. It must be at least 1.")
    return islice(records, count)
