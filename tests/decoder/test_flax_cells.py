"""Every cell that Flax exports either works or is refused by name."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax.nn.recurrence.recurrent import Recurrent
from drnn_jax.nn.recurrence.schedule import column_schedule
from tests.decoder.samples import random_pairs, small

LINEN = {name: getattr(nn, name) for name in dir(nn) if "Cell" in name}
UNFIT = [LINEN.pop("ConvLSTMCell"), LINEN.pop("RNNCellBase")]


def trace_training(cell):
    pairs = random_pairs(0, 2)
    codec = drnn.TreeCodec.fit(pairs, small("paper", cell=cell))
    return jax.eval_shape(codec.model().init, jax.random.key(0), *codec.pack(pairs))


@pytest.mark.parametrize("name", LINEN)
def test_a_cell_computes_what_it_does_in_flax(name):
    inputs = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)

    @jax.jit
    def both_ways(key):
        chains = column_schedule(jax.numpy.array([[-1, 0, 1], [-1, 3, 4]]))
        own, params = Recurrent(LINEN[name], 5).init_with_output(key, chains, inputs.reshape(6, 4), np.arange(6))
        return own, nn.RNN(LINEN[name](5)).apply({"params": {"cell": params["params"]["cell_0"]}}, inputs)

    own, expected = both_ways(jax.random.key(0))
    np.testing.assert_allclose(own, expected.reshape(6, 5), atol=1e-5)
    assert "cell_0" in trace_training(LINEN[name])["params"]["decoder"]["ancestral"]


@pytest.mark.parametrize("cell", [*UNFIT, partial(nn.ConvLSTMCell, kernel_size=(3,)), nn.GRUCell(6), nn.Dense])
def test_any_other_is_refused_by_name(cell):
    with pytest.raises(drnn.InputError, match=r"the cell (\w+Cell|RNNCellBase|Dense) "):
        trace_training(cell)


def test_so_is_every_cell_of_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # That of Flax 0.12.12 fails under JAX 0.12.2.
    for name in (name for name in dir(nnx) if "Cell" in name):
        with pytest.raises(drnn.InputError, match=f"the cell {name} "):
            trace_training(getattr(nnx, name))
