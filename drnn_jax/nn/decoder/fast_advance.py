"""Equations 1 and 2 for a search, in which each node needs only one of the cells.

A cell projects its input and its previous output, and both projections are sums of terms:

    ancestral   input = W_label e_label + W_copy x_copied + W_parent h_fraternal      previous = R h_ancestral
    fraternal   input = W_label e_label + W_copy x_copied                             previous = R h_fraternal

The label's term is a row of a table. Each other term is a row of the node's own times one of a few matrices, and an
accelerator computes all of those as one product. The tests compare this with `Stepper.advance`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.nn.arrays import gather
from drnn_jax.nn.decoder.memory import Memory
from drnn_jax.nn.decoder.stepper import ANCESTRAL, NodeState, cell_of
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.recurrence.cells import CELLS

_LABELS_PER_TREE = 16  # With more, projecting every label costs more than projecting those that the nodes take.


class _Term(NamedTuple):
    """Some rows, each of which is multiplied by one of the `options` among the matrices."""

    rows: Float[Array, "nodes size"]
    matrix: Int[Array, "nodes"]
    is_wanted: Bool[Array, "nodes"]
    options: range


def has_fast_advance(config: TreeConfig, memory: Memory | None) -> bool:
    """Return whether the model has one layer of a built-in cell, whose terms are equally wide."""
    reads_source = config.copy or config.anchors
    source_fits = not reads_source or (memory is not None and memory.states.shape[1] == config.state_size)
    return isinstance(config.cell, str) and config.layers == 1 and source_fits


class FastAdvance:
    """Steps each needed node with its own cell. `source_state(site, label)` gives `x_copied`, if the model has one."""

    def __init__(
        self,
        config: TreeConfig,
        params: PyTree,
        source_state: Callable[[Site, Array], Array | None],
        trees: int,
    ) -> None:
        self._config = config
        self._source_state = source_state
        sides = TOPOLOGIES[config.topology].sides
        self._cells = [params["ancestral"], *(params[f"fraternal_{side}"] for side in range(sides))]
        self._has_parent_term = config.parent_context and sides > 0

        # The matrices are the cells' R, then their W_copy, then W_parent.
        matrices = [cell["recurrent_0"] for cell in self._cells]
        if config.copy or config.anchors:
            source_rows = slice(config.label_size, config.label_size + config.state_size)
            matrices += [cell["input_0"][source_rows] for cell in self._cells]
        if self._has_parent_term:
            matrices += [self._cells[ANCESTRAL]["input_0"][-config.state_size :]]
        self._matrices = jnp.stack(matrices)

        self._vectors = params["label_vectors"]
        has_few_labels = len(self._vectors) <= _LABELS_PER_TREE * trees
        self._label_table = self._project_labels(self._vectors) if has_few_labels else None
        if config.bit_context:
            kernels = [cell["input_0"][: config.label_size] for cell in self._cells]
            self._bit_table = jnp.stack([params["bit_vectors"] @ kernel for kernel in kernels])

    def __call__(self, state: NodeState, site: Site, needed: Bool[Array, "nodes"]) -> NodeState:
        size = self._config.state_size
        cells = len(self._cells)
        cell = cell_of(site)
        is_child = needed & (cell == ANCESTRAL)
        is_sibling = needed & (cell != ANCESTRAL)
        label = jnp.where(is_child, site.parent, site.previous)
        previous = jnp.where(is_child[:, None], state.ancestral, state.fraternal)

        terms = [_Term(previous[:, :size], cell, needed, range(cells))]
        source = self._source_state(site, label)
        if source is not None:
            terms += [_Term(source, cells + cell, needed, range(cells, 2 * cells))]
        if self._has_parent_term:
            last = len(self._matrices) - 1
            terms += [_Term(state.fraternal[:, :size], jnp.full_like(cell, last), is_child, range(last, last + 1))]

        gated_cell = CELLS[self._config.cell]
        if gated_cell.adds_projections or len(terms) == 1:
            products = [_one_product(terms, self._matrices)]
        else:
            products = [_one_product(terms[:1], self._matrices), _one_product(terms[1:], self._matrices)]

        from_previous, *from_inputs = products
        new, _ = gated_cell.forward(previous, sum(from_inputs, self._label_term(cell, label, site)), from_previous)
        return NodeState(
            jnp.where(is_child[:, None], new, state.ancestral),
            jnp.where(is_sibling[:, None], new, jnp.where(is_child[:, None], 0, state.fraternal)),
        )

    def _label_term(self, cell: Array, label: Array, site: Site) -> Float[Array, "nodes gates"]:
        known = jnp.where(label < len(self._vectors), label, UNKNOWN)
        if self._label_table is None:
            term = gather(self._project_labels(gather(self._vectors, known)), (cell, jnp.arange(len(cell))))
        else:
            term = gather(self._label_table, (cell, known))
        if not self._config.bit_context:
            return term
        assert site.bits is not None
        return term + gather(self._bit_table, (cell, site.bits))

    def _project_labels(self, rows: Array) -> Float[Array, "cells rows gates"]:
        return jnp.stack([rows @ cell["input_0"][: self._config.label_size] + cell["bias_0"] for cell in self._cells])


def _one_product(terms: list[_Term], matrices: Float[Array, "matrices size gates"]) -> Float[Array, "nodes gates"]:
    """Return the sum of some consecutive terms. Each row meets every matrix, but as zeros unless it is its own."""
    blocks = [
        jnp.where((term.is_wanted & (term.matrix == option))[:, None], term.rows, 0)
        for term in terms
        for option in term.options
    ]
    used = matrices[terms[0].options.start : terms[-1].options.stop]
    return jnp.hstack(blocks).astype(matrices.dtype) @ lax.collapse(used, 0, 2)
