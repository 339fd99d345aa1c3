"""Size limits that refuse a file before it can exhaust memory. Each has an environment variable that raises it."""

import os
from typing import NamedTuple

from drnn_jax.errors import InputError


class Limit(NamedTuple):
    """A size limit, with the message for a file that exceeds it."""

    variable: str
    default: int
    cause: str  # It has a `{}` for the limit.
    remedy: str  # This is suggested first, because raising the limit is seldom the right fix.

    @property
    def maximum(self) -> int:
        """The largest size allowed, from the environment variable if it is set."""
        value = os.environ.get(self.variable, str(self.default))
        if not value.isdecimal() or len(value) > 18:
            raise InputError(f"{self.variable} is {value!r}. Set it to a whole number of at most 18 digits.")
        return int(value)

    def check(self, size: int, file: str | None = None, line: int | None = None) -> None:
        """Raise `InputError` if `size` exceeds the limit."""
        if size > self.maximum:
            remedy = f"{self.remedy}, or set the environment variable {self.variable} to a higher limit."
            raise InputError(f"{self.cause.format(f'{self.maximum:,}')}. {remedy}", file, line)


LINE = Limit("DRNN_MAX_LINE", 4_000_000, "the line has over {} characters", "Put one record on each line")
UNPACKED = Limit("DRNN_MAX_UNPACKED", 1_000_000_000, "the file unpacks to over {} bytes", "Unpack it first")
NODES = Limit("DRNN_MAX_NODES", 100_000, "the tree has over {} nodes", "Check that it ends where it should")
CODE = Limit("DRNN_MAX_CODE", 1_000_000, "the code has over {} characters", "Split it")
WORDS = Limit("DRNN_MAX_WORDS", 5_000, "the sentence has over {} words", "Split it")
# This limit is lower, because the reordering models score every pair of words.
REORDERED_WORDS = WORDS._replace(variable="DRNN_MAX_REORDERED", default=1_000)
