"""Read the sentences to predict from: plain text, a column of a table, or the sentences of a tree file."""

from collections.abc import Iterator

from drnn_jax.data.tokens import split_words
from drnn_jax.errors import InputError
from drnn_jax.formats import ifttt, parents
from drnn_jax.formats.limits import WORDS
from drnn_jax.formats.notations import implied_format, notation_module
from drnn_jax.formats.record import Record
from drnn_jax.formats.tables import Column
from drnn_jax.formats.text import File, display_name, peek, read_lines
from drnn_jax.formats.texts import Text, read_plain_texts, read_texts


def read_sentences(path: File, column: Column | None = None, default_column: Column | None = None) -> Iterator[str]:
    r"""Read a file's sentences as strings, which a model splits into words in its own way.

    Args:
        path: A file with one sentence on each line, in which a tree after a tab is ignored. It may also be a table, or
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


def read_sentence_lines(path: File) -> Iterator[Record]:
    """Yield the sentences of a file that must have one on each line."""
    remedy = "Give a text file with one sentence on each line, and nothing else."
    return map(_as_record, read_plain_texts(read_lines(path), display_name(path), remedy, may_have_trees=True))


def _read_records(path: File, column: Column | None, default_column: Column | None) -> Iterator[Record]:
    file = display_name(path)
    format = implied_format(path) if column is None else None
    if format == "parents":
        source = parents.sentences_file(path)
        return parents.read_sentences(source) if source else parents.read(path)
    if format and format != "jsonl":
        return notation_module(format).read(read_lines(path), file)
    first, lines = peek(read_lines(path))
    if column is None and ifttt.is_header(first) and default_column is None:
        return ifttt.read(lines, file)
    return map(_as_record, read_texts(lines, file, column, default_column, may_have_trees=True))


def _as_record(text: Text) -> Record:
    return Record(tuple(split_words(text.text)), None, text.line)
