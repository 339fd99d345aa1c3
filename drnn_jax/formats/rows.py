"""The `sentence TAB tree` line that several formats share."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError
from drnn_jax.formats import lookalikes, tables
from drnn_jax.formats.record import Record, join_words
from drnn_jax.formats.text import Lines, suffix

ParseTree: TypeAlias = Callable[[str], Tree]
"""A function that parses the text of one tree, and raises `InputError` if it is malformed."""

SWAPPED_COLUMNS = "the tree seems to come before the sentence. Swap the two, or use `columns=(2, 1)`."

_FIRST_WORD_OPENS = re.compile(r"[^\s(\[]*[(\[]")
_STARTS_WITH_ASIDE = re.compile(r"[(\[][^()\[\]]*[)\]]\s")  # as in "(laughs) thanks :)"


def read_rows(lines: Lines, file: str, parse: ParseTree) -> Iterator[Record]:
    """Yield the records of a file that has `sentence TAB tree`, or a tree alone, on each line."""
    for number, line in refuse_header(lines, file):
        try:
            sentence, text = split_row(line, parse)
            tree = parse(text) if text else None
        except InputError as error:
            raise InputError(likelier_cause(line) or error.message, file, number) from None
        yield Record(sentence, tree, number)


def refuse_header(lines: Lines, file: str) -> Iterator[tuple[int, str]]:
    """Yield the lines, but refuse a file that starts as a table does, with a header or a row of CSV."""
    first_pair: tables.Row | None = None
    pairs = 0
    for number, line in lines:
        cells = tables.split_tabs(line.rstrip()) if pairs < 2 else []
        if len(cells) == 1 and not pairs and suffix(file) == ".csv" and len(tables.split_line(line)) > 1:
            raise InputError(_describe_csv(line), file, number)
        if len(cells) == 2:
            pairs += 1
            next_tree = cells[1] if first_pair else ""
            first_pair = first_pair or tables.Row(number, cells)
            sentence, tree = first_pair.cells
            if lookalikes.is_header(sentence, tree, next_tree):
                names = sentence.strip('"'), tree.strip('"')
                remedy = f"Read the file with `columns={names!r}`. If it is a record, move it further down."
                raise InputError(f"this looks like a header row. {remedy}", file, first_pair.line)
        yield number, line


def resembles_header(sentence: Sequence[str] | None, tree: str) -> bool:
    """Return whether `refuse_header` might refuse this record, so that a writer must spell its tree in another way."""
    return lookalikes.is_header(join_words(sentence or ()), tree, next_tree="(any)")


def format_row(sentence: Sequence[str] | None, tree: str) -> str:
    """Return the line for a sentence, which may be None, and the text of its tree."""
    if sentence is None or not (sentence or tree):
        return f"{tree}\n"
    return f"{tables.quote_cell(join_words(sentence))}\t{tree}\n"


def split_row(line: str, parse: ParseTree, continues: bool = False) -> tuple[tuple[str, ...] | None, str]:
    """Split a line into its sentence, which may be None, and the text of its tree.

    A tab may also be white space inside or after a tree, so `parse` decides the doubtful cases. `continues` says
    that the tree goes on to the next line, and therefore cannot be parsed yet.
    """
    before, tab, after = line.partition("\t")
    before, after = before.strip(), after.strip()
    if not tab or not (before or after):
        return None, tables.unquote_cell(before)
    if not after and before.endswith((")", "]")) and (continues or _is_meant_as_tree(before, parse)):
        return None, before
    if _first_tab_is_inside_tree(line, parse, continues) and (continues or not _parses(after, parse)):
        return None, line.strip()
    if "\t" in after and not _first_tab_is_inside_tree(after, parse, continues):
        columns = tables.describe_columns(line.rstrip().split("\t"))
        raise InputError(f"the line has {columns}. {tables.CHOOSE_COLUMNS}")
    return tuple(split_words(tables.unquote_cell(before))), tables.unquote_cell(after)


def likelier_cause(line: str) -> str | None:
    """Return a better message for a line that failed to parse, if it looks like something other than a record."""
    if lookalikes.COMMENT.match(line):
        return "this line looks like a comment or a banner, and not like a tree. Delete it."
    before, tab, after = line.strip().partition("\t")
    if tab and "\t" not in after:
        if tables.are_all_quoted([before, after]):
            return f"every cell {tables.SPREADSHEET_QUOTING}"
        if before.startswith("[") and before.endswith("]") and "[" not in after:
            return SWAPPED_COLUMNS
    return _describe_csv(line) if lookalikes.looks_like_csv(line) else None


def _describe_csv(line: str) -> str:
    return f"this looks like CSV, with {tables.describe_columns(tables.split_line(line))}. {tables.CHOOSE_COLUMNS}"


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
