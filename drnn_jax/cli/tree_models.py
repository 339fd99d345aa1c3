"""The `drnn tree` commands that use a model. They import JAX only once their arguments and files have been read."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, arg

from drnn_jax.cli.flags import Switch, given, overrides, refuse_swallowed
from drnn_jax.cli.output import records_out
from drnn_jax.decoder.config import Search, TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.formats.dependencies import words
from drnn_jax.formats.record import join_words, located
from drnn_jax.formats.records import (
    Format,
    Notation,
    format_of,
    format_record,
    read_inputs,
    read_pairs,
    read_with_sentences,
)
from drnn_jax.formats.text import name
from drnn_jax.runtime import tune_process
from drnn_jax.training.config import Job, Recipe
from drnn_jax.trees.tree import Tree

if TYPE_CHECKING:
    from drnn_jax.tasks.parser import Parser

log = logging.getLogger(__name__)

RecipeFlags, JobFlags, SearchFlags = map(overrides, (Recipe, Job, Search))
ModelFlags, ExportFlags = overrides(TreeConfig, but=["autodiff"]), overrides(Search, but=["n_best", "rerank"])


def train(
    trees: Positional[Annotated[str, arg(metavar="TRAIN")]] = "-",
    *,
    out: Path,
    dev: str | None = None,
    source: str | None = None,
    dev_source: str | None = None,
    format: Format | None = None,
    preset: Literal["default", "paper"] = "default",
    vectors: str | None = None,
    model: ModelFlags,  # type: ignore[valid-type]
    recipe: RecipeFlags,  # type: ignore[valid-type]
    job: JobFlags,  # type: ignore[valid-type]
) -> None:
    """Train a model that maps sentences to trees. The same command again resumes an unfinished run.

    Args:
        trees: The training trees, with their sentences.
        out: The model's folder.
        dev: Trees that choose the best epoch.
        source: The training sentences, one on each line, if the trees do not carry them.
        dev_source: Likewise for --dev.
        format: The trees' format. By default the suffix decides, or else it is brackets.
        preset: Our default model and recipe, or the published ones. The options below override either.
        vectors: Word vectors in GloVe's text format.
    """
    refuse_swallowed(given(model).get("unordered"), trees)
    if dev_source and not dev:
        raise InputError("--dev-source holds the sentences of --dev. Give --dev too.")
    pairs = read_pairs(trees, format, source)
    dev_pairs = read_pairs(dev, format, dev_source) if dev else []
    tune_process()
    from drnn_jax.tasks.train_parser import train_parser

    train_parser(
        pairs,
        dev=dev_pairs,
        folder=out,
        preset=preset,
        vectors=vectors,
        format=format_of(trees, format),
        job=Job(**given(job)),
        **given(model, recipe),
    )


def predict(
    model: Positional[Path],
    sentences: Positional[str] = "-",
    *,
    to: Literal[Notation, "text"] | None = None,
    scores: Switch = False,
    search: SearchFlags,  # type: ignore[valid-type]
) -> None:
    """Write a tree for each sentence, and an empty record for an empty one.

    Args:
        model: The model's folder.
        sentences: One sentence on each line. Text after a tab is ignored.
        to: The notation, by default the one trained on. `text` is a tree's words.
        scores: Write each sentence's trees as one line of JSON, with their log-probabilities. --n-best implies it.
    """
    options = given(search)
    scores = scores or Search(**options).n_best > 1
    parser = _load(model)
    notation: Any = to or parser.format

    def written(tree: Tree | None) -> str:
        return format_record(tree, notation) if notation != "text" else join_words(words(tree) if tree else ()) + "\n"

    cut, out = [], records_out()
    for number, found in enumerate(parser.search(read_inputs(sentences), **options), 1):
        if scores:
            trees = [{"tree": written(one.tree).rstrip("\n"), "score": one.score, "cut": one.cut} for one in found]
            print(json.dumps(trees))
        else:
            out.write(written(found[0].tree if found else None))
        if found and found[0].cut and not options.keys() & {"max_depth", "max_nodes"}:
            cut.append(number)
    if cut:
        log.warning("Trees cut short at the node limit: %d, the first at record %d. See --max-nodes.", len(cut), cut[0])


def likelihood(
    model: Positional[Path],
    trees: Positional[str] = "-",
    *,
    source: str | None = None,
    format: Format | None = None,
    nodes: Switch = False,
) -> None:
    """Write each tree's log-probability, given its sentence.

    Args:
        model: The model's folder.
        trees: The trees, with their sentences.
        source: The sentences, one on each line, if the trees do not carry them.
        format: The trees' format. By default the suffix decides, or else it is brackets.
        nodes: Write a line of JSON for each tree, with the label and topology terms of each node.
    """
    records, parser = list(read_with_sentences(trees, format, source)), _load(model)
    for record in records:
        with located(name(trees), record.line):
            if record.tree:
                parser.codec.unfold(record.tree)
    found = iter(parser.likelihood([(record.sentence or (), record.tree) for record in records if record.tree]))
    for record in records:
        terms = next(found) if record.tree else []
        total = sum(node.of_label + node.of_topology for node in terms)
        result = {"score": total, "nodes": [node._asdict() for node in terms]} if nodes else total
        print(json.dumps(result) if terms else "")


def export(
    model: Positional[Path],
    *,
    out: Path,
    sentences: int = 32,
    length: int = 64,
    search: ExportFlags,  # type: ignore[valid-type]
) -> None:
    """Save a model's search by jax.export, to be called without this package.

    Args:
        model: The model's folder.
        out: The file to write, which must be new.
        sentences: How many sentences one call takes.
        length: How many words each may have.
    """
    if out.exists():
        raise InputError("this exists already. Choose another --out.", out)
    out.write_bytes(_load(model).export(sentences=sentences, length=length, **given(search)))


def _load(model: Path) -> "Parser":
    tune_process(device_per_core=True)
    from drnn_jax.tasks.load import load

    return load(model, "trees")
