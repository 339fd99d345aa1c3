from itertools import permutations

import jax
import numpy as np
import pytest

from drnn_jax.data.order_automaton import execution_of
from drnn_jax.data.parse import Parse
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.errors import InputError
from drnn_jax.nn.reordering.packing import pack_orders, unpack_orders
from drnn_jax.nn.reordering.search import beam_orders, sample_orders
from drnn_jax.predict.word_features import Features
from drnn_jax.training.recipes.train_reorderer import reorder_loss
from tests.reordering.conftest import random_parse, random_reorderer, shuffled

PARSES = [random_parse(12, 1), random_parse(1, 2), random_parse(0, 3), random_parse(7, 4, roots=3)]
ORDERS = [shuffled(len(parse), 0) for parse in PARSES]


@pytest.mark.parametrize("model", ["base", "gru", "fragment", "context"])
def test_all_orders_sum_to_one_and_a_wide_beam_ranks_them_as_teacher_forcing_does(model):
    reorderer = random_reorderer(model)
    module, params, every = reorderer.module, reorderer.params, np.array(list(permutations(range(6))))
    sentences = reorderer.pack([random_parse(6, 0, roots=2)], capacity={"longest": 10})
    orders = np.array([pack_orders([order], sentences) for order in every])
    forced = np.array(
        jax.jit(lambda: jax.lax.map(lambda order: module.apply(params, sentences, order).sum(), orders))()
    )
    assert np.exp(forced).sum() == pytest.approx(1, abs=1e-4)
    assert forced.std() > 0.01

    found = jax.device_get(jax.jit(lambda: beam_orders(module.scorer(params, sentences), 720))())
    by_order = dict(zip(map(tuple, every), forced, strict=True))
    np.testing.assert_allclose(found.log_probability[0], [by_order[tuple(o[:6])] for o in found.order[0]], atol=1e-4)
    np.testing.assert_allclose(found.log_probability[0], np.sort(forced)[::-1], atol=1e-4)


@pytest.mark.slow
def test_padding_changes_neither_the_loss_nor_its_gradient_even_with_dropout(reorderer):
    @jax.jit
    def loss_and_gradient(batch):
        return jax.value_and_grad(lambda p: reorder_loss(reorderer.module, p, batch, jax.random.key(1))[0])(
            reorderer.params
        )

    packed = reorderer.pack(PARSES), reorderer.pack(PARSES, capacity=dict(examples=6, rows=40, choices=150, longest=15))
    tight, loose = (loss_and_gradient((sentences, pack_orders(ORDERS, sentences))) for sentences in packed)
    for one, other in zip(jax.tree.leaves(tight), jax.tree.leaves(loose), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-4, rtol=1e-3)
        assert np.any(one), "a parameter has no effect"


def test_a_part_with_no_sentences_has_no_loss(reorderer):
    sentences = reorderer.pack([], capacity=dict(rows=5, choices=6, longest=3))
    assert not jax.jit(reorderer.module.apply)(reorderer.params, sentences, pack_orders([], sentences)).any()


def embed(table, features):
    return np.asarray(table)[features].sum(axis=1)


def test_the_fragment_table_equals_running_each_fragment_by_itself():
    reorderer = random_reorderer("fragment")
    sentences, weights = reorderer.pack(PARSES), reorderer.params["params"]["table"]
    table = jax.jit(lambda: reorderer.module.apply(reorderer.params, sentences, method="encode").fragments)()
    cell, checked = weights["recurrent"], 0
    inputs = np.split(embed(weights["actions"]["table"], sentences.features), 3, axis=1)
    inputs = dict(zip(("EMIT", "UP", "DOWN"), inputs, strict=True))
    for index, parse in enumerate(PARSES):
        for source, target in permutations(range(-1, len(parse)), 2):
            if target < 0:
                continue
            before = len(execution_of(parse, [source])) if source >= 0 else 0
            state = np.zeros(table.shape[1])
            for kind, word in execution_of(parse, [source, target][source < 0 :])[before:]:
                action = inputs[kind][sentences.start[index] + 1 + word]
                state = np.tanh(action @ cell["input_0"] + cell["bias_0"][0] + state @ cell["recurrent_0"])  # eq. 2
            path = sentences.fragments.start[index] + (source + 1) * (len(parse) + 1) + target + 1
            np.testing.assert_allclose(np.asarray(table)[path], state, atol=1e-4)
            checked += 1
    assert checked == 12 * 12 + 1 + 7 * 7


@pytest.mark.parametrize("model", ["base", "gru"])
def test_the_slides_models_follow_equations_1_and_3(model):
    reorderer, parse, order = random_reorderer(model), PARSES[0], ORDERS[0]
    sentences, weights = reorderer.pack([parse]), reorderer.params["params"]
    emitted, candidate = np.split(embed(weights["words"]["table"], sentences.features), 2, axis=1)
    heads, module, cell = [*parse.heads, -1], reorderer.module, weights["recurrent"]

    def pair(name, a, b):
        kinship = 1 if heads[b] == a else 2 if heads[a] == b else 3 if heads[a] == heads[b] else 0
        distance = 6 + np.sign(b - a) * (abs(b - a) if abs(b - a) < 5 else 5 if abs(b - a) < 10 else 6)
        rows = [
            kinship * 13 + distance,
            distance * module.tags + sentences.tag[b + 1],
            distance * module.tags + sentences.tag[a + 1],
            kinship * module.relations + sentences.relation[b + 1],
        ]
        return sum(table[row] for table, row in zip(weights[name].values(), rows, strict=False))

    v, second_last, last, expected = np.zeros(8), -1, -1, []
    for step, word in enumerate(order):
        x = (emitted[last + 1] + pair("emitted_pair", second_last, last)) @ cell["input_0"] + cell["bias_0"][0]
        old = v @ cell["recurrent_0"]
        if model == "base":
            v = np.tanh(x + old)
        else:
            update, reset = np.split(1 / (1 + np.exp(-x[:16] - old[:16])), 2)  # by the slides' names
            v = reset * v + (1 - reset) * np.tanh(x[16:] + old[16:] * update)
        h = {
            j: np.tanh(candidate[j + 1] + pair("last_pair", last, j) + pair("second_last_pair", second_last, j))
            @ (weights["theta"] * v)
            for j in order[step:]
        }
        expected.append(h[word] - np.log(np.exp(list(h.values())).sum()))
        second_last, last = last, word
    np.testing.assert_allclose(
        jax.jit(module.apply)(reorderer.params, sentences, np.array([order]))[0], expected, atol=1e-4
    )


def test_sampling_scoring_and_grad_compose_in_one_jit_and_under_vmap():
    reorderer = random_reorderer("gru")
    module, capacity = reorderer.module, {"rows": 13, "choices": 78, "longest": 12}
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(reorderer.pack([p], capacity=capacity) for p in PARSES))

    def reinforce(params, sentences):
        sample = sample_orders(module.scorer(params, sentences), jax.random.key(0))
        forced = module.apply(params, sentences, sample.order).sum()
        return forced, (forced, sample.log_probability[0])

    gradients, (forced, reported) = jax.jit(jax.vmap(jax.grad(reinforce, has_aux=True), (None, 0)))(
        reorderer.params, stacked
    )
    np.testing.assert_allclose(forced, reported, atol=1e-4)
    assert np.any(gradients["params"]["theta"], axis=1).tolist() == [True, False, False, True]


def test_an_exported_search_takes_and_gives_plain_arrays():
    reorderer = random_reorderer("gru")
    search = jax.export.deserialize(bytearray(reorderer.export(reorderer.pack(PARSES[::-1]))))
    orders, log_probabilities = search.call(*jax.tree.leaves(reorderer.pack(PARSES)))
    assert unpack_orders(orders[:, 0], reorderer.pack(PARSES)) == list(reorderer.reorder(PARSES))
    assert log_probabilities.shape == (4, 4)


def test_a_sentence_of_250_words_is_reordered_whole():
    (order,) = random_reorderer("context").reorder([random_parse(250, 0)])
    assert sorted(order) == list(range(250)) != order


def test_reordering_reads_only_a_window_ahead():
    source = iter([PARSES[3]] * 100_000)
    assert sorted(next(random_reorderer("gru").reorder(source))) == list(range(7))
    assert len(list(source)) > 90_000


def test_too_little_capacity_is_refused():
    with pytest.raises(InputError, match="capacity of 24 for rows"):
        random_reorderer("gru").pack(PARSES, capacity={"rows": 23})


def test_rare_features_are_unknown_and_a_sentence_does_not_see_its_neighbours():
    common, rare = Parse("ab", "AB", "pq", [-1, 0]), Parse("cb", "AB", "pq", [-1, 0])
    features = Features.of([common, common, rare], ReorderConfig(model="gru", lexical=True, min_count=3))
    alone, together = features.words([common]).features, features.words([PARSES[0], common, PARSES[3]]).features
    np.testing.assert_array_equal(alone[1:], together[14:16])
    assert len(set(alone[1:, :-1].ravel())) == alone[1:, :-1].size
    assert alone[1, -1] == features.words([rare]).features[1, -1] != alone[2, -1]


def test_a_corpus_described_in_parts_has_the_features_that_it_has_whole(monkeypatch):
    parses, config = [random_parse(n % 9, n) for n in range(40)], ReorderConfig(model="base", min_count=3)
    whole = Features.of(parses, config)
    words = whole.words(parses)
    monkeypatch.setattr("drnn_jax.predict.word_features._CHUNK_SENTENCES", 7)
    np.testing.assert_array_equal(Features.of(parses, config).keys, whole.keys)
    jax.tree.map(np.testing.assert_array_equal, whole.words(parses), words)
