import jax
import numpy as np
import optax

from drnn_jax import Batches, fit
from drnn_jax.training.config import Recipe
from drnn_jax.training.optimizer import make_optimizer


def descend(optimizer, steps, **options):
    """The parameter after so many steps from 0, on a loss whose slope is always -1."""
    batches = Batches(lambda indices, **_: np.zeros(1), totals={"size": np.ones(steps, int)}, size=1, epochs=1)
    return float(fit(np.float32(0), lambda value, *_: (-value, 1), batches, optimizer, **options))


def test_the_schedule_rises_holds_and_falls_to_zero():
    optimizer, slope = make_optimizer(Recipe(learning_rate=1.0, warmup=2, decay=0.5)), np.float32(-1)
    update = jax.jit(lambda step: optimizer.update(slope, optimizer.init(slope), slope, step=step, steps=8)[0])
    np.testing.assert_allclose([update(step) for step in range(8)], [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25], rtol=1e-4)


def test_the_average_of_the_weights_trails_the_last_tenth_of_the_steps():
    average = 0.0
    for step in range(100):
        average += (step + 1 - average) * 10 / (step + 10)
    assert 89 < average < 93
    np.testing.assert_allclose(descend(optax.sgd(1.0), 100, average=True), average, rtol=1e-5)


def test_the_gradient_is_divided_by_the_count_and_every_step_has_a_key_of_its_own():
    def loss(values, step, key):
        return -4 * (values[step[0]] * jax.random.uniform(key, minval=1, maxval=2)), 4

    batches = Batches(lambda indices, **_: indices, totals={"size": np.ones(5, int)}, size=1, epochs=1)
    draws = fit(np.zeros(5, np.float32), loss, batches, optax.sgd(1.0))
    assert len(set(draws)) == 5
    assert ((draws >= 1) & (draws < 2)).all()


def test_only_a_gradient_longer_than_the_limit_is_shortened():
    optimizer = make_optimizer(Recipe(clip_norm=5.0))
    for gradient, clipped in [([0.3, 0.4], [0.3, 0.4]), ([30, 40], [3, 4])]:
        params = np.zeros(2, np.float32)
        _, state = optimizer.update(np.float32(gradient), optimizer.init(params), params, step=0, steps=8)
        np.testing.assert_allclose(optax.tree.get(state, "mu"), 0.1 * np.array(clipped), rtol=1e-5)


def test_a_pretrained_transformer_has_its_own_rate_which_rises_over_a_tenth_of_the_run():
    optimizer = make_optimizer(Recipe(learning_rate=1.0, encoder_learning_rate=0.1, warmup=0, decay=0.0))
    slopes = {"pretrained": {"mix": np.float32(-1), "transformer": np.float32(-1)}}
    for step, expected in [(4, [1, 0.05]), (50, [1, 0.1])]:
        update, _ = optimizer.update(slopes, optimizer.init(slopes), slopes, step=step, steps=100)
        np.testing.assert_allclose(jax.tree.leaves(update), expected, rtol=1e-4)


def test_adagrad_divides_each_gradient_by_the_root_of_the_sum_of_squares_so_far():
    optimizer = make_optimizer(Recipe(optimizer="adagrad", learning_rate=0.5, warmup=0, decay=0.0))
    state, updates = optimizer.init(np.float32(0)), []
    for step, slope in enumerate(np.float32([3, -4])):
        update, state = optimizer.update(slope, state, np.float32(0), step=step, steps=8)
        updates.append(update)
    np.testing.assert_allclose(updates, [-0.5, 0.4], rtol=1e-5)
