"""Find the requested command, import only its module, and turn its failures into a message and an exit status."""

import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, NoReturn

from drnn_jax.cli.output import ClosedOutput
from drnn_jax.data.drawing import printable
from drnn_jax.errors import InputError
from drnn_jax.extras import explaining_missing_libraries, installed_version


class Command(NamedTuple):
    """The module of `drnn_jax.cli` that has a function named by the command's last word, and a line of help."""

    module: str
    summary: str


COMMANDS = {
    "demo": Command("demo", "Train small models on generated data and draw their predictions"),
    "tree train": Command("tree_models", "Train a model that maps sentences to trees"),
    "tree predict": Command("tree_models", "Write a tree for each sentence"),
    "tree likelihood": Command("tree_inspection", "Write the log-probability of given trees"),
    "tree inspect": Command("tree_inspection", "Draw each node's attention and alternative labels"),
    "tree export": Command("tree_models", "Save a model's decoder as a serialised JAX function"),
    "tree score": Command("tree_files", "Compare predicted trees with gold ones"),
    "tree convert": Command("tree_files", "Write trees in another format"),
    "tree show": Command("tree_files", "Draw trees in the terminal or as an SVG"),
    "reorder align": Command("reorder_align", "Align the words of a parallel corpus"),
    "reorder train": Command("reorder_models", "Train a model that puts words in another language's order"),
    "reorder apply": Command("reorder_models", "Reorder sentences with a model"),
    "reorder oracle": Command("reorder_files", "Reorder sentences by their word alignments"),
    "reorder score": Command("reorder_files", "Compare orders with those that the alignments give"),
    "reorder show": Command("reorder_files", "Draw reorderings"),
    "check": Command("check", "Verify the models on this machine's devices"),
    "benchmark": Command("benchmark", "Time training and search on this machine's devices"),
}

_BAD_INPUT = 2
_INTERRUPTED = 130
_XLA_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the `drnn` command. It returns on success, and raises SystemExit otherwise."""
    _set_up_output()
    atexit.register(gc.freeze)  # Python would otherwise search all of JAX's objects for cycles as it exits.
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()  # Flush here, so that a closed pipe or a full disk is handled below.
    except BrokenPipeError:
        _discard_output()
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        cause = f"{error.strerror or error}. Check the path, its permissions and the space on the disk."
        _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _XLA_OUT_OF_MEMORY.search(str(error)):
            raise
        _fail("Out of memory. Lower --batch, --beam or --max-nodes, try --accumulate, or give the command more memory.")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


@explaining_missing_libraries()
def _run(arguments: list[str]) -> None:
    command = next((name for name in COMMANDS if name.split() == arguments[: len(name.split())]), None)
    if command is None:
        return _list_commands(arguments)
    import tyro  # This and the command's module load only now, so that the list of commands is quick.

    from drnn_jax.cli.messages import log_to_stderr, option_names, with_flags

    words = command.split()
    run = getattr(import_module(f"drnn_jax.cli.{COMMANDS[command].module}"), words[-1])
    options = option_names(run)
    log_to_stderr(options)
    config = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone, tyro.conf.PositionalMetavarFromFieldName)
    try:
        tyro.cli(run, prog=f"drnn {command}", args=arguments[len(words) :], config=config)
    except InputError as error:
        raise InputError(with_flags(error.message, options), error.file, error.line) from None


def _list_commands(arguments: list[str]) -> None:
    """Answer `--help` and `--version`, or list the commands that might have been meant."""
    if arguments == ["--version"]:
        return print(f"drnn {installed_version()}")
    group = [name for name in COMMANDS if name.split()[:1] == arguments[:1]]
    rest = arguments[1:] if group else arguments
    listing = "\n".join(f"  {name:<18}{COMMANDS[name].summary}" for name in group or COMMANDS)
    usage = f"usage: drnn COMMAND ...\n\n{listing}\n\n`drnn COMMAND --help` lists a command's options."
    if rest[:1] in (["-h"], ["--help"]):
        return print(f"Neural networks that write trees and permutations.\n\n{usage}")
    print(f"{rest[0]!r} is not a command.\n\n{usage}" if rest else usage, file=sys.stderr)
    sys.exit(_BAD_INPUT)


def _set_up_output() -> None:
    # Python sets a stream to None if it was closed at startup. `print` would then drop results, or send messages
    # to standard output.
    sys.stdout = sys.stdout or ClosedOutput()
    sys.stderr = sys.stderr or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _discard_output() -> None:
    """Redirect standard output to the null device. Python flushes it on exit, and would repeat the failure."""
    if not isinstance(sys.stdout, ClosedOutput):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    print(printable(message, but="\n"), file=sys.stderr)
    sys.exit(_BAD_INPUT)
