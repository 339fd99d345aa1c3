"""`drnn reorder train` and `apply`. Each imports JAX only once its arguments have been read."""

import sys
from collections.abc import Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from drnn_jax.cli.flags import given, overrides
from drnn_jax.cli.output import refuse_stdout_as_folder
from drnn_jax.cli.reorder_files import write_reordered
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import Output, read_aligned, read_references
from drnn_jax.formats.conllu import read_parses
from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.runtime import tune_process
from drnn_jax.training.config import Job, Recipe
from drnn_jax.trees.links import Link
from drnn_jax.trees.parse import Parse

ModelFlags, RecipeFlags, JobFlags = map(overrides, (ReorderConfig, Recipe, Job))


def train(
    parses: str,
    alignments: str,
    /,
    *,
    out: Path,
    dev: Annotated[tuple[str, str] | None, arg(metavar="PARSES ALIGNMENTS")] = None,
    config: ModelFlags,  # type: ignore[valid-type]
    recipe: RecipeFlags,  # type: ignore[valid-type]
    job: JobFlags,  # type: ignore[valid-type]
) -> None:
    """Train a model that puts parsed sentences in the order of their translations.

    Repeat the command to resume an unfinished run. The default options depend on the model and the data.

    Args:
        parses: Source sentences in CoNLL-U or CoNLL-X. `-` is standard input.
        alignments: A line of source-target links for each sentence, counted from 0.
        out: The model's folder.
        dev: Held-out parses and alignments. The epoch with the best BLEU on them is kept.
    """
    refuse_stdout_as_folder(out)
    pairs, held_out = read_references(parses, alignments), read_references(*dev) if dev else []
    tune_process()
    from drnn_jax.tasks.train_reorderer import train_reorderer

    train_reorderer(pairs, dev=held_out, folder=out, job=Job(**given(job)), **given(config, recipe))


def apply(model: Path, parses: str = "-", /, to: Output = "text", beam: int = 4, alignments: str | None = None) -> None:
    """Reorder parsed sentences, and write one record for each.

    Args:
        model: A folder that `drnn reorder train` wrote.
        parses: Sentences in CoNLL-U or CoNLL-X, parsed as the training data was. `-` is standard input.
        to: What to write: the words, their old positions, the parse, or the links, each in the new order.
        beam: How many hypotheses the search keeps. 1 is greedy.
        alignments: The links that `--to alignment` renumbers for the new order. The model never sees them.
    """
    if (to == "alignment") != (alignments is not None):
        raise InputError("--to alignment and --alignments FILE go together. Give both or neither.")
    tune_process()
    from drnn_jax.cli.streaming import arrived
    from drnn_jax.tasks.load import load

    reorderer = load(model, "reordering")
    records: Iterator[tuple[Parse, Sequence[Link]]] = (
        ((parse, ()) for parse in read_parses(parses)) if alignments is None else read_aligned(parses, alignments)
    )
    written, searched = tee(arrived(records, parses, *filter(None, [alignments])))
    found = reorderer.reorder_windows(([parse for parse, _ in window] for window in searched), beam)
    for orders, window in zip(found, written, strict=True):
        write_reordered(((parse, links, order) for order, (parse, links) in zip(orders, window, strict=True)), to)
        sys.stdout.flush()
