"""Sampled decoding."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import FORBIDDEN, argmax
from drnn_jax.nn.decoder.constraint import Constraint, Rescore, as_constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.budget import SamplingBudget
from drnn_jax.nn.decoder.search.gradient import without_gradient
from drnn_jax.nn.decoder.search.nodes import Decoded, Limits, Node, TreeRows
from drnn_jax.nn.decoder.search.scoring import ConstrainedStepper, Outcome, Scores, State
from drnn_jax.nn.decoder.search.under_grammar import constrain
from drnn_jax.nn.decoder.search.wavefront import Wavefront
from drnn_jax.nn.decoder.stepper import Stepper
from drnn_jax.nn.rows import select_rows

_LOWEST_TEMPERATURE = 1e-9


def sample_trees(
    stepper: Stepper,
    key: Array,
    *,
    max_nodes: int,
    temperature: float | Float[Array, ""] = 1.0,
    best_of: int = 1,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    tile: int | None = None,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
) -> Decoded:
    """Draw a tree for each input. The unknown label, which is number 0, is never drawn.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        key: One key, or one for each tree, which makes a tree's draw independent of its place in the batch.
        max_nodes: As for `greedy_trees`.
        temperature: Divides the log-probabilities.
        best_of: Draw this many trees, and keep the likeliest.
        max_depth: As for `greedy_trees`.
        rescore: As for `greedy_trees`.
        tile: As for `greedy_trees`.
        constraint: As for `greedy_trees`.
        grammar: As for `greedy_trees`. Each node draws among the outcomes that can be completed within `max_nodes`.

    Returns:
        One tree for each input.

    Example:
        >>> from drnn_jax import load
        >>> parser = load("model")
        >>> def draw(params, sentences, key):
        ...     return sample_trees(parser.module.stepper(params, sentences), key, max_nodes=8, temperature=0.7)
        >>> jax.eval_shape(draw, parser.params, parser.codec.pack_sentences(["call Bob"]), jax.random.key(0)).cut.shape
        (1,)
    """
    if best_of < 1:
        raise InputError(f"`best_of` is {best_of}. It must be at least 1.")
    limits = Limits.of(max_nodes, max_depth, stepper.node_limits)
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    keys = key if key.ndim else jax.random.split(key, stepper.trees)

    def draw(attempt: Array) -> TreeRows:
        attempt_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, attempt)
        decide = partial(_draw_within_limit if grammar else _draw_outcomes, model, attempt_keys, temperature)
        return Wavefront(model, decide, limits, tile, SamplingBudget).run()

    def flaws(trees: TreeRows) -> Int[Array, "trees"]:
        # A tree that the node limit cut short has fewer terms in its score, which must not favour it.
        reached_node_limit = trees.cut & (trees.size == max_nodes) if max_depth else trees.cut
        return 2 * trees.blocked + reached_node_limit

    def keep_best(attempt: Array, best: TreeRows) -> TreeRows:
        new = draw(attempt)
        is_better = jnp.where(flaws(new) == flaws(best), new.score > best.score, flaws(new) < flaws(best))
        return select_rows((attempt == 0) | is_better, new, best)

    def search() -> list[Decoded]:
        if best_of == 1:
            return [draw(jnp.int32(0)).decoded(model.topology)]
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(draw, jnp.int32(0)))
        return [lax.fori_loop(0, best_of, keep_best, nothing).decoded(model.topology)]

    return without_gradient(search)[0]


def sampling_ranks(model: ConstrainedStepper, scores: Scores) -> Float[Array, "nodes choices labels"]:
    """Return the ranks by which a sampler draws. The unknown label comes up only where nothing else is allowed."""
    if model.grammar:  # A grammar has that rule already.
        return scores.rank
    labels = scores.rank.shape[2]
    return jnp.where(jnp.arange(labels)[None, None] == UNKNOWN, scores.rank + FORBIDDEN / 4, scores.rank)


def temper(rank: Float[Array, "nodes choices labels"], temperature: float | Float[Array, ""]) -> Array:
    """Return the logits of each node's outcomes at this temperature, the largest of which is 0."""
    return (rank - rank.max((1, 2), keepdims=True)) / jnp.maximum(temperature, _LOWEST_TEMPERATURE)


def _draw_outcomes(
    model: ConstrainedStepper, keys: Array, temperature: float | Float[Array, ""], state: State, node: Node
) -> Outcome:
    """Draw each node's label and bits by the Gumbel-max trick. The noise depends on its tree's key and its index."""
    scores = model.scores(state, node.site)
    lanes, choices, labels = scores.rank.shape
    lane = jnp.arange(lanes)
    tempered = temper(sampling_ranks(model, scores), temperature)

    def noise(key: Array, index: Array) -> Array:
        return jax.random.gumbel(jax.random.fold_in(key, index), (choices + labels,), jnp.float32)

    # The labels' noise comes last, so that padding the sentence only adds noise at the end.
    choice_noise, label_noise = jnp.split(jax.vmap(noise)(keys[node.site.tree], node.index), [choices], axis=1)

    # The label is drawn first and then its bits, which takes far less noise than drawing both at once.
    label_weight = reduce(jnp.add, jnp.unstack(jnp.exp(tempered), axis=1))
    label = argmax(jnp.log(label_weight) + label_noise)
    choice = (tempered[lane, :, label] + choice_noise).argmax(1)
    return Outcome(label, choice, scores.model[lane, choice, label], scores.blocked)


def _draw_within_limit(
    model: ConstrainedStepper, keys: Array, temperature: float | Float[Array, ""], state: State, node: Node
) -> Outcome:
    """Draw under a grammar. Each outcome has noise of its own, so a draw stays the same when others are masked."""
    outcomes = model.outcomes(state, node.site)
    lanes, choices, labels = outcomes.shape

    def noise_of(key: Array, index: Array) -> Array:
        # The labels are the leading axis, so that padding the sentence only adds noise at the end.
        return jax.random.gumbel(jax.random.fold_in(key, index), (labels, choices), jnp.float32)

    noise = jax.vmap(noise_of)(keys[node.site.tree], node.index)

    def draw(scores: Scores) -> Int[Array, "lanes"]:
        return argmax((temper(scores.rank, temperature).swapaxes(1, 2) + noise).reshape(lanes, -1))

    scores = model.rank(outcomes, state, node.site)
    drawn = draw(scores)
    without_limit = draw(model.rank(outcomes, state._replace(spare=None), node.site))
    label, choice = jnp.divmod(drawn, choices)
    score = scores.model[jnp.arange(lanes), choice, label]
    return Outcome(label, choice, score, scores.blocked, cut=drawn != without_limit)
