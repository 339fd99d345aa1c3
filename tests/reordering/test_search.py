"""The permutation softmax and the searches, on a scorer that is none of our models."""

from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drnn_jax.nn.reordering.search import beam_orders, greedy_orders, order_log_probability, sample_orders
from drnn_jax.nn.reordering.softmax import Scorer

TABLE = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
ORDERS = list(permutations(range(4)))


def scorer(table, lengths):
    """Its state is the sum of the rows of all words emitted, so a beam that mixed up its lanes would show."""

    def step(state, prefix):
        state = state / 2 + jnp.asarray(table)[prefix.last]
        return state, state

    return Scorer(step, np.arange(4) < np.array(lengths)[:, None], jnp.zeros((len(lengths), 4)))


def by_hand(order):
    total, state = 0.0, np.zeros(4)
    for step, word in enumerate(order):
        state = state / 2 + TABLE[order[step - 1] if step else -1]
        total += state[word] - np.log(np.exp(state[list(order[step:])]).sum())
    return total


def test_a_wide_beam_lists_every_order_best_first():
    found = jax.jit(lambda: beam_orders(scorer(TABLE, [4, 2, 0]), 24))()
    ranked = sorted(ORDERS, key=by_hand, reverse=True)
    assert list(map(tuple, found.order[0].tolist())) == ranked
    np.testing.assert_allclose(found.log_probability[0], [by_hand(order) for order in ranked], atol=1e-5)
    assert np.isfinite(found.log_probability).sum(axis=1).tolist() == [24, 2, 1]
    assert set(map(tuple, found.order[1].tolist())) == {(0, 1, 2, 3), (1, 0, 2, 3)}


def test_greedy_search_is_a_beam_of_one():
    greedy, beam = jax.jit(lambda: (greedy_orders(s := scorer(TABLE, [4, 3])), beam_orders(s, 1)))()
    np.testing.assert_array_equal(greedy.order, beam.order[:, 0])
    assert greedy.log_probability[0] == pytest.approx(by_hand(greedy.order[0].tolist()), abs=1e-5)


def test_samples_come_as_often_as_their_probability_at_any_reported_temperature():
    sample = jax.jit(lambda temperature: sample_orders(scorer(TABLE, [4] * 4000), jax.random.key(0), temperature))
    drawn = list(map(tuple, sample(1.0).order.tolist()))
    np.testing.assert_allclose([drawn.count(o) / 4000 for o in ORDERS], np.exp(list(map(by_hand, ORDERS))), atol=0.025)
    hot = jax.device_get(sample(5.0))
    np.testing.assert_allclose(hot.log_probability[:20], [by_hand(order) for order in hot.order[:20]], atol=1e-5)
    assert hot.log_probability.mean() < np.mean(list(map(by_hand, drawn)))


def test_the_log_probability_of_given_orders_is_differentiable():
    def total(table):
        return jnp.exp(order_log_probability(scorer(table, [4] * 24), jnp.array(ORDERS)))

    np.testing.assert_allclose(np.log(jax.jit(total)(TABLE)), list(map(by_hand, ORDERS)), atol=1e-5)
    jacobian = jax.jit(jax.jacrev(total))(TABLE)
    assert np.abs(jacobian).max() > 0.01
    np.testing.assert_allclose(jacobian.sum(axis=0), 0, atol=1e-6)  # the probabilities always sum to one
