"""Random configs against the equations in NumPy. Nothing here imports JAX."""

from dataclasses import replace

import numpy as np
import pytest

from drnn_jax.engines.interface import Encoded
from drnn_jax.engines.native.engine import NativeTreeEngine
from drnn_jax.engines.native.library import native_status
from tests.native.oracle import Oracle
from tests.native.samples import (
    as_params,
    breadth_first,
    one_sentence,
    query_of,
    random_grammar,
    random_sentences,
    random_spec,
    random_weights,
    spec_of,
    trees_of,
)


def random_case(seed, lengths):
    rng = np.random.default_rng(seed)
    spec = random_spec(rng)
    return rng, spec, random_weights(rng, spec), random_sentences(rng, spec, lengths)


def assert_identical(found, expected):
    for name, array in expected._asdict().items():
        np.testing.assert_array_equal(getattr(found, name), array, err_msg=name)


def test_the_library_is_built_and_has_portable_code():
    status = native_status()
    assert status.problem is None
    assert status.instruction_sets[-1] == "portable"


@pytest.mark.parametrize("seed", range(60))
def test_greedy_search_follows_the_equations_under_every_instruction_set(seed):
    rng, spec, weights, sentences = random_case(seed, [1, 4, 21])
    limits = {"max_nodes": int(rng.integers(1, 14)), "max_depth": int(rng.integers(1, 7))}
    oracles = [Oracle(spec, weights, one_sentence(sentences, index)) for index in range(3)]
    expected = [oracle.greedy(**limits) for oracle in oracles]
    for name in native_status().instruction_sets:
        found = NativeTreeEngine(spec, as_params(weights), instruction_set=name).search(sentences, query_of(**limits))
        for index, (tree, score, cut, lead) in enumerate(expected):
            if lead > 1e-4:
                assert (trees_of(found)[index], found.cut[index, 0]) == ([breadth_first(tree)], cut)
                assert found.score[index, 0] == pytest.approx(score, abs=2e-4)
        if spec.tags:
            np.testing.assert_allclose(found.tags, np.vstack([oracle.tags for oracle in oracles]), atol=1e-4)


@pytest.mark.parametrize("seed", range(60, 100))
def test_a_beam_under_a_grammar_gives_distinct_trees_in_order_with_their_own_scores(seed):
    rng, spec, weights, sentences = random_case(seed, [2, 6])
    beam = int(rng.integers(2, 9))
    query = query_of(random_grammar(rng, spec, 8), beam=beam, n_best=beam, max_nodes=8, length_reward=0.5)
    found = NativeTreeEngine(spec, as_params(weights)).search(sentences, query)
    assert (found.ranking_score[:, :-1] >= found.ranking_score[:, 1:]).all()
    for index, trees in enumerate(trees_of(found)):
        oracle = Oracle(spec, weights, one_sentence(sentences, index))
        trees = [tree for tree in trees if tree]
        assert 0 < len(trees) == len(set(trees))
        scores = [sum(outcomes[label, choice] for outcomes, label, choice in oracle.walk(tree)) for tree in trees]
        np.testing.assert_allclose(found.score[index, : len(trees)], scores, atol=2e-4)


@pytest.mark.parametrize("seed", range(100, 124))
def test_results_depend_on_neither_the_batch_nor_the_threads(seed):
    rng, spec, weights, sentences = random_case(seed, np.random.default_rng(seed).integers(0, 9, 60).tolist())
    search = {"beam": 3, "n_best": 2} if seed % 2 else {}
    query = query_of(random_grammar(rng, spec, 9) if seed % 4 > 1 else None, max_nodes=9, **search)
    names = native_status().instruction_sets
    options = {"instruction_set": names[seed % len(names)]}
    engine = NativeTreeEngine(spec, as_params(weights), threads=1, **options)
    together = engine.search(sentences, query)
    assert_identical(
        NativeTreeEngine(spec, as_params(weights), threads=5, **options).search(sentences, query), together
    )
    alone = [engine.search(one_sentence(sentences, index), query) for index in range(60)]
    columns = [None if column[0] is None else np.concatenate(column) for column in zip(*alone, strict=True)]
    assert_identical(together._make(columns), together)


@pytest.mark.parametrize("search", [{}, {"beam": 4, "n_best": 4}])
@pytest.mark.parametrize("seed", range(124, 130))
def test_packed_and_wide_tables_give_what_plain_ones_do(seed, search):
    _, spec, weights, sentences = random_case(seed, [3, 7, 5])
    plain, packed = (random_grammar(np.random.default_rng(seed), spec, 9, packed) for packed in (False, True))
    assert plain.owner is None and packed.owner is not None
    wide = packed._replace(
        **{name: getattr(packed, name).astype(np.uint32) for name in ("child_state", "sibling_state")}
    )
    engine = NativeTreeEngine(spec, as_params(weights))
    expected = engine.search(sentences, query_of(plain, max_nodes=9, **search))
    for grammar in (packed, wide):
        assert_identical(engine.search(sentences, query_of(grammar, max_nodes=9, **search)), expected)


def test_finished_encoder_states_give_the_same_trees():
    rng = np.random.default_rng(0)
    spec = spec_of(state_size=19)
    weights = random_weights(rng, spec)
    sentences = random_sentences(rng, spec, [3, 7, 5])
    oracles = [Oracle(spec, weights, one_sentence(sentences, index)) for index in range(3)]
    encoded = Encoded(np.vstack([own.encoded for own in oracles]), np.vstack([own.summary for own in oracles]))
    reads_trees = replace(spec, config=replace(spec.config, encoder="tree"))
    found = NativeTreeEngine(reads_trees, as_params(weights), encode=lambda _: encoded).search(sentences, query_of())
    assert trees_of(found) == trees_of(NativeTreeEngine(spec, as_params(weights)).search(sentences, query_of()))


def test_the_default_node_limit_follows_each_sentence_and_an_empty_one_has_no_tree():
    rng = np.random.default_rng(0)
    spec = spec_of()
    weights = random_weights(rng, spec)
    weights["decoder/readout/to_bits/bias"][:] = 50
    engine = NativeTreeEngine(spec, as_params(weights))
    found = engine.search(random_sentences(rng, spec, [3, 0, 300]), query_of())
    assert found.size.tolist() == [[80], [0], [480]]
    assert found.cut.tolist() == [[True], [False], [True]]
    assert found.score[1, 0] == found.ranking_score[1, 0] == -np.inf
    assert engine.search(random_sentences(rng, spec, []), query_of(beam=3, n_best=2)).size.shape == (0, 2)
