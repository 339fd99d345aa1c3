"""The scan that runs a Tree-LSTM from the leaves to the roots.

A schedule that steps each parent before its children is, read backwards, one that steps the children first. The
leaves go before all of it. Each tile adds its nodes' outputs and gated memories to the rows of their parents, so a
node may have any number of children.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.arrays import BatchArray, gather, write_rows
from drnn_jax.recurrence.cells import sigmoid
from drnn_jax.recurrence.dropout import hash_features
from drnn_jax.recurrence.scan import Tiles
from drnn_jax.recurrence.schedule import Schedule

T = TypeVar("T")

_LEAF_TILE = 128  # the leaves in one tile, where tiles of padding are skipped


class Structure(struct.PyTreeNode):
    """The shapes of a batch of trees, as an encoder needs them. The nodes may lie in any order."""

    parent: Int[BatchArray, "nodes"]  # the parent's index in the batch; -1 at a root and for padding
    rank: Int[BatchArray, "nodes"]  # the number of elder siblings
    is_real: Bool[BatchArray, "nodes"]  # False for padding
    root: Int[BatchArray, "trees"]  # each tree's root; -1 for a tree that is only padding
    schedule: Schedule  # steps at least the nodes that have children, each one after its parent


class Operands(NamedTuple):
    """The differentiable arguments of the scan. The gates are the input gate, the output gate and the candidate.

    An offset is the part of a gate that needs no child: the bias, and an inner node's projected input. It has a row for
    each of the schedule's items, or one row for all of them. A parent sums its children's outputs in several places,
    and the child of rank r goes to place r mod places.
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


class _Lanes(NamedTuple):
    """The nodes of one tile. An index that must have no effect is out of range, so that writing to it is dropped."""

    item: Int[Array, "lanes"]  # the row in the buffers of this pass
    source: Int[Array, "lanes"]  # the node to read, which a spare lane also has
    source_parent: Int[Array, "lanes"]  # the item of that node's parent
    node: Int[Array, "lanes"]
    parent: Int[Array, "lanes"]
    place: Int[Array, "lanes"]
    sign: Array | int


class _Activations(NamedTuple):
    gates: Array
    memory: Array
    forget: Array  # the gate through which the node's parent takes its memory


class _Totals(NamedTuple):
    """What the children of each inner node have added up so far, in float32. Its cotangent has the same form."""

    outputs: Float[Array, "rows places features"]
    memory: Float[Array, "rows features"]


def _forward(ordered: bool, skip_empty: bool, structure: Structure, operands: Operands) -> tuple[Array, tuple]:
    places, features = operands.forget_offset.shape[1:]
    passes, dtype = _Passes(structure, places, features, ordered, skip_empty), operands.inner_kernel.dtype

    def step(lanes: _Lanes, logits: Array, inherited: Array | int, carry: tuple) -> tuple:
        outputs, totals, saved = carry
        # The two sigmoids and the tanh are one operation, because sigmoid(x) = (tanh(x / 2) + 1) / 2.
        scale = jnp.repeat(jnp.array([[0.5, 0.5, 1]], logits.dtype), features, axis=1)
        gates = jnp.tanh(logits * scale) * scale + (1 - scale)
        input_gate, output_gate, candidate = jnp.hsplit(gates, 3)
        memory = input_gate * candidate + inherited
        output = output_gate * jnp.tanh(memory)
        signed, target = output * lanes.sign, (lanes.parent, lanes.place)
        offset = gather(operands.forget_offset, (lanes.source_parent, lanes.place))
        forget = sigmoid(_product(signed, operands.forget_kernel) + offset)
        return (
            outputs.at[lanes.node].set(output.astype(dtype), mode="drop", wrap_negative_indices=False),
            _Totals(_add(totals.outputs, target, signed), _add(totals.memory, lanes.parent, forget * memory)),
            # A spare lane repeats a node that is already complete, so it writes what is already there.
            write_rows(saved, _Activations(gates, memory, forget), lanes.item[0]),
        )

    def leaf_tile(lanes: _Lanes, carry: tuple) -> tuple:
        logits = _product(gather(operands.inputs, lanes.source), operands.leaf_kernel) + operands.leaf_offset
        return step(lanes, logits, 0, carry)

    def inner_tile(lanes: _Lanes, carry: tuple) -> tuple:
        sums, inherited = (gather(table, lanes.item).reshape(len(lanes.item), -1) for table in carry[1])
        logits = _product(sums, operands.inner_kernel) + gather(operands.inner_offset, lanes.item)
        return step(lanes, logits, inherited, carry)

    def buffers(rows: int) -> _Activations:
        return _Activations(*(jnp.zeros((rows, parts * features), dtype) for parts in (3, 1, 1)))

    outputs, totals = jnp.zeros((passes.nodes, features), dtype), passes.new_totals(dtype)
    outputs, totals, leaves = passes.over_leaves(leaf_tile, (outputs, totals, buffers(passes.leaf_rows)))
    outputs, totals, inner = passes.over_inner(inner_tile, (outputs, totals, buffers(passes.inner.rows)), upward=True)
    return outputs, (structure, operands, outputs, totals.outputs, leaves, inner)


def _backward(ordered: bool, skip_empty: bool, saved: tuple, d_outputs: Array) -> tuple[None, Operands]:
    structure, operands, outputs, sums, leaves, inner = saved
    places, features = operands.forget_offset.shape[1:]
    passes, dtype, wide = _Passes(structure, places, features, ordered, skip_empty), outputs.dtype, sums.dtype
    to_inputs, to_sums, to_output = operands.leaf_kernel.T, operands.inner_kernel.T, operands.forget_kernel.T

    def outer(rows: Array, d_logits: Array) -> Array:
        return _product(rows.T, d_logits.astype(dtype))

    def step(lanes: _Lanes, saved: _Activations, d_totals: _Totals, d: Operands) -> tuple[Array, Array, Operands]:
        """Return the cotangents of a tile's logits and memories, which are zero in its spare lanes."""
        gates, memory, forget = (gather(buffer, lanes.item).astype(wide) for buffer in saved)
        input_gate, output_gate, candidate = jnp.hsplit(gates, 3)
        output, target = gather(outputs, lanes.source), (lanes.parent, lanes.place)
        d_inherited = gather(d_totals.memory, lanes.parent)
        d_forget = d_inherited * memory * forget * (1 - forget)
        d_output = jnp.where(lanes.node[:, None] < passes.nodes, gather(d_outputs, lanes.source), 0)
        d_output += lanes.sign * (gather(d_totals.outputs, target) + _product(d_forget, to_output))
        d_memory = d_inherited * forget + d_output * (output_gate - output * jnp.tanh(memory))
        d_logits = jnp.hstack(
            [
                d_memory * candidate * input_gate * (1 - input_gate),
                d_output * output * (1 - output_gate),
                d_memory * input_gate * (1 - candidate**2),
            ]
        )
        d = d._replace(
            forget_kernel=d.forget_kernel + outer(output * lanes.sign, d_forget),
            forget_offset=_add(d.forget_offset, target, d_forget, mode="clip"),
        )
        return d_logits, d_memory, d

    def inner_tile(lanes: _Lanes, carry: tuple[_Totals, Operands]) -> tuple[_Totals, Operands]:
        d_logits, d_memory, d = step(lanes, inner, *carry)
        d_sums = _product(d_logits, to_sums).reshape(-1, places, features)
        return write_rows(carry[0], _Totals(d_sums, d_memory), lanes.item[0]), d._replace(
            inner_kernel=d.inner_kernel + outer(gather(sums, lanes.item).reshape(len(d_sums), -1), d_logits),
            inner_offset=_add(d.inner_offset, lanes.item, d_logits, mode="clip"),
        )

    def leaf_tile(lanes: _Lanes, d: Operands) -> Operands:
        d_logits, _, d = step(lanes, leaves, d_totals, d)
        return d._replace(
            inputs=_add(d.inputs, lanes.node, _product(d_logits, to_inputs)),
            leaf_kernel=d.leaf_kernel + outer(gather(operands.inputs, lanes.source), d_logits),
            leaf_offset=_add(d.leaf_offset, lanes.item, d_logits, mode="clip"),
        )

    d = jax.tree.map(lambda operand: jnp.zeros(operand.shape, wide), operands)  # These are long sums.
    d_totals, d = passes.over_inner(inner_tile, (passes.new_totals(dtype), d), upward=False)
    d = passes.over_leaves(leaf_tile, d)
    return None, jax.tree.map(lambda cotangent, operand: cotangent.astype(operand.dtype), d, operands)


tree_scan.defvjp(_forward, _backward)


class _Passes:
    """The two loops over the nodes of a batch: one over tiles of leaves, and one over the schedule's tiles."""

    def __init__(self, structure: Structure, places: int, features: int, ordered: bool, skip_empty: bool) -> None:
        self._structure, self._places, self._features, self._ordered = structure, places, features, ordered
        self.nodes, self.inner = len(structure.parent), Tiles(structure.schedule, skip_empty)
        self._skip_empty, self._leaf_width = skip_empty, min(_LEAF_TILE, self.nodes) if skip_empty else self.nodes
        self.leaf_rows = -(-self.nodes // self._leaf_width) * self._leaf_width
        parent = jnp.asarray(structure.parent)
        self._has_child = jnp.zeros(self.nodes, bool).at[parent].set(True, mode="drop", wrap_negative_indices=False)
        self._no_parent = self.inner.rows + 1
        slot = gather(structure.schedule.slot, parent)
        self._parent_item = jnp.where(parent < 0, self._no_parent, slot - self.inner.first_slot)

    def new_totals(self, dtype: jnp.dtype) -> _Totals:
        """Return tables of zeros. Their last row stays zero, and is what a node without a parent reads."""
        rows, wide = self._no_parent, jnp.promote_types(dtype, jnp.float32)
        return _Totals(jnp.zeros((rows, self._places, self._features), wide), jnp.zeros((rows, self._features), wide))

    def over_leaves(self, visit: Callable[[_Lanes, T], T], carry: T) -> T:
        is_leaf, index = ~self._has_child & self._structure.is_real, jnp.arange(self.nodes)
        if not self._skip_empty:
            return visit(self._lanes(index, index, is_leaf), carry)
        counted, width = jnp.cumsum(is_leaf), self._leaf_width
        leaves = jnp.zeros_like(index).at[jnp.where(is_leaf, counted - 1, self.nodes)].set(index, mode="drop")

        def visit_tile(tile: Array, carry: T) -> T:
            item = tile * width + jnp.arange(width)
            return visit(self._lanes(item, gather(leaves, item), item < counted[-1]), carry)

        return lax.fori_loop(0, -(-counted[-1] // width), visit_tile, carry)

    def over_inner(self, visit: Callable[[_Lanes, T], T], carry: T, *, upward: bool) -> T:
        def visit_tile(done: Array, carry: T) -> T:
            tile = self.inner.count - 1 - done if upward else done
            node = gather(self._structure.schedule.row, item := self.inner.items(tile))
            # The schedule of a searched forest also steps its leaves and its padding.
            is_used = (item < self.inner.bounds[tile + 1]) & gather(self._has_child, node)
            return visit(self._lanes(item, node, is_used), carry)

        return lax.fori_loop(0, self.inner.count, visit_tile, carry)

    def _lanes(self, item: Array, node: Array, is_used: Array) -> _Lanes:
        parent = gather(self._parent_item, node)
        written = jnp.where(is_used, node, self.nodes), jnp.where(is_used, parent, self._no_parent)
        lanes = _Lanes(item, node, parent, *written, place=jnp.zeros_like(node), sign=1)
        if not self._ordered:
            return lanes
        # Children that share a place are told apart by a fixed pattern of signs, which is all ones for the first.
        turn, place = jnp.divmod(gather(self._structure.rank, node), self._places)
        is_negated = (hash_features(turn.astype(jnp.uint32), self._features) >> 31 > 0) & (turn[:, None] > 0)
        return lanes._replace(place=place, sign=jnp.where(is_negated, -1, 1).astype(jnp.int8))


def _product(rows: Array, kernel: Array) -> Array:
    """Multiply in the kernel's dtype, and return at least float32."""
    wide = jnp.promote_types(kernel.dtype, jnp.float32)
    return jnp.matmul(rows.astype(kernel.dtype), kernel, preferred_element_type=wide)


def _add(table: Array, index: Array | tuple[Array, Array], rows: Array, mode: str = "drop") -> Array:
    return table.at[index].add(rows, mode=mode, wrap_negative_indices=False)
