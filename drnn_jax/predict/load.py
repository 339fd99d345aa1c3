"""Open a saved model of either family."""

from importlib import import_module
from os import PathLike
from typing import Any, NamedTuple

from drnn_jax.errors import InputError
from drnn_jax.options import check_type
from drnn_jax.predict.engines import EngineName
from drnn_jax.store.folder import folder_path, model_files, read_folder


class _Family(NamedTuple):
    module: str  # It is imported on demand, so that using one family does not wait for the other's modules.
    class_name: str
    command: str


_FAMILIES = {
    "trees": _Family("parser", "Parser", "tree predict"),
    "json": _Family("json_parser", "JsonParser", "tree predict"),
    "reordering": _Family("reorderer", "Reorderer", "reorder apply"),
}


def load(folder: str | PathLike[str], family: str | None = None, *, engine: EngineName | None = None) -> Any:
    """Open a saved model.

    Args:
        folder: A folder that training wrote. It may be in a bucket, such as `gs://bucket/run`.
        family: `"trees"`, which includes JSON, or `"reordering"`. If it is given, the other family is refused.
        engine: `"native"` or `"jax"`, for all the model's searches. By default the native engine runs those that it
            covers, apart from large ones where JAX has an accelerator. If it is named, the others are refused.

    Returns:
        A `Parser`, a `JsonParser` or a `Reorderer`, with the best parameters that training has saved.

    Example:
        >>> load("model").codec.labels.entries
        ('call', 'and')
    """
    if engine is not None:
        check_type("engine", engine, EngineName)
    description, params = read_folder(folder)
    found = description.get("family")
    if found not in _FAMILIES:
        raise InputError("this holds the checkpoints of a call to `fit`. Make the same call to get them back.", folder)
    module, class_name, command = _FAMILIES[found]
    if family not in (None, found, "trees" if found == "json" else found):
        raise InputError(
            f"this model is for {found}, not {family}. On the command line, use it with `drnn {command}`.", folder
        )
    kind = getattr(import_module(f"drnn_jax.predict.{module}"), class_name)
    return kind.from_saved(description, params, model_files(folder_path(folder)), engine)
