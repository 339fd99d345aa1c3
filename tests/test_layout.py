"""The package keeps to the layout that docs/design.md describes."""

import ast
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import drnn_jax as drnn
from tests.promises.archives import saved_models
from tests.text.tiny import write_tiny_encoder

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "drnn_jax"
ORDER = ["cli", "diagnostics", "training", "predict", "engines", "nn", "schema", "formats", "data"]
JAX = {"jax", "jaxlib", "flax", "optax", "orbax", "tensorstore", "etils", "fsspec"}


def imported(folder, pattern="**/*.py"):
    """Every module that some files import, also inside their functions."""
    trees = (ast.parse(path.read_bytes()) for path in folder.glob(pattern))
    modules = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            modules |= {prefix + alias.name for alias in node.names}
    return modules


def imported_packages(folder, pattern="**/*.py"):
    inner = {module.split(".")[1] for module in imported(folder, pattern) if module.startswith("drnn_jax.")}
    return inner & {*ORDER, "store"}


def run_without_jax(program, *arguments):
    """Run a program in a new process, and fail if it has imported JAX or a library that is built on it."""
    check = f"\nimport sys\nassert not {JAX} & set(sys.modules), {JAX} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program + check, *arguments], check=True, cwd=ROOT)


@pytest.mark.parametrize("package", ORDER)
def test_imports_point_one_way(package):
    allowed = set(ORDER[ORDER.index(package) :]) | (set() if package == "data" else {"store"})
    assert imported_packages(SOURCE / package) <= allowed


def test_every_package_has_its_place():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == {*ORDER, "store"}
    assert imported_packages(SOURCE / "store") <= {"store", "data"}
    assert not imported_packages(SOURCE, "[!_r]*.py")  # `__main__` starts the commands, and `runtime` the cache.


def test_the_two_families_never_import_each_other():
    assert not any(".nn.decoder" in module for module in imported(SOURCE / "nn/reordering"))
    assert not any(".nn.reordering" in module for module in imported(SOURCE / "nn/decoder"))


def test_the_experiments_use_the_public_names_alone():
    assert not imported_packages(ROOT / "train")


@pytest.mark.parametrize("package", ["data", "formats", "schema"])
def test_the_plain_packages_never_import_jax(package):
    assert not {module.partition(".")[0] for module in imported(SOURCE / package)} & JAX


def test_prediction_and_all_that_it_stands_on_are_imported_without_jax():
    folders = ["data", "formats", "schema", "store", "predict", "engines"]
    modules = [f"drnn_jax.{folder}.{path.stem}" for folder in folders for path in (SOURCE / folder).glob("[!_]*.py")]
    run_without_jax(f"import {', '.join(modules)}")


def test_every_kind_of_model_opens_and_saves_without_jax(tmp_path):
    saved = saved_models(1)
    models = {name: drnn.load(saved / name) for name in ("trees", "gru")}
    models["json"] = drnn.load(saved / "json").with_schema({"properties": {"action": {"const": "write"}}})
    # Opening a model does not look into its parameters, so any will do.
    config = drnn.TreeConfig(encoder=str(write_tiny_encoder(tmp_path / "encoder")), freeze_encoder=True)
    models["pretrained"] = replace(models["trees"], codec=drnn.TreeCodec.fit([("a", drnn.Tree.node("f"))], config))
    for name, model in models.items():
        model.save(tmp_path / name)
    program = "import sys, drnn_jax\nfor folder in sys.argv[1:]: drnn_jax.load(folder).save(folder + '-copy')"
    run_without_jax(program, *(tmp_path / name for name in models))


def test_every_file_that_the_design_names_exists():
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", (ROOT / "docs/design.md").read_text("utf-8"))
    assert len(paths) > 50
    assert not [path for path in paths if not (ROOT / path).exists() and not any(SOURCE.glob(f"**/{path}"))]
