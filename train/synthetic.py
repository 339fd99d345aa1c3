"""Recover trees from strings of their labels: section 4.1, figures 2 to 4 and appendix A of the DRNN paper."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Literal, get_args

import drnn_jax as drnn
from train import synthetic_plots as plots
from train.fetch import locate
from train.pcfg import Grammar
from train.results import Results, table
from train.runs import MODEL, Run, carry_out, fingerprint, given, launch, per_second, save_trees

Set = Literal["authors", "generated"]
System = Literal["default", "paper", "paper-rate", "adagrad", "plain", "width-token", "tokens"]
Pairs = Sequence[tuple[list[str], drnn.Tree]]

SETS = {"authors": "The authors' split", "generated": "Our generator"}
PAPER: dict[str, Any] = {"preset": "paper", "state_size": 50, "word_size": 50, "label_size": 50}  # table 3
MODELS = {"paper": PAPER, "default": {}}
# Appendix A's other two ways to predict a tree's shape, on the paper's model.
VARIANTS = {name: PAPER | {"topology": name} for name in ("width-token", "tokens")}
VARIANTS["paper-rate"] = PAPER | {"learning_rate": 0.05}  # table 3's, which is far above the preset's
VARIANTS["adagrad"] = VARIANTS["paper-rate"] | {"optimizer": "adagrad"}
VARIANTS["plain"] = {"bit_context": False}
TOPOLOGIES = {"paper": "two bits (double)", "width-token": "a bit and a stop token (single)", "tokens": "stop tokens"}
SCORES = {"node_f1": "node F1", "edge_f1": "edge F1", "exact": "exact"}
SCORES |= {"released node_f1": "the authors' node F1", "released edge_f1": "the authors' edge F1"}
PUBLISHED = 75, 71
SHAPES: dict[str, Callable[[drnn.Tree], int]] = {
    "size": lambda tree: len(tree) - 1,
    "depth": lambda tree: max(tree.depths()),
    "width": lambda tree: max(map(len, tree.children())),
}


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    sets: tuple[Set, ...] = get_args(Set),
    systems: tuple[System, ...] = get_args(System),
    sizes: tuple[int, ...] = (500, 1500, 4000),
    seeds: int = 5,
    variant_sets: tuple[Set, ...] = ("authors",),
    variant_seeds: int = 3,
    epochs: int | None = None,
) -> None:
    """Train on ever more synthetic trees, and score nodes and edges. A second call resumes the first.

    Args:
        data: The folder that holds synthetic/. Without it the authors' split is downloaded.
        out: Where the runs and the results go.
        quick: One brief run of the first system on the first set, to see that all works.
        sets: The authors' own split, and trees from our generator of appendix C.1.
        systems: Our default, the paper's model, that model at table 3's rate with Adam or Adagrad, the default without
            `bit_context`, and the paper's model with appendix A's topologies.
        sizes: How many training trees. The authors' split has 4,000, and the generator makes as many as are needed.
        seeds: Runs at each size. They differ in initial weights, batches and dropout, and share the trees.
        variant_sets: Those of the sets on which those variants run, at the largest size.
        variant_seeds: Runs of each of them.
        epochs: Passes over the training data, in place of the number that suits each size.
    """
    drnn.tune_process()
    if quick:
        sets = sets[:1]
        systems = systems[:1]
        sizes = (1000,)
        seeds = 1
        variant_seeds = 1
        epochs = epochs or 6
    if min(sizes, default=0) < 1:
        raise drnn.InputError("--sizes needs at least one size, and each must be at least 1.")
    sizes = tuple(sorted(set(sizes)))
    plan = []
    for name in sets:
        train, dev, test = _read(data) if name == "authors" else _generate(sizes[-1])
        if len(train) < sizes[-1]:
            raise drnn.InputError(f"the authors' split has {len(train)} trees. Lower --sizes, or use --sets generated.")
        for size in sizes:
            settings = {"data": fingerprint(train[:size], dev, test)}
            largest = size == sizes[-1]
            for system, fit in (("flat", _flat), ("pcfg", _pcfg)) if largest else ():
                score = partial(_score_baseline, test)
                plan.append(Run(name, f"{system} {size}", 0, settings, partial(fit, train[:size], dev), score))
            for system in systems:
                # Dev scores stop rising within 10 epochs of 4,000 trees. Only the headline run keeps its own number.
                brief = (
                    {}
                    if system in ("default", "plain") and largest
                    else {"epochs": math.ceil(10 * (4000 / size) ** 0.4)}
                )
                options = (MODELS | VARIANTS)[system] | brief | given(epochs=epochs)
                repeats = seeds if system in MODELS else variant_seeds * (largest and name in variant_sets)
                score = partial(_score_model, test, system == "default" and largest and not quick)
                for seed in range(repeats):
                    model = partial(drnn.train_parser, train[:size], dev=dev, seed=seed, **options)
                    plan.append(Run(name, f"{system} {size}", seed, settings | options, model, score))
    carry_out(plan, out, quick, partial(report, sets, sizes))


def _read(data: Path | None) -> list[Pairs]:
    files = ("s.toks", "t.toks", "t.parents")
    splits = ([locate(data, f"synthetic/{split}/{file}") for file in files] for split in ("train", "dev", "test"))
    return [drnn.read_pairs(paths[0].parent) for paths in splits]


def _generate(size: int) -> list[Pairs]:
    pairs = drnn.synthetic_pairs(1000 + size)
    return [pairs[1000:], pairs[500:1000], pairs[:500]]


def _flat(train: Pairs, dev: Pairs, folder: Path) -> Callable[[list[str]], drnn.Tree]:
    return lambda words: drnn.Tree.node(train[0][1].labels[0], *words)


def _pcfg(train: Pairs, dev: Pairs, folder: Path) -> Callable[[list[str]], drnn.Tree]:
    def edge_f1(grammar: Grammar) -> float:
        return _scores(dev, [grammar.parse(words)[1] for words, _ in dev])["edge_f1"]

    best = max((Grammar([tree for _, tree in train], siblings) for siblings in (False, True)), key=edge_f1)
    return lambda words: best.parse(words)[1]


def _scores(pairs: Pairs, predicted: Sequence[drnn.Tree | None]) -> dict[str, Any]:
    gold = [tree for _, tree in pairs]
    return drnn.score_trees(gold, predicted, ignore_root=True) | released_scores(gold, predicted)


def released_scores(gold: Sequence[drnn.Tree], predicted: Sequence[drnn.Tree | None]) -> dict[str, float]:
    """F1 as the authors' released scorer has it: the root is a node, and an edge is known by its parent's label.

    >>> released_scores([drnn.parse_tree("(R (a b))")], [drnn.parse_tree("(R a b)")])
    {'released node_f1': 100.0, 'released edge_f1': 50.0}
    """

    def edges_as_leaves(tree: drnn.Tree | None) -> drnn.Tree | None:
        return tree and drnn.Tree.node("edges", *(tree.labels[parent] for parent in tree.parents[1:]))

    edges = drnn.score_trees(list(map(edges_as_leaves, gold)), list(map(edges_as_leaves, predicted)), ignore_root=True)
    return {"released node_f1": drnn.score_trees(gold, predicted)["node_f1"], "released edge_f1": edges["node_f1"]}


def _score_baseline(test: Pairs, parse: Callable[[list[str]], drnn.Tree], folder: Path) -> dict[str, Any]:
    sentences = [words for words, _ in test]
    predicted = list(map(parse, sentences))
    save_trees(folder / "test.jsonl", predicted, sentences)
    return _scores(test, predicted)


def _score_model(test: Pairs, beam: bool, parser: drnn.Parser, folder: Path) -> dict[str, Any]:
    sentences = [words for words, _ in test]
    predicted = parser.predict(sentences)
    save_trees(folder / "greedy.jsonl", predicted, sentences)
    scores = _scores(test, predicted)
    scores["decoded/s"] = per_second(partial(parser.predict, sentences))
    # The median epoch leaves out compiling, and any pause.
    curve = map(json.loads, (folder / MODEL / "metrics.jsonl").read_text("utf-8").splitlines())
    scores["trained/s"] = median(row["examples_per_second"] for row in curve)
    for shape, measure in SHAPES.items():
        groups = defaultdict(list)
        for index, (_, tree) in enumerate(test):
            groups[measure(tree)].append(index)
        own = {value: _scores([test[i] for i in rows], [predicted[i] for i in rows]) for value, rows in groups.items()}
        scores[f"precision by {shape}"] = [
            {shape: value, "trees": len(groups[value]), "node": row["node_precision"], "edge": row["edge_precision"]}
            for value, row in sorted(own.items())
        ]
    drawn = [index for index, (_, tree) in enumerate(test) if 5 <= len(tree) <= 8 and SHAPES["depth"](tree) > 1][:3]
    scores["examples"] = [
        [drnn.format_record(tree, "brackets").strip() for tree in (test[index][1], predicted[index])] for index in drawn
    ]
    if beam:
        predicted = parser.predict(sentences, beam=5)
        save_trees(folder / "beam.jsonl", predicted, sentences)
        scores |= {f"beam {name}": value for name, value in _scores(test, predicted).items()}
    return scores


def report(sets: Sequence[str], sizes: Sequence[int], results: Results) -> str:
    """For each set: the scores at each size, the topologies, and figures 2 to 4."""
    parts = [
        "# Synthetic tree recovery",
        "F1 on the test split without the root and its edges: the mean and standard "
        "deviation over seeds, which share their training trees. Decoding is greedy unless a row says otherwise. "
        "A flat tree then has no edges, and two such trees agree fully. Both baselines are given the nodes. "
        "The published figures belong beside those of the authors' released scorer, which counts the root, and "
        "matches an edge by its parent's label alone.",
        "A PCFG writes depth-first, so it cannot be right on the third of our generator's trees whose breadth-first "
        "string differs. Unless --epochs is given, models train for 10 epochs of 4,000 trees and more of fewer, but "
        "the default at the largest size keeps its own number.",
    ]
    for name in sets:
        parts += [f"## {SETS[name]}", *_tables(name, sizes, results)]
        models = [system for system in MODELS if results.seeds(name, f"{system} {sizes[-1]}")]
        if models:
            plots.curves(results, name, models, sizes, PUBLISHED if name == "authors" else None)
            plots.precision(results, name, models, sizes[-1], list(SHAPES))
            captions = {"curves": "Figure 3, left", "precision": "Figures 3, right, and 4"}
            for model in models:
                plots.trees(results, name, model, sizes)
                captions[f"trees-{model}"] = "Figure 2"
            parts += [f"![{caption}]({name}-{plot}.png)" for plot, caption in captions.items()]
    return "\n\n".join(parts)


def _tables(name: str, sizes: Sequence[int], results: Results) -> list[str]:
    def row(title: str, system: str, size: int = sizes[-1], search: str = "") -> list[object]:
        cells = [results.cell(name, f"{system} {size}", search + score) for score in SCORES]
        return [title, size, *cells, results.seeds(name, f"{system} {size}")] if cells[0] else []

    rows: list[list[object]] = [["published", 4000, "", "", "", *PUBLISHED]] if name == "authors" else []
    rows += [row("every letter under the root", "flat"), row("induced PCFG", "pcfg")]
    rows += [row("the paper's preset", "paper", size) for size in sizes]
    rows += [row("the paper's preset, at table 3's rate", "paper-rate"), row("the same with Adagrad", "adagrad")]
    rows += [row("default without `bit_context`", "plain")]
    rows += [row("default", "default", size) for size in sizes] + [row("default, beam 5", "default", search="beam ")]
    measures = ["training trees", *SCORES.values(), "seeds"]
    parts = [table(["", *measures], filter(None, rows))]
    if sum(bool(row("", system)) for system in TOPOLOGIES) > 1:
        speeds = ("trained/s", 0), ("decoded/s", 0), ("minutes", 2)
        rows = [
            [*row(title, system), *(results.cell(name, f"{system} {sizes[-1]}", *speed) for speed in speeds)]
            for system, title in TOPOLOGIES.items()
            if row(title, system)
        ]
        parts += [
            "Appendix A's topologies, on the paper's preset. The paper finds stop tokens slower and less accurate, "
            "and gives no figures. Times are by the clock.",
            table(["topology", *measures, "trees trained/s", "trees decoded/s", "minutes with compiling"], rows),
        ]
    return parts


if __name__ == "__main__":
    launch(main, "synthetic")
