from itertools import pairwise

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from chex import assert_trees_all_close
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax.data.arrays import depths, segment_positions
from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.nn.recurrence.chains import Chains, lay_out_chains
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.recurrence.schedule import ZEROS, initial, leads, schedule


def random_dependencies(rng, rows):
    return np.array([rng.integers(max(initial(1), row - rng.integers(1, 40)), row) for row in range(rows)], int)


@given(st.integers(0, 10**6), st.integers(0, 200), st.sampled_from([1, 3, 32, None]))
def test_every_item_is_scheduled_once_and_after_what_it_needs(seed, rows, width):
    depends_on = random_dependencies(np.random.default_rng(seed), rows)
    plan = schedule(depends_on, np.ones(rows, bool), width=width, items=rows + 3, initials=2)
    assert sorted(plan.row[:rows]) == list(range(rows))
    assert plan.bounds[-1] == rows
    done = set()
    for start, end in zip(plan.bounds[:-1], plan.bounds[1:], strict=True):
        tile = plan.row[start:end]
        assert len(tile) <= plan.width
        assert all(depends_on[row] < 0 or depends_on[row] in done for row in tile)
        done.update(tile)


def test_without_a_width_chains_take_as_many_tiles_as_they_have_links():
    twenty_chains_of_ten = np.where(np.arange(200) % 10, np.arange(200) - 1, ZEROS)
    assert len(schedule(twenty_chains_of_ten, np.ones(200, bool), width=None, lead=0).bounds) == 11


@given(st.integers(0, 10**6), st.integers(1, 30))
def test_any_trees_fit_the_tiles_that_their_largest_lead_promises(seed, trees):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 40, trees)
    tree, position = segment_positions(sizes)
    reach = rng.integers(1, 20, trees)[tree]
    row = np.arange(len(tree))
    depends_on = np.where(position > 0, row - 1 - rng.integers(0, np.maximum(np.minimum(position, reach), 1)), ZEROS)
    depth, _ = depths(np.where(position > 0, depends_on, row))
    plan = schedule(depends_on, np.ones(len(row), bool), width=None, lead=int(leads(tree, depth, trees).max()))
    assert plan.bounds[-1] == len(row)


@given(st.lists(st.integers(0, 12), max_size=20), st.sampled_from([1, 3, 32, None]), st.integers(0, 9))
def test_chains_fill_their_lanes_and_each_item_finds_the_one_before_it(lengths, width, spare):
    lengths = np.array(lengths, int)
    rows = int(lengths.sum())
    chains = lay_out_chains(np.arange(rows), lengths, rows=rows, items=rows + spare, longest=12, width=width)
    lanes = chains.width
    assert len(chains.row) < rows + spare + len(chains.bounds)

    # Run the tiles with a cell whose state is the list of the rows so far.
    last, parked, states = [[]] * lanes, [[]] * lanes, [[]]
    for step, (start, end) in enumerate(pairwise(chains.bounds)):
        assert end - start <= lanes and all(chains.source[start:end] <= start)
        for lane, item in enumerate(range(start, end)):
            states.append([*states[chains.source[item]], chains.row[item]])
            if isinstance(chains, Chains):  # Its flags must lead to the same state.
                resumed = parked[lane + 1] if chains.resumes[step, lane] else []
                assert (last[lane] if chains.continues[step, lane] else resumed) == states[-1][:-1]
                last[lane] = states[-1]
                parked[lane] = last[lane] if chains.parks[step, lane] else parked[lane]
    _, position = segment_positions(lengths)
    assert [states[slot] for slot in chains.slot] == [list(range(n - position[n], n + 1)) for n in range(rows)]


@pytest.mark.parametrize("tuning", [CPU, ACCELERATOR], ids=lambda tuning: tuning.name)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_scan_over_chains_and_its_gradient_equal_those_of_the_plain_scan(cell, tuning):
    lengths = np.array([3, 5, 1, 0, 4, 5, 2])
    chains = lay_out_chains(np.arange(20), lengths, rows=22, items=22, longest=5, width=None)
    assert chains.resumes.any()
    inputs = np.random.default_rng(0).normal(size=(22, 3)).astype(np.float32)
    module = Recurrent(cell, 4, tuning=tuning)
    params = jax.jit(module.init)(jax.random.key(0), chains, inputs, np.arange(22))

    def gradients(module):
        def total(params, inputs):
            return jnp.sin(module.apply(params, chains, inputs, np.arange(22))).sum()

        return jax.jit(jax.value_and_grad(total, (0, 1)))(params, inputs)

    assert_trees_all_close(gradients(module), gradients(module.clone(autodiff=True)), atol=1e-5)


def test_very_long_chains_fit_the_tiles_that_their_shape_promises():
    depends_on = np.arange(-1, 29_999)
    depends_on[[10_000, 19_999]] = ZEROS
    assert schedule(depends_on, np.ones(30_000, bool), width=32).bounds[-1] == 30_000


def test_short_chains_top_up_the_tiles_of_a_long_one():
    depends_on = np.concatenate([np.arange(-1, 19), np.full(140, ZEROS)])
    plan = schedule(depends_on, np.ones(160, bool), width=8)
    assert len(set(plan.bounds)) - 1 <= 22


@pytest.mark.parametrize(("cell", "layers"), [("lstm", 1), ("gru", 2), ("elman", 1), (nn.LSTMCell, 2)])
def test_the_scan_and_its_gradients_equal_stepping_row_by_row(cell, layers):
    rng = np.random.default_rng(0)
    depends_on = random_dependencies(rng, 9)
    inputs, start = jnp.asarray(rng.normal(size=(9, 3))), jnp.asarray(rng.normal(size=(2, 4)))
    plan = schedule(depends_on, np.ones(9, bool), width=3, items=12, initials=2)
    module = Recurrent(cell, 4, layers)
    params = module.init(jax.random.key(0), plan, inputs, np.arange(9), start)

    def row_by_row(params, inputs, start):
        bound = module.bind(params)
        states = {initial(k): bound.start(start[k : k + 1]) for k in range(2)}
        states[ZEROS] = jnp.zeros_like(states[initial(0)])
        for row in range(9):
            states[row] = bound.step(states[depends_on[row]], inputs[row : row + 1])
        return jnp.sin(jnp.concatenate([bound.output(states[row]) for row in range(9)])).sum()

    def gradients(function):
        return jax.jit(jax.value_and_grad(function, (0, 1, 2)))(params, inputs, start)

    expected = gradients(row_by_row)
    for scanned in (module, module.clone(autodiff=True)):
        found = gradients(lambda p, x, s, scanned=scanned: jnp.sin(scanned.apply(p, plan, x, np.arange(9), s)).sum())
        assert_trees_all_close(found, expected, atol=1e-5)


def test_the_spare_lanes_of_a_tile_add_nothing_to_the_gradient():
    # A chain fills one lane of each tile, so the other three repeat the items after it.
    plan, module = schedule(np.arange(-1, 5), np.ones(6, bool), width=4), Recurrent("elman", 2)
    inputs = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
    params = jax.jit(module.init)(jax.random.key(0), plan, inputs, np.arange(6))

    def gradient(module):
        return jax.jit(jax.grad(lambda inputs: module.apply(params, plan, inputs, np.arange(6)).sum()))(inputs)

    np.testing.assert_allclose(gradient(module), gradient(module.clone(autodiff=True)), atol=1e-5)


def test_dropout_keeps_its_share_and_follows_the_serial_numbers():
    def drop(serial):
        return Dropout(0.3).apply({}, jnp.ones((len(serial), 200)), serial, rngs={"dropout": jax.random.key(1)})

    dropped = np.asarray(drop(np.arange(200)))
    assert (dropped > 0).mean() == pytest.approx(0.7, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert np.abs(np.corrcoef(dropped) - np.eye(200)).max() < 0.35
    np.testing.assert_array_equal(drop(np.array([7, 3])), dropped[[7, 3]])
