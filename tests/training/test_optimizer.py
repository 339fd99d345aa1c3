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


def test_adagrad_divides_each_gradient_by_the_root_of_the_sum_of_squares_so_far():
    optimizer = make_optimizer(Recipe(optimizer="adagrad", learning_rate=0.5, warmup=0, decay=0.0))
    state, updates = optimizer.init(np.float32(0)), []
    for step, slope in enumerate(np.float32([3, -4])):
        update, state = optimizer.update(slope, state, np.float32(0), step=step, steps=8)
        updates.append(update)
    np.testing.assert_allclose(updates, [-0.5, 0.4], rtol=1e-5)
