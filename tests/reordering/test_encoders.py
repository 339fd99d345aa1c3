"""A sentence encoder of the shared text front end feeds the context model."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import drnn_jax as drnn

# The two kinds of sentence differ only in words that are too rare to be features, so only an encoder tells them apart.
PAIRS = [
    (drnn.Parse([form, "eats"], ["NOUN", "VERB"], ["dep", "root"], [1, -1]), order)
    for form, order in (("Ada", [0, 1]), ("bread", [1, 0]))
]
PARSES, ORDERS = map(list, zip(*PAIRS, strict=True))
OPTIONS = {"state_size": 6, "layers": 1, "min_count": 100, "dropout": 0.0, "learning_rate": 0.03, "epochs": 20}


class WordVectors(nn.Module):
    """Gives a state to each position, where the built-in encoder gives one to each token."""

    config: drnn.EncoderConfig

    @nn.compact
    def __call__(self, sentences):
        states = nn.Embed(self.config.words, 5)(sentences.words)
        return drnn.Encoding.of(sentences, states.sum(1), states)


@pytest.mark.slow
def test_a_named_encoder_is_trained_saved_searched_and_exported(tmp_path):
    drnn.train_reorderer(PAIRS * 16, encoder="recurrent", folder=tmp_path, **OPTIONS)
    reorderer = drnn.load(tmp_path)
    assert list(reorderer.reorder(PARSES)) == ORDERS
    search = jax.export.deserialize(bytearray(reorderer.export(reorderer.pack(PARSES))))
    orders, _ = search.call(*jax.tree.leaves(reorderer.pack(PARSES[::-1])))
    np.testing.assert_array_equal(orders[:, 0], ORDERS[::-1])


@pytest.mark.slow
def test_an_encoder_of_ones_own_is_trained_and_searched():
    assert list(drnn.train_reorderer(PAIRS * 16, encoder=WordVectors, **OPTIONS).reorder(PARSES)) == ORDERS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "recurrent", "model": "gru"}, "belongs to the context model"),
        ({"encoder": "not a name"}, "neither a folder nor a model"),
        ({"encoder": "tree"}, "reads trees"),
        ({"encoder": WordVectors}, "cannot name an encoder of your own"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_before_a_folder_is_made(tmp_path, options, message):
    with pytest.raises(drnn.InputError, match=message):
        drnn.train_reorderer(PAIRS, folder=tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()
