"""Both model families on a tiny pretrained encoder."""

import shutil

import jax
import numpy as np
import pytest

import drnn_jax as drnn
from tests.text.tiny import write_tiny_encoder

PAIRS = [("call the dentist", drnn.parse_tree("(call dentist)")), ("stop", drnn.parse_tree("(stop now)"))] * 10
SMALL = {"state_size": 8, "label_size": 4, "learning_rate": 0.05, "epochs": 25, "batch": 10, "dropout": 0.1}
TEXTS = ["call the dentist", "stop", "call " * 20]  # The last needs several windows.


@pytest.fixture
def encoder(tmp_path):
    return str(write_tiny_encoder(tmp_path / "encoder", positions=12))


@pytest.mark.slow
def test_a_frozen_encoder_reads_the_training_and_the_dev_data_once_each(encoder, monkeypatch):
    calls, word_states = [], drnn.Pretrained.word_states
    monkeypatch.setattr(drnn.Pretrained, "word_states", lambda *a, **k: calls.append(1) or word_states(*a, **k))
    drnn.train_parser(PAIRS, dev=PAIRS[:2], encoder=encoder, freeze_encoder=True, **SMALL | {"epochs": 3})
    assert len(calls) == 2


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_a_parser_learns_and_predicts_the_same_from_its_folder_and_its_export(encoder, tmp_path, frozen):
    pretrained = drnn.load_pretrained(encoder)
    parser = drnn.train_parser(PAIRS, encoder=encoder, freeze_encoder=frozen, folder=tmp_path / "model", **SMALL)
    shutil.rmtree(encoder)
    loaded = drnn.load(tmp_path / "model")
    best = [found for (found,) in loaded.search(TEXTS)]
    assert [one.tree for one in best[:2]] == [tree for _, tree in PAIRS[:2]]
    assert best == [found for (found,) in parser.search(TEXTS)]

    scores = [one.score for one in best]
    terms = loaded.likelihood([(text, one.tree) for text, one in zip(TEXTS, best, strict=True)])
    np.testing.assert_allclose([sum(n.of_label + n.of_topology for n in own) for own in terms], scores, atol=1e-3)
    search = jax.export.deserialize(bytearray(loaded.export(sentences=3, length=20)))
    np.testing.assert_allclose(
        search.call(*loaded.export_inputs(TEXTS, sentences=3, length=20))["score"], scores, atol=1e-3
    )

    own = loaded.params["params"]["encoder"]
    assert ("pretrained" in own) != frozen
    if not frozen:  # Fifty steps at its own rate move the transformer a little, and far less than the rest.
        assert set(own["pretrained"]) == {"transformer", "mix", "norm"}
        moved = jax.tree.map(
            lambda *pair: abs(np.subtract(*pair)).max(),
            own["pretrained"]["transformer"],
            pretrained.weights["transformer"],
        )
        assert 0 < max(jax.tree.leaves(moved)) < 0.01 < abs(own["pretrained"]["norm"]["bias"]).max()

    (tmp_path / "model/encoder/tokenizer.json").write_text("{}")
    with pytest.raises(drnn.InputError, match="missing or damaged"):
        drnn.load(tmp_path / "model")


@pytest.mark.slow
def test_a_reorderer_fine_tunes_in_bfloat16_and_reorders_the_same_from_its_folder(encoder, tmp_path):
    pairs = [pair for pair in drnn.synthetic_parses(80) if len(pair[0]) <= 12]
    options = {"state_size": 8, "layers": 1, "epochs": 2, "job": drnn.Job(precision="bfloat16")}
    trained = drnn.train_reorderer(pairs, encoder=encoder, folder=tmp_path / "model", **options)
    shutil.rmtree(encoder)
    loaded, parses = drnn.load(tmp_path / "model"), [parse for parse, _ in pairs[:3]]
    assert (orders := list(loaded.reorder(parses))) == list(trained.reorder(parses))
    sentences = loaded.pack(parses)  # Here the model runs the transformer itself.
    found = jax.jit(lambda params: drnn.beam_orders(loaded.module.scorer(params, sentences), 4))(loaded.params)
    assert drnn.unpack_orders(found.order[:, 0], sentences) == orders


def test_a_cased_encoder_sees_the_text_as_typed_although_the_model_lowers_it(encoder):
    codec = drnn.TreeCodec.fit(PAIRS, drnn.TreeConfig(encoder=encoder, tokenizer="raw"))
    library, text = pytest.importorskip("tokenizers").Tokenizer.from_file(f"{encoder}/tokenizer.json"), "Me 5:30pm"
    assert codec.lower and codec.pack_sentences([text]).subwords.token.tolist() == library.encode(text).ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vectors": "glove.txt"}, "`vectors`"),
        ({"ensemble": 2}, "`freeze_encoder`"),
        ({"encoder": "recurrent", "freeze_encoder": True}, "needs a pretrained model"),
        ({"encoder": "no/such/folder"}, "neither a folder nor a model"),
    ],
)
def test_bad_options_are_refused_before_any_folder_is_made(encoder, tmp_path, options, message):
    with pytest.raises(drnn.InputError, match=message):
        drnn.train_parser(PAIRS, folder=tmp_path / "model", **{"encoder": encoder, **options})
    assert not (tmp_path / "model").exists()
