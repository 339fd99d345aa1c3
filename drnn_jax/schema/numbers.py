"""Find the numbers of a request, each as one whole with its value.

Most notations can be read in only one way, such as `12,50`, `1.234,56` and `25'000`. The two that depend on the
language, `1,200` and `1.200`, are read as in English unless the caller says otherwise. `language.py` reads words.
"""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeAlias

import regex


class Number(NamedTuple):
    """A number in a text.

    Attributes:
        start: The offset of its first character, which may be a sign.
        end: The offset after its last character.
        value: An `int` if it was written as a whole number, and None if it cannot be read.
        phrase: The start and end of a larger expression that it may be only a part of, as in `1/2`, `2 500` or
            `5 million`. For a number that stands alone, these are its own offsets.
        in_words: Whether it is spelled out.
    """

    start: int
    end: int
    value: int | float | None
    phrase: tuple[int, int]
    in_words: bool = False


_Notations: TypeAlias = Sequence[regex.Pattern[str]]

_MOST_CHARACTERS = 300

# One character replaces each of these, so the offsets stay as they are. Narrow and no-break spaces between digits
# separate thousands, as an underscore does.
_ASCII_FORMS = {
    ".": "\uff0e\u066b",
    ",": "\uff0c",
    "'": "\u2019\u02bc\uff07\u066c\u00b4",
    "_": "\u00a0\u2007\u2009\u202f",
    "-": "\u2212\u2013\uff0d\ufe63",
    "+": "\uff0b",
    "/": "\u2044\u2215\uff0f",
    "k": "\uff4b\uff2b",
}
_TO_ASCII = {ord(character): plain for plain, characters in _ASCII_FORMS.items() for character in characters}

_UNSPACED_SCALES = "十百千万萬億亿兆만억천백"
_SCALE_WORDS = (
    r"k|hundreds?|thousands?|grand|dozens?|lakhs?|lacs?|crores?|(?:m|b|tr)il+i?[oó][nm]\p{L}{0,2}|mil+[ij]ard\p{L}{0,2}"
    r"|mio|mrd|mln|mld|bn|tsd|hundert|tausend|dutzend|mil|mille|mila|milh(?:ão|ões)|miljoen|duizend"
    r"|тыс\p{L}*|млн|млрд|миллион\p{L}*|миллиард\p{L}*"
)
# What follows a number and changes its value: a word such as "million", a capital M, a power or a fraction.
_SCALE = (
    rf"[ _]?(?i:{_SCALE_WORDS})(?![\p{{Latin}}\p{{Cyrillic}}])|M{{1,2}}(?!\p{{L}})|[{_UNSPACED_SCALES}]+(?![米克瓦卡])"
    r"|[ _]?[\u00bc-\u00be\u2150-\u215e]|[\u00b2\u00b3\u00b9\u2070\u2074-\u207b]+"
)
# After a currency sign, these letters are millions and billions, and no units.
_MONEY_SCALE = r"(?<=\p{Sc} ?[\d.,]{1,20})(?i:mm?|mn|b|tn?)(?!\p{L})"
_DIGITS = r"\d+(?:[.,'_]\d+)*(?:[eE][-+]?\d+(?!\p{L}))?"
# What may stand between two runs of digits in one expression: a space before three digits or before a fraction, a
# slash, a power, or a scale as in 3万5000.
_JOINT = (
    r"(?<=(?<![\w:.,])\d{1,3}) (?=\d{3}(?!\d))| (?=\d{1,2}/\d{1,2}(?![\d/]))"
    rf"|/|\^-?| ?[x\u00d7*] ?(?=10\^)|[{_UNSPACED_SCALES}]+"
)
# A hyphen or a full stop straight after a letter or digit is no sign or decimal point, as in 2024-05 or "ok.5".
_SIGN = r"(?<![\p{Latin}\p{Cyrillic}\p{Greek}\d%)-])[-+]\p{Sc}?"
_FIRST_DIGITS = rf"(?:(?<![\w.])\.)?{_DIGITS}"
_PHRASE = regex.compile(
    rf"(?P<sign>{_SIGN})?(?P<run>{_FIRST_DIGITS})(?:(?:{_JOINT})(?P<run>{_DIGITS}))*(?P<scale>{_SCALE}|{_MONEY_SCALE})?"
)

# Each notation has the whole part, with any separators of thousands, and then the decimals. The first that fits counts.
_NOTATIONS = [
    regex.compile(rf"(?P<whole>{whole})(?:{mark}(?P<decimals>\d+))?(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?")
    for whole, mark in [
        (r"\d*", r"\."),  # 1234.56
        (r"[1-9]\d{0,2}(?:,\d{3})+", r"\."),  # 1,234.56
        (r"[1-9]\d?(?:,\d\d)+,\d{3}", r"\."),  # 3,40,000.50
        (r"\d+", ","),  # 12,50
        (r"[1-9]\d{0,2}(?:\.\d{3})+", ","),  # 1.234,56
        (r"[1-9]\d{0,2}(?:['_]\d{3})+", "[.,]"),  # 25'000.50
        (r"[1-9]\d{0,2}(?= .*\b0\d\d)(?: \d{3})+", "[.,]"),  # 25 000, whose group 000 is no number of its own
    ]
]
_COMMA_FIRST = [*_NOTATIONS[3:5], *_NOTATIONS]


def find_numbers(text: str, decimal_comma: bool = False) -> list[Number]:
    """Return the numbers of a text, in order.

    >>> [number.value for number in find_numbers("-1.234,56 or 25 000 or 5k, but 5km at 5:30")]
    [-1234.56, 25000, 5000, 5, 5, 30]
    >>> [number.value for number in find_numbers("1.200 or 1,200", decimal_comma=True)]
    [1200, 1.2]
    """
    notations = _COMMA_FIRST if decimal_comma else _NOTATIONS
    phrases = _PHRASE.finditer(_with_ascii_forms(text))
    return [number for phrase in phrases for number in _numbers_of(phrase, notations)]


def _with_ascii_forms(text: str) -> str:
    if text.isascii():
        return text
    digits = {ord(character): str(unicodedata.decimal(character)) for character in set(text) if character.isdecimal()}
    return text.translate(_TO_ASCII | digits)


def _numbers_of(phrase: regex.Match[str], notations: _Notations) -> Iterator[Number]:
    """Yield a phrase as one number if it can only be that, and else its parts."""
    text = phrase.string
    sign = -1 if (phrase["sign"] or "").startswith("-") else 1
    digits_start = phrase.starts("run")[0]
    digits_end = phrase.ends("run")[-1]
    digits = text[digits_start:digits_end]
    extent = (phrase.start(), phrase.end())

    if phrase["scale"] in ("k", "K", " K") and regex.fullmatch(r"\d{4,}", digits):  # 2700K is a temperature.
        extent = (phrase.start(), digits_end)
    elif phrase["scale"] in ("k", "K") and _notation_of(digits):
        yield Number(phrase.start(), phrase.end(), _value(digits, notations, sign, thousands=True), extent)
        return

    parts = [(digits_start, digits_end)]
    if not _notation_of(digits):
        parts = [part for start, end in phrase.spans("run") for part in _split(text, start, end, ",'_.")]
    (_, first_end), *others = parts
    yield Number(phrase.start(), first_end, _value(text[digits_start:first_end], notations, sign), extent)
    for start, end in others:
        yield Number(start, end, _value(text[start:end], notations), extent)


def _split(text: str, start: int, end: int, separators: str) -> Iterator[tuple[int, int]]:
    """Cut a run such as `1.5,2.5` or `12.05.2024` at one separator after another, until each piece is a number."""
    if not separators or _notation_of(text[start:end]):
        yield start, end
        return
    for piece in regex.compile(f"[^{separators[0]}]+").finditer(text, start, end):
        yield from _split(text, piece.start(), piece.end(), separators[1:])


def _notation_of(digits: str, notations: _Notations = _NOTATIONS) -> regex.Match[str] | None:
    if len(digits) > _MOST_CHARACTERS:
        return None
    return next(filter(None, (notation.fullmatch(digits) for notation in notations)), None)


def _value(digits: str, notations: _Notations, sign: int = 1, thousands: bool = False) -> int | float | None:
    notation = _notation_of(digits, notations)
    if not notation:
        return None
    whole = "".join(filter(str.isdigit, notation["whole"])) or "0"
    decimals = notation["decimals"] or ""
    exponent = int(notation["exponent"] or 0) + (3 if thousands else 0)
    exact = Decimal(f"{whole}.{decimals}e{exponent}")
    if not math.isfinite(exact):
        return None
    return sign * (int(exact) if exponent >= len(decimals) else float(exact))
