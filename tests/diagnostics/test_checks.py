"""`drnn check` passes on a healthy machine, and fails when a fault is injected."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from drnn_jax import InputError, Parser, Reorderer, Tree
from drnn_jax.cli.main import main
from drnn_jax.diagnostics import checks, comparisons
from drnn_jax.diagnostics.checks import run_checks
from drnn_jax.diagnostics.comparisons import Comparison, Mismatch
from drnn_jax.diagnostics.specimens import OrderSpecimen, TreeSpecimen
from drnn_jax.engines.native.library import native_status
from drnn_jax.nn import arrays


def run_command(*arguments, **variables):
    command = [sys.executable, "-m", "drnn_jax", "check", "--json", *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def orders():
    return OrderSpecimen("gru")


@pytest.fixture(scope="module")
def trees():
    return TreeSpecimen("width-token")


@pytest.mark.slow
def test_every_check_passes_under_the_accelerator_tuning_on_two_devices(tmp_path):
    status, report = run_command(DRNN_TUNING="accelerator", JAX_NUM_CPU_DEVICES="2", TMPDIR=str(tmp_path))
    assert [row for row in report["checks"] if not row["passed"]] == []
    assert (status, report["passed"], report["failed"]) == (0, len(report["checks"]), 0)
    assert (report["environment"]["tuning"], report["environment"]["devices"]) == ("accelerator", "2 x cpu")
    assert not list(tmp_path.iterdir())


def test_the_checks_cover_every_model_precision_and_search():
    covered = {part for name in checks._list_checks() for part in name.split("/")}
    assert covered >= {"bits", "width-token", "tokens", "left-right", "sequence", "base", "fragment", "gru", "context"}
    assert covered >= {"float32-gradient", "bfloat16-gradient", "greedy", "beam", "samples", "save", "resume", "export"}
    assert native_status().problem or covered >= {"native-greedy", "native-beam", "native-grammar"}


@pytest.mark.slow
def test_summing_the_gradients_of_tables_in_bfloat16_fails(monkeypatch):
    monkeypatch.setattr(arrays, "_gather_half_precision", arrays._gather)
    jax.clear_caches()
    (row,) = run_checks(["trees/bits/bfloat16-gradient"])["checks"]
    jax.clear_caches()
    assert not row["passed"]
    assert row["error"] > 0.2


@pytest.mark.slow
def test_a_healthy_reorderer_passes(orders):
    for compare in (comparisons.float32_gradient, comparisons.order_greedy, comparisons.order_samples):
        error, limit, _ = compare(orders)
        assert error < 1e-4 < limit


@pytest.mark.slow
def test_one_wrong_order_fails(orders, monkeypatch):
    right = [order for _, order in orders.pairs]
    monkeypatch.setattr(Reorderer, "reorder", lambda *_: [right[0][::-1], *right[1:]])
    with pytest.raises(Mismatch, match="missed 1 of 16"):
        comparisons.order_beam(orders)


@pytest.mark.slow
def test_a_wrong_tree_or_a_wrong_score_fails(trees, monkeypatch):
    assert comparisons.tree_search(trees).error < 1e-4
    found = list(trees.parser.search([words for words, _ in trees.pairs], max_nodes=48))
    monkeypatch.setattr(Parser, "search", lambda *_, **__: [[one._replace(score=one.score - 0.1)] for (one,) in found])
    error, limit, _ = comparisons.tree_search(trees)
    assert error == pytest.approx(0.1, abs=1e-3)
    assert error > limit
    monkeypatch.setattr(Parser, "search", lambda *_, **__: [[one._replace(tree=Tree.node("e"))] for (one,) in found])
    with pytest.raises(Mismatch, match="missed"):
        comparisons.tree_search(trees)


def test_one_wrong_parameter_fails_however_small_it_is():
    expected = {"params": {"table": np.ones(1000), "bias": np.ones(1)}}
    found = {"params": {"table": np.ones(1000), "bias": np.full(1, 0.5)}}
    assert comparisons._compare_gradients(found, expected, 0.05) == (0.5, 0.05, "bias")


@pytest.mark.parametrize(("rounding", "limit"), [(3e-7, 0.001), (3e-4, 0.015), (3e-3, 0.05)])
def test_the_limit_follows_the_rounding_of_the_device(rounding, limit, monkeypatch):
    monkeypatch.setattr(comparisons, "_product_error", lambda: rounding)
    assert comparisons._float32_limit() == pytest.approx(limit)


def test_an_exception_or_a_nan_is_a_failed_row_and_the_status_is_1(monkeypatch, capsys):
    listed = {"raises": lambda: 1 / 0, "nan": lambda: Comparison(np.nan, 1), "large": lambda: Comparison(2, 1)}
    monkeypatch.setattr(checks, "_list_checks", lambda: listed | {"fine": lambda: Comparison(0.5, 1)})
    monkeypatch.setenv("DRNN_TUNING", "accelerator")
    with pytest.raises(SystemExit, match="1"):
        main(["check"])
    out = capsys.readouterr().out
    assert out.count("FAILED") == 3
    assert out.endswith("1 passed, 3 failed\n")
    for part in ("ZeroDivisionError", "Traceback", f"jax={jax.__version__}", "DRNN_TUNING=accelerator", " x cpu"):
        assert part in out
    assert ("\nengine     jax, because" if native_status().problem else "\nengine     native (") in out
    json.dumps(run_checks(), allow_nan=False)


def test_a_platform_that_cannot_start_still_gives_a_report():
    status, report = run_command("--only", "matrix", JAX_PLATFORMS="missing")
    assert (status, report["passed"], report["failed"]) == (1, 0, 1)
    assert "could not start" in report["environment"]["devices"]
    assert report["environment"]["versions"]["jax"] == jax.__version__


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it needs a machine with no GPU")
@pytest.mark.parametrize("command", ["check --only matrix", "tree train - --out model"])
def test_asking_for_a_gpu_that_is_not_there_is_an_error(command, tmp_path):
    line = [sys.executable, "-m", "drnn_jax", *command.split()]
    environment = os.environ | {"JAX_PLATFORMS": "cuda"}
    done = subprocess.run(line, input="a\t(f a)\n", env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "asks for a GPU, but JAX sees none" in done.stderr


def test_the_cpu_is_added_after_the_chosen_platforms():
    before = jax.config.jax_platforms
    try:
        jax.config.update("jax_platforms", "cuda")
        checks._keep_cpu_available()
        assert jax.config.jax_platforms == "cuda,cpu"
    finally:
        jax.config.update("jax_platforms", before)


def test_a_name_that_matches_no_check_is_refused():
    with pytest.raises(InputError, match="'bean', which matches no check"):
        run_checks(["bean"])
