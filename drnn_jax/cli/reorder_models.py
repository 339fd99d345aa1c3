"""`drnn reorder train` and `apply`."""

import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

import drnn_jax
from drnn_jax.cli.flags import Switch, given, overrides
from drnn_jax.cli.output import refuse_stdout_as_folder, write_text
from drnn_jax.cli.reorder_files import check_output
from drnn_jax.cli.streaming import arrived
from drnn_jax.data.links import Link
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import Input, Output, format_scored_orders, read_aligned, read_references, read_source
from drnn_jax.runtime import tune_process
from drnn_jax.training.config import Job, Recipe

ModelFlags = overrides(ReorderConfig)
RecipeFlags = overrides(Recipe)
JobFlags = overrides(Job)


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
    """Train a model that puts sentences in the order of their translations.

    Repeat the command to resume an unfinished run. The default options depend on the model and the data.

    Args:
        parses: Source sentences in CoNLL-U or CoNLL-X, or as tokenized text with --format text. `-` is standard input.
        alignments: A line of source-target links for each sentence, counted from 0.
        out: The model's folder.
        dev: Held-out sentences and alignments. The epoch with the best BLEU on them is kept.
    """
    refuse_stdout_as_folder(out)
    format = ReorderConfig(**given(config)).format
    pairs = read_references(parses, alignments, format)
    held_out = read_references(*dev, format) if dev else []
    tune_process()
    drnn_jax.train_reorderer(pairs, dev=held_out, folder=out, job=Job(**given(job)), **given(config, recipe))


def apply(
    model: Path,
    parses: str = "-",
    /,
    to: Output = "text",
    beam: int = 4,
    alignments: str | None = None,
    format: Input | None = None,
    n_best: int = 1,
    scores: Switch = False,
) -> None:
    """Reorder sentences, and write one record for each.

    Args:
        model: A folder that `drnn reorder train` wrote.
        parses: The sentences, tokenized or parsed as the training data was. `-` is standard input.
        to: What to write: the words, their old positions, the parse, or the links, each in the new order.
        beam: How many hypotheses the search keeps. 1 is greedy.
        alignments: The links that `--to alignment` renumbers for the new order. The model never sees them.
        format: How the sentences are written. By default, as they were in training.
        n_best: Give this many orders of each sentence, best first. The beam is made at least as wide.
        scores: Write each sentence's orders as one line of JSON, with their log-probabilities. --n-best implies it.
    """
    if (to == "alignment") != (alignments is not None):
        raise InputError("--to alignment and --alignments FILE go together. Give both or neither.")
    tune_process()
    reorderer = drnn_jax.load(model, "reordering")
    if format == "text" and reorderer.config.format != "text":
        raise InputError("this model needs dependency parses. Give it CoNLL-U, or train one with --format text.", model)
    format = format or reorderer.config.format
    check_output(to, format)
    if alignments is None:
        windows = arrived(((parse, list[Link]()) for parse in read_source(parses, format)), parses)
    else:
        windows = arrived(read_aligned(parses, alignments, format), parses, alignments)

    reorderer.search([], beam, n_best)  # Refuse a bad beam now, and not once a pipe has given its first sentence.
    for records in windows:
        window = zip(records, reorderer.search([parse for parse, _ in records], beam, n_best), strict=True)
        if scores or n_best > 1:
            write_text(format_scored_orders(parse, found, to, links) for (parse, links), found in window)
        else:
            write_text(drnn_jax.format_reordered(parse, found[0].order, to, links) for (parse, links), found in window)
        sys.stdout.flush()
