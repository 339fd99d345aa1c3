"""A folder of three line-aligned files: sentences in `s.toks`, labels in `t.toks` and parents in `t.parents`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.lines import File, display_name, read_lines, zip_records
from drnn_jax.formats.lookalikes import EXPECTED_PAIRS
from drnn_jax.formats.output import write_files
from drnn_jax.formats.quoting import escape, unescape
from drnn_jax.formats.record import Record, join_words


def read(folder: File) -> Iterator[Record]:
    """Yield the trees of a folder, without their sentences. Parents count from 1, and 0 marks the root."""
    labels_file = _find(folder, "t.toks")
    parents_file = _find(folder, "t.parents")
    if not labels_file or not parents_file:
        cause = "this is not a folder with the files t.toks and t.parents"
        if _find(folder, "seq.in"):
            cause = "this folder holds slot tags in seq.in and seq.out, which are not read"
        remedy = f"Give a folder in the parents format, or a file with {EXPECTED_PAIRS}."
        raise InputError(f"{cause}. {remedy}", display_name(folder))
    lines = zip_records(read_lines(labels_file), read_lines(parents_file), labels_file, parents_file)
    for (number, labels), (_, parents) in lines:
        with errors_at(display_name(parents_file), number):
            tree = _build_tree(split_words(labels), parents.split())
        yield Record(None, tree, number)


def sentences_file(folder: File) -> Path | None:
    """Return the folder's file of sentences, if it has one."""
    return _find(folder, "s.toks")


def write(records: Iterable[Record], folder: File) -> None:
    """Write the folder, with `s.toks` if there are sentences."""
    records = list(records)  # Read everything first, so that bad input leaves no folder behind.
    trees = [record.tree for record in records]
    files = {
        "t.toks": [" ".join(map(escape, tree.labels)) if tree else "" for tree in trees],
        "t.parents": [" ".join(str(parent + 1) for parent in tree.parents) if tree else "" for tree in trees],
    }
    if any(record.sentence is not None for record in records):
        files["s.toks"] = [join_words(record.sentence or ()) for record in records]
    elif sentences_file(folder):
        cause = "these trees have no sentences, so they would be paired with the old ones in this file"
        raise InputError(f"{cause}. Give it as `source`, or choose another folder.", sentences_file(folder))
    Path(folder).mkdir(parents=True, exist_ok=True)
    write_files({Path(folder, file): "".join(f"{line}\n" for line in lines) for file, lines in files.items()})


def input_files(folder: File) -> list[Path]:
    """Return the files that reading the folder opens."""
    return list(filter(None, (_find(folder, file) for file in ("s.toks", "t.toks", "t.parents"))))


def _find(folder: File, file: str) -> Path | None:
    return next((path for path in (Path(folder, file), Path(folder, f"{file}.gz")) if path.exists()), None)


def _build_tree(labels: list[str], parents: list[str]) -> Tree | None:
    for parent in parents:
        if not parent.isdecimal() or len(parent) > 9:
            raise InputError(f"{parent[:40]!r} is not a node's number. Count nodes from 1, and write 0 for the root.")
    if not labels and not parents:
        return None
    return Tree([unescape(label) for label in labels], [int(parent) - 1 for parent in parents])
