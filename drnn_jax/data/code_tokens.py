"""Split a sentence about code so that each identifier, number and quoted string is one token, which can be copied."""

import keyword
import re

import regex

from drnn_jax.data.raw import UNSPACED
from drnn_jax.data.tokens import Tokens

TEXT, IDENTIFIER, NUMBER = range(3)
"""The kinds of token. A grammar allows a copy only where its kind may stand."""

# An apostrophe, as in "the user's name", neither opens nor closes a string.
_LETTER = rf"[\w--{UNSPACED}]"
_QUOTED = rf"""(?<!{_LETTER})([bru]?(?P<quote>['"]))((?:(?!(?P=quote)).){{0,200}})((?P=quote))(?!{_LETTER})"""
_FRACTION = rf"[0-9]+(?:\.[0-9]+(?:e[-+]?[0-9]+)?|e[-+][0-9]+)j?(?!{_LETTER})"
_TOKEN = regex.compile(rf"{_QUOTED}|{_FRACTION}|{_LETTER}+|(?=\S)\X", regex.VERSION1)
_PARTS_OF_QUOTED = (1, 3, 4)  # the groups of the opening mark, the content and the closing mark

_NUMBER = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+|(0|[1-9][0-9]*(_[0-9]+)*)(\.[0-9]+)?(e[-+]?[0-9]+)?j?")


def tokenize_code(text: str) -> Tokens:
    """Split text into words, numbers, the contents of quotes, and single other characters.

    >>> tokenize_code("set Ada's max_size2 to f(0.5, 'a b').")
    ('set', 'Ada', "'", 's', 'max_size2', 'to', 'f', '(', '0.5', ',', "'", 'a b', "'", ')', '.')
    """
    offsets = []
    for token in _TOKEN.finditer(text):
        groups = _PARTS_OF_QUOTED if token["quote"] else (0,)
        offsets += [token.span(group) for group in groups if token[group]]
    return Tokens.cut(text, offsets)


def token_kind(token: str) -> int:
    """Return what a token could be in a Python program.

    >>> [token_kind(token) for token in ("size", "for", "1e-05", "007")] == [IDENTIFIER, TEXT, NUMBER, TEXT]
    True
    """
    if token.isidentifier() and not keyword.iskeyword(token):
        return IDENTIFIER
    return NUMBER if _NUMBER.fullmatch(token) else TEXT
