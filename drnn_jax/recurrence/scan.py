"""The scan over tiles: `state[i] = cell(state[depends_on[i]], input[i])` for every item of a schedule.

A tile is read and written as a slice of full width. Its spare lanes overlap the next tile, which overwrites them,
so no buffer holds padding between tiles.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from drnn_jax.recurrence.schedule import Schedule

Step = Callable[[Float[Array, "lanes state"], Float[Array, "lanes input"]], Float[Array, "lanes state"]]
Gates = Callable[
    [Float[Array, "lanes state"], Float[Array, "lanes gates"], Float[Array, "lanes gates"]], Float[Array, "lanes state"]
]


def scan(
    step: Step, schedule: Schedule, inputs: Float[Array, "items input"], initial: Float[Array, "initials state"]
) -> Float[Array, "table state"]:
    """The table of states for any `step`, differentiable in every mode. `Schedule.locate` finds a row in it."""
    tiles = _Tiles(schedule)
    inputs = tiles.with_spare(inputs)

    def advance(table: Array, start: Array) -> tuple[Array, None]:
        return tiles.write(table, step(table[tiles.sources(start)], tiles.read(inputs, start)), start), None

    return lax.scan(advance, tiles.new_table(initial), tiles.bounds[:-1])[0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def gated_scan(
    gates: Gates,
    weights: Float[Array, "features gates"],
    schedule: Schedule,
    inputs: Float[Array, "items gates"],
    initial: Float[Array, "initials state"],
) -> Float[Array, "table state"]:
    """`scan` for the step `gates(state, input, state[:, :features] @ weights)`, with a faster reverse mode.

    It skips empty tiles, keeps only the states' cotangent in the backward loop, and forms the weights' gradient
    as one product afterwards. It has no forward mode.
    """
    return _forward(gates, weights, schedule, inputs, initial)[0]


def _forward(gates: Gates, weights: Array, schedule: Schedule, inputs: Array, initial: Array) -> tuple[Array, tuple]:
    tiles = _Tiles(schedule)
    inputs = tiles.with_spare(inputs)

    def advance(tile: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
        table, products = buffers
        start = tiles.bounds[tile]
        state = table[tiles.sources(start)]
        product = state[:, : len(weights)] @ weights
        table = tiles.write(table, gates(state, tiles.read(inputs, start), product), start)
        return table, lax.dynamic_update_slice_in_dim(products, product, start, 0)

    table, products = lax.fori_loop(0, tiles.count, advance, (tiles.new_table(initial), jnp.zeros_like(inputs)))
    return table, (weights, schedule, inputs, table, products)


def _backward(gates: Gates, saved: tuple, d_table: Array) -> tuple[Array, None, Array, Array]:
    weights, schedule, inputs, table, products = saved
    tiles, features, items = _Tiles(schedule), len(weights), len(schedule.row)
    states = table[tiles.source]
    transposed = weights.T

    def retreat(done: Array, d_table: Array) -> Array:
        tile = tiles.count - 1 - done
        start = tiles.bounds[tile]
        real = start + jnp.arange(schedule.width) < tiles.bounds[tile + 1]
        _, pull_back = jax.vjp(gates, *(tiles.read(rows, start) for rows in (states, inputs, products)))
        d_state, _, d_product = pull_back(jnp.where(real[:, None], tiles.read(d_table, tiles.first + start), 0))
        d_state += jnp.pad(d_product @ transposed, ((0, 0), (0, d_state.shape[1] - features)))
        return d_table.at[tiles.sources(start)].add(d_state, mode="promise_in_bounds")

    d_table = lax.fori_loop(0, tiles.count, retreat, d_table)
    real = jnp.arange(items) < tiles.bounds[-1]
    _, pull_back = jax.vjp(gates, states[:items], inputs[:items], products[:items])
    _, d_inputs, d_products = pull_back(jnp.where(real[:, None], d_table[tiles.first : tiles.first + items], 0))
    return states[:items, :features].T @ d_products, None, d_inputs, d_table[1 : tiles.first]


gated_scan.defvjp(_forward, _backward)


class _Tiles:
    """Slices of a schedule's buffers, each of which has a tile's width of spare rows at its end."""

    def __init__(self, schedule: Schedule) -> None:
        self.width, self.first = schedule.width, 1 + schedule.initials
        self.source = self.with_spare(jnp.asarray(schedule.source))
        self.bounds = jnp.asarray(schedule.bounds)
        self.count = jnp.sum(self.bounds[:-1] < self.bounds[1:])

    def with_spare(self, rows: Array) -> Array:
        return jnp.pad(rows, [(0, self.width)] + [(0, 0)] * (rows.ndim - 1))

    def new_table(self, initial: Array) -> Array:
        return jnp.pad(initial, ((1, len(self.source)), (0, 0)))

    def read(self, rows: Array, start: Array) -> Array:
        return lax.dynamic_slice_in_dim(rows, start, self.width, allow_negative_indices=False)

    def sources(self, start: Array) -> Array:
        return self.read(self.source, start)

    def write(self, table: Array, states: Array, start: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(table, states, self.first + start, 0, allow_negative_indices=False)
