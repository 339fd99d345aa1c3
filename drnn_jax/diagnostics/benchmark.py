"""Time a model's training, packing and searches on the devices at hand."""

import logging
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any, Literal, NamedTuple

import jax
from jax.experimental.compilation_cache import compilation_cache

from drnn_jax.diagnostics.cuda_graphs import Trial, try_cuda_graphs
from drnn_jax.diagnostics.data import atis_like_pairs
from drnn_jax.diagnostics.environment import describe_environment
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.timing import Work, compile_seconds, measure_rates
from drnn_jax.diagnostics.workloads import Workload, search_sample, train_briefly, untrained_parser, workload_of
from drnn_jax.errors import InputError
from drnn_jax.hardware import select_tuning
from drnn_jax.predict.parser import Parser
from drnn_jax.predict.reorderer import Reorderer
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job, Recipe

log = logging.getLogger(__name__)

Precision = Literal["float32", "bfloat16"]

_REPEATS = 3


def run_benchmark(
    model: Parser | Reorderer | None = None,
    pairs: Sequence[Any] | None = None,
    *,
    batch: Sequence[int] = (),
    precision: Sequence[Precision] = ("float32",),
    beam: int | None = None,
    seconds: float = 1.0,
) -> dict[str, Any]:
    """Time training, packing, searches and compilation, and find the fastest setting for training.

    Training works on a copy of the parameters, so the model is never changed. The call clears JAX's compiled programs
    from memory and bypasses its persistent cache, so that the compile times are those of a first run.

    Args:
        model: A `Parser` or a `Reorderer`. By default, the default tree model is briefly trained on generated data.
        pairs: The model's data, as `train_parser` or `train_reorderer` takes it.
        batch: The training batch sizes to try. By default these are the one that training would choose for this
            data, and the largest that it chooses for any data on these devices.
        precision: The precisions to try with each batch size.
        beam: The beam's width. By default it is 5 for trees and 4 for reordering.
        seconds: The least duration of a sample. Each figure is the median of three samples.

    Returns:
        The object that `drnn benchmark --json` prints. `best` names the fastest batch size and precision, and
        `train_per_second` and `packed_per_second` are its rates. `settings` has the figures of every setting.
        On an NVIDIA GPU, `cuda_graphs` says whether to `use` an XLA `flag`, and gives the `reason`.

    Example:
        >>> from drnn_jax import synthetic_parses, untrained_reorderer
        >>> pairs = [pair for pair in synthetic_parses(20) if len(pair[0]) < 9]
        >>> model = untrained_reorderer(jax.random.key(0), [parse for parse, _ in pairs], model="base", state_size=4)
        >>> run_benchmark(model, pairs, batch=[8], beam=1, seconds=0)["best"]
        {'batch': 8, 'precision': 'float32'}
    """
    if (model is None) != (pairs is None):
        raise InputError("a model and its data go together. Give both, or neither to time generated ones.")
    if pairs is not None and not any(len(source) for source, _ in pairs):
        raise InputError("there is nothing to time. Give at least one example that has words.")
    _check_options(batch, precision, beam, seconds)
    generated = model is None
    with _empty_compilation_caches():
        pairs = list[Any](pairs or atis_like_pairs())
        if model is None:
            model, _ = untrained_parser(pairs)
        workload = workload_of(model, pairs)
        sizes = sorted(set(batch or (workload.recipe.batch, select_tuning().max_batch)))
        trials, settings = _time_training(workload, sizes, list(dict.fromkeys(precision)), seconds)
        if generated and isinstance(model, Parser):
            log.info("Training the model briefly, so that it writes trees of the usual size.")
            model = replace(model, params=train_briefly(trials[0].steps, trials[0].batches))
            workload = workload_of(model, pairs)
        searches, compiling = _time_searches(workload, beam or workload.beam, seconds)
    best = max(settings, key=lambda setting: setting.get("train_per_second", 0))
    compiling = {"train": best["compile_seconds"]} | compiling
    peak_memory = _peak_memory()
    cuda_graphs = None
    if _could_use_cuda_graphs():
        log.info("Trying CUDA graphs in another process.")
        cuda_graphs = try_cuda_graphs(Trial(model, pairs, best["batch"], best["precision"], seconds))
    return {
        "unit": workload.unit,
        "examples": len(workload.pairs),
        "best": {name: best[name] for name in ("batch", "precision")},
        **{name: best[name] for name in ("train_per_second", "packed_per_second")},
        **searches,
        "compile_seconds": sum(compiling.values()),
        "compile_seconds_by_task": compiling,
        **peak_memory,
        "cuda_graphs": cuda_graphs,
        "settings": settings,
        "environment": describe_environment(),
    }


def _check_options(batch: Sequence[int], precision: Sequence[Precision], beam: int | None, seconds: float) -> None:
    if not precision:
        raise InputError("`precision` is empty. Give float32, bfloat16 or both.")
    if beam is not None and beam < 1:
        raise InputError(f"`beam` is {beam}. It must be at least 1.")
    if not 0 <= seconds < math.inf:
        raise InputError(f"`seconds` is {seconds}. It must be a finite number, and at least 0.")
    # These records refuse a bad value with the message that training gives.
    for size in batch:
        Recipe(batch=size)
    for name in precision:
        Job(precision=name)


class _Setting(NamedTuple):
    """A training setting that has compiled."""

    figures: dict[str, Any]
    steps: TrainingSteps
    batches: Batches
    work: Work


def _time_training(
    workload: Workload, sizes: Sequence[int], precisions: Sequence[Precision], seconds: float
) -> tuple[list[_Setting], list[dict[str, Any]]]:
    """Return the settings that fit in memory, and the figures of all the settings."""
    trials: list[_Setting] = []
    settings = []
    for size, precision in product(sizes, precisions):
        log.info("Compiling the training step for a batch of %d in %s.", size, precision)
        figures: dict[str, Any] = {"batch": size, "precision": precision}
        settings.append(figures)
        batches = workload.repeated_batches(size)
        steps = TrainingSteps.from_recipe(workload.params, workload.loss, workload.recipe, precision)
        # Unusually large examples have shapes of their own, which must not compile while the clock runs.
        shapes = {jax.tree.structure(item[1]): item for item in steps.transfers(batches)}
        try:
            figures["compile_seconds"] = compile_seconds(partial(steps.run, shapes.values()))
        except jax.errors.JaxRuntimeError as error:
            if not trials or "RESOURCE_EXHAUSTED" not in str(error):
                raise
            figures["out_of_memory"] = True
        else:
            trials.append(_Setting(figures, steps, batches, steps.work(batches)))

    log.info("Timing training and packing.")
    contenders: dict[str, dict[str, Work]] = {
        "train_per_second": {str(index): trial.work for index, trial in enumerate(trials)},
        "packed_per_second": {str(index): partial(_pack, trial) for index, trial in enumerate(trials)},
    }
    for name, works in contenders.items():
        for trial, rate in zip(trials, measure_rates(works, seconds, _REPEATS).values(), strict=True):
            trial.figures[name] = rate.median
    return trials, settings


def _pack(trial: _Setting) -> int:
    """Pack the first batches of an epoch as training does, and return their number of examples."""
    return sum(examples for examples, _ in islice(trial.batches.packed(parts=trial.steps.mesh.size), 256))


def _time_searches(workload: Workload, beam: int, seconds: float) -> tuple[dict[str, Any], dict[str, float]]:
    """Return the searches' figures, and the seconds that each took to compile."""
    sample = search_sample(workload)
    typical = sorted(sample, key=len)[len(sample) // 2]

    def search(sources: Sequence[Any], width: int) -> int:
        return len(workload.search(sources, width))

    log.info("Compiling and timing the searches.")
    works = {"greedy": partial(search, sample, 1), "beam": partial(search, sample, beam)}
    works["request"] = partial(search, [typical], 1)
    compiling = {name: compile_seconds(work) for name, work in works.items()}
    rates = {name: rate.median for name, rate in measure_rates(works, seconds, _REPEATS).items()}
    figures = {"greedy_per_second": rates["greedy"], "beam_per_second": rates["beam"], "beam": beam}
    return figures | {"latency_ms": 1000 / rates["request"]}, compiling


def _could_use_cuda_graphs() -> bool:
    is_nvidia = "cuda" in jax.devices()[0].client.platform_version.lower()
    return is_nvidia and "xla_gpu_enable_command_buffer" not in os.environ.get("XLA_FLAGS", "")


def _peak_memory() -> dict[str, float | None]:
    """Return the most megabytes that this process has held on the host and on one device, where the system tells."""
    host = 0
    if sys.platform != "win32":
        import resource

        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    device = max((device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in jax.local_devices())
    return {"peak_host_memory_mb": host / 1e6 or None, "peak_device_memory_mb": device / 1e6 or None}


@contextmanager
def _empty_compilation_caches() -> Iterator[None]:
    def use_persistent_cache(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()  # JAX reads the setting only once unless the cache is reset.

    before = jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
    use_persistent_cache(False)
    jax.clear_caches()
    try:
        yield
    finally:
        use_persistent_cache(before)
