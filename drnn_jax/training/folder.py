"""The model folder, which holds `model.json`, the checkpoints and the metrics."""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.training import checkpoints
from drnn_jax.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION, CHECKPOINTS, METRICS, TENSORBOARD = "model.json", "checkpoints", "metrics.jsonl", "tensorboard"
_LOCK, _DRAFT = ".lock", ".model.json.draft"
_OTHER_FOLDER = "Choose another `folder`, or replace this run with `overwrite=True`."
# `Path` turns `gs://bucket` into `gs:/bucket`, so one slash is enough. A single letter is a Windows drive.
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)")
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


class Description(dict[str, Any]):
    """The top-level entries of `model.json` for one of our model families.

    `fit` stores a description of any other type under a single key, so that a user's keys cannot clash with ours.

    Attributes:
        files: Other files that a new run writes, by their paths in the folder.
    """

    def __init__(self, entries: Mapping[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        super().__init__(entries)
        self.files = files or {}


def digest(records: Iterable[object]) -> str:
    """Return a fingerprint of some data, with which a resumed run checks that the data has not changed."""
    total = hashlib.sha256()
    for record in records:
        total.update(ascii(record).encode())
    return total.hexdigest()


def shapes_of(params: PyTree) -> str:
    """Return a fingerprint of the parameters' shapes, which ties a description to its checkpoints."""
    return digest(sorted(np.shape(leaf) for leaf in jax.tree.leaves(params)))


def local_folder(folder: str | PathLike[str]) -> Path:
    """Return the path of a model folder. Refuse a URL, which would be mistaken for a local folder such as `gs:`."""
    path = Path(folder)
    if (url := _URL.match(os.fspath(folder))) and not newest_step(path):
        raise InputError(
            "a model folder cannot be a URL. Mount the storage and give the mounted path, or use a local folder and "
            "copy it to or from the storage.",
            f"{url[1]}://{url[2]}",
        )
    return path


def newest_step(folder: Path) -> int:
    """Return the step of the newest checkpoint in a model folder, or 0 if there is none."""
    return max(checkpoints.steps_in(folder / CHECKPOINTS), default=0)


def earlier_description(folder: Path | None) -> dict[str, Any]:
    """Return the description of the run that has saved something in a folder. It is empty if there is no sound one."""
    with suppress(InputError):
        if folder and newest_step(folder):
            return _read_description(folder)
    return {}


def read_folder(folder: str | PathLike[str]) -> tuple[dict[str, Any], PyTree]:
    """Return a saved model's description and its best parameters."""
    refuse_forked_process()
    path = local_folder(folder)
    description = _read_description(path)
    # TensorStore's threads do not survive a fork either. Start JAX's too, so that the check above covers both.
    jax.devices()
    params, finished = checkpoints.read_model(path / CHECKPOINTS)
    if description.get("shapes") != shapes_of(params):
        raise InputError(f"its {DESCRIPTION} and its checkpoints are of different models. Restore a copy.", folder)
    if not finished:
        log.warning("%s: training has not finished. Using the best model that it has saved so far.", folder)
    return description, params


def save_model(folder: str | PathLike[str], description: Description, params: PyTree) -> None:
    """Write a model that is in memory to a new folder, as a run that has finished."""
    path, params = local_folder(folder), jax.device_get(params)
    if newest_step(path):
        raise InputError("this holds a model already. Give a new or empty folder.", path)
    with open_run(path, Description({**description, "shapes": shapes_of(params)}, description.files), 0, False) as run:
        run.save(1, Checkpoint(params, None, checkpoints.Progress(0, finished=True)))


def _read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        cause = f"this is no model folder, as it has no {DESCRIPTION}" if folder.exists() else "there is no such model"
        raise InputError(f"{cause}. Give the folder that training wrote.", folder)
    damaged = InputError("the file is damaged or was edited. Restore a copy, or train into a new folder.", path)
    try:
        description = json.loads(path.read_bytes())
        newer = description["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
    if newer:
        raise InputError(f"the model has the newer format {description['format_version']}. Upgrade drnn-jax.", path)
    if description.pop("checksum", None) != _checksum(description):
        raise damaged
    return description


def _checksum(description: Mapping[str, Any]) -> str:
    return digest([json.dumps(description, sort_keys=True)])


class Run:
    """A model folder that this process has opened for training."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def has_checkpoint(self) -> bool:
        return newest_step(self.path) > 0

    def resume(self, like: Checkpoint) -> Checkpoint:
        """Return the newest undamaged checkpoint, in the structure of `like`, and set any newer ones aside."""
        folder = self.path / CHECKPOINTS
        step, checkpoint = checkpoints.read_checkpoint(folder, like)
        for damaged in checkpoints.steps_in(folder):
            if damaged > step:
                shutil.rmtree(aside := folder / f"{damaged}.damaged", ignore_errors=True)
                (folder / str(damaged)).rename(aside)  # Keep it, because the disk's fault may be temporary.
        return checkpoint

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Write a checkpoint of NumPy arrays, and wait until it is complete."""
        self._writer.save(step, checkpoint)

    def close(self) -> None:
        """Close the writer, if a save has created it."""
        if "_writer" in vars(self):
            self._writer.close()

    @cached_property
    def _writer(self) -> checkpoints.Writer:
        return checkpoints.Writer(self.path / CHECKPOINTS)


@contextmanager
def open_run(
    folder: str | PathLike[str], description: Mapping[str, Any], epochs: int, overwrite: bool
) -> Iterator[Run]:
    """Lock a folder for the run described, and write its `model.json`.

    The folder must be new, be empty or hold the same run. With `overwrite`, it may hold a different or damaged run.
    """
    path = Path(folder)
    if path.is_file() or ({entry.name for entry in path.glob("*")} - {_LOCK, _DRAFT} and not _is_model_folder(path)):
        raise InputError("this exists and is no model folder. Give a new or empty one as `folder`.", path)
    path.mkdir(parents=True, exist_ok=True)
    with _lock(path), closing(Run(path)) as run:
        new = json.loads(json.dumps({"format_version": FORMAT_VERSION, "epochs": epochs, **description}))
        try:
            # A run that saved nothing has nothing to lose.
            if run.has_checkpoint and (difference := _difference(_read_description(path), new)):
                raise InputError(f"this holds a different run: {difference}. {_OTHER_FOLDER}", path)
            if run.has_checkpoint and overwrite:
                checkpoints.read_model(path / CHECKPOINTS)
        except InputError:
            if not overwrite:
                raise
            # Renaming is atomic, so a process that is killed here leaves no half-deleted checkpoints in use.
            (path / CHECKPOINTS).rename(path / ".replaced")
        for leftover in (".replaced", *(() if run.has_checkpoint else (TENSORBOARD,))):
            shutil.rmtree(path / leftover, ignore_errors=True)
        if not run.has_checkpoint or _read_description(path) != new:
            (path / _DRAFT).write_text(json.dumps(new | {"checksum": _checksum(new)}), "utf-8")
            (path / _DRAFT).replace(path / DESCRIPTION)
        if not run.has_checkpoint:  # A run that resumes keeps these files, since the user may have edited one.
            for name, content in getattr(description, "files", {}).items():
                (path / name).parent.mkdir(exist_ok=True)
                (path / name).write_bytes(content)
        yield run


def _lock(path: Path) -> AbstractContextManager[object]:
    """Lock the folder against other jobs, or warn if its file system has no locks."""
    try:
        return filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            "another job is training here. Wait for it to end, or choose another `folder`.", path
        ) from None
    except (OSError, NotImplementedError) as error:  # Older versions of filelock raise the second for ENOSYS.
        if isinstance(error, OSError) and error.errno not in _LOCKS_UNSUPPORTED:
            raise
    # A marker file is no substitute, because a killed job would leave it behind and block its own restart.
    log.warning("%s: this file system has no locks. Make sure that no other job trains in this folder.", path)
    return nullcontext()


def _is_model_folder(path: Path) -> bool:
    """Return whether training wrote this folder. Other programs write a `model.json` too, and ours may be damaged."""
    if not (path / DESCRIPTION).is_file():
        return False
    saved = any(path.glob(f"{CHECKPOINTS}/*/training/_METADATA"))
    return saved or (path / DESCRIPTION).read_bytes().startswith(b'{"format_version": %d, "epochs": ' % FORMAT_VERSION)


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Describe the first difference that prevents the run `new` from resuming `old`, or return None."""
    if old.get("family") != new.get("family"):
        return f"its model is for {old.get('family')}"
    for name, value in new.get("data", {}).items():
        if old.get("data", {}).get(name) != value:
            return f"its {name} data was not the same"
    for group in ("config", "recipe"):
        for name, value in new.get(group, {}).items():
            if name != "epochs" and (was := old.get(group, {}).get(name, value)) != value:
                return f"`{name}` was {was} and is now {value}"
    if old["epochs"] > new["epochs"]:
        return f"`epochs` was {old['epochs']} and is now only {new['epochs']}"
    others = set(new) - {"format_version", "epochs", "data", "config", "recipe"}
    return next((f"its {name} entry differs" for name in sorted(others) if old.get(name) != new[name]), None)
