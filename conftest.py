import os
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

from tests.promises.archives import saved_models
from tests.text.tiny import write_tiny_encoder

# Set through the environment, which the tests' own processes inherit. JAX reads it when it is first imported.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# The tests' models are tiny, so nearly all their time is XLA's. These flags make it compile five times faster.
QUICK = "--xla_backend_optimization_level=0"
if version("jax").startswith("0.10."):
    QUICK += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", QUICK)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # On a GPU, the test processes share one card.
# Tests that need the same program share it through this cache, which also stands in for the one in the home folder.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parent / ".pytest_cache" / "jax")
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(1 << 29)  # A limit also makes JAX lock the cache as it writes.
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"

import_module("tests.shapes")  # The import hook below looks it up by name. It imports JAX.
CHECKED = ["decoder", "encoders", "encoding", "packing.forest", "packing.sentences", "precision", "pretrained"]
CHECKED += ["recurrence", "reordering", "tree_encoder"]
if sys.version_info < (3, 15):  # There, the hook of jaxtyping 0.3.11 breaks every import.
    install_import_hook([f"drnn_jax.nn.{name}" for name in CHECKED], "tests.shapes.check_shapes")

NEED_THOT = ["drnn_jax/training/aligner.py", "tests/reordering/test_align.py", "tests/experiments/test_preordering.py"]
collect_ignore = [] if find_spec("thot") else NEED_THOT  # The newest Python may have no wheel of it.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Skip the native engine's tests where it could not have been built. With a compiler, its absence fails them."""
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler and not subprocess.run([compiler, "--version"], capture_output=True).returncode:
        return
    for item in items:
        if item.get_closest_marker("native") or item.nodeid.startswith("tests/native/"):
            item.add_marker(pytest.mark.skip(reason="there is no C++ compiler"))


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not os.environ.get("DRNN_DATA"):
        pytest.skip("DRNN_DATA does not name a folder of data sets")
    return Path(os.environ["DRNN_DATA"])


@pytest.fixture(autouse=True)
def example_models(request):
    """Run each docstring's example in a folder that holds tiny models: `model`, `calls`, `reorderer`, `encoder`."""
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        saved = saved_models(1)  # These never change, so neither does what the examples print.
        (folder / "model").symlink_to(saved / "trees")
        (folder / "reorderer").symlink_to(saved / "gru")
        (folder / "calls").symlink_to(saved / "json")
        if "pretrained" in request.node.name:
            write_tiny_encoder(folder / "encoder")
        request.getfixturevalue("monkeypatch").chdir(folder)
