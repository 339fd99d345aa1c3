"""Describe the software, the devices and the settings in use, for a bug report."""

import os
import platform
from importlib.metadata import distributions
from typing import Any

import jax

from drnn_jax.engines.jax.devices import describe
from drnn_jax.engines.native.library import native_status
from drnn_jax.hardware import ACCELERATOR, available_cores, select_tuning

_PACKAGES = {"drnn-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "libtpu"}
_PLUGINS = ("jax-", "nvidia-cublas", "nvidia-cuda-runtime", "nvidia-cudnn", "nvidia-nccl")
_VARIABLES = ("DRNN_", "JAX_", "XLA_", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "LIBTPU_INIT_ARGS")


def describe_environment() -> dict[str, Any]:
    """Return the machine, the devices, the tuning, the engine, the versions and the variables that affect JAX."""
    installed = {(package.name or "").lower().replace("_", "-"): package for package in distributions()}
    names = sorted(name for name in installed if name in _PACKAGES or name.startswith(_PLUGINS))
    try:
        runtime = " ".join(jax.devices()[0].client.platform_version.split())
        devices = {"devices": describe(), "backend": f"{jax.default_backend()} ({runtime})"}
        devices["tuning"] = select_tuning().name
    except (RuntimeError, AssertionError) as error:  # The versions matter most when JAX cannot start.
        devices = {"devices": f"none, because JAX could not start: {error!r}"}
    return {
        "machine": f"{platform.platform()}, {available_cores()} cores",
        **devices,
        "engine": _describe_engine(devices.get("backend", "cpu").startswith("cpu")),
        "versions": {"python": platform.python_version()} | {name: installed[name].version for name in names},
        "variables": {name: value for name, value in sorted(os.environ.items()) if name.startswith(_VARIABLES)},
    }


def _describe_engine(is_on_cpu: bool) -> str:
    """Say which engine runs a tree model's greedy and beam searches by default."""
    status = native_status()
    if status.problem:
        return f"jax, because {status.problem}"
    large_calls = "" if is_on_cpu else f", and jax from {ACCELERATOR.search_sentences:,} sentences at once"
    return f"native ({status.instruction_sets[0]}){large_calls}"
