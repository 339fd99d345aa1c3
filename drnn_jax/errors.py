"""The one way to report bad input."""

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
        self.message, self.file, self.line = message, file, line
