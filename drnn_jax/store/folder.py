"""The model folder. `model.json` describes a model, and `model.safetensors` holds its parameters.

Each file is replaced atomically. The parameters are written last, so a folder that has them is whole.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from drnn_jax.errors import InputError
from drnn_jax.options import check_type
from drnn_jax.store import buckets
from drnn_jax.store.lock import LOCK_FILES, FolderLock
from drnn_jax.store.migration import CHECKPOINTS, checkpoint_steps, read_format_1
from drnn_jax.store.weights import Weights, encode_weights, named_arrays, read_weights

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
INCOMING = ".incoming"  # A whole model that is being copied over the folder's own. Readers use it meanwhile.
_DRAFT = ".draft"
# `Path` turns `gs://bucket` into `gs:/bucket`, so one slash is enough. A single letter is a Windows drive.
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)")


class Description(dict[str, Any]):
    """The top-level entries of `model.json` for one of our model families.

    `fit` stores a description of any other type under a single key, so that a user's keys cannot clash with ours.

    Attributes:
        files: The model's other files, by their paths in the folder.
    """

    def __init__(self, entries: Mapping[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        super().__init__(entries)
        self.files = files or {}


def read_folder(folder: str | PathLike[str]) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """Return a saved model's description and its best parameters. This writes nothing."""
    path = model_files(folder_path(folder))
    description = read_description(path)
    params: Mapping[str, Any]
    if description["format_version"] == 1:
        params, has_finished = read_format_1(path)
    else:
        weights = read_own_weights(path, description)
        params = weights.params
        has_finished = weights.finished_epochs == description.get("epochs")
    if description.get("shapes") != shapes_of(params):
        raise _mismatch(path)
    if not has_finished:
        log.warning("%s: training has not finished. Using the best model that it has saved so far.", folder)
    return description, params


def save_model(folder: str | PathLike[str], description: Description, params: Mapping[str, Any]) -> None:
    """Write a model that is in memory to a new folder, as a finished run of no epochs."""
    path = folder_path(folder)
    entries = saved_entries({**description, "shapes": shapes_of(params)}, epochs=0)
    with closing(lock_folder(path)) as lock:
        if holds_model(path):
            raise InputError("this holds a model already. Give a new or empty folder.", path)
        lock.claim()
        write_description(path, entries)
        for name, content in description.files.items():
            replace_file(path / name, content)
        replace_file(path / WEIGHTS, encode_weights(Weights(params, entries["id"], finished_epochs=0)))


def model_files(folder: Path) -> Path:
    """Return where a folder's model lies. That is the folder itself, except while a new model is moving in."""
    return folder / INCOMING if buckets.is_whole(folder / INCOMING, buckets.MODEL_SEAL) else folder


def holds_model(folder: Path) -> bool:
    """Return whether any parameters have been saved in a folder, be they sound or not."""
    path = model_files(folder)
    return (path / WEIGHTS).exists() or bool(checkpoint_steps(path))


def folder_path(folder: str | PathLike[str]) -> Path:
    """Return the path of a model folder. A URL names a folder in a bucket."""
    check_type("folder", folder, Path)
    url = _URL.match(os.fspath(folder))
    if url and not holds_model(Path(folder)):
        return buckets.bucket_path(f"{url[1]}://{url[2]}")
    return Path(folder)


def lock_folder(path: Path) -> FolderLock:
    """Lock a folder for writing. It must be new, empty or a model folder."""
    names = {entry.name for entry in buckets.children(path)} - {*LOCK_FILES, _DRAFT}
    if path.is_file() or (names and not _is_model_folder(model_files(path))):
        raise InputError("this exists and is no model folder. Give a new or empty one as `folder`.", path)
    if not buckets.in_bucket(path):
        path.mkdir(parents=True, exist_ok=True)
    return FolderLock(path)


def read_description(folder: Path) -> dict[str, Any]:
    """Return the entries of `model.json`, and refuse a file that is damaged or of a newer format."""
    path = folder / DESCRIPTION
    if not path.is_file():
        cause = f"this is no model folder, as it has no {DESCRIPTION}" if folder.exists() else "there is no such model"
        raise InputError(f"{cause}. Give the folder that training wrote.", folder)
    try:
        entries = json.loads(path.read_bytes())
        is_newer = entries["format_version"] > FORMAT_VERSION
        is_sound = entries.pop("checksum", None) == _fingerprint(entries)
    except (ValueError, KeyError, TypeError, RecursionError):
        is_newer = is_sound = False
    if is_newer:
        raise InputError(f"the model has the newer format {entries['format_version']}. Upgrade drnn-jax.", path)
    if not is_sound:
        raise InputError("the file is damaged or was edited. Restore a copy, or train into a new folder.", path)
    return entries


def read_own_weights(folder: Path, description: Mapping[str, Any]) -> Weights:
    """Read `model.safetensors`, and refuse that of another model, even if its shapes are the same."""
    weights = read_weights(folder / WEIGHTS)
    if weights.model_id != description.get("id"):
        raise _mismatch(folder)
    return weights


def saved_entries(description: Mapping[str, Any], epochs: int) -> dict[str, Any]:
    """Return a new model's entries of `model.json`, as they will be read back. It keeps its `id` if they change."""
    try:
        text = json.dumps({"format_version": FORMAT_VERSION, "epochs": epochs, **description}, default=_plain_value)
    except (TypeError, ValueError) as error:
        remedy = "Write it with strings, numbers, lists and dictionaries."
        raise InputError(f"`description` cannot be saved as JSON ({error}). {remedy}") from None
    entries = json.loads(text)
    return entries | {"id": _fingerprint(entries)}


def write_description(folder: Path, entries: dict[str, Any]) -> None:
    """Write `model.json`, with a checksum of its entries."""
    replace_file(folder / DESCRIPTION, json.dumps(entries | {"checksum": _fingerprint(entries)}).encode())


def replace_file(path: Path, content: bytes) -> None:
    """Write a file in a locked folder. A kill or a full disk leaves either the old content or the new."""
    if buckets.in_bucket(path):
        buckets.upload(path, content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_DRAFT)
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def digest(records: Iterable[object]) -> str:
    """Return a fingerprint of some data, with which a resumed run checks that the data has not changed."""
    total = hashlib.sha256()
    for record in records:
        total.update(ascii(record).encode())
    return total.hexdigest()


def shapes_of(params: object) -> str:
    """Return a fingerprint of the shapes of some nested arrays."""
    return digest(sorted(array.shape for _, array in named_arrays(params)))


def _plain_value(value: object) -> object:
    """Return a NumPy or JAX scalar as Python's, and an array as a list."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _fingerprint(entries: Mapping[str, Any]) -> str:
    return digest([json.dumps(entries, sort_keys=True)])


def _mismatch(folder: Path) -> InputError:
    return InputError(f"its {DESCRIPTION} and its parameters are of different models. Restore a copy.", folder)


def _is_model_folder(path: Path) -> bool:
    """Return whether we wrote this folder. Other programs use the same names, and any of our files may be damaged."""
    if not (path / DESCRIPTION).is_file():
        return False
    starts_as_ours = re.match(rb'\{"format_version": \d+, "epochs": ', (path / DESCRIPTION).read_bytes())
    if starts_as_ours or any(path.glob(f"{CHECKPOINTS}/*/training/_METADATA")):
        return True
    with suppress(InputError):
        read_weights(path / WEIGHTS)
        return True
    return False
