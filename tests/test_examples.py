"""Every script in `examples/` uses only public names, and runs with its own assertions holding."""

import ast
import runpy
import sys
from pathlib import Path

import pytest

import drnn_jax

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
each_example = pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)


@each_example
def test_an_example_uses_only_public_names(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            used |= {prefix + alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("drnn", "drnn_jax"):
            used.add(f"drnn_jax.{node.attr}")
    ours = {name.removeprefix("drnn_jax.") for name in used if name.startswith("drnn_jax.")}
    assert ours and ours <= set(drnn_jax.__all__)


@each_example
@pytest.mark.slow
def test_an_example_runs_and_prints_its_result(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
