"""What a JSON model takes over from the run in its folder. Nothing is trained."""

import pytest

import drnn_jax as drnn
from drnn_jax.store.folder import saved_entries


class Described(Exception):
    pass


def test_a_run_of_an_older_version_resumes_more_than_once(monkeypatch, tmp_path):
    def describe(*_, description, **__):
        raise Described(saved_entries(description, epochs=1))

    def entries_after(earlier, **options):
        monkeypatch.setattr("drnn_jax.training.recipes.earlier_run.earlier_descriptions", lambda _: earlier)
        with pytest.raises(Described) as raised:
            drnn.train_json([("call Ada", {"name": "Ada"}), ("call Bob", {"name": "Bob"})], folder=tmp_path, **options)
        return raised.value.args[0]

    monkeypatch.setattr("drnn_jax.training.recipes.fit_parser.run_training", describe)
    older = entries_after([], vary=False)
    del older["data"]["varied"], older["data"]["language"]
    resumed = entries_after([older])
    assert resumed["vocabularies"] == older["vocabularies"]
    assert entries_after([resumed]) == resumed
