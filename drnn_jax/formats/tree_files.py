"""Read and write files of trees in any format."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from typing import TypeVar

from drnn_jax.data.tokens import Tokens, split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats import brackets, conllu, ifttt, json_rows, json_values, lookalikes, parents, tables
from drnn_jax.formats.limits import NODES, WORDS
from drnn_jax.formats.lines import File, Lines, display_name, peek, read_lines, zip_records
from drnn_jax.formats.notations import Format, format_of, implied_format, notation_module
from drnn_jax.formats.output import write_files
from drnn_jax.formats.record import Record, only_tree
from drnn_jax.formats.sentences import read_source_lines
from drnn_jax.formats.tables import Column

Item = TypeVar("Item", Record, tuple[Record, Record])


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

    >>> from pathlib import Path
    >>> _ = Path("example.txt").write_text("call Ada\t(call Ada)\n")
    >>> [(record.sentence, record.tree.labels) for record in read_trees("example.txt")]
    [(('call', 'Ada'), ('call', 'Ada'))]
    """
    format = format_of(path, format, is_table=columns is not None)
    records = _read(path, format, columns)
    sentences = source or (parents.sentences_file(path) if format == "parents" else None)
    if sentences:
        lines = read_source_lines(source) if source else read_lines(sentences)
        pairs = zip_records(records, lines, path, sentences)
        records = (replace(record, sentence=tuple(split_words(text))) for record, (_, text) in pairs)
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

    >>> from pathlib import Path
    >>> _ = Path("example.csv").write_text("id,text,parse\n7,play jazz,(play jazz)\n")
    >>> read_pairs("example.csv", columns=("text", "parse")) == [(["play", "jazz"], Tree.node("play", "jazz"))]
    True
    """
    return pairs_of(read_examples(path, format, source, columns))


def read_examples(
    path: File, format: Format | None = None, source: File | None = None, columns: Sequence[Column] | None = None
) -> Iterator[Record]:
    """Yield the records that are not blank, and refuse one that lacks its sentence or, unless it abstains, its tree."""
    for record in filter(None, read_with_sentences(path, format, source, columns)):
        if not record.tree and not (isinstance(record, json_values.JsonRecord) and record.abstained):
            lacking = '"target"' if isinstance(record, json_values.JsonRecord) else "tree"
            message = f"this sentence has no {lacking}. Give it one, or remove it."
            raise InputError(message, display_name(path), record.line)
        yield record


def pairs_of(records: Iterable[Record]) -> list[tuple[list[str], Tree]]:
    """Return the words and the tree of each record that has a tree."""
    return [(list(map(sys.intern, record.sentence or ())), record.tree) for record in records if record.tree]


def read_predictions(
    gold: File, predicted: File, format: Format | None = None, columns: Sequence[Column] | None = None
) -> Iterator[tuple[Record, Record]]:
    """Yield each gold record with its prediction.

    `format` applies to the files whose paths imply none, and `columns` applies to the gold file only.
    """
    gold_format = (implied_format(gold) if columns is None else None) or format or "brackets"
    # Predictions are often saved under an arbitrary name. Their first lines show if they are JSON or CoNLL-U.
    expected = format or gold_format
    if expected in ("jsonl", "conllu", "parents"):
        expected = "brackets"
    implied = implied_format(predicted)
    predictions = _read(predicted, implied or expected, None, is_a_guess=not implied)
    return _drop_trailing_blanks(zip_records(_read(gold, gold_format, columns), predictions, gold, predicted), gold)


def parse_tree(text: str, format: Format = "brackets") -> Tree:
    """Parse one tree from a string.

    Args:
        text: One record. If it has a sentence, the sentence is ignored. In format `python`, it is the code alone.
        format: The notation of the text.

    Returns:
        The tree.

    >>> parse_tree("(f a b)") == parse_tree("f(a, b)", "prolog") == Tree.node("f", "a", "b")
    True
    """
    text = text.strip()
    if format == "python":
        return notation_module(format).parse(text)
    if format == "brackets" and "\t" not in text and not text.startswith("#"):
        text = "\t" + text  # After a tab, a tree may leave out its outer brackets.
    return only_tree(notation_module(format).read(enumerate(text.split("\n"), 1), "the text"))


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


def format_records(records: Iterable[Record], format: Format) -> Iterator[str]:
    """Yield the text of a file that holds these records, piece by piece."""
    for index, record in enumerate(records):
        if format == "ifttt" and index == 0 and record.sentence is not None:
            yield "\t".join(ifttt.COLUMNS) + "\n"
        yield format_record(record.tree, format, record.sentence)


def write_trees(records: Iterable[Record], format: Format, out: File) -> None:
    """Write records atomically to a file or, for the `parents` format, to a folder."""
    if format == "parents":
        parents.write(records, out)
    else:
        write_files({out: "".join(format_records(records, format))})


def _read(path: File, format: Format, columns: Sequence[Column] | None, is_a_guess: bool = False) -> Iterator[Record]:
    """Yield a file's records, with the checks that apply to every format."""
    file = display_name(path)
    if columns is not None:
        records = _read_table(read_lines(path), file, format, columns)
    elif format == "parents":
        records = parents.read(path)
    else:
        records = _read_notation(read_lines(path), file, format, is_a_guess)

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


def _read_notation(lines: Lines, file: str, format: Format, is_a_guess: bool) -> Iterator[Record]:
    """Read a file that is no table, and compare `format` with what its first lines show.

    A guess gives way to what they show. So do the default formats to JSON values, which need no flag. Nearly any text
    is valid as brackets, so that format refuses a file that shows another.
    """
    first, lines = peek(lines)
    first_row, lines = peek(lines, skip=lookalikes.HASH_COMMENT)
    for line in (first, first_row):
        lookalikes.refuse_yaml(line, file, lookalikes.EXPECTED_PAIRS)

    shown: Format | None = None
    may_give_way = format in ("brackets", "jsonl") or (is_a_guess and format != "json")
    if may_give_way and json_rows.starts_json(first, file):
        ahead, lines = tee(lines)
        record = next((row.value for row in json_rows.read_json_rows(ahead, file) if row.value is not None), None)
        shown = "json" if json_values.is_record(record) else "jsonl"
        is_table = shown == "jsonl" and not (isinstance(record, dict) and "labels" in record)
        if is_table and format == "brackets" and not is_a_guess:
            remedy = f"Choose the sentence and the tree with `columns`, or give {lookalikes.EXPECTED_PAIRS}."
            raise InputError(f'this is JSON with {json_rows.describe_keys(record)}, and no "target". {remedy}', file, 1)
    elif conllu.starts_conllu(first, first_row):
        shown = "conllu"
    elif first.startswith("Filename\tUrl\t"):
        shown = "ifttt"

    if shown and (is_a_guess or shown == "json"):
        format = shown
    elif shown and format == "brackets":
        raise InputError(brackets.wrong_format(shown), file, 1)
    return notation_module(format).read(lines, file)


def _read_table(lines: Lines, file: str, format: Format, columns: Sequence[Column]) -> Iterator[Record]:
    if isinstance(columns, str) or len(columns) != 2:
        raise InputError(f"`columns` is {columns!r}. Give two columns: the sentence's and the tree's.")
    if tables.normalize_column(columns[0]) == tables.normalize_column(columns[1]):
        raise InputError(f"`columns` has {columns[0]!r} twice. Give the sentence's column, and then the tree's.")
    if format == "parents":
        raise InputError("the parents format is a folder, so it has no columns. Leave out `columns` or `format`.")
    parse = notation_module(format).parse
    for line, (sentence, text), _ in tables.read_columns(lines, file, columns, 1 if format == "json" else None):
        with errors_at(file, line):
            if not sentence and not text:
                record = Record(None, None, line)
            elif format == "json":
                record = json_values.JsonRecord.of(sentence, json_values.load(text), file, line)
            else:
                if format == "brackets":
                    brackets.check_cells(sentence, text)
                record = Record(tuple(split_words(sentence)), parse(text) if text else None, line)
        yield record


def _drop_trailing_blanks(items: Iterable[Item], path: File) -> Iterator[Item]:
    """Leave out the blank records at the end of a file, and refuse a file that has no others."""
    pending: list[Item] = []
    is_empty = True
    for item in items:
        pending.append(item)
        if any(item) if isinstance(item, tuple) else item:
            yield from pending
            pending.clear()
            is_empty = False
    if is_empty:
        raise InputError("the file is empty. Give one that holds at least one tree.", display_name(path))
