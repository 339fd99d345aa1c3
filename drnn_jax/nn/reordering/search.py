"""Greedy, sampled and beam search over orders, for any `Scorer`. They share one loop, and work under `jit`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import FORBIDDEN
from drnn_jax.nn.reordering.softmax import Prefix, Scorer, permutation_log_softmax
from drnn_jax.nn.rows import Packed


class Orders(NamedTuple):
    """The result of a search. Beam search gives each array an axis of lanes, with the best lane first.

    Attributes:
        order: Each sentence's positions in their new order. Past a sentence's end, each position stays where it is.
        log_probability: The log-probability of each order under the model.

    Example:
        >>> scorer = Scorer(lambda state, prefix: (state, jnp.array([[[3.0, 9.0]]])), mask=jnp.ones((1, 2), bool))
        >>> order, log_probability = greedy_orders(scorer)
        >>> order.shape, log_probability.shape
        ((1, 2), (1,))
    """

    order: Int[Array, "sentences *lanes words"]
    log_probability: Float[Array, "sentences *lanes"]


def greedy_orders(scorer: Scorer, *, tuning: Tuning | None = None) -> Orders:
    """Emit the likeliest word at each step.

    Args:
        scorer: A model that is bound to a batch of sentences.
        tuning: The settings for the kind of device, or None for the selected ones.

    Returns:
        One order for each sentence.

    Example:
        >>> scorer = Scorer(lambda state, prefix: (state, jnp.array([[[3.0, 9.0, 5.0]]])), mask=jnp.ones((1, 3), bool))
        >>> greedy_orders(scorer).order.tolist()
        [[1, 2, 0]]
    """
    return _search_one_lane(scorer, lambda step, log_probabilities: log_probabilities.argmax(-1), tuning)


def sample_orders(scorer: Scorer, key: Array, temperature: float = 1.0, *, tuning: Tuning | None = None) -> Orders:
    """Draw one order for each sentence.

    Args:
        scorer: A model that is bound to a batch of sentences.
        key: The random key.
        temperature: Divides the log-probabilities. At 0 the search is greedy.
        tuning: The settings for the kind of device, or None for the selected ones.

    Returns:
        The orders, with the model's own log-probabilities, whatever the temperature is.

    Example:
        >>> scorer = Scorer(lambda state, prefix: (state, jnp.array([[[0.0, 99.0]]])), mask=jnp.ones((1, 2), bool))
        >>> sample_orders(scorer, jax.random.key(0)).order.tolist()
        [[1, 0]]
    """

    def draw(step: Array, scores: Array) -> Array:
        return (scores + temperature * jax.random.gumbel(jax.random.fold_in(key, step), scores.shape)).argmax(-1)

    return _search_one_lane(scorer, draw, tuning)


def order_log_probability(
    scorer: Scorer, orders: Int[Array, "sentences *lanes words"]
) -> Float[Array, "sentences *lanes"]:
    """Score known orders one step at a time. For a built-in model, `module.apply` gives the same much faster.

    Args:
        scorer: A model that is bound to a batch of sentences.
        orders: One order for each sentence, or several, as a beam search returns them.

    Returns:
        The log-probability of each order. It can be differentiated, so it can train a model of your own.

    Example:
        >>> scorer = Scorer(lambda state, prefix: (state, jnp.zeros((1, 1, 2))), mask=jnp.ones((1, 2), bool))
        >>> round(float(jnp.exp(order_log_probability(scorer, jnp.array([[1, 0]])))[0]), 3)
        0.5
    """
    if orders.ndim > 2:
        return jax.vmap(lambda lane: order_log_probability(scorer, lane), 1, 1)(orders)
    return _search_one_lane(scorer, lambda step, _: jnp.asarray(orders)[:, step, None], None).log_probability


def beam_orders(scorer: Scorer, width: int = 4, *, tuning: Tuning | None = None) -> Orders:
    """Find the best orders of each sentence by beam search.

    Args:
        scorer: A model that is bound to a batch of sentences.
        width: The number of hypotheses to keep.
        tuning: The settings for the kind of device, or None for the selected ones.

    Returns:
        `width` orders for each sentence, best first. If a sentence has fewer orders than that, the spare lanes have a
        log-probability of `-inf`.

    Example:
        >>> def longest_first(state, prefix):
        ...     return state, jnp.broadcast_to(jnp.array([3.0, 9.0, 5.0]), prefix.remaining.shape)
        >>> beam_orders(Scorer(longest_first, mask=jnp.ones((1, 3), bool)), width=2).order.tolist()
        [[[1, 2, 0], [1, 0, 2]]]
    """
    return _search(scorer, width, lambda step, totals, scores: best_extensions(totals, scores), tuning).orders()


def best_extensions(
    totals: Float[Array, "sentences lanes"], log_probabilities: Float[Array, "sentences lanes words"]
) -> tuple[Int[Array, "sentences lanes"], Int[Array, "sentences lanes"]]:
    """Return the old lane and the column of each of a beam's best extensions, best first."""
    by_sentence = (totals[..., None] + log_probabilities).reshape(len(totals), -1)
    _, found = lax.top_k(by_sentence, totals.shape[1])
    return jnp.divmod(found, log_probabilities.shape[-1])


def _search_one_lane(scorer: Scorer, pick: Callable[[Array, Array], Array], tuning: Tuning | None) -> Orders:
    """Search with one lane, which takes the word `pick(step, log_probabilities)`."""
    beam = _search(scorer, 1, lambda step, totals, scores: (jnp.zeros(totals.shape, int), pick(step, scores)), tuning)
    return Orders(beam.order[:, 0], beam.total[:, 0])


class Beam(NamedTuple):
    """The hypotheses of a search, with one in each lane."""

    state: PyTree
    prefix: Prefix
    order: Int[Array, "sentences lanes words"]
    total: Float[Array, "sentences lanes"]  # the log-probability so far

    @classmethod
    def start(cls, state: PyTree, mask: Bool[Array, "sentences words"], lanes: int) -> "Beam":
        """Return the beam before any word has been emitted, from one state for each sentence."""
        sentences, words = mask.shape
        return cls(
            jax.tree.map(lambda array: jnp.repeat(array[:, None], lanes, axis=1), state),
            Prefix.empty(mask, lanes),
            jnp.broadcast_to(jnp.arange(words, dtype=jnp.int32), (sentences, lanes, words)),
            # Only one lane starts alive, because otherwise all the lanes would find the same order.
            jnp.full((sentences, lanes), FORBIDDEN, jnp.float32).at[:, 0].set(0),
        )

    def orders(self) -> Orders:
        """Return the finished orders. A lane that found no order of its own repeats the best one, with `-inf`."""
        real = self.total > FORBIDDEN / 2
        return Orders(jnp.where(real[..., None], self.order, self.order[:, :1]), jnp.where(real, self.total, -jnp.inf))


def _search(
    scorer: Scorer, lanes: int, choose: Callable[[Array, Array, Array], tuple[Array, Array]], tuning: Tuning | None
) -> Beam:
    """Run a search. For each new lane, `choose(step, totals, log_probabilities)` gives an old lane and a word."""
    mask = jnp.asarray(scorer.mask)
    sentences, words = mask.shape
    sentence = jnp.arange(sentences)[:, None]
    position = jnp.arange(words)[None, None]
    length = mask.sum(1)

    def advance(step: Array, beam: Beam) -> Beam:
        state, logits = scorer.step(beam.state, beam.prefix)
        # A sentence that has ended emits its padding in order, at no cost.
        allowed = jnp.where(step < length[:, None, None], beam.prefix.remaining, position == step)
        log_probabilities = permutation_log_softmax(logits, allowed)
        lane, word = choose(step, beam.total, log_probabilities)

        # Move the chosen hypotheses into their lanes, and emit their words.
        beam = jax.tree.map(lambda array: array[sentence, lane], beam._replace(state=state))
        total = beam.total + log_probabilities[sentence, lane, word]
        word = word.astype(jnp.int32)
        order = jnp.where(position == step, word[..., None], beam.order)
        return Beam(beam.state, beam.prefix.then(word), order, total)

    def advance_if_needed(step: Array, beam: Beam) -> Beam:
        return lax.cond(step < length.max(), advance, lambda step, beam: beam, step, beam)

    def advance_packed(step: Array, packed: _PackedBeam) -> _PackedBeam:
        return _PackedBeam.of(advance(step, packed.unpack()))

    start = Beam.start(scorer.state, mask, lanes)
    if (tuning or select_tuning()).skip_padding:
        return lax.fori_loop(0, words, advance_if_needed, start)
    return lax.fori_loop(0, words, advance_packed, _PackedBeam.of(start)).unpack()


class _PackedBeam(NamedTuple):
    """A beam whose integers are one array. A loop on an accelerator copies each of its arrays once in every turn."""

    state: PyTree
    total: Float[Array, "sentences lanes"]
    integers: Packed[tuple[Prefix, Array]]

    @classmethod
    def of(cls, beam: Beam) -> "_PackedBeam":
        return cls(beam.state, beam.total, jax.vmap(Packed.of)((beam.prefix, beam.order)))

    def unpack(self) -> Beam:
        prefix, order = self.integers.unpack()
        return Beam(self.state, prefix, order, self.total)
