"""Equations 1 and 2 for a search, in which each node needs only one of the cells.

A cell projects its input and its previous output, and both projections are sums of terms:

    ancestral   input = W_label e_label + W_copy x_copied + W_parent h_fraternal      previous = R h_ancestral
    fraternal   input = W_label e_label + W_copy x_copied                             previous = R h_fraternal

The label's term is a row of a table. Each other term is a row of the node's own times one of a few matrices. A CPU
sorts the rows by their matrix, and skips those that are zero: the copied state of a label that is not in the sentence,
and the fraternal state of a first sibling. An accelerator computes all the terms as one product. The tests compare
both with `Stepper.advance`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.hardware import Tuning
from drnn_jax.nn.arrays import gather, write_rows
from drnn_jax.nn.decoder.memory import Memory
from drnn_jax.nn.decoder.stepper import ANCESTRAL, NodeState, cell_of
from drnn_jax.nn.packing.forest import Site
from drnn_jax.nn.recurrence.cells import CELLS

_FEWEST_TREES = 16  # With fewer, sorting the products costs more than skipping some saves.
_LABELS_PER_TREE = 16  # With more, projecting every label costs more than projecting those that the nodes take.
_TILE = 32


class _Term(NamedTuple):
    """Some rows, each of which is multiplied by one of the `options` among the matrices."""

    rows: Float[Array, "nodes size"]
    matrix: Int[Array, "nodes"]
    is_wanted: Bool[Array, "nodes"]
    options: range


def fast_advance(
    config: TreeConfig,
    params: Any,
    memory: Memory | None,
    source_state: Callable[[Site, Array], Array],
    trees: int,
    tuning: Tuning,
) -> Callable[[NodeState, Site, Array], NodeState] | None:
    """Return a function that steps each needed node with its own cell, or None if this fast path does not apply.

    `source_state(site, label)` gives `x_copied`, or the anchor's state that takes its place.
    """
    size = config.state_size
    label_size = config.label_size
    sides = TOPOLOGIES[config.topology].sides
    reads_source = config.copy or config.anchors
    copies_fit = not reads_source or (memory is not None and memory.states.shape[1] == size)
    if not (isinstance(config.cell, str) and config.layers == 1 and copies_fit):
        return None
    if not tuning.merge_kernels and trees < _FEWEST_TREES:
        return None
    gated_cell = CELLS[config.cell]

    # The matrices are the cells' R, then their W_copy, then W_parent.
    cells = [params["ancestral"], *(params[f"fraternal_{side}"] for side in range(sides))]
    has_parent_term = config.parent_context and sides > 0
    each_matrix = [cell["recurrent_0"] for cell in cells]
    if reads_source:
        each_matrix += [cell["input_0"][label_size : label_size + size] for cell in cells]
    if has_parent_term:
        each_matrix += [cells[ANCESTRAL]["input_0"][-size:]]
    matrices = jnp.stack(each_matrix)

    def project_labels(rows: Array) -> Float[Array, "cells rows gates"]:
        return jnp.stack([rows @ cell["input_0"][:label_size] + cell["bias_0"] for cell in cells])

    vectors = params["label_vectors"]
    label_table = project_labels(vectors) if len(vectors) <= _LABELS_PER_TREE * trees else None
    if config.bit_context:
        bit_table = jnp.stack([params["bit_vectors"] @ cell["input_0"][:label_size] for cell in cells])

    def label_term(cell: Array, label: Array, site: Site) -> Float[Array, "nodes gates"]:
        known = jnp.where(label < len(vectors), label, UNKNOWN)
        if label_table is None:
            term = gather(project_labels(gather(vectors, known)), (cell, jnp.arange(len(cell))))
        else:
            term = gather(label_table, (cell, known))
        return term + gather(bit_table, (cell, site.bits)) if config.bit_context else term

    def advance(state: NodeState, site: Site, needed: Bool[Array, "nodes"]) -> NodeState:
        cell = cell_of(site)
        is_child = needed & (cell == ANCESTRAL)
        is_sibling = needed & (cell != ANCESTRAL)
        label = jnp.where(is_child, site.parent, site.previous)
        previous = jnp.where(is_child[:, None], state.ancestral, state.fraternal)

        terms = [_Term(previous[:, :size], cell, needed, range(len(cells)))]
        if reads_source:
            terms += [_Term(source_state(site, label), len(cells) + cell, needed, range(len(cells), 2 * len(cells)))]
        if has_parent_term:
            last = len(matrices) - 1
            terms += [_Term(state.fraternal[:, :size], jnp.full_like(cell, last), is_child, range(last, last + 1))]

        if not tuning.merge_kernels:
            from_previous, *from_inputs = _sorted_products(terms, matrices)
        elif gated_cell.adds_projections or len(terms) == 1:
            from_previous, *from_inputs = [_one_product(terms, matrices)]
        else:
            from_previous, *from_inputs = [_one_product(terms[:1], matrices), _one_product(terms[1:], matrices)]

        new, _ = gated_cell.forward(previous, sum(from_inputs, label_term(cell, label, site)), from_previous)
        return NodeState(
            jnp.where(is_child[:, None], new, state.ancestral),
            jnp.where(is_sibling[:, None], new, jnp.where(is_child[:, None], 0, state.fraternal)),
        )

    return advance


def _one_product(terms: list[_Term], matrices: Float[Array, "matrices size gates"]) -> Float[Array, "nodes gates"]:
    """Return the sum of some consecutive terms. Each row meets every matrix, but as zeros unless it is its own."""
    blocks = [
        jnp.where((term.is_wanted & (term.matrix == option))[:, None], term.rows, 0)
        for term in terms
        for option in term.options
    ]
    used = matrices[terms[0].options.start : terms[-1].options.stop]
    return jnp.hstack(blocks).astype(matrices.dtype) @ lax.collapse(used, 0, 2)


def _sorted_products(terms: list[_Term], matrices: Float[Array, "matrices size gates"]) -> list[Array]:
    """Return each term's products, and compute only those of the wanted rows that are not zero."""
    rows = jnp.concatenate([term.rows for term in terms]).astype(matrices.dtype)
    matrix = jnp.concatenate([term.matrix for term in terms])
    is_wanted = jnp.concatenate([term.is_wanted for term in terms]) & (rows != 0).any(1)
    products, place = _grouped_products(rows, matrix, is_wanted, matrices)
    return [gather(products, own) for own in jnp.split(place, len(terms))]


def _grouped_products(
    rows: Float[Array, "rows size"],
    matrix: Int[Array, "rows"],
    wanted: Bool[Array, "rows"],
    matrices: Float[Array, "matrices size gates"],
) -> tuple[Float[Array, "products gates"], Int[Array, "rows"]]:
    """Multiply each wanted row by its own matrix. Return the products, and each row's place among them.

    The rows are sorted by their matrix, and multiplied a tile at a time. Unwanted rows share a row of zeros.
    """
    count = len(rows)
    group = jnp.where(wanted, matrix, len(matrices))
    order = jnp.sort(group * count + jnp.arange(count)) % count  # Sorting one array is faster than `argsort`.
    group_ends = (group[None] <= np.arange(len(matrices))[:, None]).sum(1)

    def multiply_tile(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start, products = carry
        own = (start >= group_ends).sum()
        tile = gather(rows, gather(order, start + jnp.arange(_TILE))) @ matrices[own]
        # Rows past the group's end get the wrong matrix, and the next tile overwrites them.
        return jnp.minimum(start + _TILE, group_ends[own]), write_rows(products, tile, start)

    empty = jnp.zeros((count + _TILE + 1, matrices.shape[-1]), rows.dtype)
    _, products = lax.while_loop(lambda carry: carry[0] < group_ends[-1], multiply_tile, (0 * group_ends[0], empty))
    place = jnp.zeros_like(order).at[order].set(jnp.arange(count, dtype=order.dtype))
    return products, jnp.where(wanted, place, len(products) - 1)
