"""The one way to report bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike


class InputError(ValueError):
    """An error that the user can correct, in a file, an option or a model folder.

    The message gives the cause and the remedy. It names an option as Python does, in backticks. The command line
    rewrites such names as flags, prints the message and exits with status 2.

    Args:
        message: The cause and the remedy.
        file: The file in which the error lies, if there is one.
        line: The line of that file, counted from 1.

    Example:
        >>> print(InputError("the tree is empty. Remove the line.", "train.txt", 7))
        train.txt:7: the tree is empty. Remove the line.
    """

    def __init__(self, message: str, file: str | PathLike[str] | None = None, line: int | None = None) -> None:
        place = ":".join(str(part) for part in (file, line) if part is not None)
        super().__init__(f"{place}: {message}" if place else message)
        self.message = message
        self.file = file
        self.line = line


@contextmanager
def errors_at(file: str, line: int | None) -> Iterator[None]:
    """Add this file and line to an `InputError` from code that does not know where its text came from."""
    try:
        yield
    except InputError as error:
        if error.file is not None:
            raise
        raise InputError(error.message, file, line) from None


def excerpt(text: str, length: int = 30) -> str:
    """Return as much of a user's text as a message has room for."""
    return text if len(text) <= length else text[: length - 3] + "..."
