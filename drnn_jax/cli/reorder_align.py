"""`drnn reorder align`."""

import logging
import os
from typing import Annotated

from tyro.conf import UseAppendAction, arg

import drnn_jax
from drnn_jax.cli.output import refuse_to_replace_input
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import format_links
from drnn_jax.formats.lines import File
from drnn_jax.formats.output import is_stream, write_files
from drnn_jax.formats.tokenized import read_parallel

log = logging.getLogger(__name__)

Others = Annotated[tuple[tuple[str, str, str], ...], UseAppendAction, arg(metavar="SOURCE TARGET OUT")]


def align(source: str, target: str, /, also: Others = (), seed: int = 0) -> None:
    """Align the words of a parallel corpus, and write a line of source-target links for each pair.

    Args:
        source: Tokenized text, with one sentence on each line. `-` is standard input.
        target: Its translation, line by line.
        also: Align another corpus with what the first has taught, and write its links to OUT. It may be repeated.
        seed: Decides the aligner's random choices.
    """
    _check_outputs([out for *_, out in also], [source, target, *(path for paths in also for path in paths[:2])])
    pairs = read_parallel(source, target)
    other_corpora = {out: read_parallel(*files) for *files, out in also}
    aligner = drnn_jax.Aligner(pairs, seed=seed)
    print("".join(map(format_links, aligner.links)), end="")
    outputs: dict[File, str] = {}
    for out, other_pairs in other_corpora.items():
        log.info("Aligning the pairs for %s.", out)
        outputs[out] = "".join(map(format_links, aligner.align(other_pairs)))
    write_files(outputs)


def _check_outputs(outputs: list[str], inputs: list[str]) -> None:
    """Refuse an output that would lose something, before minutes are spent on training."""
    for index, out in enumerate(outputs):
        refuse_to_replace_input("--also", out, *inputs)
        if out == "-" or os.path.realpath(out) in map(os.path.realpath, ["/dev/stdout", *outputs[:index]]):
            raise InputError("other links are written here already. Give each corpus a file of its own.", out)
        if not is_stream(out) and (os.path.isdir(out) or not os.access(os.path.dirname(out) or ".", os.W_OK)):
            raise InputError("cannot write this file. Check the path and its permissions.", out)
