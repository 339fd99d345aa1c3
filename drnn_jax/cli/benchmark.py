"""`drnn benchmark`."""

from collections.abc import Mapping
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

import drnn_jax
from drnn_jax.cli import flags
from drnn_jax.cli.check import format_environment
from drnn_jax.errors import InputError
from drnn_jax.formats.tree_files import pairs_of, read_examples
from drnn_jax.runtime import tune_process


def benchmark(
    model: Positional[Annotated[Path | None, arg(metavar="MODEL")]] = None,
    data: Positional[Annotated[str | None, arg(metavar="DATA")]] = None,
    *,
    source: flags.Source = None,
    format: flags.TreeFormat = None,
    columns: flags.Columns = None,
    alignments: str | None = None,
    batch: tuple[int, ...] = (),
    precision: tuple[Literal["float32", "bfloat16"], ...] = ("float32",),
    beam: int | None = None,
    seconds: float = 1.0,
    json: flags.Json = False,
) -> None:
    """Time training, packing, searches and compilation on this machine's devices, and name the fastest setting.

    Without MODEL and DATA, it times the default tree model on generated data. A saved model is never changed.

    Args:
        model: A model's folder, of either family.
        data: Trees with their sentences or, for a reordering model, parses in CoNLL-U.
        alignments: The links of the parses, which a reordering model needs.
        batch: Training batch sizes to try. By default, the usual one for the data and the largest for the devices.
        precision: Precisions to try with each batch size.
        beam: The beam's width. By default it is 5 for trees and 4 for reordering.
        seconds: The least duration of a sample. Each figure is the median of three samples.
    """
    if model is not None and data is None:
        raise InputError("MODEL needs DATA to be timed on. Give both, or neither to time generated ones.")
    if data is None and (source or format or columns or alignments):
        raise InputError("--source, --format, --columns and --alignments describe DATA. Give MODEL and DATA too.")
    tune_process()
    loaded = None if model is None else drnn_jax.load(model)
    pairs: list[Any] | None = None
    if data is not None and isinstance(loaded, drnn_jax.JsonParser):
        from drnn_jax.cli.answers import with_model_trees

        pairs = pairs_of(with_model_trees(loaded, read_examples(data, "json", source, columns)))
        loaded = loaded.parser
    elif data is not None and isinstance(loaded, drnn_jax.Parser):
        if alignments:
            raise InputError("this is a tree model, which reads no alignments. Leave --alignments out.", model)
        pairs = drnn_jax.read_pairs(data, format, source, columns)
    elif data is not None:
        if not alignments or source or columns or format not in (None, "conllu"):
            raise InputError("this is a reordering model. Give parses in CoNLL-U, and --alignments FILE.", model)
        pairs = drnn_jax.read_references(data, alignments)
    report = drnn_jax.run_benchmark(loaded, pairs, batch=batch, precision=precision, beam=beam, seconds=seconds)
    print(dumps(report) if json else _format_report(report))


def _format_report(report: Mapping[str, Any]) -> str:
    unit = report["unit"]
    compiling = report["compile_seconds_by_task"]
    lines = [format_environment(report["environment"]), ""]
    lines.append(f"{'training':<24}{unit + '/s':>12}{'compile (s)':>13}{'packed/s':>12}")
    for setting in report["settings"]:
        name = f"batch {setting['batch']}, {setting['precision']}"
        if setting.get("out_of_memory"):
            lines.append(f"{name:<24}out of memory")
        else:
            figures = "{train_per_second:12,.0f}{compile_seconds:13.1f}{packed_per_second:12,.0f}".format_map(setting)
            lines.append(f"{name:<24}{figures}")
    lines += [
        "",
        f"{'search':<24}{unit + '/s':>12}{'compile (s)':>13}",
        f"{'greedy':<24}{report['greedy_per_second']:12,.0f}{compiling['greedy']:13.1f}",
        f"{'beam ' + str(report['beam']):<24}{report['beam_per_second']:12,.0f}{compiling['beam']:13.1f}",
        "",
        f"One request takes {report['latency_ms']:.1f} ms, after {compiling['request']:.1f} s of compiling.",
    ]
    for place, key in {"the host": "peak_host_memory_mb", "a device": "peak_device_memory_mb"}.items():
        if report[key]:
            lines.append(f"Peak memory on {place} was {report[key]:,.0f} MB.")
    lines.append("Training is fastest with --batch {batch} --precision {precision}.".format_map(report["best"]))
    graphs = report["cuda_graphs"]
    if graphs:
        advice = "Add" if graphs["use"] else "Do not add"
        lines.append(f"{advice} {graphs['flag']} to XLA_FLAGS for CUDA graphs: {graphs['reason']}.")
    return "\n".join(lines)
