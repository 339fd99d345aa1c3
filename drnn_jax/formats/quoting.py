"""Two ways to write a label that a notation cannot hold as it is: in double quotes, or with escapes in a bare word."""

import json
import re

from drnn_jax.errors import InputError
from drnn_jax.trees.drawing import UNPRINTABLE

QUOTED = r'"(?:[^"\\]|\\.)*+"'

_EMPTY_WORD = r"\&"
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def to_json(value: object) -> str:
    """JSON on one line, with every script as it is and unprintable characters escaped. A string comes out quoted."""
    return re.sub(f"[{UNPRINTABLE}]", _code, json.dumps(value, ensure_ascii=False))


def unquote(text: str) -> str:
    """The label that stands between double quotes, with JSON's escapes."""
    try:
        return json.loads(text, strict=False)
    except ValueError:
        raise InputError(f"{text[:40]} has an unknown escape. Write a backslash in quotes as two.") from None


def escape(label: str, special: str = r"\s") -> str:
    r"""A label as a bare word, for notations in which a quotation mark is a word like any other.

    What matches the pattern `special` becomes `\uXXXX`. A backslash changes only where it would read as an escape.

    >>> print(escape("New York"), escape(r"a\b"), escape(""))
    New\u0020York a\b \&
    """
    return re.sub(rf"{special}|[{UNPRINTABLE}]|\\(?=u[0-9a-fA-F]{{4}})|^\\(?=&\Z)", _code, label) or _EMPTY_WORD


def unescape(word: str) -> str:
    """The inverse of `escape`."""
    if "\\" not in word:
        return word
    return "" if word == _EMPTY_WORD else _ESCAPE.sub(lambda code: chr(int(code[1], 16)), word)


def _code(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"
