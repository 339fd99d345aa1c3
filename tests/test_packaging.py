"""The package's version and the runtime wheel's requirements each have one source."""

import importlib.metadata
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import drnn_jax
from drnn_jax.cli.main import main
from drnn_jax.extras import NOT_IN_RUNTIME
from tools.build_runtime import runtime_pyproject

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]


def required(project):
    return {Requirement(line).name for line in project["dependencies"]}


@pytest.mark.parametrize("name", ["drnn-jax", "drnn-jax-runtime"])
def test_the_version_is_that_of_the_installed_package(name, tmp_path, monkeypatch, capsys):
    folder = tmp_path / f"{name.replace('-', '_')}-7.8.9.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 7.8.9\n")
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    main(["--version"])
    assert capsys.readouterr().out == "drnn 7.8.9\n"
    assert drnn_jax.__version__ == "7.8.9"


def test_a_copy_that_is_not_installed_has_no_known_version(monkeypatch):
    monkeypatch.setattr("sys.path", [])
    assert drnn_jax.__version__ == "unknown"


def test_the_runtime_differs_only_in_its_name_and_its_requirements():
    runtime = tomllib.loads(runtime_pyproject())["project"]
    differences = {key for key in PROJECT if runtime.get(key) != PROJECT[key]}
    assert differences == {"name", "dependencies", "optional-dependencies"}
    assert required(PROJECT) - required(runtime) == set(NOT_IN_RUNTIME)


@pytest.mark.parametrize(("requirement", "module"), NOT_IN_RUNTIME.items())
def test_a_requirement_that_the_runtime_lacks_is_listed_with_its_module(requirement, module):
    assert any(file.parts[0] == module for file in importlib.metadata.files(requirement))
