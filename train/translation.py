"""French sentences to English dependency trees: section 4.3, table 2 and figure 6 of the DRNN paper."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from typing import Any, Literal

import sacrebleu

import drnn_jax as drnn
from train import baselines
from train.fetch import locate
from train.paraphrases import Paraphrase, read_paraphrases
from train.results import Results, spread, table
from train.runs import Run, carry_out, fingerprint, given, launch, per_second, save_trees

System = Literal["drnn", "sequence", "drnn-large", "sequence-large", "drnn-plain", "sequence-plain"]
Pairs = Sequence[tuple[list[str], drnn.Tree]]
Searches = dict[str, list[dict[str, Any]]]  # For each search, the settings among which dev data chooses.

SET = "mt-fr-en"
RARE = "<rare>"
# Table 4: the decoder, its width and its layers.
MODELS: dict[str, dict[str, Any]] = {
    "drnn": {"topology": "left-right", "cell": "gru", "state_size": 150},
    "sequence": {"topology": "sequence", "cell": "lstm", "state_size": 150},
    "drnn-large": {"topology": "left-right", "cell": "gru", "state_size": 300},
    "sequence-large": {"topology": "sequence", "cell": "lstm", "state_size": 300, "layers": 3},
}
MODELS |= {f"{name}-plain": MODELS[name] | {"anchors": False, "bit_context": False} for name in ("drnn", "sequence")}
TITLES = {"drnn": "DRNN (small)", "sequence": "Seq2Seq (small)"}
TITLES |= {"drnn-large": "DRNN (large)", "sequence-large": "Seq2Seq (large)"}
TITLES |= {"drnn-plain": "DRNN (small), no anchors or bit context", "sequence-plain": "Seq2Seq (small), no anchors"}
BASELINES = {"source": "the French itself", "nearest": "nearest training sentence", "gloss": "word for word, IBM 1"}
# The limits of table 2.
DEPTHS = (1, 2, 3)
LENGTHS = (1, 4, 8)


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    systems: tuple[System, ...] = ("drnn", "sequence"),
    preset: Literal["default", "paper"] = "default",
    seeds: int = 1,
    epochs: int = 4,
    vocabulary: int = 3000,
    pairs: int | None = None,
    samples: int = 10,
    temperatures: tuple[float, ...] = (0.25, 0.5),
    rewards: tuple[float, ...] = (0.0, 0.25, 0.5),
) -> None:
    """Train a tree decoder and a sequence decoder to translate, and compare them. A second call resumes the first.

    Args:
        data: The folder that holds mt-fr-en/. docs/data.md says how to make it.
        out: Where the runs and the results go.
        quick: One brief run of the first system on a part of the data, to see that all works.
        systems: The models of table 4. The plain ones are the small ones without anchors and bit context.
        preset: For both decoders: our attention, copying and recipe, or the paper's equations alone.
        seeds: Runs of each model.
        epochs: Passes over the training data.
        vocabulary: How many English words the models can write. BLEU is always against the true references.
        pairs: Train on only so many pairs.
        samples: The k of the DRNN's best-of-k search.
        temperatures: For that search. The one with the best BLEU on dev data is used.
        rewards: The beam's length rewards, among which each model chooses in the same way.
    """
    drnn.tune_process()
    if min(samples, vocabulary, len(temperatures), len(rewards), 1 if pairs is None else pairs) < 1:
        raise drnn.InputError("--samples, --vocabulary and --pairs must be at least 1, and no list empty.")
    if quick:
        systems = systems[:1]
        seeds = 1
        epochs = 1
        vocabulary = 500
        pairs = 3000
        temperatures = temperatures[:1]
    train = _read(data, "train", pairs)
    dev = _read(data, "dev", None)
    test = _read(data, "test", 50 if quick else None)
    paraphrases = read_paraphrases()
    common = Counter(word for _, tree in train for word in tree.labels).most_common(vocabulary)
    cap = partial(capped, {word for word, _ in common}, preset == "default")
    learnable = [(words, cap(words, tree)) for words, tree in train]
    paraphrases = [p._replace(target=cap(p.source, p.target), changed=cap(p.source, p.changed)) for p in paraphrases]

    settings: dict[str, Any] = {"data": fingerprint(train, dev, test)}
    plan = [
        Run(SET, name, 0, settings, partial(_baseline, name, train), partial(_score_baseline, test))
        for name in BASELINES
    ]
    settings = settings | {"vocabulary": vocabulary, "paraphrases": fingerprint(paraphrases)}
    for system in systems:
        options = MODELS[system] | given(preset=preset, epochs=epochs, coverage=0.0 if quick else None)
        searches: Searches = {"greedy": [{}]}
        if not quick:
            searches |= {"beam": [{"beam": 5}], "rewarded": [{"beam": 5, "length_reward": r} for r in rewards]}
        if options["topology"] == "left-right":
            searches["best-of-k"] = [{"samples": samples, "temperature": t} for t in temperatures]
        score = partial(_score_model, dev, test, paraphrases, searches)
        for seed in range(seeds):
            fit = partial(drnn.train_parser, learnable, format="conllu", seed=seed, **options)
            plan.append(Run(SET, system, seed, settings | options | {"searches": searches}, fit, score))
    carry_out(plan, out, quick, partial(report, samples))


def _read(data: Path | None, split: str, most: int | None) -> Pairs:
    """A split in lower case."""
    french, english = (locate(data, f"{SET}/{split}.{kind}") for kind in ("fr.txt", "en.conllu"))
    found = ((record.sentence or (), record.tree) for record in islice(drnn.read_trees(english, source=french), most))
    return [
        ([word.lower() for word in words], drnn.Tree([w.lower() for w in tree.labels], tree.parents, tree.positions))
        for words, tree in found
        if tree
    ]


def capped(common: Collection[str], copies: bool, source: Sequence[str], tree: drnn.Tree) -> drnn.Tree:
    """The tree with one label for all rare words, but for leaves that the model can copy from the source."""
    labels = [
        word if word in common or (copies and word in source and node not in tree.parents) else RARE
        for node, word in enumerate(tree.labels)
    ]
    return drnn.Tree(labels, tree.parents, tree.positions)


def down_to(tree: drnn.Tree, levels: int) -> list[str]:
    """The words of a dependency tree's top levels, in order."""
    nodes = sorted(zip(tree.positions or (), tree.labels, tree.depths(), strict=True))
    return [word for _, word, depth in nodes if depth < levels]


def _baseline(name: str, train: Pairs, folder: Path) -> Callable[[list[list[str]]], Sequence[Sequence[str]]]:
    if name == "nearest":
        return partial(baselines.nearest, [(words, tuple(tree.words())) for words, tree in train])
    gloss = baselines.glossary([words for words, _ in train], [t.words() for _, t in train]) if name == "gloss" else {}
    return lambda sentences: [[gloss.get(word, word) for word in words] for words in sentences]


def _bleu(found: Sequence[Sequence[str]], pairs: Pairs) -> float:
    references = [" ".join(tree.words()) for _, tree in pairs]
    return sacrebleu.corpus_bleu(list(map(" ".join, found)), [references], tokenize="none", force=True).score


def _score_baseline(test: Pairs, translate: Callable[..., Any], folder: Path) -> dict[str, float]:
    found = translate([words for words, _ in test])
    (folder / "test.txt").write_text("".join(" ".join(words) + "\n" for words in found), "utf-8")
    return {"greedy": _bleu(found, test)}


def _score_model(
    dev: Pairs,
    test: Pairs,
    paraphrases: Sequence[Paraphrase],
    searches: Searches,
    parser: drnn.Parser,
    folder: Path,
) -> dict[str, Any]:
    import jax  # not before `tune_process`

    def translate(pairs: Pairs, search: dict[str, Any]) -> tuple[list[drnn.Tree | None], float]:
        trees = parser.predict([words for words, _ in pairs], **search)
        return trees, _bleu([tree.words() if tree else [] for tree in trees], pairs)

    scores: dict[str, Any] = {"parameters": sum(leaf.size for leaf in jax.tree.leaves(parser.params)) / 1e6}
    found = {}
    sentences = [words for words, _ in test]
    for name, settings in searches.items():
        search = max(settings, key=lambda search: translate(dev, search)[1]) if len(settings) > 1 else settings[0]
        scores |= {option: search[option] for option in ("temperature", "length_reward") if option in search}
        found[name], scores[name] = translate(test, search)
        save_trees(folder / f"{name}.conllu", found[name], sentences)
        if name in ("greedy", "beam"):
            scores[f"{name}/s"] = per_second(partial(parser.predict, sentences, **search))

    # A node depends on nothing deeper or later, so a greedy search under a limit gives just this part of the whole.
    def limited(tree: drnn.Tree) -> dict[str, list[str]]:
        by_depth = {f"d = {depth}": down_to(tree, depth) for depth in DEPTHS}
        return by_depth if "best-of-k" in searches else {f"l = {length}": tree.words()[:length] for length in LENGTHS}

    shown = [
        (*pair, tree) for pair, tree in zip(test, found["greedy"], strict=True) if tree and 9 <= len(pair[0]) <= 13
    ]
    scores["examples"] = [
        {name: " ".join(words) for name, words in rows.items()}
        for rows in (
            {"source": words, "reference": gold.words(), **limited(tree), "whole": tree.words()}
            for words, gold, tree in shown[:3]
        )
    ]
    both = parser.likelihood([(row.source, tree) for row in paraphrases for tree in (row.target, row.changed)])
    totals = [sum(node.of_label + node.of_topology for node in nodes) for nodes in both]
    scores["paraphrases"] = [
        {"kind": row.kind, "target": target, "paraphrase": changed, "change": 100 * abs(changed / target - 1)}
        for row, target, changed in zip(paraphrases, totals[::2], totals[1::2], strict=True)
    ]
    return scores


def report(samples: int, results: Results) -> str:
    """BLEU, table 2 and figure 6."""
    models = [system for system in MODELS if system in results.systems(SET)]
    columns = {"greedy": "greedy", "best-of-k": f"best of {samples}", "beam": "beam 5"}
    columns["rewarded"] = "beam 5, length reward"
    details = {"length_reward": 2, "temperature": 2, "greedy/s": 0, "beam/s": 0, "parameters": 2, "minutes": 1}
    titles = [
        "reward",
        "temperature",
        "sentences/s, greedy",
        "beam 5",
        "parameters, millions",
        "training, min",
    ]
    rows: list[list[object]] = [[title, results.cell(SET, name, "greedy")] for name, title in BASELINES.items()]
    for system in models:
        bleu = [results.cell(SET, system, search) for search in columns]
        others = [results.cell(SET, system, *score) for score in details.items()]
        rows.append([TITLES[system], *bleu, *others, results.seeds(SET, system)])
    parts = [
        "# Translation to dependency trees",
        "BLEU on lower-cased Europarl, a stand-in for the paper's WMT14 subset, with model-labelled trees. The paper "
        "publishes no BLEU. It decodes the DRNN by best-of-k, and the sequence model with a beam.",
        table(["", *columns.values(), *titles, "seeds"], rows),
    ]
    if not models:
        return "\n\n".join(parts)

    parts.append("## Table 2: translations limited in depth (d) and in length (l)")
    for own in zip(*(results.values(SET, system, "examples")[0] for system in models), strict=True):
        rows = [["reference", own[0]["reference"]]]
        for system, example in zip(models, own, strict=True):
            rows += [[f"{TITLES[system]}, {limit}", text] for limit, text in list(example.items())[2:]]
        parts.append(table(["source", own[0]["source"]], rows))

    seeds = {system: results.values(SET, system, "paraphrases") for system in models}
    kinds = list(dict.fromkeys(row["kind"] for row in seeds[models[0]][0]))

    def summary(system: str, of: Callable[[Any], float], kinds: Sequence[str], measure: str = "change") -> str:
        return spread([of([row[measure] for row in own if row["kind"] in kinds]) for own in seeds[system]])

    rows = [
        [
            TITLES[system],
            *(summary(system, of, kinds) for of in (fmean, median)),
            *(summary(system, fmean, [kind]) for kind in kinds),
            *(summary(system, fmean, kinds, measure) for measure in ("target", "paraphrase")),
        ]
        for system in models
    ]
    with results.plot("paraphrases", size=(6.5, 1.2 + 0.6 * len(models))) as ((axes,),):
        changes = [[row["change"] for own in seeds[system] for row in own] for system in models]
        axes.boxplot(changes, orientation="horizontal", showmeans=True, widths=0.5)
        axes.set_yticks(range(1, len(models) + 1), [TITLES[system] for system in models])
        axes.set(xlabel="relative change of the log-likelihood (%)", xlim=(0, None))
    parts += [
        "## Figure 6: change of likelihood under paraphrase",
        f"The relative change of the log-likelihood, in percent, over {len(seeds[models[0]][0])} model-written "
        "paraphrases with model-labelled trees. The paper finds it lower for the DRNN, and gives no numbers. The "
        "change is relative, so a model that gives the first translation a lower likelihood tends to change less.",
        table(["", "mean", "median", *kinds, "mean log-likelihood", "of the paraphrase"], rows),
        "![Figure 6](paraphrases.png)",
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main, "translation")
