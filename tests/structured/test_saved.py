"""What a saved JSON model does with its folder and its options. Nothing is trained."""

import pickle

import pytest

from drnn_jax import InputError, load
from tests.cli.conftest import drnn  # noqa: F401
from tests.promises.archives import saved_models

ONLY_WRITE = {"properties": {"action": {"const": "write"}}}


@pytest.fixture(scope="module")
def model():
    return load(saved_models(1) / "json")


def test_a_narrowed_model_is_not_widened_by_losing_its_schema(model, tmp_path):
    model.with_schema(ONLY_WRITE).save(tmp_path)
    assert load(tmp_path).schema == ONLY_WRITE
    (tmp_path / "schema.json").unlink()
    with pytest.raises(InputError, match=r"schema\.json: the file is missing"):
        load(tmp_path)


@pytest.mark.parametrize("options", [{"beam": "5"}, {"beam": None}, {"n_best": "2"}, {"min_confidence": "0.9"}])
def test_an_option_of_the_wrong_type_is_refused_by_name(model, options):
    with pytest.raises(InputError, match=f"`{min(options)}` is"):
        model.predict(["ring Ada"], **options)


def test_a_record_is_not_taken_for_a_list_of_its_keys(model):
    with pytest.raises(InputError, match="no dictionary"):
        model.predict({"source": "ring Ada"})


def test_a_model_that_has_answered_can_be_sent_to_another_process(model):
    texts = ["ring Ada", "text Max"]
    model = model.with_schema(ONLY_WRITE).with_values({})
    answers = list(model.search(texts))
    assert list(pickle.loads(pickle.dumps(model)).search(texts)) == answers


@pytest.mark.parametrize("flag", ["--values", "--schema"])
def test_standard_input_is_not_both_the_requests_and_another_file(drnn, flag):  # noqa: F811
    status, _, message = drnn(f"tree predict calls {flag} -")
    assert status == 2 and "both be standard input" in message
