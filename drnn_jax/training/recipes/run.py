"""Run the training loop as a recipe says, for either model family."""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cache
from os import PathLike

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from drnn_jax.memory_limit import require_memory
from drnn_jax.store.folder import Description
from drnn_jax.training.adapters import adapt
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.loop import fit
from drnn_jax.training.optimizer import make_optimizer
from drnn_jax.training.step import Loss, PartlyRounded

log = logging.getLogger(__name__)

_COPIES = 6  # of each parameter: the initial and current values, the gradient, Adam's two moments and the average
_TRIAL_STEPS = 2000  # enough to leave a usual warm-up


def run_training(
    recipe: Recipe,
    init: Callable[[Array, PyTree], PyTree],
    loss: Loss,
    batches: Batches,
    *,
    evaluate: Callable[[PyTree], Mapping[str, float]] | None,
    folder: str | PathLike[str] | None,
    description: Description,
    job: Job,
    start: Callable[[PyTree], PyTree] = lambda params: params,
) -> PyTree:
    """Return the best parameters of a run that starts from `start(init(key, batch))`.

    `description` names the model's `family`, `config` and `data`, and holds everything else that loading it needs.
    """
    if evaluate is None and jax.process_index() == 0:
        log.info("With no dev data, training uses every record for a fixed schedule and keeps the last model.")
    params = start(_initial_parameters(init, batches, recipe.seed))
    if isinstance(recipe.optimizer, str):
        optimizer: optax.GradientTransformation = make_optimizer(recipe)
        saved_recipe = asdict(recipe)
    else:
        optimizer = recipe.optimizer
        name = fingerprint(optimizer, params) if folder is not None else None
        saved_recipe = asdict(replace(recipe, optimizer="adam")) | {"optimizer": name}

    with ThreadPoolExecutor(1) as background:
        # While the training step compiles, another core compiles the search for dev data, by evaluating once.
        trial_evaluation = cache(lambda: background.submit(evaluate or id, params))

        def traced_loss(params: PyTree, batch: PyTree, key: Array) -> tuple[Array, ...]:
            trial_evaluation()  # A finished run never traces its loss, and so compiles nothing.
            return loss(params, batch, key)

        def evaluate_after_trial(params: PyTree) -> Mapping[str, float]:
            assert evaluate
            trial_evaluation().exception()  # Wait for it. If it failed, the same error is about to be raised here.
            return evaluate(params)

        return fit(
            params,
            PartlyRounded(traced_loss, loss.is_rounded) if isinstance(loss, PartlyRounded) else traced_loss,
            batches,
            optimizer,
            evaluate=evaluate and evaluate_after_trial,
            patience=recipe.patience,
            average=recipe.average,
            folder=folder,
            description=Description({**description, "recipe": saved_recipe}, description.files),
            job=job,
        )


def _initial_parameters(init: Callable[[Array, PyTree], PyTree], batches: Batches, seed: int) -> PyTree:
    """Run `init`, unless the parameters that it would make are too many to train."""
    _, (batch,) = next(batches.packed())
    # XLA's own generator compiles several times faster than the default one.
    key = jax.random.key(seed, impl="unsafe_rbg")
    traced = jax.jit(init).trace(key, batch)
    count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(traced.out_info))
    remedy = "Lower `state_size`, the other sizes or `ensemble`."
    require_memory(4 * _COPIES * count, f"training {count:,} parameters", remedy)
    # This program runs once, so optimising it would cost more than it saves.
    return jax.device_get(traced.lower().compile({"xla_backend_optimization_level": 0})(key, batch))


def fingerprint(optimizer: optax.GradientTransformation, params: PyTree) -> str:
    """Describe a user's optimiser by how far it moves made-up parameters, so that no run resumes under another.

    An Optax optimiser is a pair of closures, so it has neither a name nor settings that could be read. The made-up
    parameters have the structure of `params`, since an optimiser may treat each one in its own way.
    """
    start = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim), params)
    adapted = adapt(optimizer, start)

    def objective(params: PyTree) -> Array:
        return optax.tree.norm(params, squared=True)

    def take_step(state: optax.OptState, step: Array) -> tuple[optax.OptState, Array]:
        # The gradients change in sign and size, so that momentum and clipping leave their marks.
        gradient = (step % 7 - 2.5) * (step % 5 + 1) / 4
        gradients = optax.tree.full_like(start, gradient)
        updates, state = adapted.update(
            gradients, state, start, value=jnp.float32(1), objective=objective, step=step, steps=_TRIAL_STEPS
        )
        return state, optax.tree.norm(updates, ord=1)

    def distance() -> Array:
        _, moves = jax.lax.scan(take_step, adapted.init(start), jnp.arange(_TRIAL_STEPS))
        return moves.sum()

    # Three digits are the same on every device.
    return f"Optax with the fingerprint {float(jax.jit(distance)()):.3g}"
