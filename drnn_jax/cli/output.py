"""Send a command's results to standard output or to a file, without harming the terminal or the inputs."""

import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from drnn_jax.data.drawing import printable
from drnn_jax.errors import InputError
from drnn_jax.formats.output import write_files
from drnn_jax.formats.replacing import replaced_inputs


class ClosedOutput(io.TextIOBase):
    """Replaces a standard output that was closed, so that only a command that writes to it fails."""

    def write(self, text: str) -> NoReturn:
        raise InputError("standard output is closed. Redirect it to a file, or to /dev/null.")

    @property
    def buffer(self) -> "ClosedOutput":
        return self


def write_text(parts: Iterable[str], out: str | None = None) -> None:
    """Write text atomically to the file `out`, or else to standard output. A terminal gets no control characters."""
    if out and out != "-":
        write_files({out: "".join(parts)})
    elif sys.stdout.isatty():
        sys.stdout.writelines(printable(part, but="\t\n") for part in parts)
    else:
        sys.stdout.writelines(parts)


def refuse_to_replace_input(flag: str, out: str | None, *inputs: str | None) -> None:
    """Raise `InputError` if `out` is one of the input files, under any of its names."""
    if out is not None and replaced_inputs([out], filter(None, inputs)):
        raise InputError(f"this is an input of the command, and {flag} would replace it. Name another file.", out)


def refuse_to_replace_model(flag: str, out: str | None, model: Path) -> None:
    """Raise `InputError` if `out` is a file in a model's folder, other than an earlier picture."""
    if out is None or not os.path.isfile(out):
        return
    target = Path(out).resolve()
    if target.is_relative_to(model.resolve()) and target.suffix.lower() != ".svg":
        raise InputError(f"this is part of the model, and {flag} would replace it. Name another file.", out)


def refuse_stdout_as_folder(out: Path | str) -> None:
    """Raise `InputError` if `--out -` is given to a command that writes a folder."""
    if str(out) == "-":
        raise InputError("--out - means standard output, but this command writes a folder. Name the folder.")
