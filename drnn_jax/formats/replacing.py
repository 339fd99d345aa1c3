"""Find out whether writing a file would replace an input with something that holds less."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from drnn_jax.errors import InputError, excerpt
from drnn_jax.formats import parents
from drnn_jax.formats.json_values import JsonRecord
from drnn_jax.formats.lines import File, read_lines
from drnn_jax.formats.notations import Format, format_of, stream_format
from drnn_jax.formats.quoting import unescape
from drnn_jax.formats.record import Record
from drnn_jax.formats.tree_files import format_records

_CONTENT = re.compile(r"""[^\s()\[\]{}"',:;.\\]+""")  # Any run of text other than a notation's punctuation.


def replaced_inputs(outputs: Iterable[File], inputs: Iterable[str]) -> list[Path]:
    """Return the outputs that are input files under any name. An input may be `-`, or a `parents` folder."""
    files: list[Path] = []
    for path in inputs:
        files += parents.input_files(path) if os.path.isdir(path) else [Path("/dev/stdin" if path == "-" else path)]
    existing = [Path(out) for out in outputs if out != "-" and os.path.isfile(out)]
    return [out for out in existing if any(file.exists() and file.samefile(out) for file in files)]


def refuse_lossy_replacement(
    records: Iterable[Record], out: str, to: str, trees: str, format: Format | None, source: str | None, is_table: bool
) -> Iterable[Record]:
    """Return the records of a conversion, unless writing them to `out` would lose part of `trees` or `source`."""
    outputs: Sequence[File] = parents.input_files(out) if to == "parents" else [out]
    replaced = replaced_inputs(outputs, filter(None, [trees, source]))
    if not replaced:
        return records
    records = list(records)
    for path in replaced:
        if is_table and replaced_inputs([path], [trees]):
            loss: str | None = "the rest of the table"
        elif os.path.isdir(trees) and to != "parents" and replaced_inputs([path], [trees]):
            loss = "one of the folder's files"
        else:
            loss = _lost_in_writing(records, to) or _lost_in_reading(records, path, format_of(trees, format))
        if loss:
            raise InputError(f"this is an input, and replacing it would lose {loss}. Name another `out`.", path)
    return records


def _lost_in_writing(records: Sequence[Record], to: str) -> str | None:
    """Name what the records hold and the format `to` does not."""
    if to == "text":
        return "everything but the trees' words"
    if to not in ("conllu", "jsonl") and any(record.tree and record.tree.positions for record in records):
        return "the trees' word order"
    if to != "json" and any(isinstance(record, JsonRecord) for record in records):
        return "the JSON values"
    return None


def _lost_in_reading(records: Sequence[Record], path: Path, format: Format) -> str | None:
    """Name what the file holds and the records do not, such as comments, tags, other keys or replaced sentences.

    The records are written again in the file's own format, where every piece of its text must recur.
    """
    if path.name == "t.parents":  # It holds only the trees' shapes, whose nodes may be numbered in another order.
        return None
    format = "json" if any(isinstance(record, JsonRecord) for record in records) else stream_format(format)
    kept = _count_content(format_records(records, format))
    lost = _count_content(line for _, line in read_lines(path)) - kept
    return f"text that no record keeps, such as {excerpt(next(iter(lost)))!r}" if lost else None


def _count_content(texts: Iterable[str]) -> Counter[str]:
    return Counter(piece for text in texts for piece in _CONTENT.findall(unescape(text)))
