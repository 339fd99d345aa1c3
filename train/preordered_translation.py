"""Does pre-reordering help a phrase-based system? This aligns, reorders, trains, tunes and translates to find out."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

import numpy as np
import sacrebleu

import drnn_jax as drnn
from train.bleu_tuning import paired_interval, statistics
from train.fetch import locate
from train.preordered_systems import ORIGINAL, Corpus, Decoding, Pipeline, System
from train.reordering import read_german
from train.results import Results, table
from train.runs import Run, carry_out, fingerprint, given, launch

Set = Literal["en-ja", "de-en"]
SearchName = Literal["monotone", "jumps", "n-best"]

SPLITS = "train", "dev", "test"
TITLES = {"en-ja": "English to Japanese, from text alone", "de-en": "German to English, with parses and GIZA++'s links"}
MODELS = {"en-ja": ("context",), "de-en": ("gru", "context")}
ORDERS = {ORIGINAL: "original", "gru": "GRU-RM", "context": "context model"}
# A search with jumps is much slower on the long German sentences, so there the jumps are shorter, and fewer sentences
# are used for tuning.
JUMPS = {"en-ja": 10, "de-en": 6}
TUNING_SENTENCES = {"en-ja": 500, "de-en": 200}


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    sets: tuple[Set, ...] = get_args(Set),
    searches: tuple[SearchName, ...] = get_args(SearchName),
    seeds: int = 1,
    rounds: int = 5,
    orders: int = 8,
    epochs: int | None = None,
) -> None:
    """Translate with and without pre-reordering, under the same tuning. A second call resumes the first.

    Args:
        data: The folder that holds parallel-en-ja/ and reorder-de-en/. Without it the first is downloaded.
        out: Where the runs and the results go.
        quick: Brief runs on a part of the first set, to see that all works.
        sets: The language pairs.
        searches: Decode in the source's order, with jumps, or in each of the reordering model's best orders.
        seeds: Runs of each system. They differ in the aligner's and the reordering model's random choices.
        rounds: How often each system translates the dev data to tune its weights.
        orders: How many orders the `n-best` search translates.
        epochs: The reordering models' passes over the training data, in place of their own number.
    """
    drnn.tune_process()
    if min(rounds, orders) < 1:
        raise drnn.InputError("--rounds and --orders must be at least 1.")
    if quick:
        sets = sets[:1]
        seeds = 1
        rounds = 2
        epochs = epochs or 1
    options = given(epochs=epochs)
    corpora = {name: read_corpus(data, name, {"train": 2000, "dev": 20, "test": 20} if quick else {}) for name in sets}
    fingerprints = {name: fingerprint(corpus) for name, corpus in corpora.items()}

    @lru_cache(maxsize=1)  # The runs of one set and seed follow each other.
    def pipeline(name: Set, seed: int) -> Pipeline:
        folder = out / "reorderers" / f"{name}-{fingerprint(fingerprints[name], options)}" / f"seed-{seed}"
        return Pipeline(corpora[name], seed, folder, options)

    def build(name: Set, seed: int, model: str, search: Decoding, folder: Path) -> System:
        return System(pipeline(name, seed), model, search, rounds, TUNING_SENTENCES[name])

    plan = []
    for name, corpus in corpora.items():
        known = {"monotone": Decoding(), "jumps": Decoding(jump=JUMPS[name]), "n-best": Decoding(orders=orders)}
        systems = [(model, search) for model in (ORIGINAL, *MODELS[name]) for search in searches]
        for model, search in (system for system in systems if system != (ORIGINAL, "n-best")):
            settings = {"data": fingerprints[name], "rounds": rounds, **vars(known[search]), **options}
            # Where the links are given, nothing in the original order's systems is random.
            for seed in range(1 if model == ORIGINAL and corpus.links else seeds):
                fit = partial(build, name, seed, model, known[search])
                plan.append(Run(name, f"{model} {search}", seed, settings, fit, _score))
    carry_out(plan, out, quick, partial(report, sets))


def read_corpus(data: Path | None, name: str, most: Mapping[str, int]) -> Corpus:
    """Read a language pair, with at most so many sentences of some splits. The target side is put in lower case."""
    sources = {}
    targets = {}
    links = {}
    for split in SPLITS:
        if name == "en-ja":
            pairs = drnn.read_parallel(*(locate(data, f"parallel-en-ja/{split}.{side}") for side in ("en", "ja")))
            sources[split] = [drnn.Parse.of_words(source) for source, _ in pairs[: most.get(split)]]
            targets[split] = [[word.lower() for word in target] for _, target in pairs[: most.get(split)]]
        else:
            rows = read_german(data, split, most.get(split))
            sources[split] = [parse for parse, *_ in rows]
            links[split] = [own for _, own, _ in rows]
            targets[split] = [english.lower().split() for *_, english in rows]
    return Corpus(sources, targets, links or None)


def _score(system: System, folder: Path) -> dict[str, Any]:
    scores: dict[str, Any] = {"weights": system.weights}
    for split in SPLITS[1:]:
        found, seconds = system.translate(split)
        references = system.pipeline.corpus.targets[split]
        (folder / f"{split}.txt").write_text("".join(" ".join(words) + "\n" for words in found), "utf-8")
        lines, reference_lines = (list(map(" ".join, side)) for side in (found, references))
        bleu = sacrebleu.corpus_bleu(lines, [reference_lines], tokenize="none", force=True)
        scores[split] = bleu.score
    # The remaining scores are those of the test split.
    scores |= {"length": bleu.ratio, "milliseconds": 1000 * seconds / len(found)}
    scores["statistics"] = list(map(statistics, found, references))
    parses, orders = zip(*system.pipeline.references("test"), strict=True)
    best = [found.order for (found,) in system.pipeline.orders(system.model, "test")]
    monolingual = drnn.score_orders([parse.forms for parse in parses], best, orders)["bleu"]
    return scores | {"mean": fmean([scores["dev"], scores["test"]]), "monolingual": monolingual}


def report(sets: Sequence[str], results: Results) -> str:
    """For each language pair: every system's scores, and its gain over each system with the original order."""
    parts = [
        "# Translation with pre-reordering",
        "BLEU is sacrebleu's, on lower-cased tokens. The weights are tuned on dev data. The time is by the clock, "
        "for reordering and decoding one test sentence. A gain is on the test split, with the 95% interval of a paired "
        "bootstrap over its sentences, and the seeds are pooled.",
    ]
    measures = {"dev": 1, "test": 1, "mean": 1, "length": 2, "monolingual": 1, "milliseconds": 0}
    header = ["order", "search", "dev BLEU", "test BLEU", "mean", "length ratio", "monolingual BLEU", "ms a sentence"]
    for name in sets:
        baselines = [system for system in results.systems(name) if system.startswith(ORIGINAL)]
        rows = []
        for system in results.systems(name):
            model, search = system.split()
            cells = [results.cell(name, system, score, digits) for score, digits in measures.items()]
            gains = [_gain(results, name, system, baseline) for baseline in baselines]
            rows.append([ORDERS[model], search, *cells, *gains, results.seeds(name, system)])
        parts += [f"## {TITLES[name]}", table([*header, *(f"gain over {one}" for one in baselines), "seeds"], rows)]
    return "\n\n".join(parts)


def _gain(results: Results, name: str, system: str, baseline: str) -> str:
    ours, theirs = (np.mean(results.values(name, one, "statistics"), axis=0) for one in (system, baseline))
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*paired_interval(ours, theirs)) if system != baseline else ""


if __name__ == "__main__":
    launch(main, "preordered_translation")
