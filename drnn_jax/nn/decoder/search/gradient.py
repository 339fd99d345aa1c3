"""Run a search inside a function that is being differentiated.

A search's choices have no gradient, and neither has its loop. A loss may use the trees that it finds as constants. If
the loss depends on their scores, its gradient would silently lack that term, so this raises an error instead.
"""

from collections.abc import Callable

import jax
from jax import lax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jaxtyping import Array

from drnn_jax.errors import InputError
from drnn_jax.nn.decoder.search.nodes import Decoded


def without_gradient(search: Callable[[], list[Decoded]]) -> list[Decoded]:
    """Call `search` with the gradient stopped at every array that it closes over, such as the parameters."""
    traced, shapes = jax.make_jaxpr(search, return_shape=True)()
    leaves = jax.core.eval_jaxpr(traced.jaxpr, lax.stop_gradient(traced.consts))
    results: list[Decoded] = jax.tree.unflatten(jax.tree.structure(shapes), leaves)
    inputs = [const for const in traced.consts if isinstance(const, jax.core.Tracer)]
    return [
        result.replace(score=_constant(result.score, inputs), ranking_score=_constant(result.ranking_score, inputs))
        for result in results
    ]


@jax.custom_vjp
def _constant(score: Array, inputs: list[Array]) -> Array:
    """Return `score`, which JAX now takes to depend on `inputs`. It calls `_backward` if it needs that derivative."""
    return score


def _forward(score: CustomVJPPrimal, inputs: list[CustomVJPPrimal]) -> tuple[Array, None]:
    return score.value, None


def _backward(_: None, d_score: Array | SymbolicZero) -> tuple[None, None]:
    if not isinstance(d_score, SymbolicZero):
        raise InputError(
            "a search's `score` cannot be differentiated. Score its trees with "
            "`model.apply(params, sentences, found.forest).tree`, which gives the same numbers and their gradient. "
            "For a policy gradient, use `tree_log_probability`. "
            "To use the score as a constant, write `jax.lax.stop_gradient(found.score)`."
        )
    return None, None


_constant.defvjp(_forward, _backward, symbolic_zeros=True)
