"""Read and write files of trees in any format."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TextIO, TypeVar

from drnn_jax.data.tokens import Tokens, split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats import brackets, conllu, ifttt, json_rows, json_values, lookalikes, parents, tables
from drnn_jax.formats.limits import NODES, WORDS
from drnn_jax.formats.notations import Format, format_of, implied_format, notation_module, stream_format
from drnn_jax.formats.output import write_files
from drnn_jax.formats.record import Record
from drnn_jax.formats.sentences import read_sentence_lines
from drnn_jax.formats.tables import Column
from drnn_jax.formats.text import File, Lines, display_name, errors_at, peek, read_lines, zip_records

Item = TypeVar("Item", Record, tuple[Record, Record])

_HASH_COMMENT = re.compile(r"\s*#[^\t]*$")


def read_trees(
    path: File, format: Format | None = None, source: File | None = None, columns: Sequence[Column] | None = None
) -> Iterator[Record]:
    r"""Read the records of a tree file one at a time.

    Args:
        path: A file, which may be gzipped, or a folder in the `parents` format. `-` is standard input.
        format: The format of the trees. By default it is `jsonl` or `conllu` for a file with that suffix, `parents`
            for a folder, and otherwise `brackets`. With `columns`, it is the notation in the tree's column.
        source: A file with one sentence on each line. These replace any sentences that the records have.
        columns: Read the file as a table, and take the sentence and the tree from these two columns. Give names if
            the table has a header, and numbers from 1 if not. The table may be CSV, tab-separated text or JSON
            records. With no header, CSV needs the suffix `.csv`.

    Returns:
        An iterator of records. A blank line is a record too, except at the end of the file.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "trees.txt")
    ...     _ = path.write_text("call Ada\t(call Ada)\n")
    ...     [(record.sentence, record.tree.labels) for record in read_trees(path)]
    [(('call', 'Ada'), ('call', 'Ada'))]
    """
    format = format_of(path, format) if columns is None else format or "brackets"
    _check_one_stdin(path, source)
    records = _read(path, format, columns)
    read_source = read_sentence_lines
    if source is None and format == "parents":
        source = parents.sentences_file(path)
        read_source = parents.read_sentences
    if source is not None:
        pairs = zip_records(records, read_source(source), path, source)
        records = (replace(record, sentence=line.sentence) for record, line in pairs)
    return _drop_trailing_blanks(records, path)


def read_with_sentences(
    path: File, format: Format | None = None, source: File | None = None, columns: Sequence[Column] | None = None
) -> Iterator[Record]:
    """Yield the records that `read_trees` does, but refuse a tree that has no sentence."""
    for number, record in enumerate(read_trees(path, format, source, columns), 1):
        if record.tree and record.sentence is None:
            remedy = "Put it before the tree with a tab between them, or name a file of sentences with `source`."
            raise InputError(f"this tree has no sentence. {remedy}", display_name(path), record.line)
        WORDS.check(len(record.sentence or ()), display_name(source or path), number if source else record.line)
        yield record


def read_pairs(
    path: File, format: Format | None = None, source: File | None = None, columns: Sequence[Column] | None = None
) -> list[tuple[list[str], Tree]]:
    r"""Read sentences with their trees, in the form that `train_parser` takes.

    Args:
        path: A file or folder of trees. `-` is standard input.
        format: The format of the trees, as in `read_trees`.
        source: A file with one sentence on each line, if the trees do not come with their sentences.
        columns: The sentence's and the tree's columns, if the file is a table. See `read_trees`.

    Returns:
        A list of `(words, tree)` pairs. Blank records are left out.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "train.csv")
    ...     _ = path.write_text("id,text,parse\n7,play jazz,(play jazz)\n")
    ...     read_pairs(path, columns=("text", "parse")) == [(["play", "jazz"], Tree.node("play", "jazz"))]
    True
    """
    return pairs_of(read_examples(path, format, source, columns))


def read_examples(
    path: File, format: Format | None = None, source: File | None = None, columns: Sequence[Column] | None = None
) -> Iterator[Record]:
    """Yield the records that are not blank, and refuse one that lacks its sentence or its tree."""
    for record in read_with_sentences(path, format, source, columns):
        if record.tree:
            yield record
        elif record.sentence:
            lacking = '"target"' if isinstance(record, json_values.JsonRecord) else "tree"
            message = f"this sentence has no {lacking}. Give it one, or remove it."
            raise InputError(message, display_name(path), record.line)


def pairs_of(records: Iterable[Record]) -> list[tuple[list[str], Tree]]:
    """Return the words and the tree of each record that has a tree."""
    return [(list(map(sys.intern, record.sentence or ())), record.tree) for record in records if record.tree]


def read_predictions(
    gold: File, predicted: File, format: Format | None = None, columns: Sequence[Column] | None = None
) -> Iterator[tuple[Record, Record]]:
    """Yield each gold record with its prediction.

    `format` applies to the files whose paths imply none, and `columns` applies to the gold file only.
    """
    _check_one_stdin(gold, predicted)
    gold_format = (implied_format(gold) if columns is None else None) or format or "brackets"
    predictions = _read_predicted(predicted, format or gold_format)
    return _drop_trailing_blanks(zip_records(_read(gold, gold_format, columns), predictions, gold, predicted), gold)


def parse_tree(text: str, format: Format = "brackets") -> Tree:
    """Parse one tree from a string.

    Args:
        text: One record. If it has a sentence, the sentence is ignored.
        format: The notation of the text.

    Returns:
        The tree.

    >>> parse_tree("(f a b)") == parse_tree("f(a, b)", "prolog") == Tree.node("f", "a", "b")
    True
    """
    text = text.strip()
    # A string has no title and no lost tab to be mistaken for a tree, so it may leave out the outer brackets.
    has_no_sentence = format == "brackets" and "\t" not in text and not text.startswith("#")
    lines = enumerate(("\t" * has_no_sentence + text).split("\n"), 1)
    trees = [record.tree for record in notation_module(format).read(lines, "the text") if record.tree]
    if len(trees) != 1:
        raise InputError(f"the text holds {len(trees)} trees. Give exactly one.")
    return trees[0]


def format_record(tree: Tree | None, format: Format, sentence: Sequence[str] | None = None) -> str:
    r"""Write one record as a string.

    Args:
        tree: The tree. None gives the format's empty record.
        format: Any format except `parents`, which is a folder.
        sentence: The tree's sentence, as words or as one string. None writes the tree alone.

    Returns:
        The text of the record, with its final newline.

    >>> format_record(Tree.node("call", "Ada"), "prolog", "ring Ada")
    'ring Ada\tcall(Ada)\n'
    """
    if format == "parents":
        raise InputError("the parents format is a folder, so it cannot be printed. Choose another format.")
    words = Tokens.between_spaces(sentence) if isinstance(sentence, str) else sentence
    return notation_module(format).write(tree, words)


def write_trees(records: Iterable[Record], format: Format, out: TextIO | File) -> None:
    """Write records to a stream, or atomically to a path. For the `parents` format the path is a folder."""
    if not isinstance(out, str | os.PathLike):
        out.writelines(format_records(records, format))
    elif format == "parents":
        parents.write(records, out)
    else:
        write_files({out: "".join(format_records(records, format))})


def format_records(records: Iterable[Record], format: Format) -> Iterator[str]:
    """Yield the text of a file that holds these records, piece by piece."""
    for index, record in enumerate(records):
        if format == "ifttt" and index == 0 and record.sentence is not None:
            yield "\t".join(ifttt.COLUMNS) + "\n"
        yield format_record(record.tree, format, record.sentence)


def _read(path: File, format: Format, columns: Sequence[Column] | None = None) -> Iterator[Record]:
    """Yield a file's records, with the checks that apply to every format."""
    file = display_name(path)
    if columns is not None:
        records = _read_table(path, format, columns)
    else:
        records = parents.read(path) if format == "parents" else _read_stream(read_lines(path), file, format)
    return _check_records(records, file)


def _check_records(records: Iterable[Record], file: str) -> Iterator[Record]:
    """Refuse a tree that is too large, and a file in which only some trees have a sentence."""
    max_nodes = NODES.maximum
    has_sentences = False
    lone_tree: Record | None = None
    for record in records:
        if record.tree and len(record.tree) > max_nodes:
            NODES.check(len(record.tree), file, record.line)
        has_sentences = has_sentences or bool(record.tree and record.sentence)
        if record.tree and record.sentence is None:
            lone_tree = lone_tree or record
        if lone_tree and has_sentences:
            remedy = "If it is a title, delete it. Otherwise give it a sentence, and a tab after that."
            raise InputError(f"this record has no sentence, although others have. {remedy}", file, lone_tree.line)
        yield record


def _read_stream(lines: Lines, file: str, format: Format) -> Iterator[Record]:
    """Read a stream in a format. JSON values need no flag, so the two default formats give way to them."""
    first, lines = peek(lines)
    first_row, lines = peek(lines, skip=_HASH_COMMENT)
    for line in (first, first_row):
        lookalikes.refuse_yaml(line, file, lookalikes.EXPECTED_PAIRS)
    if format in ("brackets", "jsonl") and json_rows.starts_json(first, file):
        record, lines = json_rows.peek_record(lines, file)
        if json_values.is_record(record.value):
            format = "json"
        elif format == "brackets":
            raise InputError(_describe_json(record.value), file, record.line)
    return notation_module(format).read(lines, file)


def _describe_json(record: object) -> str:
    if not isinstance(record, dict):
        return f"this is JSON, but its records are not objects. Give {lookalikes.EXPECTED_PAIRS}."
    if "labels" in record:
        return brackets.wrong_format("jsonl")
    cause = f'this is JSON with {json_rows.describe_keys(record)}, but no "target"'
    return f"{cause}. Choose the sentence and the tree with `columns`, or give {lookalikes.EXPECTED_PAIRS}."


def _read_table(path: File, format: Format, columns: Sequence[Column]) -> Iterator[Record]:
    if isinstance(columns, str) or len(columns) != 2:
        raise InputError(f"`columns` is {columns!r}. Give two columns: the sentence's and the tree's.")
    if tables.normalize_column(columns[0]) == tables.normalize_column(columns[1]):
        raise InputError(f"`columns` has {columns[0]!r} twice. Give the sentence's column, and then the tree's.")
    if stream_format(format) != format:
        raise InputError("the parents format is a folder, so it has no columns. Leave out `columns` or `format`.")
    file, parse = display_name(path), notation_module(format).parse
    if format == "json":
        yield from json_values.read_table(read_lines(path), file, columns)
        return
    for number, (sentence, text) in tables.read_columns(read_lines(path), file, columns):
        with errors_at(file, number):
            if format == "brackets" and brackets.OTHER_FORMATS["jsonl"].match(text) and '"labels"' not in text:
                raise InputError("this column looks like JSON values, not brackets. Read it with `format='json'`.")
            if format == "brackets":
                brackets.check_row(sentence, text)
            tree = parse(text) if text else None
        yield Record(tuple(split_words(sentence)) if sentence or tree else None, tree, number)


def _read_predicted(path: File, expected: Format) -> Iterator[Record]:
    """Read predictions, which are often saved under an arbitrary name.

    JSON and CoNLL-U are recognised by their first lines. Any other file is read in the `expected` notation, or as
    brackets if the expected one is JSON, CoNLL-U or a folder.
    """
    if implied := implied_format(path):
        return _read(path, implied)
    first, lines = peek(read_lines(path))
    first_row, lines = peek(lines, skip=_HASH_COMMENT)
    notation: Format = "brackets" if expected in ("jsonl", "conllu") else expected
    if expected != "json" and json_rows.starts_json(first, display_name(path)):
        notation = "jsonl"
    elif conllu.starts_conllu(first, first_row):
        notation = "conllu"
    return _check_records(_read_stream(lines, display_name(path), notation), display_name(path))


def _drop_trailing_blanks(items: Iterable[Item], path: File) -> Iterator[Item]:
    """Leave out the blank records at the end of a file, and refuse a file that has no others."""
    pending: list[Item] = []
    is_empty = True
    for item in items:
        pending.append(item)
        if any(item) if isinstance(item, tuple) else item:
            yield from pending
            pending, is_empty = [], False
    if is_empty:
        raise InputError("the file is empty. Give one that holds at least one tree.", display_name(path))


def _check_one_stdin(first: File, second: File | None) -> None:
    if second is not None and os.fspath(first) == os.fspath(second) == "-":
        raise InputError("two files cannot both be standard input. Give a path for one of them.")
