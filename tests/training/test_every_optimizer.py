"""Every optimiser that Optax exports works in the training step, or is refused by name."""

import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

from drnn_jax import InputError, Job, Stream, fit
from drnn_jax.engines.jax.devices import StackedBatches, make_mesh
from drnn_jax.training.adapters import adapt
from drnn_jax.training.recipes.run import fingerprint
from drnn_jax.training.step import State, make_step

PARAMS = {"kernel": np.float32([[1, 2], [3, 4], [5, 6]]) / 8, "bias": np.ones(2, np.float32)}
BATCH = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
SGD = optax.sgd(0.1)
ARGUMENTS = {"learning_rate": 0.1, "l2_norm_clip": 1, "noise_multiplier": 1, "key": 0}
ARGUMENTS |= dict.fromkeys(["base_optimizer", "optimizer", "adv_optimizer", "inner"], SGD)


def exported():
    """The optimisers of Optax's `alias` module, and everything in `contrib` that makes a transformation."""
    makers = {name: maker for name, maker in vars(optax).items() if inspect.isfunction(maker)}
    makers = {name: maker for name, maker in makers.items() if maker.__module__.endswith(".alias")}
    own = {name: maker for name, maker in vars(contrib).items() if inspect.isfunction(maker)}
    helpers = ("scale_by", "schedule_free_eval_params")
    return makers | {name: maker for name, maker in own.items() if not name.startswith(helpers)}


def build(maker):
    return maker(**{name: ARGUMENTS[name] for name in inspect.signature(maker).parameters if name in ARGUMENTS})


OPTIMIZERS = {name: lambda maker=maker: build(maker) for name, maker in exported().items()} | {
    "lookahead": lambda: optax.lookahead(SGD, 2, 0.5),
    "MultiSteps": lambda: optax.MultiSteps(SGD, 2),
    "apply_if_finite": lambda: optax.apply_if_finite(SGD, 2),
    "inject_hyperparams": lambda: optax.inject_hyperparams(optax.adam)(0.1),
    "backtracking": lambda: optax.chain(SGD, optax.scale_by_backtracking_linesearch(5)),
    "opaque_sam": lambda: optax.chain(optax.clip(9), contrib.sam(SGD, SGD, opaque_mode=True)),
    "partition": lambda: optax.partition({"a": contrib.schedule_free_sgd(0.1), "b": SGD}, {"kernel": "a", "bias": "b"}),
}
REFUSED = {"dpsgd", "differentially_private_aggregate"}


def mean_loss(params):
    return jnp.mean((BATCH @ params["kernel"] + params["bias"]) ** 2)


def loss(params, rows, key):
    return jnp.sum((rows @ params["kernel"] + params["bias"]) ** 2), 2 * len(rows)


def train(optimizer, epochs=1, **options):
    """Take three steps in each epoch, each on the two halves of the batch."""
    stream = Stream(np.split(BATCH, 2) * 3, epochs=epochs)
    return fit(PARAMS, loss, stream, optimizer, job=Job(accumulate=2), **options)


def plain_loop(optimizer, params=PARAMS, steps=3, at=lambda params: params, extra=lambda params: {}):
    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.grad(mean_loss)(at(params)), state, params, **extra(params))
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params, state


def assert_close(found, expected):
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", sorted(OPTIMIZERS.keys() - REFUSED))
def test_the_step_traces_and_gives_back_a_state_of_plain_arrays_like_the_one_it_took(name):
    optimizer = adapt(OPTIMIZERS[name](), PARAMS)
    state = State(np.int32(0), PARAMS, jax.eval_shape(optimizer.init, PARAMS), PARAMS)
    step = make_step(loss, optimizer, make_mesh(jax.devices()[:1]))
    after, _ = step.eval_shape(state, StackedBatches.of([BATCH]), np.int32([0, 9]), np.zeros(1, np.float32))
    chex.assert_trees_all_equal_shapes_and_dtypes(after, state)
    assert all(isinstance(leaf.dtype, np.dtype) for leaf in jax.tree.leaves(after))


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_those_that_need_each_examples_gradient_are_refused_by_name(name):
    with pytest.raises(InputError, match=name):
        train(OPTIMIZERS[name]())


def test_a_line_search_sees_the_whole_batch():
    def extra(params):
        return {"value": mean_loss(params), "grad": jax.grad(mean_loss)(params), "value_fn": mean_loss}

    assert_close(train(optax.lbfgs()), plain_loop(optax.lbfgs(), extra=extra)[0])


def test_an_optimiser_with_a_random_key_and_a_hessian_resumes(tmp_path):
    optimizer = contrib.sophia(0.1, update_interval=1, clip_threshold=None)
    train(optimizer, folder=tmp_path)
    expected, _ = plain_loop(optimizer, steps=6, extra=lambda params: {"obj_fn": mean_loss})
    assert_close(train(optimizer, epochs=2, folder=tmp_path), expected)


def test_the_model_is_at_the_point_that_the_optimiser_means_for_evaluation():
    optimizer = contrib.schedule_free_sgd(0.1)
    params, state = plain_loop(optimizer)
    assert_close(train(optimizer), contrib.schedule_free_eval_params(state, params))

    optimizer = OPTIMIZERS["lookahead"]()
    params, _ = plain_loop(optimizer, optax.LookaheadParams.init_synced(PARAMS), at=lambda params: params.fast)
    assert_close(train(optimizer), params.slow)


def test_the_recipes_can_tell_such_optimisers_apart():
    names = ["backtracking", "opaque_sam", "noisy_sgd", "lookahead"]
    assert len({fingerprint(OPTIMIZERS[name](), PARAMS) for name in names}) == len(names)
