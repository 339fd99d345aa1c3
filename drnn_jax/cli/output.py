"""Standard output, for records that hold users' text."""

import io
import sys
from typing import TextIO, cast

from drnn_jax.trees.drawing import printable


def records_out() -> TextIO:
    """A file or a pipe gets the text as it is. A terminal gets its control characters spelled out."""
    return cast(TextIO, _Terminal()) if sys.stdout.isatty() else sys.stdout


class _Terminal(io.TextIOBase):
    def write(self, text: str) -> int:
        return sys.stdout.write(printable(text, but="\t\n"))
