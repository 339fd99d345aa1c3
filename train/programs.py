"""Descriptions to Python statements, on data that is made from the standard library. Nothing is ever executed."""

import logging
import re
import textwrap
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import drnn_jax as drnn
from train.baselines import nearest
from train.described_code import SIZES, Example, balanced, make_splits, standard_library
from train.results import Results, table
from train.runs import Run, carry_out, fingerprint, launch

log = logging.getLogger("train")

SET = "stdlib"
BASELINE = "nearest description"
MODELS: dict[str, dict[str, Any]] = {
    "default": {"format": "python"},
    "bit context": {"format": "python", "bit_context": True},
    "sequence": {"topology": "sequence", "tokenizer": "code"},  # It can follow no grammar.
}
_WORD = re.compile(r"(?<=')[^']+(?='(?!\w))(?<!\s)|[\w.]+|\S")


def main(
    *,
    out: Path,
    quick: bool = False,
    systems: tuple[str, ...] = ("default",),
    seeds: int = 1,
    pairs: int = 6000,
    epochs: int = 6,
) -> None:
    """Train on statements of some modules, and test on those of others. The last epoch is kept.

    Args:
        out: Where the runs and the results go.
        quick: One brief run, to see that all works.
        systems: Any of: default, "bit context", sequence.
        seeds: Runs of each system.
        pairs: The most statements to train on.
        epochs: Passes over them.
    """
    drnn.tune_process()
    if not set(systems) <= MODELS.keys():
        raise drnn.InputError(f"--systems must be among {', '.join(map(repr, MODELS))}.")
    modules = standard_library()
    if quick:
        modules = modules[::10]
        pairs = min(pairs, 300)
        epochs = seeds = 1
    splits = make_splits(modules)
    train = balanced(splits["train"], pairs)
    held_out = {name: balanced(splits[name], 200 if quick else 1400) for name in ("dev", "test")}
    log.info("%d statements to train on, of %d.", len(train), len(splits["train"]))

    settings = {"data": fingerprint(train, held_out)}
    plan = [Run(SET, BASELINE, 0, settings, lambda folder: None, partial(_score_baseline, train, held_out))]
    for system in systems:
        for seed in range(seeds):
            options: dict[str, Any] = MODELS[system] | {"epochs": epochs, "seed": seed}
            fit = partial(drnn.train_parser, train, **options)
            plan.append(Run(SET, system, seed, settings | options, fit, partial(_score_model, held_out)))
    carry_out(plan, out, quick, partial(report, held_out))


def compiles(tree: drnn.Tree | None) -> bool:
    """Return whether a tree compiles inside a loop inside a function, where every statement of the data could stand."""
    if tree is None:
        return False
    try:
        body = textwrap.indent(drnn.python_source(tree), "  ")
        with warnings.catch_warnings(action="ignore"):
            compile(f"def f():\n while True:\n{body}", "<answer>", "exec")
    except (drnn.InputError, SyntaxError):
        return False
    return True


def scores(answers: Sequence[drnn.Tree | None], examples: Sequence[Example]) -> dict[str, float]:
    """Return exact match in all and for each size of the right tree, and the share of the answers that compile."""
    is_right = [answer == example.tree for answer, example in zip(answers, examples, strict=True)]
    found = {"all": 100 * fmean(is_right), "compile": 100 * fmean(map(compiles, answers))}
    for name, sizes in SIZES.items():
        of_this_size = [right for right, example in zip(is_right, examples, strict=True) if len(example.tree) in sizes]
        if of_this_size:
            found[name] = 100 * fmean(of_this_size)
    return found


def nearest_with_new_names(train: Sequence[Example], sentences: Sequence[str]) -> list[drnn.Tree]:
    """Find the training sentence with the nearest pattern, and put each sentence's own names into that one's tree.

    A name is any word that is a leaf in most of the training examples that have it, or that none of them has.
    """
    leaf_votes: dict[str, int] = {}
    for sentence, tree in train:
        leaves = set(tree.words()) - {"None", "True", "False"}
        for word in _WORD.findall(sentence):
            leaf_votes[word] = leaf_votes.get(word, 0) + (1 if word in leaves else -1)

    def names(sentence: str) -> list[str]:
        return [word for word in _WORD.findall(sentence) if leaf_votes.get(word, 1) > 0]

    def pattern(sentence: str) -> list[str]:
        blanks = {name: "0" if name[0].isdigit() else "_" for name in names(sentence)}
        return [f"{position} {blanks.get(word, word)}" for position, word in enumerate(_WORD.findall(sentence))]

    found = nearest([(pattern(example.sentence), example) for example in train], list(map(pattern, sentences)))
    answers = []
    for sentence, example in zip(sentences, found, strict=True):
        renamed = dict(zip(names(example.sentence), names(sentence), strict=False))
        answers.append(drnn.Tree([renamed.get(label, label) for label in example.tree.labels], example.tree.parents))
    return answers


def report(held_out: dict[str, list[Example]], results: Results) -> str:
    """Return the page of results."""
    columns = ["all", *SIZES, "compile"]
    parts = ["# Programs", "Exact match by the right tree's number of nodes, and the share of answers that compile."]
    for split, examples in held_out.items():
        counts = [sum(len(example.tree) in sizes for example in examples) for sizes in SIZES.values()]
        rows: list[list[object]] = [["statements", len(examples), *counts]]
        for system in results.systems(SET):
            for search in [""] if system == BASELINE else [", greedy", ", beam 5"]:
                cells = [results.cell(SET, system, f"{split}{search} {column}") for column in columns]
                rows.append([system + search, *cells, results.seeds(SET, system)])
        parts += [f"## {split}", table(["", *columns, "seeds"], rows)]
    return "\n\n".join(parts)


def _score_baseline(
    train: Sequence[Example], held_out: dict[str, list[Example]], model: None, folder: Path
) -> dict[str, float]:
    found: dict[str, float] = {}
    for split, examples in held_out.items():
        answers = nearest_with_new_names(train, [example.sentence for example in examples])
        found |= {f"{split} {name}": score for name, score in scores(answers, examples).items()}
    return found


def _score_model(held_out: dict[str, list[Example]], model: drnn.Parser, folder: Path) -> dict[str, float]:
    found: dict[str, float] = {}
    for split, examples in held_out.items():
        sentences = [example.sentence for example in examples]
        for search, beam in (("greedy", 1), ("beam 5", 5)):
            answers = model.predict(sentences, beam=beam)
            found |= {f"{split}, {search} {name}": score for name, score in scores(answers, examples).items()}
            records = (drnn.format_record(tree, "python", text) for tree, text in zip(answers, sentences, strict=True))
            (folder / f"{split}-beam-{beam}.txt").write_text("".join(records), "utf-8")
    return found


if __name__ == "__main__":
    launch(main, "programs")
