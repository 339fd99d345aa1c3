"""Compute the states and the candidate labels of a beam's nodes.

A node's state depends only on its ancestors and elder siblings, so hypotheses that differ elsewhere share the node.
Where lanes can be skipped, each distinct node is evaluated once, and looked up by its key afterwards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from drnn_jax.nn.arrays import gather, take_rows, write_rows
from drnn_jax.nn.decoder.search.nodes import Node, roots
from drnn_jax.nn.decoder.search.scoring import Candidates, ConstrainedStepper, State
from drnn_jax.nn.rows import over_needed_lanes, scatter_rows, skips_lanes

_SCORED_TILE = 64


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
            return model.candidates(model.state_table(0), roots(jnp.arange(model.trees)).site, width)

        self._shapes = jax.eval_shape(candidates_of_roots)
        _, labels, choices = self._shapes.score.shape
        self._candidates = labels + (self._shapes.cheapest is not None)
        # One label has several successors across one edge if anything may read `site.bits`, as a constraint may.
        self._variants = choices if model.stepper.reads_bits or model.constraint else 1

    def start(self) -> Evaluated:
        """Return the tables before the first step."""
        states = self._model.state_table(self._rows)
        if not skips_lanes(self._model.tuning, self._lanes):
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

        def advance(states: State, lanes: Array, is_real: Array) -> State:
            new = model.advance(take_rows(states, node.predecessor[lanes]), take_rows(node.site, lanes), is_real)
            return scatter_rows(states, own_row[lanes], is_real, new)

        def score(candidates: Candidates, lanes: Array, is_real: Array) -> Candidates:
            new = model.candidates(take_rows(states, own_row[lanes]), take_rows(node.site, lanes), self._width)
            return scatter_rows(candidates, own_row[lanes], is_real, new)

        # About two nodes of each tree are new. One wide tile of them fills the cells' products.
        tile = 2 * model.trees
        states = over_needed_lanes(advance, tables.states, is_new, tile)
        candidates = over_needed_lanes(score, tables.shared.candidates, is_new, min(tile, _SCORED_TILE))
        return Evaluated(states, _Shared(candidates, row_of_key)), row, take_rows(candidates, row)
