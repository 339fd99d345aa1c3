from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import drnn_jax as drnn
from drnn_jax.engines.jax import order_search
from tests.reordering.conftest import random_parse, random_reorderer

PAIRS = drnn.synthetic_parses(12, seed=1)
PARSES = [parse for parse, _ in PAIRS]


@pytest.fixture(scope="module")
def untrained():
    return drnn.untrained_reorderer(jax.random.key(0), PARSES, model="gru", state_size=8)


def test_log_probability_takes_a_beam_as_it_is(untrained):
    module, sentences = untrained.module, untrained.pack(PARSES[:3])

    @jax.jit
    def three_ways(params):
        found = drnn.beam_orders(scorer := module.scorer(params, sentences), 2)
        forced = module.apply(params, sentences, found.order).sum(-1)
        return found, forced, drnn.order_log_probability(scorer, found.order)

    found, *scores = three_ways(untrained.params)
    np.testing.assert_allclose(scores, [found.log_probability] * 2, rtol=1e-4)
    for parse, orders in zip(PARSES, drnn.unpack_orders(found.order, sentences), strict=False):
        assert [sorted(order) for order in orders] == [list(range(len(parse)))] * 2


def test_fit_trains_an_untrained_model_on_a_loss_of_ones_own(untrained):
    def loss(params, batch, key):
        return -untrained.module.apply(params, *batch).sum(), batch[0].length.sum()

    batches = drnn.order_batches(untrained, PAIRS, size=12, epochs=30)
    _, (batch,) = next(batches.packed())
    trained = drnn.fit(untrained.params, loss, batches, optax.adam(0.05))
    before, after = (jax.jit(loss)(params, batch, None)[0] for params in (untrained.params, trained))
    assert after < before / 2


def test_searches_give_permutations_even_from_minus_infinity_or_no_temperature():
    def step(state, prefix):
        return state, jnp.broadcast_to(jnp.array([1, -jnp.inf, 2]), prefix.remaining.shape)

    scorer = drnn.Scorer(step, jnp.ones((1, 3), bool))
    assert drnn.greedy_orders(scorer).order.tolist() == [[2, 0, 1]]
    assert drnn.sample_orders(scorer, jax.random.key(0), 0.0).order.tolist() == [[2, 0, 1]]
    assert drnn.beam_orders(scorer, 2).order.tolist() == [[[2, 0, 1], [0, 2, 1]]]


@pytest.mark.parametrize("orders", [[], [[0] * len(PARSES[0])], [PAIRS[0][1]] * 2])
def test_orders_that_do_not_fit_their_sentences_are_refused(untrained, orders):
    with pytest.raises(drnn.InputError, match="no permutation"):
        drnn.pack_orders(orders, untrained.pack(PARSES[:1]))


def test_a_sentence_with_an_identifier_and_no_words_keeps_its_place(tmp_path):
    row = "1\ta\t_\t_\t_\t_\t0\troot\t_\t_\n"
    (tmp_path / "a.conllu").write_text(
        f"# newdoc\n\n# sent_id = 1\n{row}\n# sent_id = 2\n\n# sent_id = 3\n# text=\n\n{row}"
    )
    assert [len(parse) for parse in drnn.read_parses(tmp_path / "a.conllu")] == [1, 0, 0, 1]


def test_each_list_of_parses_is_answered_before_the_next_is_read(untrained):
    lists = iter([PARSES[:1], [], PARSES[1:]])
    answers, expected = untrained.reorder_windows(lists), list(untrained.reorder(PARSES))
    assert next(answers) == expected[:1]
    assert next(lists) == []
    assert list(answers) == [expected[1:]]


# JAX traces again for a thread with other settings, and the threads that search have the default ones.
@jax.numpy_rank_promotion("allow")
def test_no_call_compiles_after_a_warm_up_and_every_batch_size_finds_the_same_orders(monkeypatch):
    monkeypatch.setenv("DRNN_TUNING", "cpu")
    reorderer, parses = random_reorderer("base"), [random_parse(seed % 17, seed) for seed in range(1, 600)]
    reorderer.warm_up(16, sentences=600, beam=3)
    monkeypatch.setattr(order_search, "compact_beam_orders", lambda *_: pytest.fail("a search was traced"))
    one, few, many = (list(reorderer.reorder(parses[-count:], 3)) for count in (1, 100, 600))
    assert one == few[-1:] and few == many[-100:]


def test_threads_share_a_model():
    reorderer, parses = random_reorderer("gru"), [random_parse(6, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda parse: next(reorderer.reorder([parse])), parses))
    assert found == [next(reorderer.reorder([parse])) for parse in parses]


def test_parses_of_another_scheme_are_refused_and_a_few_new_tags_are_not():
    reorderer, parse = random_reorderer("gru"), random_parse(6, 0)
    foreign = [f"X{index}" for index in range(len(parse))]
    for column, values in (("tags", foreign), ("relations", foreign), ("tags", "_" * len(parse))):
        with pytest.raises(drnn.InputError, match=f"100% of the {column} in these sentences are unknown"):
            list(reorderer.reorder([replace(parse, **{column: values})]))
    assert list(reorderer.reorder([drnn.Parse(["Oh"], ["INTJ"], ["discourse"], [-1])])) == [[0]]


def test_training_refuses_unparsed_sentences_and_dev_data_of_another_scheme():
    unparsed = [(drnn.Parse.of_words(["a", "b"]), [1, 0])]
    with pytest.raises(drnn.InputError, match="no tags and no arcs"):
        drnn.train_reorderer(unparsed)
    with pytest.raises(drnn.InputError, match="in these dev sentences are unknown"):
        drnn.train_reorderer(drnn.synthetic_parses(4), dev=unparsed)


@pytest.mark.parametrize("beam", [10**9, 0, 2.5])
def test_an_impossible_beam_is_refused_at_the_call(untrained, beam):
    for call in (partial(untrained.reorder, PARSES), partial(untrained.export, untrained.pack(PARSES))):
        with pytest.raises(drnn.InputError, match="`beam`"):
            call(beam)


def test_a_model_that_cannot_fit_is_refused_before_it_is_allocated():
    with pytest.raises(drnn.InputError, match="Lower `state_size`"):
        drnn.untrained_reorderer(jax.random.key(0), PARSES, state_size=10**6)
    with pytest.raises(drnn.InputError, match="Lower `state_size`"):
        drnn.train_reorderer(PAIRS, state_size=10**6)
