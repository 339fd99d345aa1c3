"""The Optax optimiser that a recipe describes."""

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import KeyPath
from jaxtyping import Array, PyTree

from drnn_jax.hardware import select_tuning
from drnn_jax.training.config import Recipe

_SMALL_LEAF = 1 << 20


def make_optimizer(recipe: Recipe) -> optax.GradientTransformationExtraArgs:
    """Return AdamW or Adagrad with a learning rate that rises, holds, and falls to zero at the end of the run.

    The step and the run's length are arguments of `update(..., step=, steps=)`, and not constants, so that runs of any
    length share compiled code.
    """
    encoder_ratio = recipe.encoder_learning_rate / (recipe.learning_rate or 1)

    def apply_schedule(
        updates: PyTree, state: optax.OptState, params: PyTree, *, step: Array, steps: Array, **_: object
    ) -> tuple[PyTree, optax.OptState]:
        rising = (step + 1) / jnp.maximum(jnp.minimum(recipe.warmup, steps // 4), 1)
        falling = (steps - step) / jnp.maximum(recipe.decay * steps, 1)
        share = jnp.clip(jnp.minimum(rising, falling), 0, 1)
        # Large early steps would undo pretraining, while the new layers above the transformer are still random.
        of_transformer = jnp.minimum(share, 10 * (step + 1) / steps) * encoder_ratio

        def scale(path: KeyPath, update: Array) -> Array:
            is_pretrained = "['pretrained']['transformer']" in jax.tree_util.keystr(path)
            return update * (of_transformer if is_pretrained else share)

        return jax.tree.map_with_path(scale, updates), state

    def clip_norm(updates: PyTree, params: PyTree) -> PyTree:
        # XLA fuses a single factor into Adam's passes over the gradient. It does not fuse `optax.clip_by_global_norm`.
        return optax.tree.scale(recipe.clip_norm / jnp.maximum(_norm(updates), recipe.clip_norm), updates)

    return optax.chain(
        optax.add_decayed_weights(recipe.l2) if recipe.l2 else optax.identity(),
        optax.clip(recipe.clip_element) if recipe.clip_element else optax.identity(),
        optax.stateless(clip_norm) if recipe.clip_norm else optax.identity(),
        optax.chain(
            optax.scale_by_adam(b2=0.99) if recipe.optimizer == "adam" else optax.scale_by_rss(0.0, eps=1e-20),
            optax.add_decayed_weights(recipe.weight_decay),
            optax.scale_by_learning_rate(recipe.learning_rate),
        ),
        optax.GradientTransformationExtraArgs(optax.init_empty_state, apply_schedule),  # type: ignore[arg-type]
    )


def _norm(gradient: PyTree) -> Array:
    """Return the length of the whole gradient."""
    leaves = jax.tree.leaves(gradient)
    if select_tuning().merge_kernels:
        # Each leaf's sum would take one or two kernels. The small ones are copied into a single vector instead.
        small = [leaf.ravel() for leaf in leaves if leaf.size <= _SMALL_LEAF]
        leaves = [leaf for leaf in leaves if leaf.size > _SMALL_LEAF] + ([jnp.concatenate(small)] if small else [])
    return optax.tree.norm(leaves)
