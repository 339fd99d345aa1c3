"""What `train_parser` makes of its data and options before it trains."""

from dataclasses import asdict

import jax
import numpy as np
import optax
import pytest

from drnn_jax import InputError, Job, Tree, load, read_pairs, train_parser
from drnn_jax.training.recipes.run import fingerprint
from drnn_jax.training.recipes.tree_settings import is_raw_text
from drnn_jax.training.run_folder import open_run

NAMES = ["Ada", "Bob", "Eve", "Max"]
RAW = [(f"Call {name}, please.", Tree.node("call", name)) for name in NAMES]
CROSSING = Tree("abcd", [2, 3, -1, 2], range(4))
PLAIN = Tree("abcd", [2, 2, -1, 2], range(4))


@pytest.fixture
def prepare(monkeypatch):
    """A `train_parser` that returns the config and the trees that it would train on, and opens its folder."""

    def fit_parser(untrained, pairs, recipe, *, data, folder, job, **_):
        if folder:
            data = {name: value for name, value in data.items() if name != "preparation" or not is_older}
            description = untrained.describe() | {"data": data, "recipe": asdict(recipe)}
            with open_run(folder, description, recipe.epochs, job.overwrite) as run:
                (run.path / "checkpoints/1").mkdir(parents=True, exist_ok=True)
        return untrained.codec.config, [tree for _, tree in pairs]

    def call(*arguments, as_older_version=False, **options):
        nonlocal is_older
        is_older = as_older_version
        return train_parser(*arguments, **options)

    is_older = False
    monkeypatch.setattr("drnn_jax.training.recipes.train_parser.fit_parser", fit_parser)
    monkeypatch.setattr("drnn_jax.training.checkpoints.read_newest", lambda folder: None)
    return call


@pytest.mark.parametrize(
    ("pairs", "tokenizer"),
    [
        (RAW, "raw"),
        ([(text.split(), tree) for text, tree in RAW], "raw"),
        ([(f"{a}+{a + 1}", Tree.node("add", str(a), str(a + 1))) for a in range(5)], "raw"),
        ([(f"打开{room}的{thing}", Tree.node("on")) for room in ("厨房", "卧室") for thing in "灯门"], "raw"),
        ([(f"call {name} , please .", Tree.node("call", name)) for name in NAMES], "spaces"),
        ([(f"fly to ci{n} at 5:3{n}", Tree.node("to", f"ci{n}")) for n in range(5)], "spaces"),
        ([("l' ami d' Ada", Tree.node("friend", "Ada", "'"))] * 5, "spaces"),
        ([(["to", "New York"], Tree.node("to", "New York"))], "spaces"),
    ],
)
def test_the_tokenizer_suits_the_data(prepare, pairs, tokenizer):
    assert prepare(pairs)[0].tokenizer == tokenizer
    assert prepare(pairs, tokenizer="spaces")[0].tokenizer == "spaces"


@pytest.mark.parametrize("name", ["atis", "geoquery"])
def test_tokenized_corpora_are_split_at_spaces(data, name):
    assert not is_raw_text(read_pairs(data / name / "train.txt"))


def test_an_older_run_keeps_its_tokenizer_and_one_that_replaces_it_chooses_anew(prepare, tmp_path):
    prepare(RAW, folder=tmp_path, tokenizer="spaces", as_older_version=True)
    for job in (Job(), Job(overwrite=True)):
        assert prepare(RAW, folder=tmp_path, job=job)[0].tokenizer == "spaces"
    for change in ({"state_size": 8}, {"epochs": 1}):
        assert prepare(RAW, folder=tmp_path, job=Job(overwrite=True), **change)[0].tokenizer == "raw"


def test_a_tree_with_crossing_arcs_is_learned_in_its_projective_form(prepare):
    assert prepare([("x", CROSSING)])[1] == [PLAIN]
    assert prepare([("x", CROSSING)], topology="bits")[1] == [CROSSING]


def test_an_older_run_resumes_without_the_trees_that_it_skipped(prepare, tmp_path):
    pairs = [("x", CROSSING), ("x", PLAIN)]
    prepare(pairs, folder=tmp_path, as_older_version=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drnn_jax.training.recipes.train_parser.fit_parser", lambda untrained, pairs, *_, **__: pairs)
        assert train_parser(pairs, folder=tmp_path) == pairs[1:]


@pytest.mark.parametrize("unordered", [["AND"], ["and,or"], "and or", ["adn"], ["_and"]])
def test_a_misspelled_unordered_label_is_refused(prepare, unordered):
    pairs = [("a b", Tree.node("and", "a", "b"))]
    assert prepare(pairs, unordered=["and", "or"])[0].unordered == ("and", "or")
    with pytest.raises(InputError, match="but some have 'and'"):
        prepare(pairs, unordered=unordered)


def test_optimisers_that_differ_have_different_fingerprints():
    params = {"kernel": np.zeros((2, 2)), "bias": np.zeros(2)}
    optimizers = [optax.adamw(0.01), optax.adamw(0.02), optax.adamw(0.01, weight_decay=0.1), optax.sgd(0.01)]
    assert len({fingerprint(optimizer, params) for optimizer in [*optimizers, optax.adamw(0.01)]}) == 4


@pytest.mark.slow
def test_the_optimiser_that_was_given_trains_the_model_and_another_does_not_resume_it(tmp_path):
    def set_to_seven(updates, params):
        return jax.tree.map(lambda values: 7 - values, params)

    options = {"folder": tmp_path, "preset": "paper", "state_size": 4, "word_size": 2, "label_size": 2, "epochs": 1}
    for _ in range(2):
        train_parser(RAW, optimizer=optax.stateless(set_to_seven), **options)
    for values in jax.tree.leaves(load(tmp_path).params):
        np.testing.assert_allclose(values, 7, rtol=1e-6)
    with pytest.raises(InputError, match="`optimizer` was"):
        train_parser(RAW, optimizer=optax.adamw(0.1), **options)
