"""Flags that override a preset: each defaults to None, which leaves the choice to the preset and the data."""

import dataclasses
from typing import Annotated, Any

import tyro


def overrides(options: type, *without: str) -> Any:
    """A dataclass with one optional flag for each field of `options`, but for those named `without`."""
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
        if field.name not in without
    ]
    summary = str(options.__doc__).splitlines()[0]
    return dataclasses.make_dataclass(options.__name__, fields, frozen=True, namespace={"__doc__": summary})


def given(*flags: Any) -> dict[str, Any]:
    """The flags that the user set."""
    return {name: value for group in flags for name, value in vars(group).items() if value is not None}
