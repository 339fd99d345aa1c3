"""Compile a function for an NVIDIA H100, which need not be present, and count the kernels that one call launches."""

import os
import re
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from drnn_jax.errors import InputError

# What XLA's compiler must know of the card, in the text form of its `GpuTargetConfigProto`.
_H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
}
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
"""

# These instructions only name or order buffers.
_NO_KERNEL = frozenset(
    ["parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier", "partition-id"]
)
_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPCODE = re.compile(r" = .*?[\]})] ([a-z][\w-]*)\(")
_ENTRY = "ENTRY"


class Loop(NamedTuple):
    """One loop of a compiled program. The code outside all loops counts as a loop with one turn."""

    name: str
    turns: int
    kernels_per_turn: int


class Compiled(NamedTuple):
    """A program as XLA has compiled it."""

    hlo: str
    temporary_bytes: int
    seconds: float  # to trace and compile it


def configure_compiler() -> None:
    """Point XLA at the CUDA compiler of the `launches` extra. Call this before JAX is imported."""
    try:
        plugin_version = metadata.version("jax-cuda13-plugin")
        toolkit = Path(str(metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13")))
    except metadata.PackageNotFoundError as error:
        raise InputError(f'counting kernels needs {error.name}. Run pip install ".[launches]" on Linux.') from error
    jaxlib_version = metadata.version("jaxlib")
    if plugin_version != jaxlib_version:
        raise InputError(
            f"jax-cuda13-plugin is {plugin_version}, but jaxlib is {jaxlib_version}. "
            f"Run pip install jax-cuda13-plugin=={jaxlib_version}."
        )
    os.environ["PATH"] = f"{toolkit / 'bin'}{os.pathsep}{os.environ['PATH']}"
    # Triton's products are chosen by timing them, which needs a card.
    flags = f"--xla_gpu_enable_triton_gemm=false --xla_gpu_cuda_data_dir={toolkit}"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}"
    os.environ["JAX_PLATFORMS"] = "cpu"


def h100() -> Any:
    """Return a device that can be compiled for, but not run on."""
    from jax.experimental import topologies

    return topologies.get_topology_desc(platform="cuda", target_config=_H100, topology="1x1x1").devices[0]


def compile_for(device: Any, jitted: Any, *arguments: Any) -> Compiled:
    """Compile a jitted function for arguments of the same shapes on `device`."""
    import jax

    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments)
    start = time.perf_counter()
    compiled = jitted.lower(*shapes).compile()
    seconds = time.perf_counter() - start
    return Compiled(compiled.as_text(), compiled.memory_analysis().temp_size_in_bytes, seconds)


def count_loops(hlo: str, search_turns: int | None = None) -> list[Loop]:
    """Return the kernels of each loop of a compiled program, and first those outside all loops.

    Args:
        hlo: The program's text.
        search_turns: The turns of a loop whose trip count the compiler does not know.
    """
    computations = {_ENTRY if is_entry else name: body for is_entry, name, body in _COMPUTATION.findall(hlo)}

    def launched(computation: str) -> Iterator[tuple[str, str]]:
        """Yield the opcode and the text of each instruction that is a kernel or a loop, through all calls."""
        for line in computations[computation].splitlines():
            opcode = _find(_OPCODE, line)
            if opcode == "call":
                yield from launched(_find(r"to_apply=%?([\w.-]+)", line))
            elif opcode not in _NO_KERNEL:
                yield opcode, line

    def loops_of(computation: str, name: str, turns: int) -> list[Loop]:
        kernels = 0
        inner: list[Loop] = []
        for opcode, line in launched(computation):
            if opcode != "while":
                kernels += 1
                continue
            known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            inner_turns = int(known[1]) if known else search_turns
            if inner_turns is None:
                raise ValueError(f"the loop {_loop_name(line)} waits for the host to learn its trip count")
            inner += loops_of(_find(r"body=%?([\w.-]+)", line), _loop_name(line), turns * inner_turns)
        return [Loop(name, turns, kernels), *inner]

    return loops_of(_ENTRY, "outside loops", 1)


def _loop_name(instruction: str) -> str:
    """Name a loop by the modules that it lies in, as in "gradient of decoder/ancestral"."""
    scopes = _find(r'op_name="([^"]*)"', instruction).split("/")
    modules = [scope for scope in scopes if re.fullmatch(r"\w+", scope) and scope not in ("while", "body", "shard_map")]
    name = "/".join(dict.fromkeys(modules)) or "search"
    return f"gradient of {name}" if any("transpose" in scope for scope in scopes) else name


def _find(pattern: str | re.Pattern[str], instruction: str) -> str:
    match = re.search(pattern, instruction)
    if not match:
        raise ValueError(f"XLA's text has a form that is not known: {instruction[:200]}")
    return match[1]
