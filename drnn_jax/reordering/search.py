"""Greedy, sampled and beam search over orders, for any `Scorer`. All run under `jit`, and all are one loop."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.arrays import FORBIDDEN
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.reordering.softmax import Prefix, Scorer, permutation_log_softmax


class Orders(NamedTuple):
    """What a search found. Past a sentence's end, each position of `order` stays where it is."""

    order: Int[Array, "sentences *lanes words"]
    log_probability: Float[Array, "sentences *lanes"]


def greedy_orders(scorer: Scorer, *, tuning: Tuning | None = None) -> Orders:
    """The likeliest word at each step."""
    return _follow(scorer, lambda step, log_probabilities: log_probabilities.argmax(-1), tuning)


def sample_orders(scorer: Scorer, key: Array, temperature: float = 1.0, *, tuning: Tuning | None = None) -> Orders:
    """One order for each sentence, drawn at `temperature`. Its log-probability is the model's own."""

    def draw(step: Array, scores: Array) -> Array:
        return (scores + temperature * jax.random.gumbel(jax.random.fold_in(key, step), scores.shape)).argmax(-1)

    return _follow(scorer, draw, tuning)


def order_log_probability(
    scorer: Scorer, orders: Int[Array, "sentences *lanes words"]
) -> Float[Array, "sentences *lanes"]:
    """The log-probability of `orders`, a step at a time. A model's own call gives the same much faster."""
    if orders.ndim > 2:
        return jax.vmap(lambda lane: order_log_probability(scorer, lane), 1, 1)(orders)
    return _follow(scorer, lambda step, _: jnp.asarray(orders)[:, step, None], None).log_probability


def beam_orders(scorer: Scorer, width: int = 4, *, tuning: Tuning | None = None) -> Orders:
    """The `width` best orders that beam search finds for each sentence, best first.

    Where a sentence has fewer orders than that, the spare lanes have a log-probability of `-inf`.

    >>> def longest_first(state, prefix):
    ...     return state, jnp.broadcast_to(jnp.array([3.0, 9.0, 5.0]), prefix.remaining.shape)
    >>> beam_orders(Scorer(longest_first, mask=jnp.ones((1, 3), bool)), width=2).order.tolist()
    [[[1, 2, 0], [1, 0, 2]]]
    """

    def best(step: Array, totals: Array, log_probabilities: Array) -> tuple[Array, Array]:
        _, found = lax.top_k((totals[..., None] + log_probabilities).reshape(len(totals), -1), width)
        return jnp.divmod(found, log_probabilities.shape[-1])

    order, total = _search(scorer, width, best, tuning)
    real = total > FORBIDDEN / 2
    return Orders(jnp.where(real[..., None], order, order[:, :1]), jnp.where(real, total, -jnp.inf))


def _follow(scorer: Scorer, pick: Callable[[Array, Array], Array], tuning: Tuning | None) -> Orders:
    """Search with one lane, which takes the word `pick(step, log_probabilities)`."""
    order, total = _search(
        scorer, 1, lambda step, totals, scores: (jnp.zeros(totals.shape, int), pick(step, scores)), tuning
    )
    return Orders(order[:, 0], total[:, 0])


class _Beam(NamedTuple):
    state: PyTree
    prefix: Prefix
    order: Int[Array, "sentences lanes words"]
    total: Float[Array, "sentences lanes"]


def _search(
    scorer: Scorer, lanes: int, choose: Callable[[Array, Array, Array], tuple[Array, Array]], tuning: Tuning | None
) -> Orders:
    """`choose(step, totals, log_probabilities)` gives, for each new lane, the lane that it extends and the word."""
    mask = jnp.asarray(scorer.mask)
    sentences, words = mask.shape
    sentence = jnp.arange(sentences)[:, None]

    def advance(beam: _Beam, step: Array) -> _Beam:
        state, logits = scorer.step(beam.state, beam.prefix)
        # A sentence that has ended emits its padding in order, at no cost.
        allowed = jnp.where(mask[:, step, None, None], beam.prefix.remaining, (jnp.arange(words) == step)[None, None])
        log_probabilities = permutation_log_softmax(logits, allowed)
        lane, word = choose(step, beam.total, log_probabilities)
        beam = jax.tree.map(lambda array: array[sentence, lane], beam._replace(state=state))
        total = beam.total + log_probabilities[sentence, lane, word]
        return _Beam(beam.state, beam.prefix.then(word.astype(jnp.int32)), beam.order.at[..., step].set(word), total)

    def advance_if_needed(beam: _Beam, step: Array) -> tuple[_Beam, None]:
        if not (tuning or select_tuning()).skip_padding:
            return advance(beam, step), None
        return lax.cond(mask[:, step].any(), advance, lambda beam, step: beam, beam, step), None

    first = _Beam(
        jax.tree.map(lambda array: jnp.repeat(array[:, None], lanes, axis=1), scorer.state),
        Prefix.empty(mask, lanes),
        jnp.broadcast_to(jnp.arange(words), (sentences, lanes, words)),
        jnp.full((sentences, lanes), FORBIDDEN, jnp.float32).at[:, 0].set(0),  # or all lanes would find the same
    )
    last, _ = lax.scan(advance_if_needed, first, jnp.arange(words))
    return Orders(last.order, last.total)
