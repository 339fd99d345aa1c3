"""Frozen dataclasses of options. Each option is documented once, for Python and for the command line."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, TypeVar

from drnn_jax.errors import InputError

T = TypeVar("T")


def option(default: T, help: str, *, least: float = -math.inf, below: float = math.inf) -> T:
    """A dataclass field with its help and, for a number, its range."""
    return dataclasses.field(default=default, metadata={"help": help, "range": (least, below)})


def flag(name: str) -> str:
    """An option's spelling on the command line."""
    return "--" + name.replace("_", "-")


def check(options: Any) -> None:
    """Refuse a number outside its range, and a value that is none of its `Literal` choices."""
    for field in dataclasses.fields(options):
        value, (least, below) = getattr(options, field.name), field.metadata["range"]
        if isinstance(value, int | float) and not least <= value < below:
            allowed = f"at least {least}" + (f" and below {below}" if below < math.inf else "")
            raise InputError(f"{flag(field.name)} is {value}. It must be {allowed}.")
        if field.type is int and not isinstance(value, Integral):
            raise InputError(f"{flag(field.name)} is {value!r}. It must be a whole number.")
        choices = typing.get_args(field.type)
        if typing.get_origin(field.type) is Literal and isinstance(value, str) and value not in choices:
            raise InputError(f"{flag(field.name)} is {value!r}. Choose one of {', '.join(choices)}.")


def override(options: Mapping[str, Any], *defaults: Any) -> list[Any]:
    """Each of the dataclasses `defaults`, with those of `options` that name its fields."""
    names = [{field.name for field in dataclasses.fields(default)} for default in defaults]
    if unknown := set(options).difference(*names):
        known = ", ".join(sorted(set().union(*names)))
        raise InputError(f"there is no option {min(unknown)!r}. Choose among {known}, or see `Job`.")
    return [
        dataclasses.replace(default, **{name: options[name] for name in own & set(options)})
        for default, own in zip(defaults, names, strict=True)
    ]
