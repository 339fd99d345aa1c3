"""The sampler's distribution, against the enumeration of every tree of up to five nodes."""

from collections import Counter
from functools import cache
from itertools import count, islice

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import drnn_jax as drnn
from drnn_jax import Automaton, Copy, Tree
from tests.decoder.samples import random_model, random_params, small
from tests.grammar.oracle import all_trees, language, random_automaton

LIMIT, DRAWS, TEMPERATURE = 5, 4000, 1.3
SYMBOLS = {"f": "f", "x": Copy()}
CODEC, MODEL, PARAMS = random_model(small(), [(["x"], Tree.node("f", "x"))])
PARAMS["params"]["decoder"]["readout"]["to_bits"]["bias"] += 1  # so that the node limit matters
TREES = sorted(all_trees(SYMBOLS, LIMIT), key=repr)
SENTENCES, FOREST = CODEC.pack([(["x"], tree) for tree in [*TREES, Tree.node("f", *"xxxxx")]])
RANDOM = (random_automaton(seed, SYMBOLS.values()) for seed in count())
AUTOMATA = [Automaton.from_arities({"f": None}, others=None), Automaton.from_arities({"f": (1, 2)})]
AUTOMATA += islice((automaton for automaton in RANDOM if len(language(automaton, SYMBOLS, LIMIT)) > 8), 3)
GRAMMARS = [drnn.Grammar.compile(automaton, CODEC.labels) for automaton in AUTOMATA]


def options(grammar):
    def rescore(site, label):
        return 0.4 * (label == site.parent)

    return {"max_nodes": LIMIT, "grammar": grammar, "temperature": TEMPERATURE, "rescore": rescore}


@jax.jit
def distributions(params, grammar):
    return drnn.node_distributions(MODEL.stepper(params, SENTENCES), FOREST, **options(grammar))


def probabilities(params, grammar):
    return np.exp(distributions(params, grammar).tree, dtype=float)


@jax.jit
def draw(sentences, grammar):
    return drnn.sample_trees(MODEL.stepper(PARAMS, sentences), jax.random.key(0), tile=64, **options(grammar))


@cache
def frequencies(case):
    words = [["x"]] * DRAWS
    counts = Counter(CODEC.unpack(draw(CODEC.pack_sentences(words), GRAMMARS[case]).forest, words))
    return np.array([counts[tree] for tree in TREES] + [0]) / DRAWS


@pytest.mark.parametrize("case", range(len(AUTOMATA)))
def test_the_valid_trees_share_all_the_probability_and_are_drawn_that_often(case):
    probability, valid = probabilities(PARAMS, GRAMMARS[case]), language(AUTOMATA[case], SYMBOLS, LIMIT)
    assert (probability > 0).tolist() == [tree in valid for tree in TREES] + [False]  # The last is too large.
    assert probability.sum() == pytest.approx(1, abs=1e-5)
    expected, seen = DRAWS * probability, DRAWS * frequencies(case)
    assert not seen[expected == 0].any()
    # Pearson's statistic, over the trees that are common enough for it.
    is_common = expected > 3
    statistic = ((seen - expected)[is_common] ** 2 / expected[is_common]).sum()
    assert statistic < is_common.sum() + 4 * np.sqrt(2 * is_common.sum())


def test_the_policy_gradient_is_unbiased():
    grammar, reward = GRAMMARS[1], np.array([tree.labels.count("x") for tree in TREES] + [0])
    flat, unflatten = ravel_pytree(PARAMS)

    @jax.jit
    def estimate(weight):
        def surrogate(flat):
            scores = drnn.tree_log_probability(MODEL.stepper(unflatten(flat), SENTENCES), FOREST, **options(grammar))
            return (jnp.where(weight > 0, scores, 0) * weight * reward).sum()

        return jax.grad(surrogate)(flat)

    # The estimate's mean is the derivative of the expected reward, which differences find without any gradient.
    mean = np.asarray(estimate(probabilities(PARAMS, grammar)))
    for direction in (mean, np.random.default_rng(0).normal(size=len(flat)).astype(np.float32)):
        step = 0.01 * direction / np.linalg.norm(direction)
        after, before = (probabilities(unflatten(flat + sign * step), grammar) @ reward for sign in (1, -1))
        assert (after - before) / 2 == pytest.approx(mean @ step, rel=0.01, abs=1e-6)
    assert np.linalg.norm(estimate(frequencies(1)) - mean) < 0.2 * np.linalg.norm(mean)


def test_the_nodes_entropies_and_divergences_add_up_to_those_of_the_trees():
    other_params = random_params(MODEL, SENTENCES, FOREST, seed=1)
    own, other = (distributions(params, GRAMMARS[1]) for params in (PARAMS, other_params))
    is_valid = np.isfinite(own.tree)
    p, q = np.exp(own.tree[is_valid]), np.exp(other.tree[is_valid])
    assert p @ FOREST.sum_by_tree(own.entropy())[is_valid] == pytest.approx(-p @ np.log(p), rel=1e-4)
    assert p @ FOREST.sum_by_tree(own.kl_divergence(other))[is_valid] == pytest.approx(p @ np.log(p / q), rel=1e-4)
    assert distributions(PARAMS, GRAMMARS[0]).kl_divergence(own)[0] == np.inf
    gradient = jax.grad(lambda outcomes: own.replace(outcomes=outcomes).entropy().sum())(own.outcomes)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(("name", "max_depth"), [("left-right", 2), ("tokens", None)])
def test_trees_that_a_limit_cut_short_are_scored_as_often_as_they_are_drawn(name, max_depth):
    topology = drnn.Topology.named(name)
    table = np.random.default_rng(0).normal(0, 1.5, (4, len(topology.choices), topology.reserved + 1))
    if name == "left-right":
        table[0, topology.choices[:, 1]] = -1e9  # A root has no sibling.
    stepper = drnn.Stepper(
        topology,
        root=jnp.zeros(DRAWS, int),
        advance=lambda cell, state, site: 1 + (state + cell) % 3,
        outcomes=lambda state, site: jnp.asarray(table)[state],
    )
    limits = {"max_nodes": 3, "max_depth": max_depth}

    @jax.jit
    def draw_and_score():
        found = drnn.sample_trees(stepper, jax.random.key(0), tile=64, **limits)
        return found, drnn.tree_log_probability(stepper, found.forest, **limits)

    found, scores = jax.device_get(draw_and_score())
    rows = np.hstack([found.forest.label.reshape(DRAWS, -1), found.forest.has_edge.reshape(DRAWS, -1)])
    _, first, seen = np.unique(rows, axis=0, return_index=True, return_counts=True)
    expected = DRAWS * np.exp(scores[first])
    assert found.cut.any() and 0.97 < expected.sum() / DRAWS < 1.0001
    assert (abs(seen - expected) < 4 * np.sqrt(expected) + 2).all()


def test_a_forest_of_another_batch_is_refused():
    def score(params):
        return drnn.tree_log_probability(MODEL.stepper(params, CODEC.pack_sentences(["x"])), FOREST, max_nodes=5)

    with pytest.raises(drnn.InputError, match="one tree for each input"):
        jax.eval_shape(score, PARAMS)
