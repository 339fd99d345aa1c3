"""Compute the states and the candidate labels of a beam's nodes.

A node's state depends only on its ancestors and elder siblings, so hypotheses that differ elsewhere share the node.
On a CPU, each distinct node is evaluated once, and looked up by its key afterwards.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from drnn_jax.nn.arrays import gather, take_rows, write_rows
from drnn_jax.nn.decoder.search.nodes import Node
from drnn_jax.nn.decoder.search.scoring import Candidates, ConstrainedStepper, State
from drnn_jax.nn.rows import scatter_rows

_TILE = 64
_FEWEST_LANES = 16  # With fewer, picking out the new nodes costs more than computing all of them.

_Known = tuple[State, Candidates]  # the two tables that evaluating a node writes


class _Shared(NamedTuple):
    candidates: Candidates  # in the same rows as the states
    row: Int[Array, "keys"]  # each key's row, or a larger number if it has none yet


class Evaluated(NamedTuple):
    """The nodes so far. The tables have a row for each tree's root state, and then one for each lane of each step."""

    states: State
    shared: _Shared | None


class Evaluator:
    """Evaluates one node for each lane of a beam."""

    def __init__(self, model: ConstrainedStepper, width: int, steps: int) -> None:
        self._model = model
        self._width = width
        self._lanes = model.trees * width
        self._rows = self._lanes * steps

        def candidates_of_roots() -> Candidates:
            return model.candidates(model.state_table(0), model.roots(jnp.arange(model.trees)).site, width)

        self._shapes = jax.eval_shape(candidates_of_roots)
        _, labels, choices = self._shapes.score.shape
        self._candidates = labels + (self._shapes.cheapest is not None)
        # One label has several successors across one edge if anything may read `site.bits`, as a constraint may.
        self._variants = choices if model.stepper.reads_bits or model.constraint else 1

    def start(self) -> Evaluated:
        """Return the tables before the first step."""
        states = self._model.state_table(self._rows)
        # A node's attributes may depend on its index, which differs between hypotheses.
        can_share = self._model.tuning.skip_padding and self._model.stepper.attributes is None
        if not can_share or self._lanes < _FEWEST_LANES:
            return Evaluated(states, None)
        rows = self._model.trees + self._rows
        candidates = jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape[1:]), leaf.dtype), self._shapes)
        keys = rows * self._candidates * self._variants * self._model.edges
        return Evaluated(states, _Shared(candidates, jnp.full(keys, rows, int)))

    def key(self, row: Int[Array, "lanes"], candidate: Int[Array, "lanes"], choice: Int[Array, "lanes"]) -> Array:
        """Number the decisions of evaluated nodes, so that those with the same successors get the same number."""
        return (row * self._candidates + candidate) * self._variants + choice % self._variants

    def evaluate(
        self, tables: Evaluated, step: Array, node: Node, key: Int[Array, "lanes"], needed: Bool[Array, "lanes"]
    ) -> tuple[Evaluated, Int[Array, "lanes"], Candidates]:
        """Return the new tables, each needed node's row in them, and its candidates. Equal nodes have equal keys."""
        model = self._model
        own_row = model.trees + step * self._lanes + jnp.arange(self._lanes)
        if tables.shared is None:
            state = model.advance(take_rows(tables.states, node.predecessor), node.site, needed)
            states = write_rows(tables.states, state, own_row[0])
            return Evaluated(states, None), own_row, model.candidates(state, node.site, self._width)

        # The first lane to reach a node evaluates it, in its own row.
        row_of_key = tables.shared.row.at[jnp.where(needed, key, len(tables.shared.row))].min(own_row)
        row = jnp.where(needed, gather(row_of_key, key), 0)
        is_new = row == own_row

        def evaluate_tile(known: _Known, lanes: Array, is_real: Array) -> _Known:
            states, _ = known
            site = take_rows(node.site, lanes)
            state = model.advance(take_rows(states, node.predecessor[lanes]), site, is_real)
            new = state, model.candidates(state, site, self._width)
            return scatter_rows(known, own_row[lanes], is_real, new)

        known = tables.states, tables.shared.candidates
        states, candidates = _over_needed_lanes(evaluate_tile, known, is_new, min(2 * model.trees, _TILE))
        return Evaluated(states, _Shared(candidates, row_of_key)), row, take_rows(candidates, row)


def _over_needed_lanes(
    visit: Callable[[_Known, Array, Array], _Known], known: _Known, needed: Bool[Array, "lanes"], tile: int
) -> _Known:
    """Fold `visit(known, lanes, is_real)` over tiles of the needed lanes. The last tile is padded."""
    needed_first = jnp.argsort(~needed)
    count = needed.sum()

    def visit_tile(index: Array, known: _Known) -> _Known:
        place = index * tile + jnp.arange(tile)
        return visit(known, gather(needed_first, place), place < count)

    return lax.fori_loop(0, (count + tile - 1) // tile, visit_tile, known)
