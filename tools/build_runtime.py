"""Build the wheel for deployment into `dist/runtime`. It is the same package, with only the requirements of serving."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from drnn_jax.extras import NOT_IN_RUNTIME

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "dist" / "runtime"


def runtime_pyproject() -> str:
    """Return `pyproject.toml` under the runtime's name, with fewer requirements and no extras."""
    document = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project = document["project"]
    project["name"] = "drnn-jax-runtime"
    project["dependencies"] = [line for line in project["dependencies"] if _name_of(line) not in NOT_IN_RUNTIME]
    del project["optional-dependencies"]
    return tomli_w.dumps(document)


def _name_of(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement)[0]


def main() -> None:
    with TemporaryDirectory() as temporary:
        # A copy keeps earlier builds out of the wheel, and this build's metadata out of the checkout.
        source = Path(temporary)
        shutil.copytree(ROOT / "drnn_jax", source / "drnn_jax", ignore=shutil.ignore_patterns("__pycache__", "*.so"))
        for name in ("setup.py", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        (source / "pyproject.toml").write_text(runtime_pyproject(), "utf-8")
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "."], cwd=source, check=True)

        (wheel,) = source.glob("*.whl")
        with zipfile.ZipFile(wheel) as contents:
            if not any("/native/_library." in name for name in contents.namelist()):
                sys.exit("The native engine did not compile, and the runtime has no other. Install GCC or Clang.")
        shutil.rmtree(OUTPUT, ignore_errors=True)
        OUTPUT.mkdir(parents=True)
        print(shutil.copy(wheel, OUTPUT))


if __name__ == "__main__":
    main()
