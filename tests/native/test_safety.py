"""Damaged models, bad input and absurd sizes give an error. Nothing here imports JAX."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from drnn_jax.engines.native import library
from drnn_jax.engines.native.engine import NativeTreeEngine, why_not_native
from drnn_jax.errors import InputError
from tests.native.samples import (
    PRETRAINED,
    as_params,
    parameter_shapes,
    query_of,
    random_grammar,
    random_sentences,
    random_weights,
    spec_of,
    trees_of,
)

SPEC = spec_of(spans=True, features=6, tags=3, anchors=True, bit_context=True, layers=2, state_size=7)
SEARCHES = [{"max_nodes": 9}, {"max_nodes": 9, "beam": 3, "n_best": 3}]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def weights(rng):
    return random_weights(rng, SPEC)


@pytest.fixture
def engine(weights):
    return NativeTreeEngine(SPEC, as_params(weights), threads=2)


@pytest.fixture
def sentences(rng):
    return random_sentences(rng, SPEC, [3, 5])


def changed(array, value, index=0):
    array = array.copy()
    array.flat[index] = value
    return array


def run_python(program):
    """Run a program in a new process, which uses the same library as this one."""
    command = [sys.executable, "-c", f"import tests.native.conftest\n{program}"]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("spec", "query", "reason"),
    [
        (spec_of(topology="tokens"), None, "topology tokens"),
        (spec_of(ensemble=2), None, "ensemble"),
        (spec_of(cell=dict), None, "a cell of your own"),
        (spec_of(encoder=dict), None, "an encoder of your own"),
        (SPEC, query_of(samples=2), "sampling"),
        (SPEC, replace(query_of(), constraint=object()), "constraint"),
    ],
)
def test_what_is_not_covered_is_refused_with_its_reason(spec, query, reason, weights, sentences):
    assert reason in why_not_native(spec, query)
    with pytest.raises(InputError, match=reason):
        NativeTreeEngine(spec, as_params(weights)).search(sentences, query)


@pytest.mark.parametrize(
    ("replacement", "problem"),
    [
        ({"library_path": lambda: None}, "was not built"),
        ({"library_path": lambda: __file__}, "cannot be loaded"),
        ({"source_checksum": lambda: 0}, "other sources"),
    ],
)
def test_a_missing_broken_or_stale_library_is_reported(replacement, problem, monkeypatch):
    for name, function in replacement.items():
        monkeypatch.setattr(library, name, function)
    monkeypatch.setattr(library, "load_library", library.load_library.__wrapped__)
    assert problem in library.native_status.__wrapped__().problem


@pytest.mark.parametrize("name", parameter_shapes(SPEC))
def test_each_parameter_must_exist_with_its_shape_and_be_finite(name, weights):
    good = weights.pop(name)
    damaged = [
        good[..., 1:],
        np.stack([good, good]),
        good.astype(str),
        changed(good, np.nan),
        changed(good, np.inf, -1),
    ]
    for replacement in [{}, *({name: values} for values in damaged)]:
        with pytest.raises(InputError, match=name):
            NativeTreeEngine(SPEC, as_params(weights | replacement))


@pytest.mark.parametrize("size", [0, -1, 10**6, 2**32 + 7, 10**30])
def test_a_spec_that_does_not_fit_its_parameters_is_refused(size, weights):
    specs = [replace(SPEC, **{name: size}) for name in ("labels", "words", "features")]
    if size > 0:
        specs.append(replace(SPEC, tags=size))
        specs += [replace(SPEC, config=replace(SPEC.config, **{name: size})) for name in ("state_size", "word_size")]
    for spec in specs:
        with pytest.raises(InputError):
            NativeTreeEngine(spec, as_params(weights))


@pytest.mark.parametrize("search", SEARCHES)
def test_huge_weights_give_finite_scores_or_an_error(search, rng, weights, sentences):
    errors = []
    for name, values in weights.items():
        engine = NativeTreeEngine(SPEC, as_params(weights | {name: np.sign(values) * np.float32(3e38)}))
        for grammar in (None, random_grammar(rng, SPEC, 9)):
            try:
                found = engine.search(sentences, query_of(grammar, **search))
            except InputError as error:
                errors.append(str(error))
            else:
                assert not np.isnan(found.score).any() and not np.isnan(found.tags).any()
    assert errors and all("overflow" in error for error in errors)


def test_weights_of_any_float_type_and_layout_are_copied(engine, weights, sentences):
    others = {name: np.asfortranarray(values, np.float64) for name, values in weights.items()}
    expected = engine.search(sentences, query_of()).score
    for values in weights.values():
        values[:] = np.nan
    for own in (engine, NativeTreeEngine(SPEC, as_params(others))):
        np.testing.assert_array_equal(own.search(sentences, query_of()).score, expected)


def test_tokens_that_do_not_fit_the_model_are_refused(engine, sentences):
    word, copy_labels, columns = sentences.word, sentences.copy_labels, sentences.columns
    damaged = [
        *({"word": changed(word, value)} for value in (-1, SPEC.words)),
        *({"word": values} for values in (word[1:], word + 0.5, word.astype(np.int64) + 2**32, word[:, None])),
        *({"copy_labels": changed(copy_labels, value)} for value in (-1, SPEC.labels + 1, 2**31 - 1)),
        {"copy_labels": changed(changed(copy_labels, 1), SPEC.labels, 1)},
        *({"lengths": np.array(values)} for values in ([3, 4], [3, 6], [-1, 9], [2**31 - 1] * 2, [])),
        *({"columns": columns | {"features": changed(columns["features"], value)}} for value in (-1, SPEC.features)),
        {"columns": columns | {"kind": columns["kind"][1:]}},
        {"columns": {}},
    ]
    for change in damaged:
        with pytest.raises(InputError):
            engine.search(replace(sentences, **change), query_of())


def test_a_pretrained_encoders_vectors_must_be_given_and_finite(rng):
    spec = spec_of(pretrained=PRETRAINED)
    engine = NativeTreeEngine(spec, as_params(random_weights(rng, spec)))
    sentences = random_sentences(rng, spec, [3])
    vectors = sentences.columns["vectors"]
    for columns in ({}, {"vectors": vectors[:, 1:]}, {"vectors": changed(vectors, np.nan)}):
        with pytest.raises(InputError, match="vectors"):
            engine.search(replace(sentences, columns=columns), query_of())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("search", SEARCHES)
def test_damaged_tables_give_an_error_or_trees_within_the_limit(search, packed, rng, engine, sentences):
    grammar = random_grammar(rng, SPEC, 9, packed)
    kinds = rng.choice([-(2**31), -1, 1, 2**31 - 1], len(sentences.word))
    sentences = replace(sentences, columns=sentences.columns | {"kind": kinds})
    for name, table in grammar._asdict().items():
        if table is None or name == "may_end":
            continue
        limits = np.iinfo(table.dtype)
        damaged = [table[:0], table[:1], table[1:], *(np.full_like(table, own) for own in (0, limits.min, limits.max))]
        damaged += [rng.integers(most, size=table.shape).astype(table.dtype) for most in (4, 32, 600)]
        for values in damaged:
            with suppress(InputError):
                assert engine.search(sentences, query_of(grammar._replace(**{name: values}), **search)).size.max() <= 9


def test_a_grammar_must_suit_the_labels_and_the_node_limit(rng, engine, sentences):
    with pytest.raises(InputError, match="compiled for other labels"):
        engine.search(sentences, query_of(random_grammar(rng, spec_of(labels=9), 9)))
    grammar = random_grammar(rng, SPEC, 9)
    with pytest.raises(InputError, match="smallest tree has 5 nodes"):
        engine.search(sentences, query_of(grammar._replace(min_nodes=changed(grammar.min_nodes, 5, 1)), max_nodes=4))


@pytest.mark.parametrize(
    "search",
    [
        {"max_nodes": 2**32 + 5},
        {"beam": 2**32 + 5},
        {"beam": 10**30, "n_best": 10**30},
        {"beam": 10**7, "n_best": 10**7, "max_nodes": 10**7},
        {"beam": 10**5, "max_nodes": 10**5},
    ],
)
def test_an_absurd_search_is_refused(search, engine, sentences):
    with pytest.raises(InputError, match=r"Lower `(beam|max_nodes)`"):
        engine.search(sentences, query_of(**search))


def test_a_huge_depth_is_no_limit_and_a_beam_may_be_wider_than_all_trees(engine, sentences):
    assert trees_of(engine.search(sentences, query_of(max_depth=2**32 + 1))) == trees_of(
        engine.search(sentences, query_of())
    )
    found = engine.search(sentences, query_of(beam=500, n_best=500, max_nodes=1))
    assert found.size.sum(1).tolist() == [2 * (SPEC.labels + length) for length in sentences.lengths]


def test_several_threads_may_search_at_once(rng, engine):
    sentences = random_sentences(rng, SPEC, [4] * 30)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: trees_of(engine.search(sentences, query_of(max_nodes=9))), range(8)))
    assert all(result == results[0] for result in results)


def test_one_request_starts_no_thread(engine, sentences, monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    assert engine.search(sentences, query_of(beam=5)).size.all()


def test_an_interrupt_ends_a_search_that_would_take_many_minutes(rng, monkeypatch):
    spec = spec_of(state_size=2)
    weights = random_weights(rng, spec)
    weights["decoder/readout/to_bits/bias"][:] = 50
    engine = NativeTreeEngine(spec, as_params(weights))
    work = engine._work

    def interrupt_and_work(job):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        work(job)

    monkeypatch.setattr(engine, "_work", interrupt_and_work)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts by ignoring it.
    try:
        with pytest.raises(KeyboardInterrupt):
            engine.search(random_sentences(rng, spec, [100_000]), query_of())
    finally:
        signal.signal(signal.SIGINT, handler)


def test_a_forked_process_searches_in_threads_and_nothing_imports_jax():
    result = run_python(
        """
import os, sys
import numpy as np
from drnn_jax.engines.native.engine import NativeTreeEngine
from tests.native.samples import as_params, query_of, random_sentences, random_weights, spec_of, trees_of

rng, spec = np.random.default_rng(0), spec_of()
engine = NativeTreeEngine(spec, as_params(random_weights(rng, spec)), threads=2)
sentences = random_sentences(rng, spec, [4] * 40)
before = trees_of(engine.search(sentences, query_of(max_nodes=9)))
if os.fork() == 0:
    os._exit(trees_of(engine.search(sentences, query_of(max_nodes=9))) != before)
print(os.wait()[1], "jax" in sys.modules)
"""
    )
    assert result.stdout == "0 False\n", result.stderr
