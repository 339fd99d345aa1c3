"""Models that released versions saved still open, and predict what they did. Never make a folder here again.

`python -m tests.promises.test_saved_models` trains the folders that the present format version lacks.
"""

import json
import os
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import pytest

import drnn_jax as drnn
from drnn_jax.nn.decoder.readout import Readout
from drnn_jax.store.folder import FORMAT_VERSION
from drnn_jax.training.report import Reporter
from tests.text.tiny import write_tiny_encoder

HERE = Path(__file__).parent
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

SMALL = {"state_size": 8, "word_size": 4, "label_size": 4, "learning_rate": 0.05, "dropout": 0.0, "epochs": 60}
parser = partial(drnn.train_parser, **SMALL)
reorderer = partial(drnn.train_reorderer, ORDERED, state_size=4, learning_rate=0.03, epochs=6)
FINISHED = {
    "trees": partial(parser, CALLS * 4),
    "dependencies": partial(parser, CLAUSES * 10, preset="paper", cell="gru", ensemble=2),
    "anchors": partial(parser, CLAUSES * 10, bit_context=True),
    "width-token": partial(parser, CALLS * 4, topology="width-token"),
    "tokens": partial(parser, CALLS * 4, topology="tokens"),
    "sequence": partial(parser, CALLS * 4, topology="sequence"),
    "context": reorderer,
    "text": partial(reorderer, format="text"),
    "fragment": partial(reorderer, model="fragment", lexical=True),
    "base": partial(reorderer, model="base"),
    "gru": partial(reorderer, model="gru"),
    "json": partial(drnn.train_json, REQUESTS[6:], dev=REQUESTS[:6], **SMALL | {"state_size": 16, "epochs": 30}),
    "pretrained": lambda folder: parser(CALLS * 4, encoder=str(write_tiny_encoder(Path("tiny"))), folder=folder),
}
# These were stopped early. Their `expected.json` is what the same version predicted after an undisturbed run.
UNFINISHED = {
    "trees": partial(parser, CALLS * 4, dropout=0.1, epochs=12, batch=8),
    "dependencies": partial(parser, CLAUSES * 10, epochs=12, batch=8),  # It began before anchors were the default.
    "context": partial(reorderer, layers=1),
}


def predictions(model):
    """Each input's result, and some log-probabilities."""
    if isinstance(model, drnn.JsonParser):
        answers = list(model.search(["Please call Zoë!", "Text Ada now", "now call"]))
        return [one.target for one in answers], [own for one in answers for own in (one.score, one.confidence)]
    if isinstance(model, drnn.Parser):
        best = [found for (found,) in model.search(SENTENCES, beam=2)]
        return [json.loads(drnn.format_record(one.tree, "jsonl")) for one in best], [one.score for one in best]
    orders, sentences = list(model.reorder(PARSES)), model.pack(PARSES)
    steps = jax.jit(model.module.apply)(model.params, sentences, drnn.pack_orders([[2, 0, 1], [0, 1, 2]], sentences))
    return orders, steps.sum(1).tolist()


def each_folder(pattern):
    return pytest.mark.parametrize("folder", sorted(HERE.glob(pattern)), ids=lambda path: "/".join(path.parts[-2:]))


def assert_predicts_as_expected(model, folder):
    expected = json.loads((folder / "expected.json").read_text())
    results, scores = predictions(model)
    assert results == expected["results"]
    assert scores == pytest.approx(expected["scores"], abs=1e-3)


@each_folder("format-*/*")
def test_a_saved_model_predicts_what_it_did(folder):
    assert_predicts_as_expected(drnn.load(folder), folder)


@each_folder("unfinished-*/*")
@pytest.mark.slow
def test_an_unfinished_run_resumes_and_ends_where_it_would_have(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "run")
    UNFINISHED[folder.name](folder=copy)
    assert_predicts_as_expected(drnn.load(copy), folder)
    assert json.loads((copy / "metrics.jsonl").read_text().splitlines()[0])["epoch"] > 1
    UNFINISHED[folder.name](folder=copy)  # The folder is still taken for the same run.


def test_every_format_version_has_a_model_of_each_family():
    for version in range(1, FORMAT_VERSION + 1):
        families = {json.loads(path.read_text())["family"] for path in HERE.glob(f"format-{version}/*/model.json")}
        assert families == {"trees", "json", "reordering"}


@pytest.mark.parametrize(
    ("words", "labels", "rank"), [(1024, 1024, 1024), (1025, 1024, 64), (2, 2048, 2048), (2, 2049, 64)]
)
def test_the_lexicon_is_factored_at_the_sizes_that_saved_models_assume(words, labels, rank):
    lexicon = Readout(labels, words, drnn.TreeConfig()).init_with_output
    assert jax.eval_shape(lambda: lexicon(jax.random.key(0), method=lambda own: own.lexicon))[0].shape == (words, rank)


def keep(folder, model):
    """Record the model's predictions in the folder, and remove what the tests do not need."""
    results, scores = predictions(model)
    (folder / "expected.json").write_text(json.dumps({"results": results, "scores": scores}) + "\n")
    for older in sorted(folder.glob("checkpoints/*"), key=lambda path: int(path.name))[:-1]:
        shutil.rmtree(older)
    for marker in folder.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax notes the absolute path here, and reads only that the file exists
    for spare in (".lock", "metrics.jsonl"):
        (folder / spare).unlink()


def stop_at_step_five(reporter, step, *_, report=Reporter.step):
    report(reporter, step, *_)
    if step == 5:
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    for name, train in FINISHED.items():
        if not (folder := HERE / f"format-{FORMAT_VERSION}" / name).exists():
            keep(folder, train(folder=folder))
    for name, train in UNFINISHED.items():
        if not (folder := HERE / f"unfinished-{FORMAT_VERSION}" / name).exists():
            with mock.patch.object(Reporter, "step", stop_at_step_five), suppress(SystemExit):
                train(folder=folder)
            keep(folder, train())
