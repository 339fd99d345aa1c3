"""Build the wheel for deployment into `dist/runtime`. It is the same package, with only the requirements of serving."""

import configparser
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
OUTPUT = ROOT / "dist" / "runtime"

# `drnn_jax/extras.py` explains the absence of those that the package imports.
LEFT_OUT = {"flatbuffers", "flax", "jax", "jaxtyping", "optax", "orbax-checkpoint", "tensorstore"}
LEFT_OUT |= {"babel", "etils", "platformdirs", "rich", "sacrebleu", "unicode-rbnf"}


def runtime_config() -> configparser.ConfigParser:
    """Return `setup.cfg` under the runtime's name, with fewer requirements and no extras."""
    config = configparser.ConfigParser(interpolation=None)
    config.read(ROOT / "setup.cfg", "utf-8")
    config["metadata"]["name"] = "drnn-jax-runtime"
    requirements = config["options"]["install_requires"].strip().splitlines()
    kept = [line for line in requirements if re.split(r"[^\w-]", line)[0] not in LEFT_OUT]
    config["options"]["install_requires"] = "\n".join(kept)
    config.remove_section("options.extras_require")
    return config


def main() -> None:
    with TemporaryDirectory() as temporary:
        # A copy keeps earlier builds out of the wheel, and this build's metadata out of the checkout.
        source = Path(temporary)
        shutil.copytree(ROOT / "drnn_jax", source / "drnn_jax", ignore=shutil.ignore_patterns("__pycache__", "*.so"))
        for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
            shutil.copy(ROOT / name, source)
        with (source / "setup.cfg").open("w", encoding="utf-8") as file:
            runtime_config().write(file)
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
