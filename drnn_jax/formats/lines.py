"""Read UTF-8 text line by line, from a file, a gzipped file or standard input. Every reader starts here."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, zip_longest
from typing import BinaryIO, TypeAlias, TypeVar

from drnn_jax.errors import InputError
from drnn_jax.formats.limits import LINE, UNPACKED

File: TypeAlias = str | os.PathLike[str]
Line: TypeAlias = tuple[int, str]
"""A line's number, counted from 1, and its text."""
Lines: TypeAlias = Iterable[Line]
First = TypeVar("First")
Second = TypeVar("Second")

# Decoding turns a byte that is not UTF-8 into a lone surrogate, so the error can name its line. UTF-16 is full of NULs.
NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_UTF16_MARK = re.compile("\udcff\udcfe(?!\0\0)|\udcfe\udcff")  # With the two NULs, it is that of UTF-32.
_UTF16 = (
    "this is UTF-16 text, as Excel's \"Unicode Text\" and Windows PowerShell's > write it. Save it as UTF-8: "
    'in Excel as "CSV UTF-8", and in PowerShell with Out-File -Encoding utf8.'
)

# `cat` and `paste` leave byte-order marks inside a file, and text from the web has zero-width spaces. Either would make
# a different word that looks the same. Only Thai, Lao, Burmese and Khmer use such a space, to separate their words.
_INVISIBLE = re.compile("\ufeff|(?<![\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff])\u200b")
_MAX_COMPRESSION_RATIO = 100  # No real corpus compresses this well.


def display_name(path: File) -> str:
    """Return the name that messages use for a path."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def suffix(path: File) -> str:
    """Return a path's suffix in lower case, ignoring `.gz`."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def is_gzipped(path: File) -> bool:
    """Return whether the name ends in `.gz`."""
    return os.fspath(path).lower().endswith(".gz")


def read_lines(path: File) -> Iterator[Line]:
    """Yield each line without its ending. The path `-` is standard input."""
    file = display_name(path)
    number = 0
    lone_return: int | None = None  # The first line that ends in a carriage return alone.
    has_line_feeds = False
    for line in read_raw_lines(path):
        if lone_return == number and line == "\r\n":  # CR CR LF, from a careless program on Windows, is one ending.
            lone_return = None
            continue
        number += 1
        has_line_feeds = has_line_feeds or line[-1] == "\n"
        if lone_return and has_line_feeds:
            cause = "a carriage return splits this line in two, although other lines end in line feeds"
            raise InputError(f"{cause}. Replace it with a space or a line feed.", file, lone_return)
        if line[-1] == "\r":
            lone_return = lone_return or number
        if "\0" in line or not line.isascii():
            if NOT_UTF8.search(line):
                remedy = "Save it as UTF-8, or a spreadsheet as CSV; if it is gzipped, its name must end in .gz."
                raise InputError(f"this is not UTF-8 text. {remedy}", file, number)
            line = _INVISIBLE.sub("", line)
        yield number, line.rstrip("\r\n")


def read_raw_lines(path: File) -> Iterator[str]:
    """Yield the lines with their endings. This refuses a UTF-16 mark, and checks no other character. See `NOT_UTF8`."""
    file = display_name(path)
    max_length = LINE.maximum
    try:
        with _open(path) as binary:
            text = io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape", newline="")
            try:
                for number, line in enumerate(iter(lambda: text.readline(max_length + len("\r\n")), ""), 1):
                    if number == 1 and _UTF16_MARK.match(line):
                        raise InputError(_UTF16, file, number)
                    if len(line) > max_length:
                        LINE.check(len(line.rstrip("\r\n")), file, number)
                    yield line
            finally:
                if not text.closed:
                    text.detach()  # Otherwise the wrapper would close standard input.
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        remedy = "Copy it again, or remove .gz from its name if it is plain text."
        raise InputError(f"the gzip data is damaged ({error}). {remedy}", file) from None
    except OSError as error:
        raise InputError(f"cannot read this file ({error.strerror}). Check the path.", file) from None


def peek(lines: Lines, skip: re.Pattern[str] | None = None) -> tuple[str, Lines]:
    """Return the first line that is not blank and does not match `skip`, and all the lines, still unread.

    Standard input cannot be opened twice, so the caller must go on with the lines returned here.
    """
    lines = iter(lines)
    seen = []
    for number, line in lines:
        seen.append((number, line))
        if line.strip() and not (skip and skip.match(line)):
            return line, chain(seen, lines)
    return "", seen


def zip_records(
    first: Iterable[First], second: Iterable[Second], first_path: File, second_path: File
) -> Iterator[tuple[First, Second]]:
    """Zip the records of two files, which must be equally long apart from blank records at the end."""
    if os.fspath(first_path) == os.fspath(second_path) == "-":
        raise InputError("two files cannot both be standard input. Give a path for one of them.")
    paired = 0
    longer_length = 0
    for number, (left, right) in enumerate(zip_longest(first, second), 1):
        if left is not None and right is not None:
            paired = number
            yield left, right
        elif not (_is_blank(left) and _is_blank(right)):
            longer_length = number
    if longer_length:
        short = display_name(first_path if left is None else second_path)
        long = display_name(second_path if left is None else first_path)
        cause = f"the file ends after {paired} record{'s' * (paired != 1)}, but {long} has {longer_length}"
        remedy = "Make them equal in length: record N of each must belong together."
        raise InputError(f"{cause}. {remedy}", short)


def _is_blank(record: object) -> bool:
    """Return whether a record is false, like an empty list, or is a blank `Line`."""
    match record:
        case (int(), str(line)):
            return not line.strip()
    return not record


def _open(path: File) -> AbstractContextManager[BinaryIO | gzip.GzipFile]:
    if os.fspath(path) == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed. Name a file instead.")
        return nullcontext(sys.stdin.buffer)
    if not is_gzipped(path):
        return path.open("rb") if hasattr(path, "open") else open(path, "rb")  # A bucket's path opens itself.
    if os.path.isfile(path):
        # Refuse an oversized file in a first pass. Unpacking is much faster than parsing, which could take hours.
        limit = UNPACKED._replace(default=max(UNPACKED.default, _MAX_COMPRESSION_RATIO * os.path.getsize(path)))
        with gzip.open(path) as stream:
            limit.check(stream.seek(limit.maximum + 1), display_name(path))
    return gzip.open(path)
