"""The one way to report bad input."""

from os import PathLike


class InputError(ValueError):
    """Something the user can mend: a file, an option or a model folder.

    The message gives the cause and the remedy, after the file and line where they are known.
    The command line prints it and exits with status 2.
    """

    def __init__(self, message: str, file: str | PathLike[str] | None = None, line: int | None = None) -> None:
        place = ":".join(str(part) for part in (file, line) if part is not None)
        super().__init__(f"{place}: {message}" if place else message)
        self.message, self.file, self.line = message, file, line
