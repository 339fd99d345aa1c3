"""The one place that opens text: a file or standard input, gzipped or not, always UTF-8, a line at a time."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, zip_longest
from typing import Any, TextIO, TypeAlias, TypeVar

from drnn_jax.errors import InputError
from drnn_jax.formats.limits import LINE, UNPACKED

File: TypeAlias = str | os.PathLike[str]
Lines: TypeAlias = Iterable[tuple[int, str]]
First = TypeVar("First")
Second = TypeVar("Second")

_PACKING = 100  # gzip shrinks no real corpus by so many times

# Decoding turns a byte that is not UTF-8 into a lone surrogate, so the error can name its line. UTF-16 is full of NULs.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_ENDED: Any = object()


def name(path: File) -> str:
    """What messages call this path."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def read_lines(path: File) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line ending. `-` is standard input."""
    file, longest, number = name(path), LINE.most, None
    try:
        if _is_gzipped(path) and os.path.isfile(path):
            _check_unpacked(path)
        with _open(path) as stream:
            for number in count(1):
                if not (line := stream.readline(longest + 1)):
                    return
                line = line.removesuffix("\n")
                if ("\0" in line or not line.isascii()) and _NOT_UTF8.search(line):
                    remedy = "Save it as UTF-8; if it is gzipped, its name must end in .gz."
                    raise InputError(f"this is not UTF-8 text. {remedy}", file, number)
                if len(line) > longest:
                    LINE.check(len(line), file, number)
                yield number, line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        remedy = "Copy it again, or take .gz off its name if it is plain text."
        raise InputError(f"the gzip data is damaged ({error}). {remedy}", file, number) from None
    except OSError as error:
        raise InputError(f"cannot read this file ({error.strerror}). Check the path.", file, number) from None


def read_sentences(path: File) -> Iterator[list[str]]:
    """The words of each line, up to its first tab. A blank line is an empty sentence."""
    return (split_sentence(line) for _, line in read_lines(path))


def split_sentence(line: str) -> list[str]:
    """The words of a line, up to its first tab."""
    return line.partition("\t")[0].split()


def paired(
    first: Iterable[First], second: Iterable[Second], first_path: File, second_path: File
) -> Iterator[tuple[First, Second]]:
    """Zip the records of two files, which must have equally many but for blank ones at the end.

    A blank record is a false one, such as an empty list, or a blank line as `read_lines` gives it.
    """
    pairs = zip_longest(first, second, fillvalue=_ENDED)
    for done, (one, other) in enumerate(pairs):
        if one is not _ENDED and other is not _ENDED:
            yield one, other
            continue
        side, short, long = (1, first_path, second_path) if one is _ENDED else (0, second_path, first_path)
        total = done if _is_blank((one, other)[side]) else done + 1
        for number, pair in enumerate(pairs, done + 2):
            total = total if _is_blank(pair[side]) else number
        if total > done:
            cause = f"the file ends after {done} record{'s' * (done != 1)}, but {name(long)} has {total}"
            raise InputError(f"{cause}. Make them equal in length: record N of each must belong together.", name(short))


def create(path: File) -> TextIO:
    """Open a file for writing, gzipped if its name ends in `.gz`."""
    if _is_gzipped(path):
        return gzip.open(path, "wt", encoding="utf-8", errors="backslashreplace", newline="\n")
    return open(path, "w", encoding="utf-8", errors="backslashreplace", newline="\n")


@contextmanager
def _open(path: File) -> Iterator[TextIO]:
    if os.fspath(path) != "-":
        opener: Any = gzip.open if _is_gzipped(path) else open
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as stream:
            yield stream
        return
    wrapper = io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", errors="surrogateescape")
    try:
        yield wrapper
    finally:
        if not wrapper.closed:
            wrapper.detach()  # or the wrapper would close standard input


def _check_unpacked(path: File) -> None:
    """Unpacking is far quicker than parsing, so a first pass refuses a file at once, and not hours into it."""
    limit, size = UNPACKED._replace(default=max(UNPACKED.default, _PACKING * os.path.getsize(path))), 0
    with gzip.open(path) as stream:
        while chunk := stream.read(1 << 20):
            limit.check(size := size + len(chunk), name(path))


def _is_gzipped(path: File) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def _is_blank(record: object) -> bool:
    match record:
        case (int(), str(line)):
            return not line.strip()
    return not record
