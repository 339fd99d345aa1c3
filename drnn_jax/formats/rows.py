"""The `sentence TAB tree` line that several formats share."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile, tee
from typing import TypeAlias

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats import lookalikes, tables
from drnn_jax.formats.lines import Lines, suffix
from drnn_jax.formats.quoting import SPREADSHEET_QUOTING, are_all_quoted, quote_cell, split_tabs, unquote_cell
from drnn_jax.formats.record import Record, join_words

ParseTree: TypeAlias = Callable[[str], Tree]
"""A function that parses the text of one tree, and raises `InputError` if it is malformed."""

SWAPPED_COLUMNS = "the tree seems to come before the sentence. Swap the two, or use `columns=(2, 1)`."
_CHOOSE_COLUMNS = "Choose the sentence and the tree with `columns`, by their names in a header row or by their numbers."

_FIRST_WORD_OPENS = re.compile(r"[^\s(\[]*[(\[]")
_STARTS_WITH_ASIDE = re.compile(r"[(\[][^()\[\]]*[)\]]\s")  # as in "(laughs) thanks :)"


def read_rows(lines: Lines, file: str, parse: ParseTree) -> Iterator[Record]:
    """Yield the records of a file that has `sentence TAB tree`, or a tree alone, on each line."""
    for number, line in refuse_table(lines, file):
        try:
            sentence, text = split_row(line, parse)
            tree = parse(text) if text else None
        except InputError as error:
            raise InputError(likelier_cause(line) or error.message, file, number) from None
        yield Record(sentence, tree, number)


def format_row(sentence: Sequence[str] | None, tree: str) -> str:
    """Return the line for a sentence, which may be None, and the text of its tree."""
    if sentence is None or not (sentence or tree):
        return f"{tree}\n"
    return f"{quote_cell(join_words(sentence))}\t{tree}\n"


def refuse_table(lines: Lines, file: str) -> Lines:
    """Return the lines, but refuse a file that starts as a table does, with a header or a row of CSV."""
    ahead, lines = tee(lines)
    content = ((number, text) for number, text in ahead if text.strip() and not lookalikes.HASH_COMMENT.match(text))
    rows = (tables.Row(number, split_tabs(text.rstrip()), text) for number, text in content)
    top_rows = list(islice(rows, tables.TOP_LINES))
    for row in takewhile(lambda row: len(row.cells) == 1, top_rows):
        if suffix(file) == ".csv" and len(tables.split_line(row.text)) > 1:
            raise InputError(_describe_csv(row.text), file, row.line)
    tables.refuse_header((row for row in top_rows if len(row.cells) == 2), file)
    return lines


def resembles_header(sentence: Sequence[str] | None, tree: str) -> bool:
    """Return whether `refuse_table` might refuse this record, so that a writer must spell its tree in another way."""
    return lookalikes.is_header(join_words(sentence or ()), tree, next_tree="(any)")


def split_row(line: str, parse: ParseTree, continues: bool = False) -> tuple[tuple[str, ...] | None, str]:
    """Split a line into its sentence, which may be None, and the text of its tree.

    A tab may also be white space inside or after a tree, so `parse` decides the doubtful cases. `continues` says
    that the tree goes on to the next line, and therefore cannot be parsed yet.
    """
    before, _, after = map(str.strip, line.partition("\t"))
    if "\t" not in line or not (before or after):
        return None, unquote_cell(before)
    if not after and before.endswith((")", "]")) and (continues or _is_meant_as_tree(before, parse)):
        return None, before
    if _first_tab_is_inside_tree(line, parse, continues) and (continues or not _parses(after, parse)):
        return None, line.strip()
    if "\t" in after and not _first_tab_is_inside_tree(after, parse, continues):
        raise InputError(f"the line has {tables.describe_columns(split_tabs(line.rstrip()))}. {_CHOOSE_COLUMNS}")
    return tuple(split_words(unquote_cell(before))), unquote_cell(after)


def likelier_cause(line: str) -> str | None:
    """Return a better message for a line that failed to parse, if it looks like something other than a record."""
    if lookalikes.COMMENT.match(line):
        return "this line looks like a comment or a banner, and not like a tree. Delete it."
    match line.strip().split("\t"):
        case [before, after] if are_all_quoted([before, after]):
            return f"every cell {SPREADSHEET_QUOTING}"
        case [before, after] if before.startswith("[") and before.endswith("]") and "[" not in after:
            return SWAPPED_COLUMNS
    return _describe_csv(line) if lookalikes.looks_like_csv(line) else None


def _describe_csv(line: str) -> str:
    return f"this looks like CSV, with {tables.describe_columns(tables.split_line(line))}. {_CHOOSE_COLUMNS}"


def _is_meant_as_tree(text: str, parse: ParseTree) -> bool:
    """Tell a tree, even a malformed one, from a sentence such as `thanks :)`."""
    return bool(_FIRST_WORD_OPENS.match(text) and not _STARTS_WITH_ASIDE.match(text)) or _parses(text, parse)


def _first_tab_is_inside_tree(text: str, parse: ParseTree, continues: bool) -> bool:
    """Return whether `text` is one tree, with a bracket that is still open at its first tab."""
    before, _, after = text.partition("\t")
    if not _FIRST_WORD_OPENS.match(before.lstrip()):
        return False
    open_kinds = [closing for opening, closing in ("()", "[]") if before.count(opening) > before.count(closing)]
    if continues:
        return bool(open_kinds)
    return any(closing in after for closing in open_kinds) and _parses(text.strip(), parse)


def _parses(text: str, parse: ParseTree) -> bool:
    try:
        parse(text)
    except InputError:
        return False
    return True
