"""Split raw text into tokens, and describe each token's shape."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import regex

from drnn_jax.data.tokens import Tokens

FEATURES_PER_WORD = 3

# Korean has spaces, but it attaches particles to the names that a user would want to copy.
_UNSPACED_SCRIPTS = "Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"
UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS) + "\u30fc]"
# `\X` is one grapheme cluster: a character with its accents, or an emoji with its modifiers.
_TOKEN = regex.compile(rf"(?:(?=\p{{L}})(?!{UNSPACED})\X)+|(?:\d(?![\p{{M}}\u200d]))+|(?=[^\s\x1c-\x1f])\X")
_ASCII_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+|\S")


def tokenize(text: str) -> Tokens:
    """Split raw text into runs of letters, runs of digits, and single other characters.

    An accent stays with its letter, and an emoji stays whole. Scripts without spaces get a token for each character.

    Args:
        text: Any string.

    Returns:
        A tuple of strings, whose attribute `offsets` has the start and the end of each in `text`.

    Example:
        >>> tokens = tokenize("Zoë's 5:30pm 東京")
        >>> tokens, tokens.offsets[0]
        (('Zoë', "'", 's', '5', ':', '30', 'pm', '東', '京'), (0, 3))
    """
    return Tokens.cut(text, [token.span() for token in (_ASCII_TOKEN if text.isascii() else _TOKEN).finditer(text)])


def word_features(words: Sequence[str]) -> Iterator[str]:
    """Yield each word's first three letters, its last three, and its shape.

    The shape is the pattern of case and digits, with a `+` if no space comes before the word.

    >>> list(word_features(tokenize("McCoy 5pm")))
    ['<mcc', '>coy', '=AaAa', '<5', '>5', '=0', '<pm', '>pm', '+a']
    """
    offsets = words.offsets if isinstance(words, Tokens) else None
    for index, word in enumerate(words):
        is_attached = bool(offsets and index and offsets[index - 1][1] == offsets[index][0])
        yield from _features(word, is_attached)


@lru_cache(maxsize=1 << 16)
def _features(word: str, is_attached: bool) -> tuple[str, str, str]:
    classes = (_character_class(character) for character in word if not unicodedata.combining(character))
    shape = "".join(kind for kind, _ in groupby(classes))[:6]
    return f"<{word.lower()[:3]}", f">{word.lower()[-3:]}", ("+" if is_attached else "=") + shape


def _character_class(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a" if character.islower() else unicodedata.name(character, "")[:3]
    return "0" if character.isdigit() else character if character.isascii() else "*"
