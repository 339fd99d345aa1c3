"""Avoid two faults of XLA's compiler. Neither remedy slows a program down."""

from collections.abc import Callable
from typing import Any

import jax

# XLA turns `-` into `_` when it names the functions of a fusion. It then confuses JAX's `dynamic_slice.46` with its own
# `dynamic-slice.46`, and fails to "translate module to LLVM IR". Under one spelling, it gives them different numbers.
jax.lax.dynamic_slice_p.name = "dynamic-slice"
jax.lax.dynamic_update_slice_p.name = "dynamic-update-slice"

# On a CPU, JAX 0.10.2 can give wrong sums when it fuses them with a matrix product: github.com/jax-ml/jax/issues/39103.
_UNFUSED_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def jit(function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
    """Like `jax.jit`, for a whole program. JAX allows no compiler options inside another `jit`."""
    is_affected = jax.__version__ == "0.10.2" and jax.default_backend() == "cpu"
    return jax.jit(function, compiler_options=_UNFUSED_PRODUCTS if is_affected else None, **options)
