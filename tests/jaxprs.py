"""Look inside traced programs."""

from collections import Counter

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params


def equations(function, *arguments):
    """Every equation of a function's jaxpr, including those inside loops and calls."""
    # A jitted function with compiler options cannot be traced inside another.
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    waiting = [jitted.trace(*arguments).jaxpr.jaxpr]
    while waiting:
        for equation in waiting.pop().eqns:
            waiting += jaxprs_in_params(equation.params)
            yield equation


def primitives(function, *arguments):
    return Counter(equation.primitive.name for equation in equations(function, *arguments))


def bfloat16_sums(function, *arguments):
    """The scatter-adds, and the reductions of more than a few terms, that accumulate in bfloat16."""
    return [
        equation
        for equation in equations(function, *arguments)
        if equation.primitive.name in ("scatter-add", "reduce_sum")
        and equation.outvars[0].aval.dtype == jnp.bfloat16
        and (
            equation.primitive.name == "scatter-add" or equation.invars[0].aval.size > 8 * equation.outvars[0].aval.size
        )
    ]
