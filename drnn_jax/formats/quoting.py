"""Quote or escape the labels and the tab-separated cells that contain special characters, and undo that."""

import json
import re
from collections.abc import Sequence

from drnn_jax.data.drawing import UNPRINTABLE
from drnn_jax.data.tokens import NO_BREAK_SPACES
from drnn_jax.errors import InputError

QUOTED = r'"(?:[^"\\]|\\.)*+"'

ESCAPED = UNPRINTABLE + r"\u200b"
"""The characters that are written as escapes. A bare zero-width space would be dropped when the file is read."""

SPREADSHEET_QUOTING = "is in quotes, as spreadsheets save it. Save the file without quoting, or as CSV."

_QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)+"')
_EMPTY_WORD = r"\&"
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def word_pattern(delimiters: str) -> str:
    """Return a regular expression for a word that ends at white space or at one of `delimiters`.

    As in `split_words`, a no-break space between two other characters is part of the word.
    """
    part = rf"[^\s{re.escape(delimiters)}]++"
    return rf"{part}(?:[{NO_BREAK_SPACES}]++{part})*+"


def to_json(value: object) -> str:
    """Return one line of JSON in which only unprintable characters are escaped. A string comes out quoted."""
    return re.sub(f"[{ESCAPED}]", _unicode_escape, json.dumps(value, ensure_ascii=False))


def unquote(text: str) -> str:
    """Return the label inside double quotes, after decoding JSON's escapes."""
    try:
        return json.loads(text, strict=False)
    except ValueError:
        raise InputError(f"{text[:40]} has an unknown escape. Write a backslash in quotes as two.") from None


def escape(label: str, special: str = r"\s") -> str:
    r"""Return a label as a bare word, for notations in which a quotation mark is an ordinary word.

    Characters that match `special` become `\uXXXX`. A backslash is escaped only if it would be read as an escape.

    >>> print(escape("New York"), escape(r"a\b"), escape(""))
    New\u0020York a\b \&
    """
    return re.sub(rf"{special}|[{ESCAPED}]|\\(?=u[0-9a-fA-F]{{4}})|^\\(?=&\Z)", _unicode_escape, label) or _EMPTY_WORD


def unescape(word: str) -> str:
    """Undo `escape`."""
    if "\\" not in word:
        return word
    return "" if word == _EMPTY_WORD else _ESCAPE.sub(lambda code: chr(int(code[1], 16)), word)


def split_tabs(line: str) -> list[str]:
    """Return the cells of a line of tab-separated text."""
    return [unquote_cell(cell.strip()) for cell in line.split("\t")]


def unquote_cell(cell: str) -> str:
    """Undo a spreadsheet's quoting of a tab-separated cell. Only doubled quotation marks prove that it is quoted."""
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell


def quote_cell(cell: str) -> str:
    """Return the text that `unquote_cell` turns into `cell`."""
    return '"' + cell.replace('"', '""') + '"' if _QUOTED_CELL.fullmatch(cell) else cell


def are_all_quoted(cells: Sequence[str]) -> bool:
    """Return whether every cell starts and ends with a quotation mark."""
    return all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells)


def _unicode_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"
