"""`python -m tests.promises.make_archive` trains the models of the present format, and writes their archive.

Never run it for a format that has been released. Each model has an `expected.json` with what it predicted. That of an
unfinished run is what the same version predicted after an undisturbed run.
"""

import json
import os
import shutil
import signal
import tempfile
import zipfile
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import jax

import drnn_jax as drnn
from drnn_jax.store.folder import FORMAT_VERSION
from drnn_jax.training.report import Reporter
from tests.promises.archives import archive
from tests.text.tiny import write_tiny_encoder

CALLS = [(f"call {name}", drnn.parse_tree(f"(call {name})")) for name in ("Ada", "Bob", "Eve")]
CALLS += [(f"ring {a} and {b}", drnn.parse_tree(f"(and (call {a}) (call {b}))")) for a, b in ("AB", "CD", "EF")]
CLAUSES = [
    ("le chat dort", drnn.Tree(["the", "cat", "sleeps"], [1, 2, -1], range(3))),
    ("il voit Ada", drnn.Tree(["he", "sees", "Ada"], [1, -1, 1], range(3))),
]
SENTENCES = ["call Zoe", "ring Max and Ada", "le chat dort", "il voit Ada"]
PARSES = [
    drnn.Parse(["Ada", "bread", "eats"], ["NOUN", "NOUN", "VERB"], ["nsubj", "obj", "root"], [2, 2, -1]),
    drnn.Parse(["bread", "Ada", "eats"], ["NOUN", "NOUN", "VERB"], ["obj", "nsubj", "root"], [2, 2, -1]),
]
ORDERED = list(zip(PARSES, ([0, 2, 1], [1, 2, 0]), strict=True)) * 8

REQUESTS = [
    (text.format(name), {"action": action, "name": name})
    for name in ("Ada", "Bob", "Eve", "Max", "Ida", "Noor", "Kim", "Lev", "Uma", "Tom", "Raj", "Sol", "Ben", "Pia")
    for text, action in (("Please call {}!", "dial"), ("Text {} now", "write"))
]
AMOUNTS = [
    (text.format(number), {"action": action, "amount": number})
    for number in (2, 3, 5, 8, 10, 12, 15, 20, 25, 30, 45, 60, 90, 100)
    for text, action in (("Warte {} Minuten.", "wait"), ("Zahle bitte {} Euro", "pay"))
]
# Only a model that knows German numbers reads these as 21, 1200 and 7.
GERMAN_REQUESTS = ["Warte einundzwanzig Minuten.", "Zahle bitte 1.200 Euro", "Zahle bitte sieben Euro"]

SMALL = {"state_size": 8, "word_size": 4, "label_size": 4, "learning_rate": 0.05, "dropout": 0.0, "epochs": 60}
parser = partial(drnn.train_parser, **SMALL)
reorderer = partial(drnn.train_reorderer, ORDERED, state_size=4, learning_rate=0.03, epochs=6)
json_parser = partial(drnn.train_json, **SMALL | {"state_size": 16, "epochs": 30})
FINISHED = {
    "trees": partial(parser, CALLS * 4),
    "anchors": partial(parser, CLAUSES * 10, bit_context=True),
    "context": reorderer,
    "json": partial(json_parser, REQUESTS[6:], dev=REQUESTS[:6]),
    "german": partial(json_parser, AMOUNTS[6:], dev=AMOUNTS[:6], language="de"),
    "pretrained": lambda folder: parser(CALLS * 4, encoder=str(write_tiny_encoder(Path("tiny"))), folder=folder),
}
# The tests resume the runs of every format with these calls, so change none of them.
UNFINISHED = {
    "trees": partial(parser, CALLS * 4, dropout=0.1, epochs=12, batch=8),
    "dependencies": partial(parser, CLAUSES * 10, epochs=12, batch=8),  # In format 1 it has no anchors.
    "context": partial(reorderer, layers=1),
}


def predictions(model):
    """Each input's result, and some log-probabilities."""
    if isinstance(model, drnn.JsonParser):
        requests = GERMAN_REQUESTS if model.layout.language else ["Please call Zoë!", "Text Ada now", "now call"]
        answers = list(model.search(requests))
        scores = [number for answer in answers for number in (answer.score, answer.confidence)]
        return {"results": [answer.target for answer in answers], "scores": scores}
    if isinstance(model, drnn.Parser):
        best = [found for (found,) in model.search(SENTENCES, beam=2)]
        trees = [json.loads(drnn.format_record(found.tree, "jsonl")) for found in best]
        return {"results": trees, "scores": [found.score for found in best]}
    sentences = model.pack(PARSES)
    steps = jax.jit(model.module.apply)(model.params, sentences, drnn.pack_orders([[2, 0, 1], [0, 1, 2]], sentences))
    return {"results": list(model.reorder(PARSES)), "scores": steps.sum(1).tolist()}


def keep(folder, model, checkpoints):
    """Record the model's predictions in the folder, and remove all but this many of the newest checkpoints."""
    (folder / "expected.json").write_text(json.dumps(predictions(model)) + "\n")
    for older in sorted(folder.glob("checkpoints/*"), key=lambda path: -int(path.name))[checkpoints:]:
        shutil.rmtree(older)
    for marker in folder.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax notes the absolute path here, and reads only that the file exists.
    for spare in (".lock", "metrics.jsonl"):
        (folder / spare).unlink(missing_ok=True)


def stop_early(reporter, step, *_, report=Reporter.step):
    """Send a signal after the first step, which the loop obeys after the fifth."""
    report(reporter, step, *_)
    if step == 1:
        os.kill(os.getpid(), signal.SIGTERM)


def pack(path):
    """Put the models in the current folder into a zip file, which has no dates and no owners."""
    with zipfile.ZipFile(path, "w") as packed:
        for file in filter(Path.is_file, sorted(Path().glob("*finished/**/*"))):
            packed.writestr(zipfile.ZipInfo(file.as_posix()), file.read_bytes(), zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workplace, chdir(workplace):
        for name, train in FINISHED.items():
            folder = Path("finished", name)
            keep(folder, train(folder=folder), checkpoints=0)
        for name, train in UNFINISHED.items():
            folder = Path("unfinished", name)
            with mock.patch.object(Reporter, "step", stop_early), suppress(SystemExit):
                train(folder=folder)
            keep(folder, train(), checkpoints=1)
        pack(archive(FORMAT_VERSION))
