"""Frozen dataclasses of options. Each option is documented once, for both Python and the command line."""

import dataclasses
import math
import typing
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar

from drnn_jax.errors import InputError

T = TypeVar("T")

_MAY_BE_CLASSES = ("cell", "encoder_cell", "encoder")
_ACCEPTED: dict[type, Any] = {int: Integral, float: Real, Path: str | PathLike}
_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "a string",
    Path: "a path",
    tuple[str, ...]: "a list of strings",
}


def option(default: T, help: str, *, least: float = -math.inf, below: float = math.inf) -> T:
    """Return a dataclass field with its help text and, for a number, its range."""
    return dataclasses.field(default=default, metadata={"help": help, "range": (least, below)})


def check(options: Any) -> None:
    """Refuse a value of the wrong type, a number outside its range, and a string that is none of its choices.

    NumPy and JAX scalars are replaced by Python's, so that they are checked, hashed and saved like any other.
    """
    for field in dataclasses.fields(options):
        value = plain_scalar(getattr(options, field.name))
        object.__setattr__(options, field.name, value)
        if not _is_custom_part(field.name, value):
            check_type(field.name, value, field.type)
        least, below = field.metadata["range"]
        if isinstance(value, Real) and not least <= float(value) < below:
            allowed = f"at least {least}" + (f" and below {below:,}" if below < math.inf else "")
            raise InputError(f"`{field.name}` is {value}. It must be {allowed}.")


def plain_scalar(value: Any) -> Any:
    """Return a NumPy or JAX scalar as Python's, and anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def check_type(name: str, value: object, annotation: Any) -> None:
    """Refuse an option's value unless it has the annotated type, which is a plain type, a union or a `Literal`."""
    members = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        if not isinstance(value, str) or value not in members:
            raise InputError(f"`{name}` is {_shown(value)}. Choose one of {', '.join(members)}.")
        return
    is_union = typing.get_origin(annotation) in (typing.Union, UnionType)
    kinds = members if is_union else (annotation,)
    if not any(_has_type(value, kind) for kind in kinds):
        wanted = _TYPE_NAMES.get(kinds[0]) or f"a {kinds[0].__name__}"
        raise InputError(f"`{name}` is {_shown(value)}. It must be {wanted}.")


def _is_custom_part(name: str, value: object) -> bool:
    """Return whether this is an object that Python may give in the place of a name: a class or an Optax optimiser."""
    if name == "optimizer":
        return hasattr(value, "init") and hasattr(value, "update") and not isinstance(value, type)
    return name in _MAY_BE_CLASSES and callable(value)


def _has_type(value: object, kind: Any) -> bool:
    if isinstance(value, bool):  # Python counts a truth value as a whole number.
        return kind is bool
    if kind == tuple[str, ...]:  # One string stands for a list of one.
        return isinstance(value, Collection) and all(isinstance(label, str) for label in value)
    return isinstance(value, _ACCEPTED.get(kind, kind))


def _shown(value: object) -> str:
    """Return a value for a message. An object such as an optimiser is named by its class, since its text is long."""
    if callable(value) and hasattr(value, "__name__"):
        return f"the {'class' if isinstance(value, type) else 'function'} {value.__name__}"
    text = repr(value)
    return text if isinstance(value, str) or len(text) <= 60 else f"of type {type(value).__name__}"


def from_saved(kind: type[T], saved: Mapping[str, Any]) -> T:
    """Make options from a model folder's entries. Some folders hold 0, 1 or null for a switch, or true for a number."""
    values = dict(saved)
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        value = values.get(field.name, field.default)
        if field.type is bool:
            values[field.name] = bool(value)
        elif isinstance(value, bool) and field.type in (int, float):
            values[field.name] = int(value)
        elif value is None:
            values[field.name] = field.default
    return kind(**values)


def override(options: Mapping[str, Any], *defaults: Any) -> list[Any]:
    """Return each of the dataclasses `defaults`, changed by those of `options` that name its fields."""
    names = [{field.name for field in dataclasses.fields(default)} for default in defaults]
    unknown = set(options).difference(*names)
    if unknown:
        known = ", ".join(sorted(set().union(*names)))
        raise InputError(f"there is no option {min(unknown)!r}. Choose among {known}, or see `Job`.")
    return [
        dataclasses.replace(default, **{name: options[name] for name in field_names & set(options)})
        for default, field_names in zip(defaults, names, strict=True)
    ]
