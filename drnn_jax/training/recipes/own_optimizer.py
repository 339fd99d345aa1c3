"""Tell a user's Optax optimisers apart, so that a run does not resume under another one."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

_STEPS = 2000  # enough to leave a usual warm-up


def fingerprint(optimizer: optax.GradientTransformation, params: PyTree) -> str:
    """Describe an optimiser by how far it moves some made-up parameters under made-up gradients.

    An Optax optimiser is a pair of closures, so it has neither a name nor settings that could be read. The made-up
    parameters have the structure of `params`, since an optimiser may treat each one in its own way.
    """
    start = jax.tree.map(lambda leaf: jnp.ones((1,) * leaf.ndim), params)
    update = optax.with_extra_args_support(optimizer).update

    def take_step(state: optax.OptState, step: Array) -> tuple[optax.OptState, Array]:
        # The gradients change in sign and size, so that momentum and clipping leave their marks.
        gradient = (step % 7 - 2.5) * (step % 5 + 1) / 4
        gradients = optax.tree.full_like(start, gradient)
        updates, state = update(gradients, state, start, value=jnp.float32(1), step=step, steps=_STEPS)
        return state, optax.tree.norm(updates, ord=1)

    def distance() -> Array:
        _, moves = jax.lax.scan(take_step, optimizer.init(start), jnp.arange(_STEPS))
        return moves.sum()

    # Three digits are the same on every device.
    return f"Optax with the fingerprint {float(jax.jit(distance)()):.3g}"
