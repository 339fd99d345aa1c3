"""The Optax optimiser that a recipe describes."""

from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array

from drnn_jax.training.config import Recipe


def make_optimizer(recipe: Recipe) -> optax.GradientTransformationExtraArgs:
    """AdamW whose rate rises, holds, and falls to zero at the run's end.

    It takes the run's length from `update(..., step=, steps=)`, so that runs of any length share compiled code.
    """

    def follow_schedule(
        updates: Any, state: Any, params: Any, *, step: Array, steps: Array, **_: Any
    ) -> tuple[Any, Any]:
        rising = (step + 1) / jnp.maximum(jnp.minimum(recipe.warmup, steps // 4), 1)
        falling = (steps - step) / jnp.maximum(recipe.decay * steps, 1)
        return optax.tree.scale(jnp.clip(jnp.minimum(rising, falling), 0, 1), updates), state

    def clip_norm(updates: Any, params: Any) -> Any:
        # As one factor this fuses into Adam's own passes, which `optax.clip_by_global_norm` does not.
        return optax.tree.scale(recipe.clip_norm / jnp.maximum(optax.tree.norm(updates), recipe.clip_norm), updates)

    return optax.chain(
        optax.add_decayed_weights(recipe.l2) if recipe.l2 else optax.identity(),
        optax.clip(recipe.clip_element) if recipe.clip_element else optax.identity(),
        optax.stateless(clip_norm) if recipe.clip_norm else optax.identity(),
        optax.adamw(recipe.learning_rate, b2=0.99, weight_decay=recipe.weight_decay),
        optax.GradientTransformationExtraArgs(optax.init_empty_state, follow_schedule),  # type: ignore[arg-type]
    )
