"""What a saved JSON model does with its folder and its options. Nothing is trained."""

import pytest

from drnn_jax import InputError, load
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
