"""Word vectors in GloVe's text format, which has a word and its numbers on each line."""

import re
from collections.abc import Container

import numpy as np

from drnn_jax.errors import InputError
from drnn_jax.formats.lines import NOT_UTF8, File, display_name, read_raw_lines

# word2vec cuts long words at a fixed number of bytes, which can fall inside a character. No sentence has such a word.
_CUT_SHORT = re.compile("[^\udc80-\udcff]*[\udcc2-\udcf4][\udc80-\udcbf]{0,2}")
_BINARY = (
    "this is binary data, and not UTF-8 text. For a .bin file of fastText or word2vec, give the text version (.vec) "
    "instead. Otherwise save the file as UTF-8; if it is gzipped, its name must end in .gz."
)


def read_vectors(path: File, wanted: Container[str]) -> dict[str, np.ndarray]:
    """Return the vectors of the `wanted` words. The header of word2vec and fastText, two counts, is skipped."""
    file = display_name(path)
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in enumerate(read_raw_lines(path), 1):
        fields = [field for field in line.rstrip("\r\n").replace("\t", " ").split(" ") if field]
        if not fields or (number == 1 and len(fields) == 2 and "".join(fields).isdigit()):
            continue
        if ("\0" in line or not line.isascii()) and NOT_UTF8.search(line):
            if "\0" in line or len(fields) < 2 or not all(map(_is_number, fields[-width or 1 :])):
                raise InputError(_BINARY, file, number)
            if not _CUT_SHORT.fullmatch(fields[0]):
                raise InputError("this word is not UTF-8 text. Save the file as UTF-8.", file, number)
        width = width or len(fields) - 1
        # A few of GloVe's own words contain a space, so a long line is wrong only if its extra field is a number.
        if not width or len(fields) <= width or (len(fields) > width + 1 and _is_number(fields[-width - 1])):
            cause = f"this vector has {len(fields) - 1} numbers" + (f", but the first has {width}" if width else "")
            raise InputError(f"{cause}. Give each word the same count of numbers.", file, number)
        word = " ".join(fields[:-width]).removeprefix("\ufeff")
        if word in wanted:
            if not all(map(_is_number, fields[-width:])):
                raise InputError(f"the vector of {word!r} holds something that is no number. Correct it.", file, number)
            vectors.setdefault(word, np.array(fields[-width:], np.float32))
    if not vectors:
        raise InputError("this has no vector for any training word. Is it for the sentences' language?", file)
    return vectors


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
