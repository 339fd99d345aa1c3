"""JAX's pure searches define the results. Each is compiled once, and then runs on many models, grammars and inputs."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from drnn_jax import Grammar, TreeCodec, TreeModel, beam_trees, greedy_trees
from drnn_jax.engines.interface import Encoded
from drnn_jax.engines.native.engine import NativeTreeEngine
from drnn_jax.engines.native.library import native_status
from drnn_jax.hardware import CPU
from drnn_jax.nn.encoding import EncoderConfig, encoder_class
from drnn_jax.nn.packing.sentences import SentenceArrays
from tests.decoder.samples import random_pairs
from tests.native.samples import (
    PRETRAINED,
    as_params,
    breadth_first,
    parameter_shapes,
    query_of,
    random_grammar,
    random_sentences,
    random_weights,
    spec_of,
    trees_of,
)

LENGTHS = [1, 2, 3, 5, 8, 19]
CAPACITY = {"examples": len(LENGTHS), "words": sum(LENGTHS), "length": max(LENGTHS)}
SPECS = {
    "default": spec_of(labels=12),
    "paper": spec_of("paper"),
    "json": spec_of(spans=True, features=6, tags=4),
    "translation": spec_of(anchors=True, bit_context=True, cell="gru", layers=2, state_size=19),
    "large": spec_of(labels=2100, words=1100, anchors=True, copy=False, encoder_cell="gru"),
    "pretrained": spec_of(pretrained=PRETRAINED, features=6, label_first=False, lexicon=False, bit_context=True),
}
CASES = [
    ("default", False, {"max_nodes": 12}),
    ("default", False, {"max_nodes": 12, "beam": 3}),
    ("default", True, {"max_nodes": 7}),
    ("default", True, {"max_nodes": 8, "beam": 6, "n_best": 2, "length_reward": 1.5}),
    ("paper", False, {"max_nodes": 9, "max_depth": 3, "beam": 3, "n_best": 3, "length_reward": 2.0}),
    ("json", True, {"max_nodes": 9, "max_depth": 3}),
    ("json", True, {"max_nodes": 9, "beam": 5, "n_best": 5}),
    ("translation", False, {"max_nodes": 10, "beam": 4, "n_best": 2, "length_reward": -0.2}),
    ("large", False, {"max_nodes": 10}),
    ("pretrained", True, {"max_nodes": 6, "beam": 2}),
]


def module_of(spec):
    return TreeModel(spec.labels, spec.words, spec.config, CPU, spec.features, spec.tags, spec.pretrained)


def pack(sentences):
    return SentenceArrays(sentences).pack(np.arange(len(LENGTHS)), CAPACITY, 16)


def shapes_in_flax(spec, sentences):
    pairs = random_pairs(0, len(LENGTHS))
    forest = TreeCodec.fit(pairs).pack(pairs)[1]
    params = jax.eval_shape(module_of(spec).init, jax.random.key(0), pack(sentences), forest)["params"]
    return {name: leaf.shape for name, leaf in flatten_dict(params, sep="/").items()}


@partial(jax.jit, static_argnums=(0, 1))
def search_in_jax(module, search, params, sentences, grammar):
    stepper = module.stepper(params, sentences)
    if grammar and sentences.kinds is not None:
        grammar = grammar.with_kinds(sentences.kinds)
    options = {"max_nodes": search.max_nodes, "max_depth": search.max_depth, "grammar": grammar}
    if search.beam == 1:
        return [greedy_trees(stepper, **options)], stepper.tags
    options |= {"n_best": search.n_best, "length_reward": search.length_reward}
    return beam_trees(stepper, search.beam, **options), stepper.tags


def assert_same_results(found, spec, params, sentences, query):
    packed = pack(sentences)
    grammar = query.grammar and Grammar(**query.grammar._asdict())
    ranked, tags = jax.device_get(search_in_jax(module_of(spec), query.search, params, packed, grammar))
    if spec.tags:
        np.testing.assert_allclose(found.tags, tags[packed.token >= 0], atol=1e-4)
    for place, decoded in enumerate(ranked):
        forest = decoded.forest
        for sentence, trees in enumerate(trees_of(found)):
            rows = forest.tree == sentence
            parents = np.maximum(forest.parent[rows] - sentence * query.search.max_nodes, -1)
            assert trees[place] == breadth_first(list(zip(forest.label[rows].tolist(), parents.tolist(), strict=True)))
        exists = found.size[:, place] > 0
        np.testing.assert_array_equal(found.cut[:, place], decoded.cut & exists)
        np.testing.assert_array_equal(found.blocked[:, place], decoded.blocked & exists)
        np.testing.assert_allclose(found.score[:, place], decoded.score, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(found.ranking_score[:, place], decoded.ranking_score, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", SPECS)
def test_the_random_models_have_the_parameters_of_the_flax_module(name):
    spec = SPECS[name]
    assert parameter_shapes(spec) == shapes_in_flax(spec, random_sentences(np.random.default_rng(0), spec, LENGTHS))


@pytest.mark.parametrize(("name", "has_grammar", "search"), CASES)
def test_the_trees_are_those_that_jax_finds(name, has_grammar, search):
    spec = SPECS[name]
    instruction_sets = native_status().instruction_sets
    results = []
    for seed in range(45):
        rng = np.random.default_rng(seed)
        params = as_params(random_weights(rng, spec))
        sentences = random_sentences(rng, spec, LENGTHS)
        query = query_of(random_grammar(rng, spec, search["max_nodes"]) if has_grammar else None, **search)
        engine = NativeTreeEngine(spec, params, instruction_set=instruction_sets[seed % len(instruction_sets)])
        results.append(engine.search(sentences, query))
        assert_same_results(results[-1], spec, params, sentences, query)
    # The cases must reach the limits, and the places where a grammar cannot be met.
    assert {bool(cut) for found in results for cut in found.cut.ravel()} == {False, True}
    assert any(found.blocked.any() for found in results) == has_grammar


@pytest.mark.parametrize("search", [search for name, has_grammar, search in CASES if name == "default" and has_grammar])
def test_a_grammar_may_allow_only_labels_whose_probabilities_underflow(search):
    spec = SPECS["default"]
    for seed in range(30):
        rng = np.random.default_rng(seed)
        weights = random_weights(rng, spec)
        weights["decoder/readout/label_bias"][0, :7] -= 120
        params = as_params(weights)
        sentences = random_sentences(rng, spec, LENGTHS)
        query = query_of(random_grammar(rng, spec, search["max_nodes"]), **search)
        assert_same_results(NativeTreeEngine(spec, params).search(sentences, query), spec, params, sentences, query)


def test_the_tree_encoder_hands_over_its_states():
    spec = spec_of(encoder="tree")
    rng = np.random.default_rng(0)
    parents = np.array([rng.integers(node) if node else -1 for length in LENGTHS for node in range(length)], np.int32)
    sentences = replace(random_sentences(rng, spec, LENGTHS), parents=parents)
    params = as_params(random_weights(rng, spec, shapes_in_flax(spec, sentences)))
    encoder = encoder_class("tree")(EncoderConfig(spec.words, spec.config.state_size, spec.config.word_size))

    def encode(sentences):
        encoding = jax.jit(encoder.apply)({"params": params["params"]["encoder"]}, pack(sentences))
        return Encoded(encoding.memory, encoding.summary)

    query = query_of(max_nodes=9)
    found = NativeTreeEngine(spec, params, encode=encode).search(sentences, query)
    assert_same_results(found, spec, params, sentences, query)
