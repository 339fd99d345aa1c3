"""Read the sentences to predict from: plain text, a column of a table, or the sentences of a tree file."""

import re
from collections.abc import Iterator

from drnn_jax.errors import InputError
from drnn_jax.formats import conllu, ifttt, jsonl, parents, tables
from drnn_jax.formats.limits import WORDS
from drnn_jax.formats.notations import implied_format, notation_module
from drnn_jax.formats.record import Record
from drnn_jax.formats.tables import Column
from drnn_jax.formats.text import File, FileWarnings, Lines, display_name, peek, read_lines
from drnn_jax.text.tokens import split_words

_CONLLU_COMMENT = re.compile(r"# *(sent_id|text|source_text|global\.columns) *=|# *newdoc\b")
_NUMBERED_SENTENCE = re.compile(r"[0-9]+\t[^\s(\[]+ ")
_CHOOSE_COLUMN = "Choose the sentences with `column`."


def read_sentences(path: File, column: Column | None = None, default_column: Column | None = None) -> Iterator[str]:
    r"""Read a file's sentences as strings, which a model splits into words in its own way.

    Args:
        path: A file with one sentence on each line, in which text after a tab is ignored. It may also be a table, or
            a file or folder of trees with their sentences. `-` is standard input.
        column: The table's column of sentences: its name in the header, or its number from 1 if there is no header.
        default_column: The column to read if `column` is None and the file is a table that has it. Pass
            `parser.column` for the column that a model was trained on.

    Returns:
        An iterator with one string for each record. A blank record gives an empty string.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "requests.csv")
    ...     _ = path.write_text('id,text\n7,"hello, Ada"\n')
    ...     list(read_sentences(path, column="text"))
    ['hello, Ada']
    """
    return (" ".join(record.sentence or ()) for record in read_sentence_records(path, column, default_column))


def read_sentence_records(path: File, column: Column | None, default_column: Column | None) -> Iterator[Record]:
    """Yield the records of `read_sentences`, which know their lines."""
    for record in _read_records(path, column, default_column):
        if record.sentence is None and record.tree is not None:
            message = "this tree has no sentence. Give a file of sentences instead."
            raise InputError(message, display_name(path), record.line)
        WORDS.check(len(record.sentence or ()), display_name(path), record.line)
        yield record


def read_plain_sentences(lines: Lines, file: str, remedy: str) -> Iterator[Record]:
    """Yield the words of each line, up to its first tab. If the file looks like a table, warn and give `remedy`."""
    warnings = FileWarnings(file)
    for number, line in lines:
        if not warnings.logged and (problem := _table_warning(line, number, file)):
            warnings.warn(f"{problem}. {remedy}", number)
        yield Record(tuple(split_words(line.partition("\t")[0])), None, number)


def _read_records(path: File, column: Column | None, default_column: Column | None) -> Iterator[Record]:
    format = implied_format(path)
    if format == "parents" and column is None:
        if not (source := parents.sentences_file(path)):
            return parents.read(path)
        path, format, default_column = source, None, None
    file = display_name(path)
    first, lines = peek(read_lines(path))
    if column is None and default_column is not None and format in (None, "jsonl"):
        default_column = tables.normalize_column(default_column)
        column = default_column if tables.has_column(first, file, default_column) else None
        if column == 2 and first.rstrip().count("\t") == 1:  # This could also be the usual `sentence TAB tree`.
            message = "the sentences are read from column 2, as in training. If they come first, use `column=1`."
            FileWarnings(file).warn(message, 1)
    if column is not None:
        rows = tables.read_columns(lines, file, [column])
        return (Record(tuple(split_words(text)), None, number) for number, (text,) in rows)

    fields = tables.json_value(first)
    if format == "jsonl" and isinstance(fields, dict) and not fields.keys() & jsonl.KEYS:
        raise InputError(f'the records have {tables.describe_keys(fields)}, but no "source". {_CHOOSE_COLUMN}', file)
    if format:
        return notation_module(format).read(lines, file)
    # A pipe has no suffix, so the first line has to show the format.
    if ifttt.is_header(first):
        return ifttt.read(lines, file)
    if isinstance(fields, dict) and "source" in fields:
        return jsonl.read(lines, file)
    if _CONLLU_COMMENT.match(first.strip()) or conllu.FIRST_ROW.match(first.strip()):
        raise InputError("this looks like CoNLL-U. Give one sentence on each line, or end its name in .conllu.", file)
    if names := tables.two_column_header(first):
        message = f"this looks like a header row. Read the file with `column={names[0]!r}`, or delete the row."
        raise InputError(message, file, 1)
    return read_plain_sentences(lines, file, f"{_CHOOSE_COLUMN} {tables.KINDS_OF_TABLE}")


def _table_warning(line: str, number: int, file: str) -> str | None:
    """Describe the problem if a line of a file of sentences looks like a row of a table."""
    if line.strip().count("\t") > 1 or (number == 1 and _NUMBERED_SENTENCE.match(line)):
        columns = tables.describe_columns(line.rstrip().split("\t"))
        return f"the first column is read as the sentence, but the line has {columns}"
    if line.lstrip().startswith("{") and isinstance(fields := tables.json_value(line), dict):
        return f"the whole line is read as a sentence, but it is JSON with {tables.describe_keys(fields)}"
    if number == 1 and (cells := tables.csv_cells(line, file)):
        return f"the whole line is read as a sentence, but it looks like CSV with {tables.describe_columns(cells)}"
    return None
