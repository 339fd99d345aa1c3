r"""Python source: `sentence TAB code`. Code of several lines is one JSON string, such as `"if a:\n    b()\n"`.

A tree that is no program is written in brackets after `# not Python:`, so that every tree has a record.
"""

import re
from collections.abc import Iterator, Sequence

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats import brackets, json_rows, lookalikes, rows, tables
from drnn_jax.formats.lines import Lines, peek
from drnn_jax.formats.python_trees import python_source, tree_of
from drnn_jax.formats.quoting import QUOTED, split_tabs, to_json
from drnn_jax.formats.record import Record

_NOT_PYTHON = "# not Python: "
_SEVERAL_LINES = r"Code of several lines must be one JSON string with \n between them, or a cell of a table."
_QUOTED_LINES = re.compile(rf'(?="(?:[^"\\]|\\[^n])*+\\n){QUOTED}')
# A spreadsheet puts a cell with a comma in quotes, which would make a string of a program.
_QUOTED_CALL = re.compile(r'"[^"]*[(\[=][^"]*,[^"]*"')
# Bare code must not look like a quoted cell or a JSON record.
_NEEDS_QUOTES = re.compile(r'"|[\[{].*"')


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file, one for each line."""
    first, lines = peek(lines)
    if json_rows.starts_json(first, file):
        raise InputError("this looks like JSON. Choose the keys of the sentence and the code with `columns`.", file)
    for number, line in rows.refuse_table(lines, file):
        with errors_at(file, number):
            record = _read_record(line, number)
        yield record


def parse(text: str) -> Tree:
    """Parse a program of any number of lines, which may be quoted as `write` does it."""
    if text.startswith(_NOT_PYTHON) and "\n" not in text:
        return brackets.parse_expression(text.removeprefix(_NOT_PYTHON))
    if _QUOTED_LINES.fullmatch(text):
        text = json_rows.parse_json(text, _SEVERAL_LINES)
    elif _QUOTED_CALL.fullmatch(text):
        raise InputError("this code is wholly in double quotes. Remove them or, if it is a string, use single ones.")
    return tree_of(text)


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record."""
    if tree is None:
        return rows.format_row(sentence, "")
    try:
        code = python_source(tree)
    except InputError:
        return rows.format_row(sentence, _NOT_PYTHON + brackets.write(tree, None).rstrip("\n"))
    if not code.isprintable() or _NEEDS_QUOTES.match(code) or rows.resembles_header(sentence, code):
        code = to_json(code + "\n")
    return rows.format_row(sentence, code)


def _is_plainly_code(text: str) -> bool:
    try:
        parse(text)
    except InputError:
        return False
    return not lookalikes.could_be_header([text])  # A few plain words may be a program by chance.


def _read_record(line: str, number: int) -> Record:
    cells = split_tabs(line.rstrip())
    if len(cells) > 2:
        remedy = r"Choose the sentence and the code with `columns`, or write a tab in the code as spaces or \t."
        raise InputError(f"the line has {tables.describe_columns(cells)}. {remedy}")
    if len(cells) == 1 and "\t" in line and cells[0] and not _is_plainly_code(cells[0]):
        cells.append("")  # Words and a tab are a sentence without a tree.
    sentence = tuple(split_words(cells[0])) if len(cells) == 2 else None
    if sentence == ():
        raise InputError(f"this line starts with a tab, so it has no sentence. {_SEVERAL_LINES}")
    try:
        return Record(sentence, parse(cells[-1]) if cells[-1] else None, number)
    except InputError as error:
        goes_on = cells[-1].endswith((":", "\\", ",", "(", "[", "{")) or line.startswith(" ")
        raise InputError(f"{error.message} {_SEVERAL_LINES}" if goes_on else error.message) from None
