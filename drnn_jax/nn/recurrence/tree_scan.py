"""The scan that runs a Tree-LSTM from the leaves to the roots, and its gradient.

Each tile adds its nodes' outputs and gated memories to the totals of their parents, so a node may have any number of
children. A parent keeps its totals in several places, and the child of rank r adds to place r mod places.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from drnn_jax.nn.arrays import gather, write_rows
from drnn_jax.nn.recurrence.cells import sigmoid
from drnn_jax.nn.recurrence.dropout import hash_features
from drnn_jax.nn.recurrence.tree_passes import Lanes, Passes, Structure


class Operands(NamedTuple):
    """The differentiable arguments of the scan. The gates are the input gate, the output gate and the candidate.

    An offset is the part of a gate that needs no child: the bias, and an inner node's projected input. It has a row for
    each of the schedule's items, or one row for all of them.
    """

    inputs: Float[Array, "nodes input"]  # Only the leaves' rows are read.
    leaf_kernel: Float[Array, "input gates"]
    leaf_offset: Float[Array, "1 gates"]
    inner_kernel: Float[Array, "sums gates"]
    inner_offset: Float[Array, "#items gates"]
    forget_kernel: Float[Array, "features features"]
    forget_offset: Float[Array, "#items places features"]


def plain_tree_scan(ordered: bool, structure: Structure, operands: Operands) -> Float[Array, "nodes features"]:
    """Return each node's output, and zeros for padding. JAX differentiates this by its own rules."""
    return _forward(ordered, False, structure, operands)[0]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def tree_scan(
    ordered: bool, skip_empty: bool, structure: Structure, operands: Operands
) -> Float[Array, "nodes features"]:
    """Run `plain_tree_scan` with a gradient whose time and memory are linear in the nodes. There is no forward mode.

    With `skip_empty`, the loops end at the last tile that holds a node. Without it, their trip count is static.
    """
    return _forward(ordered, skip_empty, structure, operands)[0]


class _Activations(NamedTuple):
    """What some nodes computed. A table holds these side by side, with the inner nodes' rows before the leaves'."""

    input_gate: Array
    output_gate: Array
    candidate: Array
    memory: Array
    forget: Array  # the gate through which the node's parent takes its memory

    @classmethod
    def read(cls, table: Array, row: Int[Array, "lanes"]) -> "_Activations":
        rows = gather(table, row).astype(_wide(table))
        return cls(*jnp.hsplit(rows, len(cls._fields)))


class _Tables(NamedTuple):
    # What each inner node's children have added up so far, in float32: their outputs, and then their gated memories.
    totals: Float[Array, "items places two_states"]
    activations: Float[Array, "rows five_states"]
    outputs: Float[Array, "nodes features"]


class _Saved(NamedTuple):
    structure: Structure
    operands: Operands
    tables: _Tables


def _forward(ordered: bool, skip_empty: bool, structure: Structure, operands: Operands) -> tuple[Array, _Saved]:
    _, places, features = operands.forget_offset.shape
    dtype = operands.inner_kernel.dtype
    passes = Passes(structure, skip_empty)

    def step(lanes: Lanes, logits: Array, inherited: Array | int, tables: _Tables, first_row: Array) -> _Tables:
        # The two sigmoids and the tanh are one operation, because sigmoid(x) = (tanh(x / 2) + 1) / 2.
        scale = jnp.repeat(jnp.array([[0.5, 0.5, 1]], logits.dtype), features, axis=1)
        gates = jnp.tanh(logits * scale) * scale + (1 - scale)
        input_gate, output_gate, candidate = jnp.hsplit(gates, 3)
        memory = input_gate * candidate + inherited
        output = output_gate * jnp.tanh(memory)
        node = jnp.where(lanes.is_used, lanes.node, passes.nodes)
        outputs = tables.outputs.at[node].set(output.astype(dtype), mode="drop", wrap_negative_indices=False)

        # Send the output and the gated memory to the parent.
        signed_output = output * _signs(ordered, lanes, operands)
        place = lanes.rank % places
        offset = gather(operands.forget_offset, (lanes.parent, place))
        forget = sigmoid(_product(signed_output, operands.forget_kernel) + offset)
        parent = jnp.where(lanes.is_used, lanes.parent, passes.no_parent)
        totals = _add(tables.totals, (parent, place), jnp.hstack([signed_output, forget * memory]))
        # A spare lane repeats a node that is already complete, so it writes what is already there.
        activations = write_rows(tables.activations, jnp.hstack([gates, memory, forget]), first_row)
        return _Tables(totals, activations, outputs)

    def leaf_tile(lanes: Lanes, tables: _Tables) -> _Tables:
        logits = _product(gather(operands.inputs, lanes.node), operands.leaf_kernel) + operands.leaf_offset
        return step(lanes, logits, 0, tables, passes.inner_items + lanes.item[0])

    def inner_tile(lanes: Lanes, tables: _Tables) -> _Tables:
        # Without the barrier, XLA would read the table inside the kernel that adds to it, and so copy it first.
        outputs, memories = jnp.split(gather(tables.totals, lanes.item), 2, axis=2)
        sums, inherited = lax.optimization_barrier((lax.collapse(outputs, 1), sum(jnp.unstack(memories, axis=1))))
        logits = _product(sums, operands.inner_kernel) + gather(operands.inner_offset, lanes.item)
        return step(lanes, logits, inherited, tables, lanes.item[0])

    tables = _Tables(
        totals=jnp.zeros((passes.inner_items, places, 2 * features), _wide(operands.inner_kernel)),
        activations=jnp.zeros((passes.inner_items + passes.leaf_items, 5 * features), dtype),
        outputs=jnp.zeros((passes.nodes, features), dtype),
    )
    tables = passes.over_leaves(leaf_tile, tables)
    tables = passes.over_inner(inner_tile, tables, upward=True)
    return tables.outputs, _Saved(structure, operands, tables)


class _Cotangents(NamedTuple):
    """The cotangents of a tile's memories and of its gates' logits. They are zero in spare lanes."""

    memory: Array
    logits: Array
    forget_logits: Array


def _backward(ordered: bool, skip_empty: bool, saved: _Saved, d_outputs: Array) -> tuple[None, Operands]:
    structure, operands, tables = saved
    _, places, features = operands.forget_offset.shape
    passes = Passes(structure, skip_empty)
    to_inputs = operands.leaf_kernel.T
    to_sums = operands.inner_kernel.T
    to_output = operands.forget_kernel.T

    def step(lanes: Lanes, node: _Activations, d_totals: Array) -> _Cotangents:
        # The last row of `d_totals` stays zero, and is what a node without a parent reads.
        parent = jnp.where(lanes.is_used, lanes.parent, passes.no_parent)
        d_signed_output, d_gated_memory = jnp.hsplit(gather(d_totals, (parent, lanes.rank % places)), 2)
        d_forget_logits = d_gated_memory * node.memory * node.forget * (1 - node.forget)
        d_signed_output += _product(d_forget_logits, to_output)
        d_output = jnp.where(lanes.is_used[:, None], gather(d_outputs, lanes.node), 0)
        output = node.output_gate * jnp.tanh(node.memory)
        d_output += d_signed_output * _signs(ordered, lanes, operands)
        d_memory = d_gated_memory * node.forget + d_output * (node.output_gate - output * jnp.tanh(node.memory))
        d_logits = [
            d_memory * node.candidate * node.input_gate * (1 - node.input_gate),
            d_output * output * (1 - node.output_gate),
            d_memory * node.input_gate * (1 - node.candidate**2),
        ]
        return _Cotangents(d_memory, jnp.hstack(d_logits), d_forget_logits)

    def with_forget_gradient(lanes: Lanes, d_logits: Array, gradient: Operands) -> Operands:
        signed_output = gather(tables.outputs, lanes.node) * _signs(ordered, lanes, operands)
        return gradient._replace(
            forget_kernel=gradient.forget_kernel + _outer(signed_output, d_logits, operands),
            forget_offset=_add_to_places(gradient.forget_offset, lanes, d_logits),
        )

    # Pass the cotangents down through the inner nodes. Each weight's gradient is then one product over all of them.
    def inner_tile(lanes: Lanes, buffers: list[Array]) -> list[Array]:
        d = step(lanes, _Activations.read(tables.activations, lanes.item), buffers[0])
        d_sums = _product(d.logits, to_sums).reshape(-1, places, features)
        d_totals = jnp.concatenate([d_sums, jnp.broadcast_to(d.memory[:, None], d_sums.shape)], axis=2)
        return write_rows(buffers, [d_totals, d.logits, d.forget_logits], lanes.item[0])

    wide = tables.totals.dtype
    buffers = [
        jnp.zeros((passes.no_parent + 1, places, 2 * features), wide),
        jnp.zeros((passes.inner_items, 3 * features), wide),
        jnp.zeros((passes.inner_items, features), wide),
    ]
    d_totals, d_logits, d_forget_logits = passes.over_inner(inner_tile, buffers, upward=False)
    items = len(operands.inner_offset)
    gradient = jax.tree.map(lambda operand: jnp.zeros(operand.shape, wide), operands)._replace(
        inner_kernel=_outer(lax.collapse(tables.totals[..., :features], 1), d_logits, operands),
        inner_offset=d_logits.sum(0, keepdims=True) if items == 1 else d_logits[:items],
    )
    gradient = with_forget_gradient(passes.all_inner(), d_forget_logits, gradient)

    def leaf_tile(lanes: Lanes, gradient: Operands) -> Operands:
        d = step(lanes, _Activations.read(tables.activations, passes.inner_items + lanes.item), d_totals)
        gradient = gradient._replace(
            inputs=_add(gradient.inputs, lanes.node, _product(d.logits, to_inputs)),
            leaf_kernel=gradient.leaf_kernel + _outer(gather(operands.inputs, lanes.node), d.logits, operands),
            leaf_offset=gradient.leaf_offset + d.logits.sum(0, keepdims=True),
        )
        return with_forget_gradient(lanes, d.forget_logits, gradient)

    gradient = passes.over_leaves(leaf_tile, gradient)
    return None, jax.tree.map(lambda cotangent, operand: cotangent.astype(operand.dtype), gradient, operands)


tree_scan.defvjp(_forward, _backward)


def _signs(ordered: bool, lanes: Lanes, operands: Operands) -> Array | int:
    """Return the fixed pattern of signs that tells apart the children in one place. It is all ones for the first."""
    if not ordered:
        return 1
    _, places, features = operands.forget_offset.shape
    turn = lanes.rank // places
    is_negated = (hash_features(turn.astype(jnp.uint32), features) >> 31 > 0) & (turn[:, None] > 0)
    return jnp.where(is_negated, -1, 1).astype(jnp.int8)


def _add_to_places(offsets: Float[Array, "items places features"], lanes: Lanes, rows: Array) -> Array:
    """Add each lane's row to the offset of its place in its parent."""
    items, places, _ = offsets.shape
    place = lanes.rank % places
    if items > 1:
        return _add(offsets, (lanes.parent, place), rows)
    # All the parents share one offset. A sum is much faster than a scatter whose rows all collide.
    return offsets + jnp.stack([rows.sum(0, where=place[:, None] == number) for number in range(places)])[None]


def _wide(values: Array) -> jnp.dtype:
    return jnp.promote_types(values.dtype, jnp.float32)


def _product(rows: Array, kernel: Array) -> Array:
    """Multiply in the kernel's dtype, and return at least float32."""
    return jnp.matmul(rows.astype(kernel.dtype), kernel, preferred_element_type=_wide(kernel))


def _outer(rows: Array, d_products: Array, operands: Operands) -> Array:
    """Return the gradient of the kernel that multiplied `rows`."""
    return _product(rows.T, d_products.astype(operands.inner_kernel.dtype))


def _add(table: Array, index: Array | tuple[Array, Array], rows: Array) -> Array:
    return table.at[index].add(rows, mode="drop", wrap_negative_indices=False)
