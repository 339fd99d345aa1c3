"""Read UTF-8 text line by line, from a file, a gzipped file or standard input. Every reader starts here."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count, zip_longest
from typing import Any, TextIO, TypeAlias, TypeVar

from drnn_jax.errors import InputError
from drnn_jax.formats.limits import LINE, UNPACKED

File: TypeAlias = str | os.PathLike[str]
Lines: TypeAlias = Iterable[tuple[int, str]]
"""Lines without their endings, each with its number, counted from 1."""
First = TypeVar("First")
Second = TypeVar("Second")

# Decoding turns a byte that is not UTF-8 into a lone surrogate, so the error can name its line. UTF-16 is full of NULs.
NOT_UTF8 = re.compile("[\0\udc80-\udcff]")

# `cat` and `paste` leave byte-order marks inside a file, and text from the web has zero-width spaces. Either would make
# a different word that looks the same. Only Thai, Lao, Burmese and Khmer use such a space, to separate their words.
_INVISIBLE = re.compile("\ufeff|(?<![\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff])\u200b")
_MAX_COMPRESSION_RATIO = 100  # No real corpus compresses this well.
_END: Any = object()


@contextmanager
def errors_at(file: str, line: int | None) -> Iterator[None]:
    """Add this file and line to an `InputError` from code that does not know where its text came from."""
    try:
        yield
    except InputError as error:
        if error.file is not None:
            raise
        raise InputError(error.message, file, line) from None


def display_name(path: File) -> str:
    """Return the name that messages use for a path."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def excerpt(text: str) -> str:
    """Return as much of a user's text as a message has room for."""
    return text if len(text) <= 30 else text[:27] + "..."


def suffix(path: File) -> str:
    """Return a path's suffix in lower case, ignoring `.gz`."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def is_gzipped(path: File) -> bool:
    """Return whether the name ends in `.gz`."""
    return os.fspath(path).lower().endswith(".gz")


def read_lines(path: File) -> Iterator[tuple[int, str]]:
    """Yield each line's number and its text without the line ending. The path `-` is standard input."""
    file = display_name(path)
    number = 0
    ending = ""
    carriage_return_line = 0  # The first line that ends in a carriage return alone.
    has_line_feeds = False
    for _, line in read_raw_lines(path):
        # On Windows, a careless program ends its lines in CR CR LF. That is one ending.
        if ending == "\r" and line == "\r\n" and carriage_return_line == number:
            ending = "\n"
            carriage_return_line = 0
            continue
        number += 1
        ending = line[-1]
        has_line_feeds = has_line_feeds or ending == "\n"
        if carriage_return_line and has_line_feeds:
            cause = "a carriage return splits this line in two, although other lines end in line feeds"
            raise InputError(f"{cause}. Replace it with a space or a line feed.", file, carriage_return_line)
        if ending == "\r":
            carriage_return_line = carriage_return_line or number
        line = line.rstrip("\r\n")
        if "\0" in line or not line.isascii():
            if NOT_UTF8.search(line):
                remedy = "Save it as UTF-8, or a spreadsheet as CSV; if it is gzipped, its name must end in .gz."
                raise InputError(f"this is not UTF-8 text. {remedy}", file, number)
            line = _INVISIBLE.sub("", line)
        yield number, line


def read_raw_lines(path: File) -> Iterator[tuple[int, str]]:
    """Yield numbered lines with their endings, without checking their characters. See `NOT_UTF8`."""
    file, max_length, number = display_name(path), LINE.maximum, None
    try:
        if is_gzipped(path) and os.path.isfile(path):
            _check_unpacked_size(path)
        with _open(path) as stream:
            for number in count(1):
                if not (line := stream.readline(max_length + len("\r\n"))):
                    return
                if len(line) > max_length:
                    LINE.check(len(line.rstrip("\r\n")), file, number)
                yield number, line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        remedy = "Copy it again, or remove .gz from its name if it is plain text."
        raise InputError(f"the gzip data is damaged ({error}). {remedy}", file, number) from None
    except OSError as error:
        raise InputError(f"cannot read this file ({error.strerror}). Check the path.", file, number) from None


def peek(lines: Lines, skip: re.Pattern[str] | None = None) -> tuple[str, Lines]:
    """Return the first line that is not blank and does not match `skip`, and all the lines, still unread.

    Standard input cannot be opened twice, so the caller must go on with the lines returned here.
    """
    lines, seen = iter(lines), []
    for number, line in lines:
        seen.append((number, line))
        if line.strip() and not (skip and skip.match(line)):
            return line, chain(seen, lines)
    return "", seen


def zip_records(
    first: Iterable[First], second: Iterable[Second], first_path: File, second_path: File
) -> Iterator[tuple[First, Second]]:
    """Zip the records of two files, which must be equally long apart from blank records at the end.

    A record is blank if it is false, like an empty list, or if it is a blank line from `read_lines`.
    """
    pairs = zip_longest(first, second, fillvalue=_END)
    for done, (one, other) in enumerate(pairs):
        if one is not _END and other is not _END:
            yield one, other
            continue
        side, short, long = (1, first_path, second_path) if one is _END else (0, second_path, first_path)
        total = done if _is_blank((one, other)[side]) else done + 1
        for number, pair in enumerate(pairs, done + 2):
            total = total if _is_blank(pair[side]) else number
        if total > done:
            cause = f"the file ends after {done} record{'s' * (done != 1)}, but {display_name(long)} has {total}"
            remedy = "Make them equal in length: record N of each must belong together."
            raise InputError(f"{cause}. {remedy}", display_name(short))


@contextmanager
def _open(path: File) -> Iterator[TextIO]:
    options: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape", "newline": ""}
    if os.fspath(path) != "-":
        opener: Any = gzip.open if is_gzipped(path) else open
        with opener(path, "rt", **options) as stream:
            yield stream
        return
    if sys.stdin is None:
        raise InputError("standard input is closed. Name a file instead.")
    wrapper = io.TextIOWrapper(sys.stdin.buffer, **options)
    try:
        yield wrapper
    finally:
        if not wrapper.closed:
            wrapper.detach()  # Otherwise the wrapper would close standard input.


def _check_unpacked_size(path: File) -> None:
    """Refuse an oversized file in a first pass. Unpacking is much faster than parsing, which could take hours."""
    limit = UNPACKED._replace(default=max(UNPACKED.default, _MAX_COMPRESSION_RATIO * os.path.getsize(path)))
    size = 0
    with gzip.open(path) as stream:
        while chunk := stream.read(1 << 20):
            limit.check(size := size + len(chunk), display_name(path))


def _is_blank(record: object) -> bool:
    match record:
        case (int(), str(line)):
            return not line.strip()
    return not record
