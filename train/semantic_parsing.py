"""Exact match on GeoQuery, ATIS and Jobs: the paper's preset, our default, an ensemble, and each addition left out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

import drnn_jax as drnn
from train.baselines import nearest
from train.fetch import locate
from train.results import Results, spread, table
from train.runs import MODEL, Run, carry_out, encoder_name, fingerprint, given, launch, per_second, save_trees

Set = Literal["geoquery", "jobs", "atis"]
System = Literal["default", "paper", "ensemble", "ablations", "sequence", "anchors"]
Pairs = Sequence[tuple[list[str], drnn.Tree]]

UNORDERED = ("and", "or")
# Each set's name, its files for training, dev and test, and their format.
SETS: dict[str, tuple[str, str, str | None, str, Any]] = {
    "geoquery": ("GeoQuery", "train.txt", None, "test.txt", "brackets"),
    "atis": ("ATIS", "train.txt", "dev.txt", "test.txt", "brackets"),
    "jobs": ("Jobs", "train.txt", None, "jobs.test", "prolog"),
}
PUBLISHED = {
    "Seq2Tree (Dong & Lapata 2016), as SpatialNLI's README quotes it": {"geoquery": 87.1},
    "TranX (Yin & Neubig 2018), from its README": {"geoquery": 88.6, "atis": 87.7, "jobs": 90.0},
}
MODELS: dict[str, dict[str, Any]] = {"default": {}, "paper": {"preset": "paper"}, "sequence": {"topology": "sequence"}}
MODELS["anchors"] = {"anchors": True, "bit_context": True}
ABLATIONS: dict[str, dict[str, Any]] = {
    "no attention": {"attention": False},  # and so neither copying nor the lexicon
    "no copying": {"copy": False},
    "no lexicon": {"lexicon": False},
    "no parent context": {"parent_context": False},
    "bits before the label": {"label_first": False},
    "one-way encoder": {"bidirectional": False},
    "no dropout": {"dropout": 0.0, "word_dropout": 0.0},
    "no label smoothing": {"smoothing": 0.0},
    "no weight averaging": {"average": False},
    "constant learning rate": {"warmup": 0, "decay": 0.0},
    "unsorted conjuncts": {"unordered": ()},
}
GREEDY: dict[str, dict[str, Any]] = {"greedy": {}}
BEAM = GREEDY | {"beam 5": {"beam": 5}}
SEARCHES = {"default": BEAM | {"beam 5 without coverage": {"beam": 5, "rerank": False}}}


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    sets: tuple[Set, ...] = get_args(Set),
    systems: tuple[System, ...] = ("default", "paper", "anchors", "ensemble", "ablations"),
    seeds: int = 3,
    ablation_sets: tuple[Set, ...] = ("geoquery",),
    ablation_seeds: int = 1,
    members: int = 3,
    encoder: str | None = None,
    freeze_encoder: bool = False,
    epochs: int | None = None,
) -> None:
    """Train semantic parsers, and score them on the test splits. A second call resumes the first.

    Args:
        data: The folder that holds geoquery/, atis/ and jobs/. Without it they are downloaded.
        out: Where the runs and the results go.
        quick: One brief run of the default model on the first set, to see that all works.
        sets: The data sets.
        systems: The models. `ablations` is the default without each addition in turn, decoded greedily. `anchors`
            is the default with anchors and bit context.
        seeds: Runs of each model on each set.
        ablation_sets: Those of the sets on which the ablations run.
        ablation_seeds: Runs of each ablation.
        members: How many of the default's runs make one ensemble.
        encoder: Also train the default with this pretrained encoder.
        freeze_encoder: Do not fine-tune it.
        epochs: Passes over the training data, in place of the number that suits each set.
    """
    drnn.tune_process()
    if members < 2:
        raise drnn.InputError(f"--members is {members}. An ensemble needs at least 2.")
    if freeze_encoder and not encoder:
        raise drnn.InputError("--freeze-encoder needs an --encoder.")
    if quick:
        sets = sets[:1]
        systems = ("default",)
        seeds = 1
        epochs = epochs or 8
    models = dict(MODELS)
    repeats: dict[str, int] = {system: seeds for system in models if system in systems}
    if encoder:
        system = encoder_name(encoder, freeze_encoder)
        models[system] = {"encoder": encoder, "freeze_encoder": freeze_encoder}
        repeats[system] = seeds
    if "ensemble" in systems:
        repeats = {"default": 0} | repeats | {"default": max(seeds, members)}

    plan = []
    for name in sets:
        _, *files, format = SETS[name]
        train, dev, test = (drnn.read_pairs(locate(data, f"{name}/{file}"), format) if file else [] for file in files)
        settings = {"data": fingerprint(train, dev, test)}
        plan.append(Run(name, "nearest", 0, settings, lambda folder: None, partial(_score_nearest, train, test)))
        ablations = dict.fromkeys(ABLATIONS, ablation_seeds) if "ablations" in systems and name in ablation_sets else {}
        for system, count in (repeats | ablations).items():
            options = {"unordered": UNORDERED, **(models | ABLATIONS)[system], **given(epochs=epochs)}
            score = partial(_score, test, GREEDY if quick or system in ABLATIONS else SEARCHES.get(system, BEAM))
            for seed in range(count):
                fit = partial(drnn.train_parser, train, dev=dev, format=format, seed=seed, **options)
                plan.append(Run(name, system, seed, settings | options, fit, score))
        # An ensemble goes under the seed of its last member, and so comes after them all.
        for last in range(members - 1, repeats["default"], members) if "ensemble" in systems else ():
            join = partial(_ensemble, range(last + 1 - members, last + 1))
            own = settings | given(members=members, epochs=epochs)
            plan.append(Run(name, "ensemble", last, own, join, partial(_score, test, BEAM)))
    carry_out(plan, out, quick, partial(report, [name for name in SETS if name in sets], members))


def _ensemble(seeds: Sequence[int], folder: Path) -> drnn.Parser:
    """The default model's finished runs as one model. Unlike the members of `ensemble=`, they share no batches."""
    import jax  # not before `tune_process`

    parsers = [drnn.load(folder.parents[2] / "default" / f"seed-{seed}" / MODEL) for seed in seeds]
    codec = replace(parsers[0].codec, config=replace(parsers[0].codec.config, ensemble=len(parsers)))
    params = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *(parser.params for parser in parsers))
    return replace(parsers[0], codec=codec, params=params)


def _score(test: Pairs, searches: Mapping[str, Any], parser: drnn.Parser, folder: Path) -> dict[str, float]:
    sentences = [sentence for sentence, _ in test]
    scores = {name: _exact(test, parser.predict(sentences, **how), folder, name) for name, how in searches.items()}
    return scores | {
        f"{name}/s": per_second(partial(parser.predict, sentences, **how)) for name, how in searches.items()
    }


def _score_nearest(train: Pairs, test: Pairs, _: None, folder: Path) -> dict[str, float]:
    found = nearest([(words, tree.sorted(UNORDERED)) for words, tree in train], [words for words, _ in test])
    return {"exact": _exact(test, found, folder, "test")}


def _exact(test: Pairs, predicted: Sequence[drnn.Tree | None], folder: Path, name: str) -> float:
    sentences, gold = zip(*test, strict=True)
    save_trees(folder / f"{name.replace(' ', '-')}.jsonl", predicted, sentences)
    return drnn.score_trees(gold, predicted, UNORDERED)["exact"]


def report(sets: Sequence[str], members: int, results: Results) -> str:
    """The table of exact match, that of the ablations, and a plot of each."""
    names = [SETS[name][0] for name in sets]
    done = results.systems(*sets)
    titles = {"paper": "the paper's preset", "sequence": "sequence decoder", "default": "default"}
    titles |= {"anchors": "with anchors and bit context", "ensemble": f"ensemble of {members}"}
    titles |= {encoder: f"with {encoder}" for encoder in done if encoder not in {"nearest", *titles, *ABLATIONS}}
    models = [system for system in titles if system in done]
    ablations = [s for s in ABLATIONS if s in done]

    def row(title: str, system: str, score: str, digits: int = 1) -> list[object]:
        counts = (results.seeds(name, system) for name in sets)
        seeds = dict.fromkeys(str(count) for count in counts if count)
        return [title, *(results.cell(name, system, score, digits) for name in sets), ", ".join(seeds)]

    rows: list[list[Any]] = [
        [f"published: {system}", *(own.get(name, "") for name in sets)] for system, own in PUBLISHED.items()
    ]
    rows.append(row("nearest training sentence", "nearest", "exact")[:-1])
    for system in models:
        searches = (s for s in SEARCHES["default"] if any(results.values(name, system, s) for name in sets))
        rows += [row(f"{titles[system]}, {search}", system, search) for search in searches]
    times = [row(titles[system], system, "minutes") for system in models if system != "ensemble"]

    with results.plot("exact-match", columns=len(sets), size=(4.6, 1.2 + 0.26 * len(done))) as (panels,):
        for axes, name in zip(panels, sets, strict=True):
            shown = [system for system in (*models, *ablations) if results.seeds(name, system)]
            for place, system in enumerate(shown):
                values = results.values(name, system, "greedy")
                axes.plot(values, [place] * len(values), "o", color="C1" if system in ABLATIONS else "C0", alpha=0.7)
            for value in results.values(name, "nearest", "exact"):
                axes.axvline(value, color="grey", linestyle=":", label="nearest sentence")
            axes.axvline(list(PUBLISHED.values())[-1][name], color="grey", linestyle="--", label="TranX, published")
            axes.set_yticks(range(len(shown)), [titles.get(system, system) for system in shown])
            axes.set(title=SETS[name][0], xlabel="exact match of each seed, greedy", ylim=(len(shown), -1))
        panels[0].legend(fontsize="small")

    def change(name: str, system: str) -> str:
        own, default = (results.values(name, one, "greedy") for one in (system, "default"))
        return spread(own) + (f" ({fmean(own) - fmean(default):+.1f})" if own and default else "")

    parts = [
        "# Semantic parsing",
        "Exact match on the test split, with the children of `and` and `or` in any order: the mean and standard "
        "deviation over seeds. Under two points is noise. The DRNN paper has no figures for these sets. "
        "The default recipe was first developed with the test splits of GeoQuery and ATIS in view.",
        table(["", *names, "seeds"], rows),
        "![Exact match](exact-match.png)",
        "## Minutes to train, with compiling",
        table(["", *names, "seeds"], times),
        "## Test sentences parsed in a second",
        table(
            ["", *names, "seeds"], (row(f"{titles[one]}, {how}", one, f"{how}/s", 0) for one in models for how in BEAM)
        ),
    ]
    if ablations:
        ablated = [name for name in sets if set(ablations) & set(results.systems(name))]
        rows = [["default", *(results.cell(name, "default", "greedy") for name in ablated)]]
        rows += [[system, *(change(name, system) for name in ablated)] for system in ablations]
        parts += [
            "## The default without each addition",
            "Greedy, with the change from the default's mean. Without attention there is no copying or lexicon.",
            table(["", *(SETS[name][0] for name in ablated)], rows),
        ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main, "semantic_parsing")
