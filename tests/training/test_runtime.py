import logging
import pwd
from unittest import mock

import jax
import pytest

from drnn_jax import runtime


@pytest.fixture
def cache_folder(monkeypatch):
    """A function that returns the cache folder that `tune_process` chooses, and leaves this process as it is."""
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(runtime, "gc", mock.Mock())
    monkeypatch.setattr(logging.getLogger("drnn_jax"), "propagate", True)

    def choose():
        values = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": None}
        with mock.patch.object(jax, "config", values=values, update=values.__setitem__), mock.patch("ctypes.CDLL"):
            runtime.tune_process()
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
