"""Five-way sentiment on the Stanford Sentiment Treebank, by a Tree-LSTM that sees only the words and the shape."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
import optax

import drnn_jax as drnn
from train.fetch import locate
from train.results import Results, table
from train.runs import Run, carry_out, encoder_name, fingerprint, given, launch
from train.sentiment_model import CLASSES, PHRASE, Classifier, Treebank, read_treebank

System = Literal["child-sum", "ordered", "pretrained"]
Predict = Callable[[Treebank], list[np.ndarray]]  # gives a sentiment for each node of each tree


class Splits(NamedTuple):
    train: Treebank
    dev: Treebank
    test: Treebank


@dataclass(frozen=True)
class Settings:
    """The model and its training. The defaults were chosen on the dev split."""

    ordered: bool = False
    word_vectors: bool = True  # False reads only the treebank's own `vectors`
    width: int = 64
    dropout: float = 0.5
    word_dropout: float = 0.1
    root_weight: float = 3.0
    epochs: int = 8
    batch: int = 64
    learning_rate: float = 0.02
    weight_decay: float = 0.1


SYSTEMS = {
    "child-sum": Settings(),
    "ordered": Settings(ordered=True),
    "pretrained": Settings(word_vectors=False, width=128, dropout=0.1, word_dropout=0, epochs=4, learning_rate=0.003),
}


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    systems: tuple[System, ...] = get_args(System),
    seeds: int = 3,
    encoder: str = "distilbert/distilbert-base-uncased",
    epochs: int | None = None,
) -> None:
    """Train sentiment classifiers, and score them on the test split. A second call resumes the first.

    Args:
        data: The folder that holds sst/. Without it the treebank is downloaded.
        out: Where the runs and the results go.
        quick: One brief run of the first system, to see that all works.
        systems: The encoders. `child-sum` ignores the order of children, and `ordered` does not. `pretrained` is
            child-sum, on leaves that a frozen transformer gives.
        seeds: Runs of each system.
        encoder: That transformer.
        epochs: Passes over the training data, in place of the number that was chosen on the dev split.
    """
    drnn.tune_process()
    if quick:
        systems = systems[:1]
        seeds = 1
        epochs = epochs or 1
    splits = Splits(*(read_treebank(locate(data, f"sst/{split}.txt")) for split in Splits._fields))
    source = {"data": fingerprint(*((own.trees, own.sentiments) for own in splits))}
    plan = [
        Run("sst", name, 0, source, partial(baseline, splits.train), partial(score, splits))
        for name, baseline in (("commonest class", commonest_class), ("naive Bayes", naive_bayes))
    ]
    for system in systems:
        settings = replace(SYSTEMS[system], **given(epochs=epochs))
        own = splits
        name = str(system)
        if system == "pretrained":
            bert = drnn.load_pretrained(encoder)
            name = encoder_name(encoder, True)
            own = Splits(*(treebank.with_leaf_states(bert) for treebank in splits))
        for seed in range(seeds):
            fit = partial(train_classifier, own, settings, seed)
            plan.append(Run("sst", name, seed, source | asdict(settings), fit, partial(score, own)))
    carry_out(plan, out, quick, report)


def train_classifier(splits: Splits, settings: Settings, seed: int, folder: Path | None = None) -> Predict:
    """Train on every node of the training split, and keep the epoch with the best root accuracy on the dev split."""
    train = splits.train
    width = settings.width
    codec = drnn.TreeCodec.fit(train.trees)
    labels = len(codec.labels) if settings.word_vectors else None
    encoder = drnn.TreeEncoder(labels, width, width, settings.ordered, inner_inputs=False, dropout=settings.dropout)
    model = Classifier(encoder, settings.root_weight, settings.word_dropout)
    classify = jax.jit(model.predict)

    def predict(params: Any, treebank: Treebank) -> list[np.ndarray]:
        forest = codec.pack_trees(treebank.trees)
        values = drnn.pack_node_values(codec, treebank.trees, treebank.node_values(), forest)
        ends = np.cumsum([len(tree) for tree in treebank.trees])
        return np.split(np.asarray(classify(params, forest, values)), ends)[:-1]

    def evaluate(params: Any) -> dict[str, float]:
        return {"score": accuracies(splits.dev, predict(params, splits.dev))["root"]}

    options: dict[str, Any] = {"size": settings.batch, "epochs": settings.epochs, "seed": seed}
    batches = drnn.tree_batches(codec, train.trees, node_values=train.node_values(), **options)
    _, forest, values = next(iter(batches))
    params = jax.jit(model.init)(jax.random.key(seed), forest, values)
    rate = optax.linear_schedule(settings.learning_rate, 0, batches.steps)
    optimizer = optax.adamw(rate, weight_decay=settings.weight_decay)
    params = drnn.fit(params, model.loss, batches, optimizer, evaluate=evaluate, folder=folder)
    return partial(predict, params)


def commonest_class(train: Treebank, folder: Path | None = None) -> Predict:
    """Give a root the commonest sentiment of the training roots, and any other node that of all the training nodes."""
    at_root = np.bincount([own[0] for own in train.sentiments]).argmax()
    elsewhere = np.bincount(np.concatenate(train.sentiments)).argmax()
    return lambda treebank: [np.array([at_root, *[elsewhere] * (len(tree) - 1)]) for tree in treebank.trees]


def naive_bayes(train: Treebank, folder: Path | None = None) -> Predict:
    """Classify a whole sentence by its bag of words, with add-one smoothing. It labels only the root."""
    sentences = Counter(own[0] for own in train.sentiments)
    counts = [Counter[str]() for _ in range(CLASSES)]
    for tree, own in zip(train.trees, train.sentiments, strict=True):
        counts[own[0]].update(label for label in tree.labels if label != PHRASE)
    known = set[str]().union(*counts)
    totals = [own.total() + len(known) for own in counts]

    def log_joint(tree: drnn.Tree, sentiment: int) -> float:
        shares = ((counts[sentiment][word] + 1) / totals[sentiment] for word in tree.labels if word in known)
        return math.log(sentences[sentiment]) + sum(map(math.log, shares))

    return lambda treebank: [np.array([max(sentences, key=partial(log_joint, tree))]) for tree in treebank.trees]


def accuracies(treebank: Treebank, predicted: Sequence[np.ndarray]) -> dict[str, float]:
    """Return the percentage of roots that are right, and that of all nodes if every node has a prediction."""
    scores = {"root": np.mean([own[0] == gold[0] for own, gold in zip(predicted, treebank.sentiments, strict=True)])}
    nodes = np.concatenate(predicted)
    gold = np.concatenate(treebank.sentiments)
    if len(nodes) == len(gold):
        scores["nodes"] = np.mean(nodes == gold)
    return {name: 100 * float(share) for name, share in scores.items()}


def score(splits: Splits, predict: Predict, folder: Path) -> dict[str, float]:
    """Score the dev and test splits, and save the sentiment that each test sentence was given."""
    predicted = predict(splits.test)
    (folder / "test.txt").write_text("".join(f"{own[0]}\n" for own in predicted), "utf-8")
    return {"dev": accuracies(splits.dev, predict(splits.dev))["root"]} | accuracies(splits.test, predicted)


def report(results: Results) -> str:
    """Return the table of accuracies."""
    columns = {"dev": "dev, root", "root": "test, root", "nodes": "test, all nodes", "minutes": "minutes to train"}
    rows = [
        [system, *(results.cell("sst", system, score) for score in columns), results.seeds("sst", system)]
        for system in results.systems("sst")
    ]
    parts = [
        "# Sentiment",
        "Five-way accuracy on the Stanford Sentiment Treebank: the mean and standard deviation over seeds. The dev "
        "split chose each run's epoch, so its figure is too high. Minutes are by the clock, with compiling.",
        table(["", *columns.values(), "seeds"], rows),
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main, "sentiment")
