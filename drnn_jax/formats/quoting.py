"""Write labels that contain a notation's special characters, either in double quotes or with escapes."""

import json
import re

from drnn_jax.data.drawing import UNPRINTABLE
from drnn_jax.data.tokens import NO_BREAK_SPACES
from drnn_jax.errors import InputError

QUOTED = r'"(?:[^"\\]|\\.)*+"'

ESCAPED = UNPRINTABLE + r"\u200b"
"""The characters that are written as escapes. A bare zero-width space would be dropped when the file is read."""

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


def _unicode_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"
