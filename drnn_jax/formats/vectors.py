"""Word vectors in GloVe's text format: a word and its numbers on each line."""

from collections.abc import Container
from os import PathLike

import numpy as np

from drnn_jax.errors import InputError
from drnn_jax.formats.text import name, read_lines


def read_vectors(path: str | PathLike[str], wanted: Container[str]) -> dict[str, np.ndarray]:
    """The vectors of the `wanted` words. The line of two counts that word2vec and fastText write first is allowed."""
    vectors, width = dict[str, np.ndarray](), 0
    for number, line in read_lines(path):
        fields = [field for field in line.replace("\t", " ").split(" ") if field]
        if not fields or (number == 1 and len(fields) == 2 and "".join(fields).isdigit()):
            continue
        width = width or len(fields) - 1
        # A few of GloVe's own words hold a space, so a long line is wrong only if its second field is a number.
        if not width or len(fields) <= width or (len(fields) > width + 1 and _is_number(fields[-width - 1])):
            cause = f"this vector has {len(fields) - 1} numbers" + (f", but the first has {width}" if width else "")
            raise InputError(f"{cause}. Give each word the same count of numbers.", name(path), number)
        if (word := " ".join(fields[:-width])) in wanted:
            if not all(map(_is_number, fields[-width:])):
                raise InputError(
                    f"the vector of {word!r} holds something that is no number. Mend it.", name(path), number
                )
            vectors.setdefault(word, np.array(fields[-width:], np.float32))
    if not vectors:
        raise InputError("this has no vector for any training word. Is it for the sentences' language?", name(path))
    return vectors


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
