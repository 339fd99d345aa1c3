"""Peak memory of whole commands on a million records: those of ATIS and of Europarl, over and over."""

import gzip
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.commands import DRNN
from benchmarks.settings import Settings

_SHORT = 10  # words. `apply` reads only sentences up to this length, which saves time and hides no leak


def run(data: Path, settings: Settings) -> dict[str, Any]:
    """Gigabytes for 10,000 records and for a million. Training has the default models, and is stopped once it is up."""
    folder = data / "reorder-de-en"
    results = {}
    pairs = [line + "\n" for line in (data / "atis" / "train.txt").read_text("utf-8").splitlines()]
    parses = [text + "\n\n" for text in _unpacked(folder / "train.de.conllu.gz").strip().split("\n\n")]
    links = _unpacked(folder / "train.giza.align.gz").splitlines(keepends=True)
    short = [parse for parse in parses if f"\n{_SHORT + 1}\t" not in parse]

    with TemporaryDirectory() as scratch:

        def file(name: str, records: Iterable[str], count: int) -> Path:
            path = Path(scratch, name)
            with path.open("w", encoding="utf-8") as stream:
                stream.writelines(islice(cycle(records), count))
            return path

        # The streams' models are narrow, since only the stream is in question.
        parser = f"{scratch}/parser"
        reorderer = f"{scratch}/reorderer"
        brief = ("--epochs", 2, "--out")
        _peak(["tree", "train", file("few", pairs, 3000), "--state-size", 16, *brief, parser])
        aligned = file("few", parses, 1000), file("links", links, 1000)
        _peak(["reorder", "train", *aligned, "--model", "gru", "--state-size", 8, *brief, reorderer])

        commands: dict[str, Callable[[int], list[object]]] = {
            "tree_train": lambda count: ["tree", "train", file("in", pairs, count), "--out", f"{scratch}/t{count}"],
            "predict": lambda count: ["tree", "predict", parser, file("in", pairs[:1000], count)],
            "reorder_train": lambda count: [
                *("reorder", "train", file("in", parses, count), file("links", links, count)),
                *("--out", f"{scratch}/r{count}"),
            ],
            "apply": lambda count: ["reorder", "apply", reorderer, file("in", short, count), "--beam", 1],
        }
        for name, command in commands.items():
            for count in (10_000, 1_000_000):
                results[f"{name}_{count}_gb"] = _peak(command(count), stop="epoch 1/")
    return results


def _unpacked(path: Path) -> str:
    return gzip.decompress(path.read_bytes()).decode()


def _peak(arguments: Sequence[object], stop: str | None = None) -> float:
    """The highest resident memory of a command. At a message that begins with `stop`, it is asked to save and end."""
    command = [*DRNN, *map(str, arguments)]
    messages = []
    stopped = False
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for message in process.stderr or ():
            messages.append(message)
            if stop and message.startswith(stop) and not stopped:
                process.terminate()
                stopped = True
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 128 + signal.SIGTERM if stopped else 0):
        raise RuntimeError("".join(messages))
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
