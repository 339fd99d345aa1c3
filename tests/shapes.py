"""Check the jaxtyping annotations of the models' functions while the tests run. `conftest.py` installs this."""

import inspect
import typing
from functools import cache, wraps
from typing import Any

import jax
import numpy as np
from jaxtyping import AbstractArray


@cache
def array_types(annotation):
    """The array types that an annotation allows. A NumPy array may stand wherever a JAX array may."""
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        return (annotation.dtype[Any, annotation.dim_str],)
    is_union = typing.get_origin(annotation) in (typing.Union, type(int | None))
    return tuple(one for option in typing.get_args(annotation) for one in array_types(option)) if is_union else ()


def check(name, value, annotation):
    if isinstance(value, tuple) and typing.get_origin(annotation) is tuple:
        for part, own in zip(value, typing.get_args(annotation), strict=False):
            check(name, part, own)
    types = array_types(annotation) if isinstance(value, jax.Array | np.ndarray) else ()
    if types and not any(isinstance(value, one) for one in types):
        raise TypeError(f"{name} is {value.dtype}{list(value.shape)}, which is not {annotation}")


def check_shapes(function):
    """A type checker for `jaxtyping.install_import_hook` that looks at arrays alone."""
    signature = inspect.signature(function)
    if function.__name__ == "__init__":  # `vmap` and `tree.map` rebuild records with other shapes.
        return function

    @wraps(function)
    def checked(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            check(name, value, signature.parameters[name].annotation)
        check("the result", result := function(*arguments, **keywords), signature.return_annotation)
        return result

    return checked
