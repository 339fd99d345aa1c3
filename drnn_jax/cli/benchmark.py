"""`drnn benchmark`, which imports JAX only once its arguments have been read."""

import json as json_module
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from drnn_jax.cli.check import format_environment
from drnn_jax.cli.flags import Columns, Switch
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import read_references
from drnn_jax.formats.records import Format, pairs_of, read_examples, read_pairs
from drnn_jax.runtime import tune_process


def benchmark(
    model: Positional[Annotated[Path | None, arg(metavar="MODEL")]] = None,
    data: Positional[Annotated[str | None, arg(metavar="DATA")]] = None,
    *,
    source: str | None = None,
    format: Format | None = None,
    columns: Columns = None,
    alignments: str | None = None,
    batch: tuple[int, ...] = (),
    precision: tuple[Literal["float32", "bfloat16"], ...] = ("float32",),
    beam: int | None = None,
    seconds: float = 1.0,
    json: Switch = False,
) -> None:
    """Time training, packing, searches and compilation on this machine's devices, and name the fastest setting.

    Without MODEL and DATA, it times the default tree model on generated data. A saved model is never changed.

    Args:
        model: A model's folder, of either family.
        data: Trees with their sentences or, for a reordering model, parses in CoNLL-U.
        source: The sentences, one on each line, if the trees do not carry them.
        format: The trees' format. By default the suffix decides, or else it is brackets.
        columns: Read a table, with the sentence and the tree in these columns: header names, or numbers from 1.
        alignments: The links of the parses, which a reordering model needs.
        batch: Training batch sizes to try. By default, the usual one for the data and the largest for the devices.
        precision: Precisions to try with each batch size.
        beam: The beam's width. By default it is 5 for trees and 4 for reordering.
        seconds: The least duration of a sample. Each figure is the median of three samples.
        json: Print one JSON object instead of a table.
    """
    if model is not None and data is None:
        raise InputError("MODEL needs DATA to be timed on. Give both, or neither to time generated ones.")
    if data is None and (source or format or columns or alignments):
        raise InputError("--source, --format, --columns and --alignments describe DATA. Give MODEL and DATA too.")
    tune_process()
    from drnn_jax import JsonParser, Parser, load
    from drnn_jax.diagnostics.benchmark import run_benchmark

    loaded = None if model is None else load(model)
    pairs: list[Any] | None = None
    if data is not None and isinstance(loaded, JsonParser):
        from drnn_jax.cli.answers import with_model_trees

        records = with_model_trees(loaded, read_examples(data, "json", source, columns))
        loaded, pairs = loaded.parser, pairs_of(records)
    elif data is not None and isinstance(loaded, Parser):
        if alignments:
            raise InputError("this is a tree model, which reads no alignments. Leave --alignments out.", model)
        pairs = read_pairs(data, format, source, columns)
    elif data is not None:
        if not alignments or source or columns or format not in (None, "conllu"):
            raise InputError("this is a reordering model. Give parses in CoNLL-U, and --alignments FILE.", model)
        pairs = read_references(data, alignments)
    report = run_benchmark(loaded, pairs, batch=batch, precision=precision, beam=beam, seconds=seconds)
    print(json_module.dumps(report) if json else _format_report(report))


def _format_report(report: Mapping[str, Any]) -> str:
    unit, compiling, best = report["unit"], report["compile_seconds_by_task"], report["best"]
    lines = [format_environment(report["environment"]), ""]
    lines.append(f"{'training':<24}{unit + '/s':>12}{'compile (s)':>13}{'packed/s':>12}")
    for setting in report["settings"]:
        name = f"batch {setting['batch']}, {setting['precision']}"
        if setting.get("out_of_memory"):
            lines.append(f"{name:<24}out of memory")
        else:
            trained, packed = setting["train_per_second"], setting["packed_per_second"]
            lines.append(f"{name:<24}{trained:12,.0f}{setting['compile_seconds']:13.1f}{packed:12,.0f}")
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
    lines.append(f"Training is fastest with --batch {best['batch']} --precision {best['precision']}.")
    graphs = report["cuda_graphs"]
    if graphs:
        advice = "Add" if graphs["use"] else "Do not add"
        lines.append(f"{advice} {graphs['flag']} to XLA_FLAGS for CUDA graphs: {graphs['reason']}.")
    return "\n".join(lines)
