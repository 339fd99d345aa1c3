"""This checkout against another one, side by side, through the public API and the command line alone.

Each side runs in processes of its own, and the sides take turns. The other checkout trains the models, so both sides
search with the same parameters. A ratio named `vs_released` is above 1 where this checkout is faster.
"""

import gzip
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple, get_args

import psutil

import drnn_jax as drnn
from benchmarks.commands import DRNN
from benchmarks.settings import Settings
from drnn_jax.diagnostics.timing import Rate, Work, elapsed_seconds, ratio

Row = Literal["greedy", "beam", "train", "compile", "latency", "json", "start", "zapier", "reorder"]

_WORKER = Path(__file__).with_name("release_worker.py")
_REORDERED = 4096  # sentences
_JSON_REQUESTS = 100


class Worker(NamedTuple):
    """A process that has done its task once."""

    results: list[Any]
    work: Work  # does the task again
    seconds_to_start: float  # from starting Python to having those results
    process: psutil.Process


@dataclass(frozen=True)
class Checkout:
    """The root of a checkout, the folder of its compilation cache, and whether its workers call `tune_process`."""

    root: Path
    cache: Path
    is_tuned: bool = True

    def environment(self) -> dict[str, str]:
        cache = {"JAX_COMPILATION_CACHE_DIR": str(self.cache), "JAX_ENABLE_COMPILATION_CACHE": "true"}
        return os.environ | cache | {"PYTHONPATH": str(self.root)}

    def command(self, *arguments: object) -> None:
        """Run `drnn` with these arguments."""
        line = [*DRNN, *map(str, arguments)]
        done = subprocess.run(line, cwd=self.root, env=self.environment(), capture_output=True, text=True)
        if done.returncode:
            raise drnn.InputError(f"`drnn {' '.join(line[len(DRNN) :])}` failed:\n{done.stderr}", self.root)

    @contextmanager
    def worker(self, task: str, model: Path, inputs: Path) -> Iterator[Worker]:
        """Start a process that does `task` once, and then again on demand."""
        line = [sys.executable, "-P", str(_WORKER), task, str(model), str(inputs), "tuned" if self.is_tuned else ""]
        pipe = subprocess.PIPE
        start = time.perf_counter()
        with subprocess.Popen(line, env=self.environment(), stdin=pipe, stdout=pipe, text=True) as process:

            def reply() -> Any:
                text = process.stdout and process.stdout.readline()
                if not text:
                    raise drnn.InputError(f"the {task} task failed. Its message is above.", self.root)
                return json.loads(text)

            def work() -> int:
                print(file=process.stdin, flush=True)
                return reply()

            first = reply()
            if not Path(first["package"]).is_relative_to(self.root):
                raise drnn.InputError(f"Python imported {first['package']} instead of this checkout.", self.root)
            yield Worker(first["results"], work, time.perf_counter() - start, psutil.Process(process.pid))


def run(data: Path, released: Path, rows: Sequence[Row], scratch: Path | None, settings: Settings) -> dict[str, Any]:
    """Measure `rows`, or all of them. The models and the warm caches are kept in `scratch`, if it is given."""
    if not (released / "drnn_jax" / "__init__.py").is_file():
        raise drnn.InputError("this holds no drnn_jax package. Give --released the root of a checkout.", released)
    with TemporaryDirectory() as temporary:
        folder = (scratch or Path(temporary)).resolve()
        data = data.resolve()
        folder.mkdir(parents=True, exist_ok=True)
        roots = {"current": Path(__file__).parents[1], "released": released}
        sides = {name: Checkout(root.resolve(), folder / f"cache-{name}") for name, root in roots.items()}
        results: dict[str, Any] = {"released": str(released)}
        for row in rows or get_args(Row):
            print(f"Measuring {row}.", file=sys.stderr)
            measured = _measure(row, sides, data, folder, settings)
            results |= {f"{row}_{name}": value for name, value in measured.items()}
    return results


def _measure(row: Row, sides: Mapping[str, Checkout], data: Path, folder: Path, settings: Settings) -> dict[str, Any]:
    if row in ("train", "compile"):
        return _time_training(row, sides, data / "atis", settings.repeats)
    if row in ("json", "start"):
        return _time_serving(row, sides, data / "calls" / "reminder-small", folder, settings)
    prepare = {"zapier": _zapier_model, "reorder": _reordering_model}.get(row, _atis_model)
    model, inputs = prepare(sides["released"], data, folder)
    task = {"zapier": "greedy", "latency": "request"}.get(row, row)
    tasks = {name: (side, task) for name, side in sides.items()}
    if row == "latency":
        tasks["export"] = sides["current"], "export"
    with ExitStack() as stack:
        workers = {name: stack.enter_context(side.worker(own, model, inputs)) for name, (side, own) in tasks.items()}
        rates = settings.rates({name: worker.work for name, worker in workers.items()})
    results: dict[str, Any] = {"vs_released": ratio(rates["current"], rates["released"])}
    if row == "latency":
        results["times_export"] = ratio(rates["export"], rates["current"])
        return results | _milliseconds(rates)
    results["same_percent"] = _same_percent(workers)
    return results | {f"{name}_per_second": rate for name, rate in rates.items()}


def _time_serving(
    row: Row, sides: Mapping[str, Checkout], calls: Path, folder: Path, settings: Settings
) -> dict[str, Any]:
    """Time single JSON requests and read the memory that serves them, or time a new process's first answer.

    This checkout is served as a deployment is: from a folder in its own format, and without `tune_process`.
    """
    files = calls / "train.jsonl", "--dev", calls / "dev.jsonl", "--schema", calls / "schema.json"
    trained = _train_once(sides["released"], folder / "json", "tree", "train", *files, "--epochs", 25)
    requests = folder / "json.txt"
    records = (calls / "dev.jsonl").read_text("utf-8").splitlines()[:_JSON_REQUESTS]
    requests.write_text("".join(json.loads(record)["source"] + "\n" for record in records), "utf-8")
    with ExitStack() as stack:
        upgraded = Path(stack.enter_context(TemporaryDirectory()))
        drnn.load(trained).save(upgraded)
        starters = {
            "current": partial(replace(sides["current"], is_tuned=False).worker, row, upgraded, requests),
            "released": partial(sides["released"].worker, row, trained, requests),
        }
        if row == "start":
            return _time_starts(starters, settings.repeats)
        workers = {name: stack.enter_context(start()) for name, start in starters.items()}
        rates = settings.rates({name: worker.work for name, worker in workers.items()})
        memory = {f"{name}_resident_mb": worker.process.memory_info().rss / 1e6 for name, worker in workers.items()}
    results = {"vs_released": ratio(rates["current"], rates["released"]), "same_percent": _same_percent(workers)}
    return results | _milliseconds(rates) | memory


def _time_starts(starters: Mapping[str, Callable[[], AbstractContextManager[Worker]]], repeats: int) -> dict[str, Rate]:
    samples: dict[str, list[float]] = {name: [] for name in starters}
    for _ in range(1 + repeats):  # The first round only fills the caches.
        for name, start in starters.items():
            with start() as worker:
                samples[name].append(worker.seconds_to_start)
    seconds = {name: Rate.of(own[1:]) for name, own in samples.items()}
    results = {f"{name}_seconds": rate for name, rate in seconds.items()}
    return {"vs_released": ratio(seconds["released"], seconds["current"])} | results


def _milliseconds(rates: Mapping[str, Rate]) -> dict[str, Rate]:
    return {f"{name}_ms": Rate.of([1000 / sample for sample in rate.samples]) for name, rate in rates.items()}


def _same_percent(workers: Mapping[str, Worker]) -> float:
    pairs = zip(workers["current"].results, workers["released"].results, strict=True)
    return 100 * sum(ours == theirs for ours, theirs in pairs) / len(workers["current"].results)


def _time_training(row: Row, sides: Mapping[str, Checkout], atis: Path, repeats: int) -> dict[str, Rate]:
    """Time ten epochs with a warm cache, or the seconds that an empty cache adds to a run of one epoch."""

    def train(side: Checkout, epochs: int) -> float:
        with TemporaryDirectory() as out:
            files = atis / "train.txt", "--dev", atis / "dev.txt", "--out", Path(out, "model")
            return elapsed_seconds(partial(side.command, "tree", "train", *files, "--epochs", epochs))

    def sample(side: Checkout) -> float:
        if row == "train":
            return train(side, 10)
        with TemporaryDirectory() as cache:
            cold = Checkout(side.root, Path(cache))
            return train(cold, 1) - train(cold, 1)

    if row == "train":
        for side in sides.values():
            train(side, 1)  # Runs of every length share their compiled code, so this fills the cache.
    rounds = [[sample(side) for side in sides.values()] for _ in range(repeats)]
    seconds = {name: Rate.of(samples) for name, samples in zip(sides, zip(*rounds, strict=True), strict=True)}
    results = {f"{name}_seconds": rate for name, rate in seconds.items()}
    return {"vs_released": ratio(seconds["released"], seconds["current"])} | results


def _atis_model(released: Checkout, data: Path, folder: Path) -> tuple[Path, Path]:
    path = data / "atis" / "train.txt"
    model = _train_once(released, folder / "atis", "tree", "train", path, "--epochs", 4, "--unordered", "and", "or")
    return model, _write_sentences(drnn.read_pairs(path), folder / "atis.txt")


def _zapier_model(released: Checkout, data: Path, folder: Path) -> tuple[Path, Path]:
    from train.recipes import read_zapier

    corpus = read_zapier(data)
    path = folder / "zapier.jsonl"
    pairs = [*corpus.train, *corpus.dev, *corpus.test]
    path.write_text("".join(drnn.format_record(tree, "jsonl", words) for words, tree in pairs), "utf-8")
    model = _train_once(released, folder / "zapier", "tree", "train", path, "--epochs", 2)
    return model, _write_sentences(pairs[:1024], folder / "zapier.txt")


def _reordering_model(released: Checkout, data: Path, folder: Path) -> tuple[Path, Path]:
    parses, links = (data / "reorder-de-en" / name for name in ("train.de.conllu.gz", "train.giza.align.gz"))
    model = _train_once(released, folder / "reorder", "reorder", "train", parses, links, "--epochs", 1)
    sentences = gzip.decompress(parses.read_bytes()).split(b"\n\n")[:_REORDERED]
    path = folder / "reorder.conllu"
    path.write_bytes(b"\n\n".join([*sentences, b""]))
    return model, path


def _train_once(released: Checkout, model: Path, *arguments: object) -> Path:
    if not model.exists():
        unfinished = model.with_suffix(".unfinished")
        released.command(*arguments, "--out", unfinished)
        unfinished.rename(model)
    return model


def _write_sentences(pairs: Sequence[tuple[list[str], drnn.Tree]], path: Path) -> Path:
    path.write_text("".join(" ".join(words) + "\n" for words, _ in pairs), "utf-8")
    return path
