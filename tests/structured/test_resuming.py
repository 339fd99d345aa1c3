"""What a JSON model takes over from the run in its folder. Nothing is trained."""

from dataclasses import replace

import pytest

import drnn_jax as drnn
from drnn_jax.store.folder import saved_entries
from drnn_jax.training.recipes.languages import language_of

EXAMPLES = [("call Ada", {"name": "Ada"}), ("call Bob", {"name": "Bob"})]
OVERWRITE = drnn.Job(overwrite=True)


class Described(Exception):
    pass


@pytest.fixture
def entries_after(monkeypatch, tmp_path):
    """A function that returns what a call would write to `model.json`, in a folder that holds the earlier runs."""

    def describe(recipe, *_, description, **__):
        raise Described(saved_entries({**description, "recipe": vars(recipe)}, recipe.epochs))

    def entries_after(earlier, **options):
        monkeypatch.setattr("drnn_jax.training.recipes.earlier_run.earlier_descriptions", lambda _: earlier)
        with pytest.raises(Described) as raised:
            drnn.train_json(EXAMPLES, folder=tmp_path, **options)
        return raised.value.args[0]

    monkeypatch.setattr("drnn_jax.training.recipes.fit_parser.run_training", describe)
    return entries_after


@pytest.fixture
def older(entries_after):
    entries = entries_after([], vary=False)
    del entries["data"]["varied"], entries["data"]["language"]
    return entries


def test_a_run_of_an_older_version_resumes_more_than_once(entries_after, older):
    resumed = entries_after([older])
    assert resumed["vocabularies"] == older["vocabularies"]
    assert entries_after([resumed]) == resumed


@pytest.mark.parametrize("options", [{}, {"epochs": 999}])
def test_overwrite_resumes_and_extends_the_same_run_of_an_older_version(entries_after, older, options):
    assert entries_after([older], job=OVERWRITE, **options) == entries_after([older], **options)


@pytest.mark.parametrize("options", [{"state_size": 4}, {"seed": 1}, {"epochs": 2}, {"language": "en"}, {"column": 2}])
def test_a_run_that_overwrites_a_different_one_takes_nothing_from_it(entries_after, older, options):
    new = entries_after([], **options)
    assert entries_after([older], job=OVERWRITE, **options) == new
    assert entries_after([older, new], job=OVERWRITE, **options) == new


def test_overwrite_keeps_the_number_words_with_which_a_run_began(entries_after, monkeypatch):
    begun = entries_after([], language="en")
    changed = replace(language_of("de"), code="en")
    monkeypatch.setattr("drnn_jax.training.recipes.json_plan.language_of", lambda _: changed)
    assert entries_after([begun], job=OVERWRITE, language="en") == begun != entries_after([], language="en")
