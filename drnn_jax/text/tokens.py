"""Split text into words. This module imports no JAX, so the file formats can use it."""

import re

NO_BREAK_SPACES = "\u00a0\u2007\u202f"
"""The spaces that belong to a word, as in `1 1/2` or `10 000`."""

_WORD = re.compile(rf"\S+(?:[{NO_BREAK_SPACES}]+\S+)*")


def split_words(text: str) -> list[str]:
    r"""Split text at white space. A no-break space between two other characters stays inside its word.

    >>> split_words(" add 1\u00a01/2\tcups\u00a0")
    ['add', '1\xa01/2', 'cups']
    """
    return text.split() if text.isascii() else _WORD.findall(text)
