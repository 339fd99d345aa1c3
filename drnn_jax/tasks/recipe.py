"""Run the training loop as a recipe says, for either model family."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import jax
from jaxtyping import Array, PyTree

from drnn_jax.hardware import require_memory
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Job, Recipe
from drnn_jax.training.folder import Description
from drnn_jax.training.loop import fit
from drnn_jax.training.optimizer import make_optimizer
from drnn_jax.training.step import Loss

log = logging.getLogger(__name__)

_COPIES = 6  # of each parameter on a device: the initial and current values, the gradient, two moments and the average


def run_training(
    recipe: Recipe,
    init: Callable[[Array, Any], PyTree],
    loss: Loss,
    batches: Batches,
    *,
    evaluate: Callable[[PyTree], Mapping[str, float]] | None,
    folder: str | PathLike[str] | None,
    description: Mapping[str, Any],
    job: Job,
) -> PyTree:
    """Return the best parameters of a run that starts from `init(key, batch)`.

    `description` names the model's `family`, `config` and `data`, and holds everything else that loading it needs.
    """
    if evaluate is None and jax.process_index() == 0:
        log.info("With no dev data, training uses every record for a fixed schedule and keeps the last model.")
    _, (batch,) = next(batches.packed())
    # XLA's own generator compiles several times faster than the default one.
    key, compiled_init = jax.random.key(recipe.seed, impl="unsafe_rbg"), jax.jit(init)
    count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(compiled_init.eval_shape(key, batch)))
    require_memory(
        4 * _COPIES * count, f"training {count:,} parameters", "Lower `state_size` or the other sizes, or `ensemble`."
    )
    params = compiled_init(key, batch)
    return fit(
        params,
        loss,
        batches,
        make_optimizer(recipe),
        evaluate=evaluate,
        patience=recipe.patience,
        average=recipe.average,
        folder=folder,
        description=Description(description, recipe=asdict(recipe)),
        job=job,
    )
