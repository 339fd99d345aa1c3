"""The scan over tiles: `state[i] = cell(state[depends_on[i]], input[i])` for every item of a schedule.

A tile is read and written at full width. Its spare lanes overlap the next tile, which overwrites them,
so no buffer holds padding between tiles.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from drnn_jax.arrays import gather
from drnn_jax.precision import at_least_float32
from drnn_jax.recurrence.cells import GatedCell
from drnn_jax.recurrence.schedule import Schedule

Step = Callable[[Float[Array, "lanes state"], Float[Array, "lanes input"]], Float[Array, "lanes state"]]


def scan(
    step: Step, schedule: Schedule, inputs: Float[Array, "items input"], initial: Float[Array, "initials state"]
) -> Float[Array, "table state"]:
    """The table of states for any `step`, differentiable in every mode. `Schedule.locate` finds a row in it."""
    tiles = _Tiles(schedule)

    def advance(table: Array, tile: Array) -> tuple[Array, None]:
        items = tiles.items(tile)
        state = step(gather(table, gather(schedule.source, items)), gather(inputs, items))
        return _write(table, state, tiles.first + items[0]), None

    return lax.scan(advance, tiles.new_table(initial), jnp.arange(len(schedule.bounds) - 1))[0]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def gated_scan(
    cell: GatedCell,
    skip_empty: bool,
    weights: Float[Array, "features gates"],
    schedule: Schedule,
    inputs: Float[Array, "items gates"],
    initial: Float[Array, "initials state"],
) -> Float[Array, "table state"]:
    """`scan` for the step `cell.forward(state, input, state[:, :features] @ weights)`, with a faster reverse mode.

    It skips empty tiles, and forms the weights' gradient as one product after the loop. It has no forward mode.
    """
    return _forward(cell, skip_empty, weights, schedule, inputs, initial)[0]


def _forward(
    cell: GatedCell, skip_empty: bool, weights: Array, schedule: Schedule, inputs: Array, initial: Array
) -> tuple[Array, tuple]:
    tiles = _Tiles(schedule, skip_empty)
    table = tiles.new_table(initial)

    def advance(tile: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
        (table, activations), items = buffers, tiles.items(tile)
        state = gather(table, gather(schedule.source, items))
        new, active = cell.forward(state, gather(inputs, items), state[:, : len(weights)] @ weights)
        return _write(table, new, tiles.first + items[0]), _write(activations, active, items[0])

    _, active = jax.eval_shape(cell.forward, table[:1], inputs[:1], inputs[:1])
    table, activations = lax.fori_loop(0, tiles.count, advance, (table, tiles.new_buffer(active)))
    return table, (weights, schedule, table, activations)


def _backward(cell: GatedCell, skip_empty: bool, saved: tuple, d_table: Array) -> tuple[Array, None, Array, Array]:
    weights, schedule, table, activations = saved
    tiles, features, transposed = _Tiles(schedule, skip_empty), len(weights), weights.T

    def retreat(done: Array, buffers: tuple[Array, ...]) -> tuple[Array, ...]:
        (d_table, *d_projections), tile = buffers, tiles.count - 1 - done
        items = tiles.items(tile)
        sources, slots = gather(schedule.source, items), tiles.first + items
        rows = gather(table, sources), gather(table, slots), gather(activations, items), gather(d_table, slots)
        d_state, d_input, d_product = cell.backward(*(row.astype(table.dtype) for row in rows))
        d_state = jnp.hstack([d_state[:, :features] + d_product @ transposed, d_state[:, features:]])
        # Spare lanes redo items of the next tile, and so write what stands there. Only their sums must be dropped.
        d_table = d_table.at[jnp.where(items < tiles.bounds[tile + 1], sources, len(table))].add(
            at_least_float32(d_state), mode="drop"
        )
        written = zip(d_projections, (d_input, d_product), strict=False)
        return d_table, *(_write(buffer, rows, items[0]) for buffer, rows in written)

    # Most cells only add the two projections, whose cotangents are then one and the same.
    buffers = [tiles.new_buffer(weights)] * (1 if cell.adds_projections else 2)
    d_table, *d_projections = lax.fori_loop(0, tiles.count, retreat, (at_least_float32(d_table), *buffers))
    d_inputs, d_products = (d_projections[index][: len(schedule.row)] for index in (0, -1))
    return (
        gather(table[:, :features], schedule.source).T @ d_products,
        None,
        d_inputs,
        d_table[1 : tiles.first].astype(table.dtype),
    )


gated_scan.defvjp(_forward, _backward)


class _Tiles:
    """A schedule's tiles, and buffers for them. Each buffer ends in a tile's width of spare rows."""

    def __init__(self, schedule: Schedule, skip_empty: bool = False) -> None:
        self.width, self.first, self.rows = schedule.width, 1 + schedule.initials, len(schedule.row) + schedule.width
        self.bounds = jnp.asarray(schedule.bounds)
        self.count = jnp.sum(self.bounds[:-1] < self.bounds[1:]) if skip_empty else len(self.bounds) - 1

    def items(self, tile: Array) -> Array:
        # Tiles are read by gathers, because on a CPU a dynamic slice keeps what it is fused with from vectorising.
        return self.bounds[tile] + jnp.arange(self.width)

    def new_table(self, initial: Array) -> Array:
        return jnp.pad(initial, ((1, self.rows), (0, 0)))

    def new_buffer(self, like: Array) -> Array:
        return jnp.zeros((self.rows, like.shape[1]), like.dtype)


def _write(buffer: Array, rows: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(buffer, rows, start, 0, allow_negative_indices=False)
