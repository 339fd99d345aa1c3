"""Split text into words."""

import re
from collections.abc import Sequence
from itertools import accumulate

NO_BREAK_SPACES = "\u00a0\u2007\u202f"
"""The spaces that belong to a word, as in `1 1/2` or `10 000`."""

_WORD = re.compile(rf"\S+(?:[{NO_BREAK_SPACES}]+\S+)*")


def split_words(text: str) -> list[str]:
    r"""Split text at white space. A no-break space between two other characters stays inside its word.

    >>> split_words(" add 1\u00a01/2\tcups\u00a0")
    ['add', '1\xa01/2', 'cups']
    """
    return text.split() if text.isascii() else _WORD.findall(text)


class Tokens(tuple[str, ...]):
    """A sentence's tokens, which remember the text that they were cut from.

    Attributes:
        text: The sentence as it was typed.
        offsets: Where each token starts and ends in `text`, in characters.
    """

    text: str
    offsets: Sequence[tuple[int, int]]

    @classmethod
    def cut(cls, text: str, offsets: Sequence[tuple[int, int]]) -> "Tokens":
        """Return the pieces of `text` at these offsets."""
        return cls(text[start:end] for start, end in offsets)._of(text, offsets)

    @classmethod
    def between_spaces(cls, text: str) -> "Tokens":
        """Return the words that `split_words` finds."""
        return cls.cut(text, [word.span() for word in _WORD.finditer(text)])

    @classmethod
    def joined(cls, words: Sequence[str]) -> "Tokens":
        """Return these words as the tokens of a text that has one space between each two."""
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        offsets = [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
        return cls(words)._of(" ".join(words), offsets)

    def lower(self) -> "Tokens":
        """Return the tokens in lower case. That can change their lengths, so the text and offsets stay as they are."""
        return Tokens(map(str.lower, self))._of(self.text, self.offsets)

    def _of(self, text: str, offsets: Sequence[tuple[int, int]]) -> "Tokens":
        self.text = text
        self.offsets = offsets
        return self


def as_tokens(words: Sequence[str]) -> Tokens:
    """Return words with their text, which has a space between each two unless they remember another."""
    return words if isinstance(words, Tokens) else Tokens.joined(words)


def text_of(sentence: str | Sequence[str]) -> str:
    """Return a sentence as it was typed or, if that is not known, with a space between its words."""
    return sentence if isinstance(sentence, str) else getattr(sentence, "text", None) or " ".join(sentence)
