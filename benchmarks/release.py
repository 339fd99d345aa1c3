"""This checkout against another one, side by side, through the public API and the command line alone.

Each side runs in processes of its own, and the sides take turns. The other checkout trains the models, so both sides
search with the same parameters. A ratio named `vs_released` is above 1 where this checkout is faster.
"""

import gzip
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import drnn_jax as drnn
from benchmarks.commands import DRNN
from benchmarks.settings import Settings
from drnn_jax.diagnostics.timing import Rate, Work, elapsed_seconds, ratio

Row = Literal["greedy", "beam", "train", "compile", "latency", "zapier", "reorder"]

_WORKER = Path(__file__).with_name("release_worker.py")
_REORDERED = 4096  # sentences


@dataclass(frozen=True)
class Checkout:
    """The root of a checkout, and the folder of its compilation cache."""

    root: Path
    cache: Path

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
    def worker(self, task: str, model: Path, inputs: Path) -> Iterator[tuple[list[Any], Work]]:
        """Start a process that has compiled `task`, and give its results and the work of doing the task again."""
        line = [sys.executable, "-P", str(_WORKER), task, str(model), str(inputs)]
        pipe = subprocess.PIPE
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
            yield first["results"], work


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
    prepare = {"zapier": _zapier_model, "reorder": _reordering_model}.get(row, _atis_model)
    model, inputs = prepare(sides["released"], data, folder)
    task = {"zapier": "greedy", "latency": "request"}.get(row, row)
    tasks = {name: (side, task) for name, side in sides.items()}
    if row == "latency":
        tasks["export"] = sides["current"], "export"
    with ExitStack() as stack:
        workers = {name: stack.enter_context(side.worker(own, model, inputs)) for name, (side, own) in tasks.items()}
        rates = settings.rates({name: work for name, (_, work) in workers.items()})
    results: dict[str, Any] = {"vs_released": ratio(rates["current"], rates["released"])}
    if row == "latency":
        results["times_export"] = ratio(rates["export"], rates["current"])
        return results | {f"{name}_ms": Rate.of([1000 / x for x in rate.samples]) for name, rate in rates.items()}
    same = [ours == theirs for ours, theirs in zip(workers["current"][0], workers["released"][0], strict=True)]
    results["same_percent"] = 100 * sum(same) / len(same)
    return results | {f"{name}_per_second": rate for name, rate in rates.items()}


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
