"""Add the native engine to the package that `pyproject.toml` describes, if there is a compiler."""

import runpy
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class ParallelBuild(build_ext):
    """Compiles an extension's files at the same time. Setuptools does that only for separate extensions."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda source: compile_in_turn([source], **options)[0], sources))

        self.compiler.compile = compile_at_once
        super().build_extensions()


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
setup(ext_modules=[library], cmdclass={"build_ext": ParallelBuild}, options=options)
