"""Serialise a search with `jax.export`, for every platform."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.runtime import refuse_forked_process

PLATFORMS = ("cpu", "cuda", "tpu")


def export_for_all_platforms(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Serialise `function(tuning, *arguments)`, so that each platform runs the code of its own tuning."""
    refuse_forked_process()

    def on_this_platform(*arrays: jax.Array) -> Any:
        return jax.lax.platform_dependent(*arrays, cpu=partial(function, CPU), default=partial(function, ACCELERATOR))

    return bytes(jax.export.export(jax.jit(on_this_platform), platforms=PLATFORMS)(*arguments).serialize())
