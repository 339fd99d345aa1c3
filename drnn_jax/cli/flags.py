"""Flag types and checks that several commands share."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, TypeVar

import tyro

from drnn_jax.errors import InputError
from drnn_jax.formats.prefix import PrefixFormat

T = TypeVar("T")

Switch = tyro.conf.FlagCreatePairsOff[bool]
"""A flag that is off by default, and so needs no `--no-` form."""


Columns = Annotated[tuple[str, str] | None, tyro.conf.arg(metavar="SOURCE TREE")]
"""The sentence's and the tree's columns in a table."""


Arities = Annotated[str | None, tyro.conf.arg(metavar='"LABEL=N ..."')]
"""The operators of format prefix, with their numbers of operands."""


def with_arities(format: Any, arities: str | None) -> Any:
    """Return a format that knows these arities if it is prefix, and any other unchanged."""
    if arities is None or format != "prefix":
        return format
    entries = [entry.rpartition("=") for entry in arities.split()]
    if not all(label and re.fullmatch("[0-9]{1,9}", count) for label, _, count in entries):
        raise InputError(f'--arities is {arities!r}. Write each operator with its count, as in "sin=1 ^=2".')
    return PrefixFormat({label: int(count) for label, _, count in entries})


def read_format(format: Any, arities: str | None, *others: Any) -> Any:
    """Return the format to read, and refuse arities if neither it nor any of the `others` is prefix."""
    if arities is not None and "prefix" not in (format, *others):
        raise InputError("--arities declares the operators of format prefix. Add --format prefix.")
    return with_arities(format, arities)


def overrides(options: type, *, but: Collection[str] = ()) -> Any:
    """Return a dataclass with one optional flag for each field of `options`, except those named in `but`.

    Each flag defaults to None, which leaves the choice to the preset and the data.
    """
    fields = [
        (
            field.name,
            Annotated[
                field.type | None,  # type: ignore[operator]
                tyro.conf.DisallowNone,
                tyro.conf.arg(help=field.metadata["help"], help_behavior_hint=""),
            ],
            None,
        )
        for field in dataclasses.fields(options)
        if field.name not in but
    ]
    summary = str(options.__doc__).splitlines()[0]
    return dataclasses.make_dataclass(options.__name__, fields, frozen=True, namespace={"__doc__": summary})


def refuse_file_as_label(unordered: Sequence[str] | None, file: str) -> None:
    """Refuse a file name among the labels of `--unordered`, which takes every word after it.

    Otherwise the command would wait for standard input.
    """
    if file == "-" and unordered and os.path.exists(unordered[-1]):
        raise InputError(f"--unordered took {unordered[-1]} for a label. Name the files before --unordered.")


def given(*flags: Any) -> dict[str, Any]:
    """Return the flags that the user set."""
    return {name: value for group in flags for name, value in vars(group).items() if value is not None}


def only_first(count: int | None, records: Iterable[T]) -> Iterator[T]:
    """Return the first `count` records, or all of them if `count` is None."""
    if count is not None and count < 1:
        raise InputError(f"--first is {count}. It must be at least 1.")
    return islice(records, count)
