"""Frozen dataclasses of options. Each option is documented once, for both Python and the command line."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

from drnn_jax.errors import InputError

T = TypeVar("T")


def option(default: T, help: str, *, least: float = -math.inf, below: float = math.inf) -> T:
    """Return a dataclass field with its help text and, for a number, its range."""
    return dataclasses.field(default=default, metadata={"help": help, "range": (least, below)})


def check(options: Any) -> None:
    """Refuse a value of the wrong kind, a number outside its range, and a string that is none of its choices.

    NumPy and JAX scalars are replaced by Python's, so that they are checked, hashed and saved like any other.
    """
    for field in dataclasses.fields(options):
        value, (least, below) = getattr(options, field.name), field.metadata["range"]
        if getattr(value, "ndim", None) == 0:
            object.__setattr__(options, field.name, value := value.item())
        kinds = typing.get_args(field.type) or (field.type,)
        if value is None and type(None) in kinds:
            continue
        if int in kinds and not isinstance(value, Integral):
            raise InputError(f"`{field.name}` is {value!r}. It must be a whole number.")
        if float in kinds and not isinstance(value, Real):
            raise InputError(f"`{field.name}` is {value!r}. It must be a number.")
        if bool in kinds and isinstance(value, str):
            raise InputError(f"`{field.name}` is the string {value!r}. It must be True or False.")
        if isinstance(value, Real) and not least <= float(value) < below:
            allowed = f"at least {least}" + (f" and below {below:,}" if below < math.inf else "")
            raise InputError(f"`{field.name}` is {value}. It must be {allowed}.")
        if typing.get_origin(field.type) is Literal and isinstance(value, str) and value not in kinds:
            raise InputError(f"`{field.name}` is {value!r}. Choose one of {', '.join(kinds)}.")


def override(options: Mapping[str, Any], *defaults: Any) -> list[Any]:
    """Return each of the dataclasses `defaults`, changed by those of `options` that name its fields."""
    names = [{field.name for field in dataclasses.fields(default)} for default in defaults]
    if unknown := set(options).difference(*names):
        known = ", ".join(sorted(set().union(*names)))
        raise InputError(f"there is no option {min(unknown)!r}. Choose among {known}, or see `Job`.")
    return [
        dataclasses.replace(default, **{name: options[name] for name in own & set(options)})
        for default, own in zip(defaults, names, strict=True)
    ]
