"""Translate the library's messages, which name Python arguments, into the command line's terms."""

import ast
import dataclasses
import inspect
import logging
import re
import shlex
import sys
from collections.abc import Callable, Collection

from tyro.conf import Positional

from drnn_jax.data.drawing import printable
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.tree_config import Search, TreeConfig
from drnn_jax.training.config import Job, Recipe

# The first two branches match quoted text, which is the user's own and must not change. An apostrophe that follows a
# letter does not open a quotation.
_MENTION = re.compile(
    r"""(?<!\w)'(?:[^'\\\n]|\\.)*'(?!\w)|(?<!\w)"(?:[^"\\\n]|\\.)*"(?!\w)|`(?P<name>\w+)(?:=(?P<value>[^`\n]+))?`"""
)
_RENAMED = {"folder": "out"}


def option_names(command: Callable[..., object]) -> set[str]:
    """Return the Python names that have a flag: the library's options, and the command's own arguments."""
    groups = TreeConfig, Search, Recipe, Job, ReorderConfig
    names = {*_RENAMED, *(field.name for group in groups for field in dataclasses.fields(group))}
    parameters = inspect.signature(command).parameters.values()
    return names | {parameter.name for parameter in parameters if _is_flag(parameter)}


def with_flags(message: str, options: Collection[str]) -> str:
    """Rewrite each of `options` that the message names in backticks as its flag: `n_best=5` becomes --n-best 5."""

    def rewrite(mention: re.Match[str]) -> str:
        return _flag(mention["name"], mention["value"]) if mention["name"] in options else mention[0]

    return _MENTION.sub(rewrite, message)


def log_to_stderr(options: Collection[str]) -> None:
    """Print the library's log messages, with these options spelled as flags."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            # Look `sys.stderr` up each time, because a progress bar replaces that stream to print above itself.
            print(printable(prefix + with_flags(self.format(record), options), but="\n"), file=sys.stderr)

    logger = logging.getLogger("drnn_jax")
    logger.handlers = [Handler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def _is_flag(parameter: inspect.Parameter) -> bool:
    markers = getattr(parameter.annotation, "__metadata__", ())
    is_positional = parameter.kind is parameter.POSITIONAL_ONLY or Positional in markers
    return not is_positional and not dataclasses.is_dataclass(parameter.annotation)


def _flag(name: str, literal: str | None) -> str:
    flag = _RENAMED.get(name, name).replace("_", "-")
    if literal is None or literal == "True":
        return f"--{flag}"
    if literal == "False":
        return f"--no-{flag}"
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError):  # a placeholder, as in `beam=N`
        return f"--{flag} {literal}"
    return f"--{flag} {shlex.join(map(str, value if isinstance(value, tuple | list) else [value]))}"
