"""Constraints with state: the one hook through which a user steers the tree searches."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.errors import InputError
from drnn_jax.nn.packing.forest import Site

Rescore = Callable[[Site, Int[Array, ""]], Float[Array, ""]]
"""`rescore(site, label)` is added to that label's log-probability at that one site. `-inf` forbids the label."""


@dataclass(frozen=True)
class Constraint:
    """Three pure functions that forbid or favour some trees. Each is written for one node, and the search maps it.

    Every node carries a state, which may be any PyTree of arrays whose shapes and dtypes stay the same. A node gets
    its state from its previous sibling or, if it is a first child, from its parent.

    Args:
        init: `init(tree)` returns the state of the root of the tree in this row of the batch.
        score: `score(state, site, label, has_edge)` is added to the log-probability that the node takes this label
            and these three bits: whether it has a child, a next sibling and a left child. `-inf` forbids that.
        advance: `advance(state, label, edge)` returns the state across one edge of a node that took `label`. The
            edge is 0 to its first child, 1 to its next sibling, and 2 to its first left child.

    Example:
        This constraint lets no node have more than two children. Its state counts a node's elder siblings.

        >>> binary = Constraint(
        ...     init=lambda tree: jnp.int32(0),
        ...     score=lambda elder, site, label, has_edge: jnp.where((elder == 1) & has_edge[1], -jnp.inf, 0.0),
        ...     advance=lambda elder, label, edge: jnp.where(edge == 1, elder + 1, 0),
        ... )
        >>> int(binary.advance(binary.init(0), 5, 1))
        1
    """

    init: Callable[[Int[Array, ""]], PyTree]
    score: Callable[[PyTree, Site, Int[Array, ""], Bool[Array, "3"]], Float[Array, ""]]
    advance: Callable[[PyTree, Int[Array, ""], Int[Array, ""]], PyTree]


def as_constraint(constraint: Constraint | None, rescore: Rescore | None) -> Constraint | None:
    """Return the constraint that a search's two arguments describe. `rescore` is a constraint with no state."""
    if rescore is None:
        return constraint
    if constraint is not None:
        raise InputError("give `rescore` or `constraint`, not both. Add the one to the other's `score`.")
    return Constraint(lambda tree: (), lambda _, site, label, has_edge: rescore(site, label), lambda *_: ())


@jax.tree_util.register_static
class StaticConstraint:
    """A constraint as a static argument of `jit`. Two are equal if their functions lower to the same program.

    A fresh lambda therefore finds its search already compiled, and a function whose closure has changed does not.
    """

    def __init__(self, constraint: Constraint) -> None:
        def all_three(state: PyTree, tree: Array, site: Site, label: Array, has_edge: Array, edge: Array) -> PyTree:
            score = constraint.score(state, site, label, has_edge)
            return constraint.init(tree), score, constraint.advance(state, label, edge)

        number: PyTree = jax.ShapeDtypeStruct((), jnp.int32)
        bit: PyTree = jax.ShapeDtypeStruct((), bool)
        site = Site(tree=number, parent=number, previous=number, depth=number, rank=number, left=bit, bits=number)
        has_edge = jax.ShapeDtypeStruct((3,), bool)
        state = jax.eval_shape(constraint.init, number)
        program = jax.jit(all_three, keep_unused=True).lower(state, number, site, number, has_edge, number).as_text()
        self.constraint = constraint
        # The program does not say which Python function a callback calls, so only the same functions are then equal.
        self._key = constraint if "callback" in program else sha256(program.encode()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticConstraint) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
