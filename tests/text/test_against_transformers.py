"""The PyTorch models of `transformers` are the oracle for every architecture."""

import jax
import numpy as np
import pytest

from drnn_jax.errors import InputError
from drnn_jax.nn.pretrained.encoder import PretrainedEncoder
from drnn_jax.nn.pretrained.model import load_pretrained
from tests.text.tiny import make_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = ["call the dentist at 5", "stop", "Remind me é"]
BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24}
ROBERTA = BERT | {"type_vocab_size": 1, "layer_norm_eps": 0.01}
MODELS = {
    "BertModel": ("wordpiece", BERT),
    "BertForMaskedLM": ("unigram", BERT | {"hidden_act": "gelu_new"}),
    "DistilBertForMaskedLM": ("wordpiece", {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}),
    "DistilBertModel": ("wordpiece", {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 24, "activation": "relu"}),
    "RobertaForSequenceClassification": ("bpe", ROBERTA),
    "XLMRobertaModel": ("unigram", ROBERTA),
}


def saved_model(name, folder, dtype=torch.float32):
    kind, sizes = MODELS[name]
    tokenizer, model_class = make_tokenizer(kind), getattr(transformers, name)
    shared = {"vocab_size": tokenizer.get_vocab_size(), "max_position_embeddings": 26, "pad_token_id": 1}
    model = model_class(model_class.config_class(**shared, **sizes)).eval()
    torch.manual_seed(0)
    for part, weight in model.named_parameters():  # The default values would hide any mistake in a bias or a norm.
        torch.nn.init.normal_(weight, float("norm.weight" in part.lower()), 0.4)
    model.to(dtype).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.float().base_model, tokenizer


@torch.inference_mode()
def hidden_states(model, ids):
    """Every layer's states for one unpadded sequence, as `[layers, subwords, width]`."""
    return torch.cat(model(torch.tensor([ids]), output_hidden_states=True).hidden_states).numpy()


def our_hidden_states(encoder, texts):
    module = PretrainedEncoder(encoder.architecture)
    compute = jax.jit(lambda params, subwords: module.apply({"params": params}, subwords, method="hidden_states"))
    return np.stack(compute(encoder.params, encoder.pack(texts)))


def normalised(rows):
    return (rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "float32") for name in MODELS), ("BertModel", "float16"), ("BertModel", "bfloat16")]
)
def test_hidden_states_match(name, dtype, tmp_path):
    model, tokenizer = saved_model(name, tmp_path, getattr(torch, dtype))
    encoder = load_pretrained(tmp_path)
    assert {leaf.dtype for leaf in jax.tree.leaves(encoder.params)} == {np.dtype(np.float32)}
    expected = np.concatenate([hidden_states(model, tokenizer.encode(text).ids) for text in TEXTS], axis=1)
    np.testing.assert_allclose(our_hidden_states(encoder, TEXTS), expected, atol=3e-5)


def test_a_word_is_the_normalised_mean_of_its_subwords_in_the_mixed_layers(tmp_path):
    model, tokenizer = saved_model("BertModel", tmp_path)
    encoder, words = load_pretrained(tmp_path), ["call", "stopme", "5pm"]
    encoded = tokenizer.encode(words, is_pretokenized=True)
    layers, owner = hidden_states(model, encoded.ids), np.array(encoded.word_ids)
    means = np.stack([layers[:, owner == index].mean(1) for index in range(3)], axis=1)
    shares = np.array([0.2, 0.1, 0.7], np.float32)
    for options, expected in [
        ({}, means.mean(0)),
        ({"layers": [-1]}, means[2]),
        ({"layers": [0, 1]}, means[:2].mean(0)),
        ({"params": encoder.params | {"mix": np.log(shares)}}, np.tensordot(shares, means, 1)),
    ]:
        np.testing.assert_allclose(encoder.word_states([words], **options), normalised(expected), atol=3e-5)


def test_a_long_sentence_takes_each_word_from_the_window_with_the_most_context(tmp_path):
    model, tokenizer = saved_model("XLMRobertaModel", tmp_path)  # 26 positions leave 22 for text.
    words = list(np.random.default_rng(0).choice(["call", "the", "stop", "me", "at"], 46))
    ids = tokenizer.encode(" ".join(words), add_special_tokens=False).ids
    windows = {start: hidden_states(model, [0, *ids[start : start + 22], 2])[-1, 1:-1] for start in (0, 16, 24)}
    best = [max(windows, key=lambda start: min(index - start, start + 21 - index)) for index in range(46)]
    expected = np.stack([windows[start][index - start] for index, start in enumerate(best)])
    np.testing.assert_allclose(
        load_pretrained(tmp_path).word_states([words], layers=[-1]), normalised(expected), atol=3e-5
    )


@pytest.mark.slow
def test_a_real_model_matches():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        encoder = load_pretrained(name)
    except InputError as error:
        if "has not been downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    assert len(encoder.revision) == 40
    model = transformers.AutoModel.from_pretrained(name, revision=encoder.revision).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=encoder.revision)
    texts = [*TEXTS, "Pick up the dentist's forms at 5:30pm. " * 12]  # Its tokenizer.json truncates at 128 subwords.
    texts = [text.strip() for text in texts]
    expected = np.concatenate([hidden_states(model, tokenizer(text).input_ids) for text in texts], axis=1)
    np.testing.assert_allclose(our_hidden_states(encoder, texts), expected, atol=2e-4)
