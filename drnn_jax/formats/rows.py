"""The `sentence TAB tree` line that several formats share."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from drnn_jax.errors import InputError
from drnn_jax.formats import tables
from drnn_jax.formats.record import Record, join_words
from drnn_jax.formats.text import Lines
from drnn_jax.text.tokens import split_words
from drnn_jax.trees.tree import Tree

ParseTree: TypeAlias = Callable[[str], Tree]
"""A function that parses the text of one tree, and raises `InputError` if it is malformed."""

COMMENT = re.compile(r"\s*(\*x\*|(#|;|%|//|/\*|<!--|--|==|\*\*)\S*\s+\S|[#;%*=-]{4})[^\t]*$")
"""A line that looks like a comment or a banner."""

SWAPPED_COLUMNS = "the tree seems to come before the sentence. Swap the two, or use `columns=(2, 1)`."

_FIRST_WORD_OPENS = re.compile(r"[^\s(\[]*[(\[]")
_STARTS_WITH_ASIDE = re.compile(r"[(\[][^()\[\]]*[)\]]\s")  # as in "(laughs) thanks :)"


def read_rows(lines: Lines, file: str, parse: ParseTree) -> Iterator[Record]:
    """Yield the records of a file that has `sentence TAB tree`, or a tree alone, on each line."""
    for number, line in lines:
        try:
            sentence, text = split_row(line, number, parse)
            tree = parse(text) if text else None
        except InputError as error:
            raise InputError(likelier_cause(line, file) or error.message, file, number) from None
        yield Record(sentence, tree, number)


def format_row(sentence: Sequence[str] | None, tree: str) -> str:
    """Return the line for a sentence, which may be None, and the text of its tree."""
    if sentence is None or not (sentence or tree):
        return f"{tree}\n"
    return f"{join_words(sentence)}\t{tree}\n"


def split_row(line: str, number: int, parse: ParseTree, continues: bool = False) -> tuple[tuple[str, ...] | None, str]:
    """Split a line into its sentence, which may be None, and the text of its tree.

    A tab may also be white space inside or after a tree, so `parse` decides the doubtful cases. `continues` says
    that the tree goes on to the next line, and therefore cannot be parsed yet.
    """
    if number == 1 and (names := tables.two_column_header(line)):
        raise InputError(f"this looks like a header row. Read the file with `columns={names!r}`, or delete the row.")
    before, tab, after = line.partition("\t")
    before, after = before.strip(), after.strip()
    if not tab or not (before or after):
        return None, before
    if not after and before.endswith((")", "]")) and (continues or _is_meant_as_tree(before, parse)):
        return None, before
    if _first_tab_is_inside_tree(line, parse, continues) and (continues or not _parses(after, parse)):
        return None, line.strip()
    if "\t" in after and not _first_tab_is_inside_tree(after, parse, continues):
        columns = tables.describe_columns(line.rstrip().split("\t"))
        raise InputError(f"the line has {columns}. {tables.CHOOSE_COLUMNS}")
    if tables.QUOTED_CELL.fullmatch(before):
        raise InputError(f"the sentence {tables.SPREADSHEET_QUOTING}")
    return tuple(split_words(before)), after


def likelier_cause(line: str, file: str) -> str | None:
    """Return a better message for a line that failed to parse, if it looks like something other than a record."""
    if COMMENT.match(line):
        return "this line looks like a comment or a banner, and not like a tree. Delete it."
    before, tab, after = line.strip().partition("\t")
    if tab and "\t" not in after and not tables.two_column_header(line):
        if tables.are_all_quoted([before, after]):
            return f"every cell {tables.SPREADSHEET_QUOTING}"
        if before.startswith("[") and before.endswith("]") and "[" not in after:
            return SWAPPED_COLUMNS
    if cells := tables.csv_cells(line, file):
        cause = f"this looks like CSV, with {tables.describe_columns(cells)}"
        return f"{cause}. {tables.CHOOSE_COLUMNS} {tables.KINDS_OF_TABLE}"
    return None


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
