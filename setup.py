"""Add the native engine to the package that `pyproject.toml` describes, if there is a compiler."""

import runpy
import sysconfig
from glob import glob

from setuptools import Extension, setup

FOLDER = "drnn_jax/engines/native"
checksum = runpy.run_path(f"{FOLDER}/checksum.py")["source_checksum"]()

# The library is loaded with ctypes and uses nothing of Python's, so one wheel serves every version. Setuptools says
# that with the tag of the limited API, which a free-threaded Python refuses.
is_limited = not sysconfig.get_config_var("Py_GIL_DISABLED")
library = Extension(
    "drnn_jax.engines.native._library",
    sources=sorted(glob(f"{FOLDER}/src/*.cpp")),
    define_macros=[("DRNN_CHECKSUM", f"{checksum}u")],
    extra_compile_args=["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden"],
    language="c++",
    optional=True,
    py_limited_api=is_limited,
)
options = {
    "build_ext": {"force": True},  # The files' dates cannot tell whether an earlier build had these sources.
    "bdist_wheel": {"py_limited_api": "cp311"} if is_limited else {},
}
setup(ext_modules=[library], options=options)
