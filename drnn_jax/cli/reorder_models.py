"""`drnn reorder train` and `apply`. Each imports JAX only once its arguments have been read."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from drnn_jax.cli.flags import Switch, given, overrides
from drnn_jax.cli.output import refuse_stdout_as_folder, safe_stdout
from drnn_jax.cli.reorder_files import check_output, write_reordered
from drnn_jax.data.links import Link
from drnn_jax.data.parse import Parse
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.alignments import Input, Output, format_scored_orders, read_aligned, read_references, read_source
from drnn_jax.runtime import tune_process
from drnn_jax.training.config import Job, Recipe

if TYPE_CHECKING:
    from drnn_jax.predict.predictions import ScoredOrder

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
    pairs, held_out = read_references(parses, alignments, format), read_references(*dev, format) if dev else []
    tune_process()
    from drnn_jax.training.recipes.train_reorderer import train_reorderer

    train_reorderer(pairs, dev=held_out, folder=out, job=Job(**given(job)), **given(config, recipe))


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
    from drnn_jax.cli.streaming import arrived
    from drnn_jax.predict.load import load
    from drnn_jax.predict.streams import with_answers

    reorderer = load(model, "reordering")
    if format == "text" and reorderer.config.format != "text":
        raise InputError("this model needs dependency parses. Give it CoNLL-U, or train one with --format text.", model)
    check_output(to, format := format or reorderer.config.format)
    records: Iterator[tuple[Parse, Sequence[Link]]] = (
        ((parse, ()) for parse in read_source(parses, format))
        if alignments is None
        else read_aligned(parses, alignments, format)
    )

    def search(windows: Iterator[Sequence[tuple[Parse, Sequence[Link]]]]) -> Iterator[list[list["ScoredOrder"]]]:
        return reorderer.search_windows(([parse for parse, _ in window] for window in windows), beam, n_best)

    for window in with_answers(arrived(records, parses, *filter(None, [alignments])), search):
        answers = [(parse, links, own) for (parse, links), own in window]
        if scores or n_best > 1:
            safe_stdout().writelines(format_scored_orders(parse, own, to, links) for parse, links, own in answers)
        else:
            write_reordered(((parse, links, own[0].order) for parse, links, own in answers), to)
        sys.stdout.flush()
