import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {path.parent.name for path in ROOT.glob("drnn_jax/*/__init__.py")}
MAY_IMPORT = {
    "recurrence": [],
    "trees": ["recurrence"],
    "text": ["recurrence", "trees"],
    "grammar": ["recurrence", "text", "trees"],
    "formats": ["grammar", "text", "trees"],
    "structured": ["formats", "grammar", "text", "trees"],
    "training": [],
    "decoder": ["grammar", "recurrence", "structured", "text", "trees"],
    "reordering": ["recurrence", "text", "trees"],
    "diagnostics": [
        *("decoder", "formats", "grammar", "reordering", "structured"),
        *("tasks", "text", "training", "trees"),
    ],
    "tasks": ["decoder", "formats", "grammar", "reordering", "structured", "text", "training", "trees"],
}


def imported(folder, pattern="**/*.py"):
    text = "".join(path.read_text("utf-8") for path in folder.glob(pattern))
    return set(re.findall(r"(?:from|import) drnn_jax\.(\w+)", text))


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    assert imported(ROOT / "drnn_jax" / package) & PACKAGES <= {package, *MAY_IMPORT[package]}


def test_every_package_has_its_place():
    assert {*MAY_IMPORT, "cli"} == PACKAGES
    assert not imported(ROOT / "drnn_jax", "*.py") & PACKAGES - {"cli"}


def test_the_experiments_use_the_public_names_alone():
    assert not imported(ROOT / "train")
