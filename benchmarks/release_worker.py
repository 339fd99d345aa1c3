"""Serve samples of one task to `benchmarks.release`, with whichever checkout `PYTHONPATH` names.

Run it as `python -P release_worker.py TASK MODEL INPUT [tuned]`. It uses only the public API, so it works with every
release. It prints its results once as a line of JSON. Then, for each line that it reads, it does the task again and
prints how many examples that was.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import drnn_jax as drnn

_REQUESTS = 20  # In one sample, so that the pipe's delay does not count.


def main(task: str, folder: str, path: str, tuned: str = "") -> None:
    if tuned:
        drnn.tune_process(device_per_core=True)  # The first release searches on both cores only with this.
    work = _prepare(task, drnn.load(folder), path)
    print(json.dumps({"package": drnn.__file__, "results": list(map(_plain, work()))}), flush=True)
    for _ in sys.stdin:
        print(len(work()), flush=True)


def _prepare(task: str, model: Any, path: str) -> Callable[[], list[Any]]:
    if task == "reorder":
        parses = list(drnn.read_parses(path))
        return lambda: list(model.reorder(parses))
    sentences = Path(path).read_text("utf-8").splitlines()
    if task in ("greedy", "beam"):
        return partial(model.predict, sentences, beam=5 if task == "beam" else 1)
    if task in ("json", "start"):  # Each request is a call of its own, and an answer has its confidence.
        texts = sentences if task == "json" else sentences[:1]
        return lambda: [next(model.search([text])).target for text in texts]
    typical = sorted(sentences, key=lambda sentence: len(sentence.split()))[len(sentences) // 2]
    request = partial(model.predict, [typical]) if task == "request" else _exported_request(model, typical)
    return lambda: [request()[0] for _ in range(_REQUESTS)]


def _exported_request(parser: Any, sentence: str, length: int = 32) -> Callable[[], list[int]]:
    """Return a call of the compiled export on one sentence that is already numbered, which ends in NumPy arrays."""
    import jax

    search = jax.jit(jax.export.deserialize(bytearray(parser.export(sentences=1, length=length))).call)
    packed = parser.codec.pack_sentences([sentence], capacity={"length": length})
    inputs = jax.device_get((packed.words, packed.copy_labels))
    return lambda: jax.device_get(search(*inputs))["size"].tolist()


def _plain(result: Any) -> Any:
    return [result.labels, result.parents] if isinstance(result, drnn.Tree) else result


if __name__ == "__main__":
    main(*sys.argv[1:])
