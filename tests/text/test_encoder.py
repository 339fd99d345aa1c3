import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drnn_jax.errors import InputError
from drnn_jax.nn.pretrained.encoder import PretrainedEncoder
from drnn_jax.nn.pretrained.model import load_pretrained
from drnn_jax.nn.pretrained.subwords import pack_subwords, subwords_from_rows
from tests.jaxprs import bfloat16_sums, equations
from tests.text.tiny import write_tiny_encoder

SENTENCES = [
    ["call", "the", "dentist's"],
    [],
    ["\u200b"],
    ["remind", "me", "at", "5:30pm", "\u200b", "stop"] * 3,
    ["\u200b", "日本", "x" * 30, "me"],
]
CAPACITY = {"examples": 7, "words": 40, "length": 20, "subwords": 128, "extra_windows": 9, "window_length": 12}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return load_pretrained(write_tiny_encoder(tmp_path_factory.mktemp("encoder"), positions=12, layers=2))


@pytest.fixture(scope="module")
def apply(encoder):
    return jax.jit(encoder.apply)


@pytest.fixture(scope="module")
def alone(encoder, apply):
    """Each sentence's word states, from a batch that holds nothing else."""
    return [apply(encoder.params, encoder.pack([words], CAPACITY)).memory[: len(words)] for words in SENTENCES]


def by_sentence(encoding):
    memory, row = map(np.asarray, encoding.rows())
    return [memory[own[mask]] for own, mask in zip(row, np.asarray(encoding.mask), strict=True)]


@pytest.mark.parametrize("capacity", [None, CAPACITY])
def test_neither_packing_nor_padding_changes_a_state(encoder, apply, alone, capacity):
    encoding = apply(encoder.params, encoder.pack(SENTENCES, capacity))
    assert np.isfinite(encoding.memory).all()
    for states, summary, expected in zip(by_sentence(encoding), encoding.summary, alone, strict=False):
        np.testing.assert_allclose(states, expected, atol=1e-5)
        np.testing.assert_allclose(summary * len(states), np.sum(np.asarray(expected), 0), atol=1e-4)


def test_every_word_gets_a_state(alone):
    assert [len(states) for states in alone] == [len(words) for words in SENTENCES]
    np.testing.assert_allclose(np.concatenate(alone).std(1), 1, atol=1e-3)


def test_a_data_set_gets_the_same_states_in_its_own_order(encoder, alone):
    order = np.random.default_rng(0).integers(0, len(SENTENCES), 150)  # several batches of the longest sentences
    states = encoder.word_states([SENTENCES[index] for index in order])
    np.testing.assert_allclose(states, np.concatenate([alone[index] for index in order]), atol=1e-5)
    assert encoder.word_states([]).shape == (0, 8)


@pytest.mark.parametrize(("count", "width"), [(3, 9), (5, 61)])
def test_rows_of_ids_give_the_same_states(encoder, alone, count, width):
    @jax.jit
    def from_rows(params, tokens, words):
        return encoder.apply(params, subwords_from_rows(tokens, words, 20, encoder.architecture.positions)).memory

    states = np.asarray(from_rows(encoder.params, *encoder.tokenizer(SENTENCES[:count]).rows(width)))
    for own, expected in zip(states.reshape(count, 20, -1), alone, strict=False):
        np.testing.assert_allclose(own[: len(expected)], expected, atol=1e-5)


def test_dropout_needs_a_key_and_follows_the_sentence(encoder, apply, alone):
    arrays = encoder.tokenizer(SENTENCES)

    def dropped(indices, seed):
        encoding = apply(encoder.params, pack_subwords(arrays, np.array(indices), CAPACITY), jax.random.key(seed))
        return by_sentence(encoding)[indices.index(3)]

    np.testing.assert_allclose(dropped([3], 0), dropped([4, 0, 3], 0), atol=1e-5)
    assert not np.allclose(dropped([3], 0), dropped([3], 1), atol=0.01)
    assert not np.allclose(dropped([3], 0), alone[3], atol=0.01)


def loss(encoder, params, subwords):
    encoding = encoder.apply(params, subwords, jax.random.key(0))
    return jnp.sin(encoding.summary.astype(jnp.float32)).sum()


def test_all_but_the_embeddings_get_a_gradient_that_padding_does_not_change(encoder):
    gradient = jax.jit(jax.grad(lambda *arguments: loss(encoder, *arguments)))
    tight, padded = (gradient(encoder.params, encoder.pack(SENTENCES, capacity)) for capacity in (None, CAPACITY))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=2e-5), tight, padded)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(padded.pop("embeddings")))
    assert all(np.any(leaf) and np.isfinite(leaf).all() for leaf in jax.tree.leaves(padded))


def test_bfloat16_parameters_give_bfloat16_products_and_float32_sums(encoder, apply, alone):
    params = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), encoder.params)
    subwords, gradient = encoder.pack(SENTENCES), jax.grad(lambda *arguments: loss(encoder, *arguments))
    products = [one for one in equations(gradient, params, subwords) if one.primitive.name == "dot_general"]
    assert {operand.aval.dtype for one in products for operand in one.invars} == {jnp.dtype(jnp.bfloat16)}
    assert not bfloat16_sums(gradient, params, subwords)
    states = apply(params, subwords).memory
    assert states.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.asarray(states, np.float32), np.concatenate(alone), atol=0.1)


def test_the_loaded_parameters_are_those_of_the_module(encoder):
    made = jax.eval_shape(PretrainedEncoder(encoder.architecture).init, jax.random.key(0), encoder.pack(SENTENCES))
    assert made["params"] == jax.eval_shape(lambda: encoder.params)
    assert set(encoder.params) == {"embeddings", "transformer", "mix", "norm"}


def test_a_measured_capacity_gives_batches_one_shape(encoder):
    batches = SENTENCES[:3], SENTENCES[3:], []
    packed = [encoder.pack(batch, encoder.capacity(*batches)) for batch in batches]
    assert len({tuple(leaf.shape for leaf in jax.tree.leaves(one)) for one in packed}) == 1


def test_bad_arguments_are_refused(encoder):
    with pytest.raises(InputError, match="Put it in a list"):
        encoder.pack("call the dentist")
    with pytest.raises(InputError, match="capacity of 5 for subwords, not 4"):
        encoder.pack(["call the dentist"], {"subwords": 4})
    for layers in ([], [3], [-4]):
        with pytest.raises(InputError, match="from 0 to 2"):
            encoder.word_states(["stop"], layers=layers)
