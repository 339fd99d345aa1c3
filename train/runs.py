"""Carry out an experiment's runs: each one once, in a folder of its own, with a record of how it was made."""

import hashlib
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import tyro

import drnn_jax as drnn
from train.results import Record, Results

log = logging.getLogger("train")

RECORD = "record.json"
MODEL = "model"
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """One system on one data set with one seed."""

    set: str
    system: str
    seed: int
    settings: Mapping[str, Any]  # JSON: all else that the scores depend on, with the data's `fingerprint`
    train: Callable[..., Any]  # `train(folder=)` gives a model. It may keep one there, and resume from it
    score: Callable[[Any, Path], Mapping[str, Any]]  # gives the model's scores, and saves its predictions here


def fingerprint(*data: object) -> str:
    """A name for some data, which changes whenever the data does."""
    return hashlib.sha256(ascii(data).encode()).hexdigest()[:16]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user has set."""
    return {name: value for name, value in options.items() if value is not None}


def per_second(predict: Callable[[], Sized]) -> float:
    """Return the results that a call gives in a second. An earlier call must have compiled it."""
    start = time.perf_counter()
    return len(predict()) / (time.perf_counter() - start)


def encoder_name(encoder: str | None, frozen: bool) -> str:
    """Return a system's name in the results, which is that of its encoder."""
    return Path(encoder).name + " frozen" * frozen if encoder else "default"


def save_trees(path: Path, trees: Iterable[drnn.Tree | None], sentences: Iterable[Sequence[str]]) -> None:
    """Write predictions as .jsonl or .conllu, which `drnn tree score` and `read_trees` read."""
    format: Any = path.suffix[1:]
    pairs = zip(trees, sentences, strict=True)
    path.write_text("".join(drnn.format_record(tree, format, sentence) for tree, sentence in pairs), "utf-8")


def carry_out(plan: Sequence[Run], out: Path, quick: bool, report: Callable[[Results], str]) -> None:
    """Do the runs that `out` lacks, seed by seed. After each, write the results, with the page that `report` gives."""
    if not plan:
        raise drnn.InputError("these options leave nothing to run. Give at least one set, one system and one seed.")
    root = out / ("quick" if quick else "runs")
    # A quick run's results must not replace those of a full one.
    figures = root if quick and (out / "runs").exists() else out
    plan = sorted(plan, key=lambda run: run.seed)
    folders = [root / run.set / run.system.replace(" ", "-") / f"seed-{run.seed}" for run in plan]

    def publish(plots: bool) -> str:
        records = [record for record in map(_read, plan, folders) if record.scores is not None]
        notes = ["**A quick run**, which shows only that the script works."] * quick
        notes += [f"**{len(records)} of {len(plan)} runs have finished.**"] * (len(records) < len(plan))
        page = "\n\n".join([*notes, report(Results(records, figures if plots else None)).strip()]) + "\n"
        write_at_once(
            figures / "results.json", json.dumps({"quick": quick, "runs": list(map(vars, records))}, indent=1)
        )
        write_at_once(figures / "results.md", page)
        return page

    # Reading every record first refuses other options before any time is spent.
    pending = [(run, folder) for run, folder in zip(plan, folders, strict=True) if _read(run, folder).scores is None]
    for number, (run, folder) in enumerate(pending, 1):
        log.info("Run %d of %d: %s on %s, seed %d.", number, len(pending), run.system, run.set, run.seed)
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / _LOCK):  # another process may be at the same run, and then this one waits
            _finish(run, folder)
        if number < len(pending):
            publish(plots=pending[number][0].seed != run.seed)  # they take seconds, so once for each seed
    print(publish(plots=True), end="")


def launch(main: Callable[..., None], name: str) -> None:
    """Call a script's `main` with the command line's options. Bad input gives one message and status 2."""
    logging.basicConfig(format="%(message)s")
    for logger in (log, logging.getLogger("drnn_jax")):
        logger.setLevel(logging.INFO)
    try:
        tyro.cli(main, prog=f"python -m train.{name}", config=(tyro.conf.FlagCreatePairsOff,))
    except drnn.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"{error}. Check the path, its permissions and the disk's free space.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _finish(run: Run, folder: Path) -> None:
    record = _read(run, folder)
    if record.scores is not None:
        return
    write_at_once(folder / RECORD, json.dumps(vars(record)))  # so that a killed run, too, refuses other options
    start = time.perf_counter()
    trained = None
    try:
        model = run.train(folder=folder / MODEL)
        trained = time.perf_counter()
        record.scores = dict(run.score(model, folder))
        record.scoring_seconds = time.perf_counter() - trained
    finally:
        record.training_seconds += (trained or time.perf_counter()) - start
        write_at_once(folder / RECORD, json.dumps(vars(record)))
        if record.scores is None and not (folder / MODEL).exists():  # nothing to resume, so any options may follow
            (folder / RECORD).unlink()


def _read(run: Run, folder: Path) -> Record:
    """The record in `folder`, which must be this run's, or else a blank one."""
    settings = json.loads(json.dumps(run.settings))
    path = folder / RECORD
    remedy = f"Choose another --out, or delete {folder} to run it again."
    try:
        record = Record(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        return Record(run.set, run.system, run.seed, settings)
    except (ValueError, TypeError):
        raise drnn.InputError(f"the record is damaged. {remedy}", path) from None
    for name in sorted(settings.keys() | record.settings.keys()):
        was = record.settings.get(name, "the default")
        now = settings.get(name, "the default")
        if was != now:
            cause = "other data" if name == "data" else f"other options: {name} was {was} and is now {now}"
            raise drnn.InputError(f"this run was made with {cause}. {remedy}", path)
    return record


def write_at_once(path: Path, text: str) -> None:
    """Replace a file at once, so that neither a kill nor a second process ever finds half of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, "utf-8")
    draft.replace(path)
