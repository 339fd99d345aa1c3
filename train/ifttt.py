"""Descriptions to if-this-then-that programs: section 4.2 and table 1 of the DRNN paper."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

import drnn_jax as drnn
from train import baselines
from train.recipe_scores import CHANNELS, FUNCTIONS, level, score_recipes
from train.recipes import AGREED, INTELLIGIBLE, Corpus, Pairs, learnable, read_full, read_half, read_zapier
from train.results import Results, grouped_bars, table
from train.runs import Run, carry_out, fingerprint, given, launch, save_trees

Set = Literal["ifttt", "zapier"]
System = Literal["default", "lstm", "gru", "sequence", "lstm-penalty", "gru-penalty"]
Predict = Callable[[Sequence[list[str]]], Sequence[drnn.Tree | None]]

PAPER: dict[str, Any] = {"preset": "paper", "batch": 35}  # table 3
MODELS: dict[str, dict[str, Any]] = {
    "gru": PAPER | {"cell": "gru", "encoder_cell": "gru"},
    "lstm": PAPER,
    "sequence": {"topology": "sequence"},
    "default": {},
}
MODELS |= {"gru-penalty": MODELS["gru"] | {"l2": 1e-4}, "lstm-penalty": PAPER | {"l2": 5e-4}}  # table 3
TITLES = {
    "commonest": "the commonest recipe",
    "nearest": "nearest training description",
    "classifier": "linear classifiers",
    "gru": "GRU-DRNN",
    "lstm": "LSTM-DRNN",
    "gru-penalty": "GRU-DRNN, table 3's penalty",
    "lstm-penalty": "LSTM-DRNN, table 3's penalty",
    "sequence": "sequence decoder",
    "default": "default",
}
SETS = {
    "ifttt": "## IFTTT\n\n**These figures are not on the paper's data.** This copy has about half of the recipes and "
    "no arguments, and its test split holds only recipes on which the judges largely agreed with each other. So it is "
    "easier than the published subsets, and its productions F1, which counts no arguments, cannot be compared.",
    "full": "## IFTTT, the full corpus\n\nA crawl lacks recipes that have gone since, so the subsets may be smaller "
    "than the published 758 and 2,262. The corpus has no scorer, so productions F1 is our reading of the paper's.",
    "zapier": "## Zapier\n\nOur own split by title, from descriptions. No published figure applies. For scale, on "
    "IFTTT's argument nodes the paper gives LSTM-DRNN precision 71, recall 40 and F1 51, and Seq2Tree F1 46.",
}
# Table 1: channel, +function and productions F1.
PUBLISHED = {
    "retrieval": {INTELLIGIBLE: (36.8, 25.4, 49.0), AGREED: (43.3, 32.3, 56.2)},
    "posclass": {INTELLIGIBLE: (67.2, 50.4, 57.7), AGREED: (81.4, 71.0, 66.5)},
    "Seq2Seq": {INTELLIGIBLE: (68.8, 50.5, 60.3), AGREED: (87.8, 75.2, 73.7)},
    "Seq2Tree": {INTELLIGIBLE: (69.6, 51.4, 60.4), AGREED: (89.7, 78.4, 74.2)},
    "GRU-DRNN": {INTELLIGIBLE: (70.1, 51.2, 62.7), AGREED: (89.9, 77.6, 74.1)},
    "LSTM-DRNN": {INTELLIGIBLE: (74.9, 54.3, 65.2), AGREED: (90.1, 78.2, 77.4)},
}
COLUMNS = {"channel": "channel", "function": "+function", "productions": "productions F1"}
DEEPER = {f"argument {m}": f"argument {m.replace('f1', 'F1')}" for m in ("precision", "recall", "f1")}
DEEPER["word f1"] = "value word F1"
DEV = 900  # recipes that choose a model's epoch. So few share their compiled search with the test split


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    corpus: Path | None = None,
    sets: tuple[Set, ...] = get_args(Set),
    systems: tuple[System, ...] = get_args(System),
    seeds: int = 1,
    other_seeds: int = 1,
    epochs: int | None = None,
    beam: int = 1,
    most_nodes: int = 48,
    most_labels: int = 800,
) -> None:
    """Train on recipes, and score channels, functions, productions and arguments. A second call resumes the first.

    Args:
        data: The folder that holds ifttt/ and zapier/. Without it they are downloaded.
        out: Where the runs and the results go.
        quick: One brief run of the first system on a part of the first set, to see that all works.
        corpus: A folder with the full IFTTT corpus, to use in place of the public half: recipe_summaries.tsv,
            train.urls, dev.urls and test.urls.
        sets: The data sets.
        systems: Our default, the paper's LSTM-DRNN and GRU-DRNN, the default as a sequence decoder, and the
            paper's two with table 3's L2 penalties.
        seeds: Runs of the default on IFTTT.
        other_seeds: Runs of the other models, and of all on Zapier.
        epochs: Passes over the training data, in place of the number that suits each set.
        beam: The beam's width; 1 is greedy.
        most_nodes: Training trees are cut to so many nodes, which bounds the search too. Test trees stay whole.
        most_labels: How many arguments and words of their values the models can write.
    """
    drnn.tune_process()
    if most_nodes < 5 or beam < 1:
        raise drnn.InputError("--most-nodes must be at least 5, for the channels and functions, and --beam at least 1.")
    if quick:
        sets = sets[:1]
        systems = systems[:1]
        seeds = 1
        other_seeds = 1
        epochs = epochs or 2
    names = ["full" if name == "ifttt" and corpus else name for name in sets]
    plan = []
    for name in names:
        own = read_zapier(data) if name == "zapier" else read_full(corpus, data) if corpus else read_half(data)
        own = replace(own, train=own.train[:: len(own.train) // 4000 + 1]) if quick else own
        train = learnable(own.train, most_nodes, most_labels)
        settings = {"data": fingerprint(own)}
        score = _scorer(own)
        for system, baseline in (("commonest", _commonest), ("nearest", _nearest), ("classifier", _classifier)):
            plan.append(Run(name, system, 0, settings, partial(baseline, own), score))
        for system in systems:
            options = MODELS[system] | given(epochs=epochs)
            limits = {"beam": beam, "most_nodes": most_nodes, "most_labels": most_labels}
            for seed in range(seeds if system == "default" and name != "zapier" else other_seeds):
                fit = partial(_model, train, beam, dev=own.dev[:DEV], seed=seed, **options)
                plan.append(Run(name, system, seed, settings | options | limits, fit, score))
    carry_out(plan, out, quick, partial(report, names))


def _model(train: Pairs, beam: int, **options: Any) -> Predict:
    return partial(drnn.train_parser(train, **options).predict, beam=beam)


def _commonest(corpus: Corpus, folder: Path) -> Predict:
    ((tree, _),) = Counter(tree for _, tree in corpus.train).most_common(1)
    return lambda sentences: [tree] * len(sentences)


def _nearest(corpus: Corpus, folder: Path) -> Predict:
    return partial(baselines.nearest, corpus.train)


def _classifier(corpus: Corpus, folder: Path) -> Predict:
    """One classifier for the trigger and one for the action. A function gets its commonest arguments and values."""

    def calls(pairs: Pairs, side: int) -> list[tuple[list[str], tuple[str, ...]]]:
        return [(words, (level(tree, CHANNELS)[side], level(tree, FUNCTIONS)[side])) for words, tree in pairs]

    sides = [baselines.classifier(calls(corpus.train, side), calls(corpus.dev, side)) for side in (0, 1)]
    seen = defaultdict[tuple[str, ...], dict[str, list[tuple[str, ...]]]](lambda: defaultdict(list))
    uses = Counter[tuple[str, ...]]()
    for _, tree in corpus.train:
        children = tree.children()
        for channel in children[0]:
            call = (tree.labels[channel], tree.labels[children[channel][0]])
            uses[call] += 1
            for argument in children[children[channel][0]]:
                seen[call][tree.labels[argument]].append(tuple(tree.labels[word] for word in children[argument]))

    def branch(call: tuple[str, ...]) -> drnn.Tree:
        usual = {name: values for name, values in seen[call].items() if 3 * len(values) >= uses[call]}
        arguments = (drnn.Tree.node(name, *Counter(values).most_common(1)[0][0]) for name, values in usual.items())
        return drnn.Tree.node(call[0], drnn.Tree.node(call[1], *arguments))

    def predict(sentences: Sequence[list[str]]) -> list[drnn.Tree]:
        found = zip(*(side(sentences) for side in sides), strict=True)
        return [drnn.Tree.node(corpus.train[0][1].labels[0], *map(branch, pair)) for pair in found]

    return predict


def _scorer(corpus: Corpus) -> Callable[[Predict, Path], Mapping[str, float]]:
    def score(predict: Predict, folder: Path) -> dict[str, float]:
        sentences, gold = zip(*corpus.test, strict=True)
        predicted = predict(sentences)
        save_trees(folder / "test.jsonl", predicted, sentences)
        save_trees(folder / "gold.jsonl", gold, sentences)
        scores: dict[str, float] = {}
        for subset, places in corpus.subsets.items():
            found = score_recipes([gold[place] for place in places], [predicted[place] for place in places])
            scores |= {f"{subset}: {name}": value for name, value in (found | {"recipes": len(places)}).items()}
        return scores

    return score


def report(sets: Sequence[str], results: Results) -> str:
    """Table 1 for each set and subset, and a plot of the first subset."""
    parts = [
        "# Sentences to programs",
        "`channel` is both channels right, and `+function` both functions too. Productions F1 is the mean over "
        "recipes. The DRNNs are the paper's preset; the sequence decoder has our default's attention and recipe.",
    ]
    for name in filter(results.systems, sets):
        systems = [system for system in TITLES if system in results.systems(name)]
        scores = next(record.scores or {} for record in results.records if record.set == name)
        subsets = [key.removesuffix(": recipes") for key in scores if key.endswith(": recipes")]
        parts.append(SETS[name])
        for subset in subsets:
            columns = {key: title for key, title in (COLUMNS | DEEPER).items() if f"{subset}: {key}" in scores}
            rows = [[f"published: {system}", *own[subset]] for system, own in PUBLISHED.items() if subset in own]
            for system in systems:
                cells = [results.cell(name, system, f"{subset}: {key}") for key in columns]
                cost = [results.cell(name, system, "minutes"), results.seeds(name, system)] if system in MODELS else []
                rows.append([TITLES[system], *cells, *cost])
            title = f"{subset} ({scores[f'{subset}: recipes']:,})"
            parts.append(table([title, *columns.values(), "training, min", "seeds"], rows))
        shown = [key for key in (*COLUMNS, "argument f1") if f"{subsets[0]}: {key}" in scores]
        with results.plot(name, size=(8, 3.6)) as ((axes,),):
            means = {
                TITLES[system]: [fmean(results.values(name, system, f"{subsets[0]}: {key}")) for key in shown]
                for system in systems
            }
            grouped_bars(axes, [(COLUMNS | DEEPER)[key] for key in shown], means)
            axes.set(title=f"{name}: {subsets[0]}", ylim=(0, 100))
            axes.figure.legend(loc="outside right center", frameon=False)
        parts.append(f"![{subsets[0]}]({name}.png)")
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main, "ifttt")
