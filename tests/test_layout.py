import re
from pathlib import Path

import pytest

import drnn_jax

MAY_IMPORT = {
    "recurrence": [],
    "trees": ["recurrence"],
    "formats": ["trees"],
    "training": [],
    "decoder": ["recurrence", "trees"],
    "reordering": ["recurrence", "trees"],
    "tasks": ["decoder", "formats", "reordering", "training", "trees"],
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    text = "".join(path.read_text("utf-8") for path in Path(drnn_jax.__file__).parent.glob(f"{package}/*.py"))
    assert set(re.findall(r"from drnn_jax\.(\w+)\.", text)) <= {package, *MAY_IMPORT[package]}


def test_every_public_name_exists():
    assert all(getattr(drnn_jax, name) for name in drnn_jax.__all__)
