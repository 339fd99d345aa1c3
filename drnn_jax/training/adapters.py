"""Let one training step run any Optax optimiser.

An optimiser is a pair of closures, so its kind shows only in the types of its state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import optax
from jaxtyping import Array, PyTree
from optax import GradientTransformationExtraArgs as Optimizer
from optax import contrib

from drnn_jax.errors import InputError

T = TypeVar("T")

_LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)


class _SlowWeights(NamedTuple):
    """The state of `optax.lookahead`, with the second set of parameters that Optax leaves to its caller."""

    inner: optax.OptState
    slow: PyTree


def adapt(optimizer: optax.GradientTransformation, params: PyTree) -> Optimizer:
    """Return an optimiser whose state is plain arrays, and whose `update` takes `value, objective, step, steps`.

    `objective(params)` is the step's mean loss, and `value` is what it gives for the current parameters.
    """
    if isinstance(optimizer, type) or not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError("`optimizer` is no Optax optimiser. Give one such as optax.adam(0.001).")
    state = jax.eval_shape(optimizer.init, params)
    if _find(state, contrib.DifferentiallyPrivateAggregateState):
        raise InputError(
            "optax.contrib.dpsgd and differentially_private_aggregate need each example's own gradient, and training "
            "has only their sum. Choose another `optimizer`, or write a loop of your own."
        )
    adapted = _with_its_arguments(optax.with_extra_args_support(optimizer), state)
    if any(map(_is_key, jax.tree.leaves(state))):
        adapted = _with_plain_keys(adapted, state)
    return _with_slow_weights(adapted) if _find(state, optax.LookaheadState) else adapted


def evaluation_params(params: PyTree, state: optax.OptState) -> PyTree:
    """Return the parameters that are the model. Some optimisers take their gradients at another point."""
    if isinstance(state, _SlowWeights):
        return state.slow
    for schedule_free in _find(state, contrib.ScheduleFreeState):
        params = _schedule_free_params(params, schedule_free)
    return params


def _schedule_free_params(params: PyTree, state: contrib.ScheduleFreeState) -> PyTree:
    def is_masked(node: object) -> bool:  # Under `optax.partition`, other optimisers have some of the parameters.
        return isinstance(node, optax.MaskedNode)

    def convert(z: Array, y: Array) -> Array:
        return y if is_masked(z) else contrib.schedule_free_eval_params(state._replace(z=z), y).astype(y.dtype)

    return jax.tree.map(convert, state.z, params, is_leaf=is_masked)


def _with_its_arguments(optimizer: Optimizer, like: optax.OptState) -> Optimizer:
    """Give an optimiser the loss function under the name that it expects."""

    def update(
        gradients: PyTree, state: optax.OptState, params: PyTree, *, objective: Callable[[PyTree], Array], **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        if _find(like, _LINE_SEARCHES):  # They refuse any argument that they do not use, and so does SAM.
            extra = {"value": extra["value"], "grad": gradients, "value_fn": objective}
        if _find(like, contrib.HutchinsonState):
            extra |= {"obj_fn": objective}
        if _find(like, contrib.SAMState):
            extra = {"grad_fn": lambda params, _: jax.grad(objective)(params)}
        return optimizer.update(gradients, state, params, **extra)

    return Optimizer(optimizer.init, update)


def _with_plain_keys(optimizer: Optimizer, like: optax.OptState) -> Optimizer:
    """Hold the state's random keys as integers, which can be fetched and saved."""

    def unwrap(state: optax.OptState) -> optax.OptState:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)

    def wrap(leaf: Array, original: jax.ShapeDtypeStruct) -> Array:
        if not _is_key(original):
            return leaf
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(jax.numpy.zeros((), original.dtype)))

    def update(gradients: PyTree, state: optax.OptState, params: PyTree, **extra: Any) -> tuple[PyTree, optax.OptState]:
        updates, state = optimizer.update(gradients, jax.tree.map(wrap, state, like), params, **extra)
        return updates, unwrap(state)

    return Optimizer(lambda params: unwrap(optimizer.init(params)), update)


def _with_slow_weights(optimizer: Optimizer) -> Optimizer:
    """Let `optax.lookahead` train plain parameters, as its fast weights."""

    def init(params: PyTree) -> _SlowWeights:
        return _SlowWeights(optimizer.init(params), params)

    def update(gradients: PyTree, state: _SlowWeights, params: PyTree, **extra: Any) -> tuple[PyTree, _SlowWeights]:
        updates, inner = optimizer.update(gradients, state.inner, optax.LookaheadParams(params, state.slow), **extra)
        return updates.fast, _SlowWeights(inner, optax.apply_updates(state.slow, updates.slow))

    return Optimizer(init, update)


def _find(state: optax.OptState, kind: type[T] | tuple[type[T], ...]) -> list[T]:
    """Return the parts of a state that have this type."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _is_key(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
