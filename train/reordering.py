"""Pre-reordering German into English order: the table of monolingual BLEU in Miceli Barone & Attardi's 2015 slides."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

import drnn_jax as drnn
from train.fetch import locate, read_lines
from train.results import Results, grouped_bars, spread, table
from train.runs import Run, carry_out, fingerprint, given, launch, per_second

System = Literal["gru", "base", "lexical", "fragment", "context", "text", "eflomal"]
Test = Literal["pud", "news", "eflomal"]
Pairs = list[tuple[drnn.Parse, list[int]]]

SET = "reorder-de-en"
SOURCE = "source order"
BEAM = 4
# Each system's name in the table, and its monolingual BLEU in the slides.
SYSTEMS = {
    SOURCE: ("source order", 62.10),
    "base": ("Base RNN-RM", 64.03),
    "lexical": ("Base RNN-RM, lexicalised", 63.99),
    "fragment": ("Fragment RNN-RM", 64.43),
    "gru": ("GRU-RM", 64.78),
    "context": ("context model (ours)", None),
    "text": ("context model, from text alone", None),
    "eflomal": ("context model, trained on eflomal's links", None),
}
# The options of the systems that are not simply a model's name.
VARIANTS: dict[str, dict[str, Any]] = {
    "lexical": {"model": "base", "lexical": True},
    "text": {"format": "text"},
    "eflomal": {},
}
# Each test's name in the table, its parses and its alignments.
TESTS = {
    "europarl": ("Europarl, GIZA++", f"{SET}/test.de.conllu", f"{SET}/test.giza.align"),
    "pud": ("PUD, SimAlign", "pud/de.spacy.conllu", "pud/de-en.simalign.align"),
    "news": ("newstest2013, eflomal", f"{SET}/news2013.de.conllu", f"{SET}/news2013.eflomal.align"),
    "eflomal": ("Europarl, eflomal", f"{SET}/test.de.conllu", f"{SET}/test.eflomal.align"),
}
MEASURES = {"bleu": 2, "tau": 4, "frs": 4}  # with their digits


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    systems: tuple[System, ...] = get_args(System),
    tests: tuple[Test, ...] = get_args(Test),
    seeds: int = 1,
    epochs: int | None = None,
    state_size: int | None = None,
) -> None:
    """Train the reordering models on Europarl, and score them there and out of domain. A second call resumes.

    The first seed of each model also writes the reordered corpus, in its folder's corpus/.

    Args:
        data: The folder that holds reorder-de-en/ and pud/. docs/data.md says how to make them.
        out: Where the runs and the results go.
        quick: One brief run of the first system on a part of the data, to see that all works.
        systems: The models. `lexical` is `base` with word forms. `text` is `context` without the parses, and
            `eflomal` is `context` trained on another aligner's links.
        tests: What to score on besides Europarl's test split: two other domains, and another aligner.
        seeds: Runs of each model.
        epochs: Passes over the training data, in place of each model's own number.
        state_size: The width of the recurrent state, in place of each model's own.
    """
    drnn.tune_process()
    files = {name: [locate(data, file) for file in TESTS[name][1:]] for name in ("europarl", *tests)}
    most = 3000 if quick else None
    corpus = {split: read_german(data, split, most) for split in ("train", "dev", "test")}
    train, dev = (
        [(parse, drnn.reference_order(len(parse), links)) for parse, links, _ in corpus[split]]
        for split in ("train", "dev")
    )
    held_out = {name: drnn.read_references(parses, links) for name, (parses, links) in files.items()}
    options = given(epochs=epochs, state_size=state_size)
    if quick:
        systems = systems[:1]
        seeds = 1
        dev = []
        options = {"epochs": 3, **options}
        # Sentences of about one length share one compiled search.
        held_out = {name: [pair for pair in pairs if 16 < len(pair[0]) <= 32][:100] for name, pairs in held_out.items()}
        corpus = {split: [row for row in rows if 16 < len(row[0]) <= 32][:100] for split, rows in corpus.items()}

    def fit(system: str, seed: int, folder: Path) -> drnn.Reorderer:
        pairs, held = (
            (_read_eflomal(data, "train", most), _read_eflomal(data, "dev", most))
            if system == "eflomal"
            else (train, dev)
        )
        model = VARIANTS.get(system, {"model": system})
        return drnn.train_reorderer(pairs, dev=held, folder=folder, seed=seed, **model, **options)

    settings = {"data": fingerprint(train, dev, held_out), "beam": BEAM}
    plan = [Run(SET, SOURCE, 0, settings, lambda folder: None, partial(_score, held_out, {}))]
    for seed in range(seeds):
        score = partial(_score, held_out, {} if seed else corpus)
        plan += [Run(SET, system, seed, settings | options, partial(fit, system, seed), score) for system in systems]
    carry_out(plan, out, quick, partial(report, list(held_out)))


def read_german(data: Path | None, split: str, most: int | None) -> list[tuple[drnn.Parse, Any, str]]:
    """Each German parse with its links and its English sentence."""
    parses, links, english = (locate(data, f"{SET}/{split}.{kind}") for kind in ("de.conllu", "giza.align", "en.txt"))
    aligned = list(islice(drnn.read_aligned(parses, links), most))
    lines = read_lines(english)[:most]
    if len(lines) != len(aligned):
        raise drnn.InputError(f"there are {len(lines)} lines for {len(aligned)} parses. Give one for each.", english)
    return [(*pair, line) for pair, line in zip(aligned, lines, strict=True)]


def _read_eflomal(data: Path | None, split: str, most: int | None) -> Pairs:
    parses, links = (locate(data, f"{SET}/{split}.{kind}") for kind in ("de.conllu", "eflomal.align"))
    return drnn.read_references(parses, links)[:most]


def _score(
    tests: Mapping[str, Pairs], corpus: Mapping[str, Sequence[Any]], model: drnn.Reorderer | None, folder: Path
) -> dict[str, float]:
    def reorder(parses: Iterable[drnn.Parse]) -> list[list[int]]:
        return list(model.reorder(parses, BEAM)) if model else [list(range(len(parse))) for parse in parses]

    scores: dict[str, float] = {}
    for name, pairs in tests.items():
        parses, references = zip(*pairs, strict=True)
        orders = reorder(parses)
        lines = (drnn.format_reordered(*pair, "permutation") for pair in zip(parses, orders, strict=True))
        (folder / f"{name}.orders").write_text("".join(lines), "utf-8")
        found = drnn.score_orders([parse.forms for parse in parses], orders, references)
        scores |= {f"{name} {measure}": found[measure] for measure in MEASURES}
    if model:
        scores["sentences/s"] = per_second(lambda: reorder(parse for parse, _ in tests["europarl"]))
    for split, rows in corpus.items():
        write_corpus(folder / "corpus", split, rows, reorder(parse for parse, *_ in rows))
    return scores


def write_corpus(folder: Path, split: str, rows: Sequence[Any], orders: Sequence[Sequence[int]]) -> None:
    """The three line-aligned files that a phrase-based system trains on, with the German in its new order."""
    folder.mkdir(exist_ok=True)

    lines = [
        (drnn.format_reordered(parse, order), drnn.format_reordered(parse, order, "alignment", links), f"{english}\n")
        for (parse, links, english), order in zip(rows, orders, strict=True)
    ]
    for column, suffix in enumerate(("de", "align", "en")):
        (folder / f"{split}.{suffix}").write_text("".join(line[column] for line in lines), "utf-8")


def report(tests: Sequence[str], results: Results) -> str:
    """The slides' table beside ours, the other tests, and a plot of the gains."""
    systems = [system for system in SYSTEMS if system in results.systems(SET)]

    def gains(system: str, test: str) -> list[float]:
        (source,) = results.values(SET, SOURCE, f"{test} bleu")
        return [bleu - source for bleu in results.values(SET, system, f"{test} bleu") if system != SOURCE]

    def ours(system: str, test: str) -> list[str]:
        bleu, *others = (results.cell(SET, system, f"{test} {name}", digits) for name, digits in MEASURES.items())
        return [bleu, spread(gains(system, test), 2), *others]

    def published(system: str) -> list[str]:
        bleu = SYSTEMS[system][1]
        source = SYSTEMS[SOURCE][1]
        return [f"{bleu:.2f}", f"{bleu - source:.2f}" * (system != SOURCE)] if bleu and source else ["", ""]

    def cost(system: str) -> list[object]:
        times = results.cell(SET, system, "minutes"), results.cell(SET, system, "sentences/s", 0)
        return [*times, results.seeds(SET, system)] if system != SOURCE else []

    with results.plot("gains", size=(8, 3.6)) as ((axes,),):
        means = {SYSTEMS[system][0]: [fmean(gains(system, test)) for test in tests] for system in systems[1:]}
        grouped_bars(axes, [TESTS[test][0] for test in tests], means)
        if means:
            axes.legend(frameon=False, fontsize="small")
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(ylabel="monolingual BLEU over the source order")

    measures = ["BLEU", "gain", "tau", "FRS"]
    parts = [
        "# Pre-reordering",
        f"Monolingual BLEU against the reference order on Europarl's test split, with beam {BEAM}. The slides' "
        "figures are from their own, larger corpus, so compare the gains. Parses and alignments are model-labelled. "
        "Times are by the clock, and training includes compiling.",
        table(
            ["order", "published BLEU", "published gain", *measures, "training, min", "sentences/s", "seeds"],
            ([SYSTEMS[system][0], *published(system), *ours(system, "europarl"), *cost(system)] for system in systems),
        ),
    ]
    for test in tests[1:]:
        rows = ([SYSTEMS[system][0], *ours(system, test)] for system in systems)
        parts += [f"## {TESTS[test][0]}", table(["order", *measures], rows)]
    parts += [
        "A model learns its aligner's idea of the right order. That is GIZA++'s, unless a row names eflomal.",
        "![Gains in BLEU](gains.png)",
        "`python -m train.preordered_translation` measures translation BLEU. To train a translation system of your "
        "own, take the files in corpus/, in the folder of a model's first seed.",
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main, "reordering")
