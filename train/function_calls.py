"""Requests to function calls: exact match, validity and calibration, beside a CRF tagger."""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import jsonschema
import numpy as np
from scipy.stats import rankdata

import drnn_jax as drnn
from train.crf import CrfCaller, Example
from train.results import Results, table
from train.runs import MODEL, Run, carry_out, encoder_name, fingerprint, given, launch


def main(
    *,
    data: Path,
    out: Path,
    quick: bool = False,
    sets: tuple[str, ...] = ("reminder", "navigation", "reminder-small"),
    seeds: int = 3,
    encoder: str | None = None,
    freeze_encoder: bool = False,
    no_vary: bool = False,
    epochs: int | None = None,
) -> None:
    """Train models that answer requests with calls, and score them on the test splits. A second call resumes.

    Args:
        data: The folder that holds calls/. Each set there has train.jsonl, dev.jsonl, test.jsonl and schema.json.
        out: Where the runs and the results go.
        quick: One brief run on the first set, to see that all works.
        sets: The folders under calls/.
        seeds: Runs on each set.
        encoder: A pretrained encoder, in place of the default one.
        freeze_encoder: Do not fine-tune it.
        no_vary: Train on the examples as they are, without variation.
        epochs: Passes over the training data, in place of the number that suits each set.
    """
    drnn.tune_process()
    if quick:
        sets = sets[:1]
        seeds = 1
        epochs = epochs or 2
    options = given(
        encoder=encoder, freeze_encoder=freeze_encoder or None, vary=False if no_vary else None, epochs=epochs
    )
    plan = []
    for name in sets:
        train, dev, test = (_read(data / "calls" / name / f"{split}.jsonl") for split in ("train", "dev", "test"))
        schema = json.loads((data / "calls" / name / "schema.json").read_bytes())
        settings = {"data": fingerprint(train, dev, test, schema)}
        plan.append(Run(name, "CRF", 0, settings, partial(_train_crf, train, dev), partial(_score_crf, test)))
        for seed in range(seeds):
            fit = partial(drnn.train_json, train, dev=dev, schema=schema, seed=seed, **options)
            system = encoder_name(encoder, freeze_encoder)
            plan.append(Run(name, system, seed, settings | options, fit, partial(_score, test)))
    carry_out(plan, out, quick, partial(report, sets))


def calibration_error(confidence: Sequence[float], is_right: Sequence[bool], bins: int = 10) -> float:
    """Return the mean gap between confidence and accuracy, over bins of equal count."""
    gaps = np.subtract(confidence, is_right, dtype=float)[np.argsort(confidence, kind="stable")]
    return float(sum(abs(own.sum()) for own in np.array_split(gaps, bins)) / len(gaps))


def area_under_roc(confidence: Sequence[float], is_right: Sequence[bool]) -> float:
    """Return the chance that a right answer has more confidence than a wrong one, or a half if one kind is missing."""
    right = sum(is_right)
    wrong = len(is_right) - sum(is_right)
    ranks = rankdata(confidence)[np.array(is_right)].sum()
    return float((ranks - right * (right + 1) / 2) / (right * wrong)) if right and wrong else 0.5


def report(sets: Sequence[str], results: Results) -> str:
    """Return the page of results."""
    digits = {"exact": 1, "greedy": 1, "valid": 1, "abstained": 1, "calibration error": 3, "ROC area": 3}
    digits |= {"minutes": 1, "latency ms": 0, "MB": 0}
    rows = [
        [name, system, results.seeds(name, system), *(results.cell(name, system, *one) for one in digits.items())]
        for name in sets
        for system in results.systems(name)
    ]
    explanation = (
        "Percentages of the test split, with the mean and standard deviation over seeds. All but `greedy` are of the "
        "default search. An abstention is wrong, but not invalid. Minutes are by the clock, for training. The "
        "latency is that of one request."
    )
    return "\n\n".join(["# Function calls", explanation, table(["set", "model", "seeds", *digits], rows)])


def _read(path: Path) -> list[Example]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _train_crf(train: Sequence[Example], dev: Sequence[Example], folder: Path) -> CrfCaller:
    return CrfCaller.tuned(train, dev)


def _score_crf(test: Sequence[Example], model: CrfCaller, folder: Path) -> dict[str, float]:
    return {"exact": 100 * fmean(model.predict(one["source"]) == one["target"] for one in test)}


def _score(test: Sequence[Example], model: drnn.JsonParser, folder: Path) -> dict[str, Any]:
    texts = [one["source"] for one in test]
    gold = [one["target"] for one in test]
    answers = list(model.search(texts))
    validator = jsonschema.Draft202012Validator(model.schema)
    keys = ("source", "target", "abstained", "confidence")
    lines = (json.dumps({key: getattr(answer, key) for key in keys}) for answer in answers)
    (folder / "predicted.jsonl").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    is_right = [answer.target == target for answer, target in zip(answers, gold, strict=True)]
    confidence = [answer.confidence or 0.0 for answer in answers]

    def milliseconds(text: str) -> float:
        start = time.perf_counter()
        model.predict([text])
        return 1000 * (time.perf_counter() - start)

    return {
        "exact": 100 * fmean(is_right),
        "greedy": 100 * fmean(ours == target for ours, target in zip(model.predict(texts, beam=1), gold, strict=True)),
        "valid": 100 * fmean(answer.abstained or validator.is_valid(answer.target) for answer in answers),
        "abstained": 100 * fmean(answer.abstained for answer in answers),
        "calibration error": calibration_error(confidence, is_right),
        "ROC area": area_under_roc(confidence, is_right),
        "latency ms": median(map(milliseconds, texts[:1] * 21)),
        "MB": sum(path.stat().st_size for path in (folder / MODEL).rglob("*") if path.is_file()) / 1e6,
    }


if __name__ == "__main__":
    launch(main, "function_calls")
