"""Know what is installed, and import the libraries that only some users install."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from drnn_jax.errors import InputError

_PURPOSES = {"pretrained": "a pretrained encoder", "align": "word alignment", "pydantic": "a schema from Python types"}

# The requirements that the runtime wheel leaves out, and the name under which each is imported.
NOT_IN_RUNTIME = {
    "babel": "babel",
    "etils": "etils",
    "flatbuffers": "flatbuffers",
    "flax": "flax",
    "jax": "jax",
    "jaxtyping": "jaxtyping",
    "optax": "optax",
    "orbax-checkpoint": "orbax",
    "platformdirs": "platformdirs",
    "rich": "rich",
    "sacrebleu": "sacrebleu",
    "tensorstore": "tensorstore",
    "unicode-rbnf": "unicode_rbnf",
}


def installed_version() -> str:
    """Return the version of the full package or the runtime wheel, whichever is installed."""
    from importlib.metadata import distributions  # It is slow to import.

    packages = [*distributions(name="drnn-jax"), *distributions(name="drnn-jax-runtime")]
    return packages[0].version if packages else "unknown"


def import_extra(library: str, extra: str = "pretrained") -> ModuleType:
    """Import a library that belongs to one of the package's extras, or say how to install it."""
    try:
        return import_module(library)
    except ImportError as error:
        raise InputError(f'{_PURPOSES[extra]} needs {library}. Run pip install ".[{extra}]".') from error


@contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    """Turn the failed import of a library that the runtime wheel lacks into an error that says what to do."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None or error.name not in NOT_IN_RUNTIME.values():
            raise
        raise missing_library(error.name) from error


def has_jax() -> bool:
    """Return whether JAX and Flax are installed, without importing them."""
    return bool(find_spec("jax") and find_spec("flax"))


def missing_library(name: str) -> InputError:
    """Return the error for a library that the runtime wheel lacks."""
    return InputError(
        f"this needs {name}, which the runtime package goes without. That runs only the native engine's searches. "
        "Run pip uninstall drnn-jax-runtime, and then install drnn-jax."
    )
