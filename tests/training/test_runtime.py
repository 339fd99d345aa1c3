import logging
import os
import pwd
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from drnn_jax import runtime
from drnn_jax.nn import compiler


@pytest.fixture
def cache_folder(monkeypatch):
    """A function that returns the cache folder that `tune_process` chooses, and leaves this process as it is."""
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(runtime, "gc", mock.Mock())
    monkeypatch.setattr(logging.getLogger("drnn_jax"), "propagate", True)

    def choose():
        values = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": None}
        values["jax_compilation_cache_max_size"] = -1
        with mock.patch.object(jax, "config", values=values, update=values.__setitem__), mock.patch("ctypes.CDLL"):
            runtime.tune_process()
        assert values["jax_compilation_cache_max_size"] == 2**30
        return values["jax_compilation_cache_dir"]

    return choose


def test_compiled_programs_are_kept_in_the_home_folder(cache_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == str(tmp_path / ".cache/drnn-jax")


def test_a_user_without_a_home_gets_a_warning_and_no_cache(cache_folder, monkeypatch, caplog):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", mock.Mock(side_effect=KeyError))
    assert cache_folder() is None
    assert "JAX_COMPILATION_CACHE_DIR" in caplog.text


def test_a_cache_folder_that_cannot_be_written_gets_a_warning(cache_folder, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert cache_folder() is None
    assert str(tmp_path / "file") in caplog.text


def test_a_started_back_end_is_noticed():
    jax.devices()
    assert runtime.backend_started()


COMPILE = """
import pathlib, sys
import jax, numpy as np
import drnn_jax

drnn_jax.tune_process()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
run = lambda: jax.clear_caches() or jax.jit(lambda x: x + 1)(np.ones(2))
run()
(program,) = pathlib.Path(sys.argv[1]).glob("jit*-cache")
program.write_bytes(b"damaged")
run()
assert program.read_bytes() != b"damaged"
"""


def test_a_damaged_program_is_replaced_and_old_ones_make_room(tmp_path):
    (tmp_path / "drnn-jax").mkdir()
    (tmp_path / "drnn-jax/undated-cache").write_bytes(bytes(100_000))
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_MAX_SIZE": "100000"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [sys.executable, "-W", "error::UserWarning", "-c", COMPILE, tmp_path / "drnn-jax"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)
    assert not (tmp_path / "drnn-jax/undated-cache").exists()


def test_no_two_instructions_differ_only_in_a_hyphen_which_xla_would_confuse():
    def program(values, starts):
        def step(total, start):
            return total + jax.lax.dynamic_slice(values, [start], [2]) + values[start[None]], total

        return jax.lax.scan(step, values[:2], starts)

    text = jax.jit(program).lower(np.arange(9), np.arange(3)).compile().as_text()
    assert "%dynamic-slice" in text
    assert "%dynamic_" not in text


def test_a_product_of_over_32768_rows_is_summed_rightly():
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(40_000, 3)).astype(np.float32), rng.normal(size=(3, 3)).astype(np.float32)
    squares = compiler.jit(jax.vmap(lambda row, matrix: ((matrix @ row) ** 2).sum(), (0, None)))(rows, matrix)
    np.testing.assert_allclose(squares, ((rows @ matrix.T) ** 2).sum(1), atol=1e-3)
