"""The Optax optimiser that a recipe describes."""

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from drnn_jax.training.config import Recipe


def make_optimizer(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    """AdamW whose rate rises, holds, and falls to zero at `steps`."""
    warmup = max(min(recipe.warmup, steps // 4), 1)

    def rate(step: ArrayLike) -> ArrayLike:
        rising, falling = (step + 1) / warmup, (steps - step) / max(recipe.decay * steps, 1)
        return recipe.learning_rate * jnp.clip(jnp.minimum(rising, falling), 0, 1)

    return optax.chain(
        optax.add_decayed_weights(recipe.l2) if recipe.l2 else optax.identity(),
        optax.clip(recipe.clip_element) if recipe.clip_element else optax.identity(),
        optax.clip_by_global_norm(recipe.clip_norm) if recipe.clip_norm else optax.identity(),
        optax.adamw(rate, b2=0.99, weight_decay=recipe.weight_decay),
    )
