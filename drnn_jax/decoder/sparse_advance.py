"""Equations 1 and 2 for a search on a CPU, without the products whose result is known in advance.

A cell projects its input and its previous output, and both projections are sums of terms:

    ancestral   input = W_label e_label + W_copy x_copied + W_parent h_fraternal      previous = R h_ancestral
    fraternal   input = W_label e_label + W_copy x_copied                             previous = R h_fraternal

The label's term is a row of a table. The copied state is zero unless the label occurs in the sentence, and the
fraternal state of a first sibling is zero. On average a node then needs about one of these products instead of three.
The tests compare this with `Stepper.advance`, which computes all of them.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import gather, write_rows
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.decoder.memory import Memory
from drnn_jax.decoder.stepper import ANCESTRAL, NodeState, cell_of
from drnn_jax.decoder.topology import TOPOLOGIES
from drnn_jax.hardware import Tuning
from drnn_jax.recurrence.cells import CELLS
from drnn_jax.text.vocabulary import UNKNOWN
from drnn_jax.trees.forest import Site

_FEWEST_TREES = 16  # With fewer, sorting the products costs more than skipping some saves.
_LABELS_PER_TREE = 16  # With more, projecting every label costs more than projecting those that the nodes take.
_TILE = 32


def sparse_advance(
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
    size, label_size, sides = config.state_size, config.label_size, TOPOLOGIES[config.topology].sides
    reads_source = config.copy or config.anchors
    copies_fit = not reads_source or (memory is not None and memory.states.shape[1] == size)
    is_simple = isinstance(config.cell, str) and config.layers == 1 and copies_fit
    if not (tuning.skip_padding and is_simple and trees >= _FEWEST_TREES):
        return None

    cells = [params["ancestral"], *(params[f"fraternal_{side}"] for side in range(sides))]
    has_parent_term, vectors = config.parent_context and sides > 0, params["label_vectors"]
    # The matrices are the cells' R, then their W_copy, then W_parent.
    matrices = [cell["recurrent_0"] for cell in cells]
    matrices += [cell["input_0"][label_size : label_size + size] for cell in cells] if reads_source else []
    matrices += [cells[ANCESTRAL]["input_0"][-size:]] if has_parent_term else []
    stacked = jnp.stack(matrices)

    def project_labels(rows: Array) -> Float[Array, "cells rows gates"]:
        return jnp.stack([rows @ cell["input_0"][:label_size] + cell["bias_0"] for cell in cells])

    label_table = project_labels(vectors) if len(vectors) <= _LABELS_PER_TREE * trees else None
    if config.bit_context:
        bit_table = jnp.stack([params["bit_vectors"] @ cell["input_0"][:label_size] for cell in cells])

    def advance(state: NodeState, site: Site, needed: Bool[Array, "nodes"]) -> NodeState:
        cell = cell_of(site)
        is_child, is_sibling = needed & (cell == ANCESTRAL), needed & (cell != ANCESTRAL)
        label = jnp.where(is_child, site.parent, site.previous)
        previous = jnp.where(is_child[:, None], state.ancestral, state.fraternal)

        terms = [(previous[:, :size], cell, needed)]
        if reads_source:
            terms += [(source_state(site, label), len(cells) + cell, needed)]
        if has_parent_term:
            terms += [(state.fraternal[:, :size], jnp.full_like(cell, len(matrices) - 1), is_child)]
        rows, matrix, wanted = (jnp.concatenate(column) for column in zip(*terms, strict=True))
        products, place = _grouped_products(rows.astype(stacked.dtype), matrix, wanted & (rows != 0).any(1), stacked)
        from_previous, *from_inputs = (gather(products, own) for own in jnp.split(place, len(terms)))

        known = jnp.where(label < len(vectors), label, UNKNOWN)
        if label_table is None:
            from_label = gather(project_labels(gather(vectors, known)), (cell, jnp.arange(len(cell))))
        else:
            from_label = gather(label_table, (cell, known))
        if config.bit_context:
            from_label += gather(bit_table, (cell, site.bits))
        new, _ = CELLS[config.cell].forward(previous, sum(from_inputs, from_label), from_previous)
        return NodeState(
            jnp.where(is_child[:, None], new, state.ancestral),
            jnp.where(is_sibling[:, None], new, jnp.where(is_child[:, None], 0, state.fraternal)),
        )

    return advance


def _grouped_products(
    rows: Float[Array, "rows size"],
    matrix: Int[Array, "rows"],
    wanted: Bool[Array, "rows"],
    matrices: Float[Array, "matrices size gates"],
) -> tuple[Float[Array, "products gates"], Int[Array, "rows"]]:
    """Multiply each wanted row by its own matrix. Return the products, and each row's place among them.

    The rows are sorted by their matrix, and multiplied a tile at a time. Unwanted rows share a row of zeros.
    """
    count, group = len(rows), jnp.where(wanted, matrix, len(matrices))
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
