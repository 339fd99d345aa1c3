"""MAWPS: arithmetic word problems to expressions, on its five folds. A problem is solved if the value is right."""

import csv
import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import drnn_jax as drnn
from train.baselines import nearest
from train.fetch import locate
from train.results import Results, spread, table
from train.runs import Run, carry_out, encoder_name, fingerprint, given, launch, save_trees

FOLDS = range(5)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Problem(NamedTuple):
    """A question whose numbers have been replaced by `number0`, `number1` and so on."""

    words: list[str]
    equation: drnn.Tree
    numbers: list[float]
    answer: float


def main(
    *,
    data: Path | None = None,
    out: Path,
    quick: bool = False,
    folds: tuple[int, ...] = tuple(FOLDS),
    encoder: str | None = None,
    freeze_encoder: bool = False,
    epochs: int | None = None,
) -> None:
    """Test on each fold after training on the other four. There is no dev data, so the last epoch is kept.

    Args:
        data: The folder that holds mawps/. Without it the folds are downloaded.
        out: Where the runs and the results go.
        quick: One brief run on the first fold, to see that all works.
        folds: The folds to test on.
        encoder: A pretrained encoder, in place of the default one.
        freeze_encoder: Do not fine-tune it.
        epochs: Passes over the training data, in place of the number that suits it.
    """
    drnn.tune_process()
    if not set(folds) <= set(FOLDS):
        raise drnn.InputError("--folds are counted from 0 to 4.")
    if quick:
        folds = folds[:1]
        epochs = epochs or 2
    problems = [read_problems(locate(data, f"mawps/fold{fold}.csv")) for fold in FOLDS]
    options = given(encoder=encoder, freeze_encoder=freeze_encoder or None, epochs=epochs)
    plan = []
    for fold in folds:
        pairs = [(one.words, one.equation) for other in FOLDS if other != fold for one in problems[other]]
        test = problems[fold]
        name = f"fold-{fold}"
        settings = {"data": fingerprint(pairs, test)}
        fit = partial(drnn.train_parser, pairs, format="prefix", **options)
        for system in ("commonest equation", "nearest question"):
            plan.append(Run(name, system, 0, settings, lambda folder: None, partial(_baseline, system, pairs, test)))
        system = encoder_name(encoder, freeze_encoder)
        plan.append(Run(name, system, 0, settings | options, fit, partial(_score, pairs, test)))
    carry_out(plan, out, quick, partial(report, [f"fold-{fold}" for fold in folds]))


def read_problems(path: Path) -> list[Problem]:
    """Read one fold."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            Problem(
                row["Question"].split(),
                drnn.parse_tree(row["Equation"], "prefix"),
                [float(number) for number in row["Numbers"].split()],
                float(row["Answer"]),
            )
            for row in csv.DictReader(file)
        ]


def solves(expression: drnn.Tree | None, problem: Problem) -> bool:
    """Return whether an expression has the problem's answer, to the four decimals of the usual scorer."""
    if expression is None:
        return False
    names = {f"number{index}": number for index, number in enumerate(problem.numbers)}
    values = [math.nan] * len(expression)
    try:
        for node, children in reversed(list(enumerate(expression.children()))):
            label = expression.labels[node]
            operands = [values[child] for child in children]
            values[node] = _OPERATORS[label](*operands) if children else float(names.get(label, label))
    except (ValueError, ZeroDivisionError):  # a word in place of a number, or a division by zero
        return False
    return abs(values[0] - problem.answer) < 1e-4


def report(folds: Sequence[str], results: Results) -> str:
    """Return the page of results."""
    scores = "solved", "greedy", "new questions", "minutes"
    rows = [
        [system, *(spread([x for fold in folds for x in results.values(fold, system, score)]) for score in scores)]
        for system in results.systems(*folds)
    ]
    explanation = (
        "The percentage of problems solved, with the mean and standard deviation over the folds. `solved` uses beam 5. "
        "`new questions` leaves out those that also occur in training. Minutes are by the clock, for training."
    )
    return "\n\n".join(["# Word problems", explanation, table(["", *scores], rows)])


def _solved(expressions: Sequence[drnn.Tree | None], pairs: Sequence[Any], test: Sequence[Problem]) -> dict[str, float]:
    seen = {tuple(words) for words, _ in pairs}
    marks = [
        (solves(one, problem), tuple(problem.words) in seen) for one, problem in zip(expressions, test, strict=True)
    ]
    on_new = [is_solved for is_solved, is_seen in marks if not is_seen]
    return {"solved": 100 * fmean(one for one, _ in marks)} | ({"new questions": 100 * fmean(on_new)} if on_new else {})


def _baseline(
    system: str, pairs: Sequence[Any], test: Sequence[Problem], model: None, folder: Path
) -> dict[str, float]:
    if system == "nearest question":
        return _solved(nearest(pairs, [one.words for one in test]), pairs, test)
    return _solved([Counter(tree for _, tree in pairs).most_common(1)[0][0]] * len(test), pairs, test)


def _score(pairs: Sequence[Any], test: Sequence[Problem], model: drnn.Parser, folder: Path) -> dict[str, float]:
    questions = [one.words for one in test]
    found = model.predict(questions, beam=5)
    save_trees(folder / "predicted.jsonl", found, questions)
    return _solved(found, pairs, test) | {"greedy": _solved(model.predict(questions), pairs, test)["solved"]}


if __name__ == "__main__":
    launch(main, "word_problems")
