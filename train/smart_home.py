"""Smart-home commands with new names, new numbers, typos and unrelated requests, beside hassil and a CRF tagger."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import drnn_jax as drnn
from train.crf import Example
from train.results import Results, table
from train.runs import Run, carry_out, fingerprint, launch
from train.slot_filler import SlotFiller
from train.templates import TemplateCaller
from train.tool_calls import Guess, Lists

_SURE = 0.9
_UNRELATED = "unrelated"
_SETTINGS = "", " with lists"

Tests = Mapping[str, Sequence[Example]]
Guesser = Callable[[Sequence[str], Lists | None], Iterable[Guess]]


def main(
    *,
    data: Path,
    out: Path,
    quick: bool = False,
    set: str = "home-de",
    language: str = "de",
    systems: tuple[str, ...] = ("ours", "hassil", "CRF"),
    seeds: int = 3,
    models: tuple[Path, ...] = (),
) -> None:
    """Train on the plain requests, and test on each kind of changed one. A second call resumes.

    Args:
        data: The folder that holds the set.
        out: Where the runs and the results go.
        quick: One brief run on a few requests, to see that all works.
        set: A folder with train.jsonl, dev.jsonl, test*.jsonl, unrelated.txt, tools.json and values.json.
        language: The language of the requests.
        systems: Any of ours, hassil and CRF.
        seeds: Runs of our model.
        models: Folders of trained models, one for each seed, to score in place of training.
    """
    drnn.tune_process()
    folder = data / set
    limit = 100 if quick else None
    train = _read(folder / "train.jsonl")[:limit]
    dev = _read(folder / "dev.jsonl")[:limit]
    tests = {path.stem: _read(path)[:limit] for path in sorted(folder.glob("test*.jsonl"), key=lambda path: path.stem)}
    unrelated = (folder / "unrelated.txt").read_text("utf-8").splitlines()[:limit]
    tests[_UNRELATED] = [{"source": line, "target": None} for line in unrelated]
    tools = json.loads((folder / "tools.json").read_bytes())
    lists = json.loads((folder / "values.json").read_bytes())

    def ours(seed: int, folder: Path) -> Guesser:
        options: dict[str, Any] = {"language": language, "seed": seed} | ({"epochs": 1} if quick else {})
        if models:
            return partial(_our_guesses, drnn.load(models[seed]))
        return partial(_our_guesses, drnn.train_json(train, dev=dev, schema=tools, folder=folder, **options))

    def hassil(folder: Path) -> Guesser:
        return lambda texts, lists: map(TemplateCaller(train, language, lists).guess, texts)

    def crf(folder: Path) -> Guesser:
        model = SlotFiller.tuned(train, dev, language)
        return lambda texts, lists: (model.guess(text, lists) for text in texts)

    settings = {"data": fingerprint(train, dev, tests, tools, lists), "language": language}
    score = partial(_score, tests, lists)
    plan = [
        Run(set, "ours", seed, settings | {"model": str(models[seed]) if models else None}, partial(ours, seed), score)
        for seed in range(1 if quick else len(models) or seeds)
    ]
    plan += [Run(set, "hassil", 0, settings, hassil, score), Run(set, "CRF", 0, settings, crf, score)]
    carry_out([run for run in plan if run.system in systems], out, quick, partial(report, set, list(tests)))


def is_right(found: Any, expected: Any, lists: Lists | None) -> bool:
    """Compare two calls. A list has one spelling of each name, so case is ignored under its key."""

    def folded(call: Any) -> object:
        arguments = call["arguments"].items() if call else ()
        return call and (
            call["name"],
            {key: str(value).casefold() if key in (lists or ()) else value for key, value in arguments},
        )

    return folded(found) == folded(expected)


def report(set: str, tests: Sequence[str], results: Results) -> str:
    """Return the page of results."""
    columns = [(system, setting) for setting in _SETTINGS for system in results.systems(set)]
    header = ["", *(system + setting for system, setting in columns)]

    def scores(measure: str) -> str:
        cells = (
            [results.cell(set, system, f"{test}{setting}: {measure}") for system, setting in columns] for test in tests
        )
        return table(header, ([f"`{test}`", *row] for test, row in zip(tests, cells, strict=True)))

    exact = f"Exact match. Abstaining is wrong, except in the row `{_UNRELATED}`, where it alone is right."
    sure = (
        f"The percentage that get a wrong answer with a confidence of {_SURE} or more. All of hassil's answers count."
    )
    return "\n\n".join(["# Smart-home commands", exact, scores("exact"), sure, scores("surely wrong")])


def _read(path: Path) -> list[Example]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _our_guesses(model: drnn.JsonParser, texts: Sequence[str], lists: Lists | None) -> Iterable[Guess]:
    answers = (model.with_values(lists) if lists else model).search(texts)
    return (Guess(answer.target, answer.confidence or 0.0) for answer in answers)


def _score(tests: Tests, all_lists: Lists, guesser: Guesser, folder: Path) -> dict[str, float]:
    texts = list(dict.fromkeys(example["source"] for examples in tests.values() for example in examples))
    scores = {}
    for setting, lists in zip(_SETTINGS, (None, all_lists), strict=True):
        guesses = dict(zip(texts, guesser(texts, lists), strict=True))
        lines = (json.dumps({"source": text} | guess._asdict()) + "\n" for text, guess in guesses.items())
        (folder / f"predicted{setting.replace(' ', '-')}.jsonl").write_text("".join(lines), "utf-8")
        for test, examples in tests.items():
            own = [guesses[example["source"]] for example in examples]
            right = [
                is_right(guess.target, example["target"], lists) for guess, example in zip(own, examples, strict=True)
            ]
            sure = [guess.target is not None and guess.confidence >= _SURE for guess in own]
            scores[f"{test}{setting}: exact"] = 100 * fmean(right)
            scores[f"{test}{setting}: surely wrong"] = 100 * fmean(
                a and not b for a, b in zip(sure, right, strict=True)
            )
    return scores


if __name__ == "__main__":
    launch(main, "smart_home")
