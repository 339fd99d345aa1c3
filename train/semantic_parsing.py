"""Exact match on GeoQuery, ATIS and Jobs, over several seeds."""

import json
import logging
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import tyro

import drnn_jax as drnn

UNORDERED = ("and", "or")

# The files for training, dev and test, their format, and TranX's exact match (Yin & Neubig 2018, from its README).
SETS: dict[str, tuple[str, str | None, str, Any, float]] = {
    "geoquery": ("train.txt", None, "test.txt", "brackets", 88.6),
    "atis": ("train.txt", "dev.txt", "test.txt", "brackets", 87.7),
    "jobs": ("train.txt", None, "jobs.test", "prolog", 90.0),
}
MODELS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"preset": "paper"},
    "ensemble": {"ensemble": 3},
    "sequence": {"topology": "sequence"},
}


def main(
    *,
    data: Path,
    out: Path,
    quick: bool = False,
    sets: tuple[Literal["geoquery", "atis", "jobs"], ...] = ("geoquery", "atis", "jobs"),
    models: tuple[Literal["default", "paper", "ensemble", "sequence"], ...] = ("default",),
    seeds: int = 3,
) -> None:
    """Train, score on the test split, and write results.json and results.md. A second call resumes the first.

    Args:
        data: The folder that holds geoquery/, atis/ and jobs/.
        out: Where the models and the results go.
        quick: One brief run on GeoQuery, to see that all works.
        sets: The data sets.
        models: The models.
        seeds: Runs of each model on each set.
    """
    drnn.tune_process()
    brief: dict[str, Any] = {"epochs": 5} if quick else {}
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in ("geoquery",) if quick else sets:
        *files, format, published = SETS[name]
        train, dev, test = (drnn.read_pairs(data / name / file, format) if file else [] for file in files)
        sentences, gold = zip(*test, strict=True)
        results["TranX, published"][name].append(published)
        results["nearest training sentence"][name].append(_exact(gold, [_nearest(words, train) for words in sentences]))
        for model in models:
            for seed in range(1 if quick else seeds):
                folder = out / f"{name}-{model}-{seed}{'-quick' * quick}"
                options = {"unordered": UNORDERED, "format": format, "seed": seed, **MODELS[model], **brief}
                parser = drnn.train_parser(train, dev=dev, folder=folder, **options)
                for search, beam in (("greedy", 1), ("beam 5", 5)):
                    results[f"{model}, {search}"][name].append(_exact(gold, parser.predict(sentences, beam=beam)))
    (out / "results.json").write_text(json.dumps(results, indent=1))
    (out / "results.md").write_text(table := _table(results), "utf-8")
    print(table, end="")


def _exact(gold: Sequence[drnn.Tree], predicted: Sequence[drnn.Tree | None]) -> float:
    return drnn.score_trees(gold, predicted, UNORDERED)["exact"]


def _nearest(words: list[str], train: Sequence[tuple[list[str], drnn.Tree]]) -> drnn.Tree:
    """The commonest tree of the training sentences that share the most words and pairs of words with these."""

    def grams(words: list[str]) -> set[object]:
        return {*words, *pairwise(words)}

    own = grams(words)
    overlaps = [len(own & other) / len(own | other) for other in (grams(sentence) for sentence, _ in train)]
    best = max(overlaps)
    trees = (tree.sorted(UNORDERED) for (_, tree), overlap in zip(train, overlaps, strict=True) if overlap == best)
    return Counter(trees).most_common(1)[0][0]


def _table(results: dict[str, dict[str, list[float]]]) -> str:
    def cell(scores: list[float]) -> str:
        return f"{statistics.mean(scores):.1f}" + (f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else "")

    names = list(next(iter(results.values())))
    rows = [["", *names], ["---"] * (1 + len(names))]
    rows += [[system, *(cell(scores[name]) for name in names)] for system, scores in results.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("drnn_jax").setLevel(logging.INFO)
    try:
        tyro.cli(main, prog="python -m train.semantic_parsing")
    except drnn.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
