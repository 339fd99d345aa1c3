"""The counting of kernels in `python -m benchmarks launches`, on programs that are compiled for the CPU."""

import jax
import jax.numpy as jnp
import pytest

from benchmarks.kernels import count_loops


def compiled_text(function):
    return jax.jit(function).lower(jnp.ones((300, 300))).compile().as_text()


def step(_, matrix):
    return jnp.tanh(matrix @ matrix)


def test_the_turns_of_nested_loops_are_multiplied():
    def nested(matrix):
        return jax.lax.fori_loop(0, 3, lambda _, matrix: jax.lax.fori_loop(0, 5, step, matrix), matrix)

    loops = count_loops(compiled_text(nested))
    assert [loop.turns for loop in loops] == [1, 3, 15]
    assert loops[-1].kernels_per_turn >= 2  # the product, and the counter


def test_a_loop_that_depends_on_the_data_needs_its_turns_to_be_given():
    text = compiled_text(lambda matrix: jax.lax.while_loop(lambda m: m.sum() > 0, lambda m: step(0, m) - 1, matrix))
    assert count_loops(text, search_turns=7)[-1].turns == 7
    with pytest.raises(ValueError, match="waits for the host"):
        count_loops(text)
