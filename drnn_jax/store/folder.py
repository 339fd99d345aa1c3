"""The model folder, which holds `model.json`, the checkpoints and the metrics.

A run that overwrites another trains in a model folder of its own, inside the first. It takes the old model's place
only once it has finished, so the folder holds a usable model at every moment.
"""

import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.options import check_type
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.store.lock import LOCK_FILES, FolderLock
from drnn_jax.training import checkpoints
from drnn_jax.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION, CHECKPOINTS, METRICS, TENSORBOARD = "model.json", "checkpoints", "metrics.jsonl", "tensorboard"
_DRAFT = ".model.json.draft"
# The names that the folder of an overwriting run has in turn. Each rename is atomic, so a kill leaves one of them.
_REPLACEMENT = ".replacement"  # It is training. Readers use the old model.
_INCOMING = ".incoming"  # It has finished, and is being copied over the old model. Readers use this folder.
_DISCARDED = ".replaced"  # It is being deleted.
_OTHER_FOLDER = "Choose another `folder`, or replace this run with `overwrite=True`."
# `Path` turns `gs://bucket` into `gs:/bucket`, so one slash is enough. A single letter is a Windows drive.
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)")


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
    check_type("folder", folder, Path)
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
    return max(checkpoints.steps_in(model_files(folder) / CHECKPOINTS), default=0)


def model_files(folder: Path) -> Path:
    """Return where a folder's model lies. That is the folder itself, except while a new model is moving in."""
    return folder / _INCOMING if (folder / _INCOMING).is_dir() else folder


def earlier_descriptions(folder: Path) -> list[dict[str, Any]]:
    """Return the sound descriptions of the runs that could resume in a folder: its model's, then a replacement's."""
    descriptions = []
    for path in (model_files(folder), folder / _REPLACEMENT):
        with suppress(InputError):
            if newest_step(path):
                descriptions.append(_read_description(path))
    return descriptions


def read_folder(folder: str | PathLike[str]) -> tuple[dict[str, Any], PyTree]:
    """Return a saved model's description and its best parameters."""
    refuse_forked_process()
    path = model_files(local_folder(folder))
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
    """A model folder that this process has opened for training.

    Attributes:
        path: Where the run writes.
        has_finished: Whether the checkpoint that was last saved or resumed is the run's last.
    """

    def __init__(self, path: Path, lock: FolderLock) -> None:
        self.path = path
        self.has_finished = False
        self._lock = lock

    @property
    def is_replacement(self) -> bool:
        """Whether this run will overwrite another when it finishes."""
        return self.path.name == _REPLACEMENT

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
        self.has_finished = bool(checkpoint.progress.finished)
        return checkpoint

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Write a checkpoint of NumPy arrays, and wait until it is complete."""
        self._lock.check()
        self._writer.save(step, checkpoint)
        self.has_finished = bool(checkpoint.progress.finished)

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

    The folder must be new, be empty or hold the same run. With `overwrite`, it may hold a different or damaged run,
    which is replaced if the new run has finished when this block ends.
    """
    path = Path(folder)
    has_files = bool({entry.name for entry in path.glob("*")} - {*LOCK_FILES, _DRAFT})
    if path.is_file() or (has_files and not _is_model_folder(model_files(path))):
        raise InputError("this exists and is no model folder. Give a new or empty one as `folder`.", path)
    path.mkdir(parents=True, exist_ok=True)
    new = json.loads(json.dumps({"format_version": FORMAT_VERSION, "epochs": epochs, **description}))

    with closing(FolderLock(path)) as lock:
        _move_in(path)  # The last job may have been killed while it did this.
        with closing(Run(_place_for(new, path, overwrite), lock)) as run:
            lock.claim()
            _write_description(run, new, getattr(description, "files", {}))
            if run.is_replacement:
                log.info("The model in %s stays in use until this run has finished.", path)
            yield run
        if run.is_replacement and run.has_finished:
            run.path.rename(path / _INCOMING)
            _move_in(path)


def _place_for(new: dict[str, Any], path: Path, overwrite: bool) -> Path:
    """Return the folder in which the run `new` starts or resumes: the model folder, or that of a replacement."""
    if not newest_step(path):  # A run that saved nothing has nothing to lose.
        return path
    replacement = path / _REPLACEMENT
    try:
        _require_same_run(path, new, check_damage=overwrite)
        return path
    except InputError:
        with suppress(InputError):
            _require_same_run(replacement, new, check_damage=True)
            return replacement
        if not overwrite:
            raise
    if replacement.exists():
        _discard(replacement)
    replacement.mkdir()
    return replacement


def _require_same_run(path: Path, new: dict[str, Any], check_damage: bool) -> None:
    """Raise InputError unless the run `new` can resume from this folder."""
    difference = _difference(_read_description(path), new)
    if difference:
        raise InputError(f"this holds a different run: {difference}. {_OTHER_FOLDER}", path)
    if check_damage:
        checkpoints.require_sound_checkpoint(path / CHECKPOINTS)


def _write_description(run: Run, new: dict[str, Any], files: Mapping[str, bytes]) -> None:
    """Write `model.json` if it has changed, and the other files of a run that is starting."""
    if not run.has_checkpoint or _read_description(run.path) != new:
        (run.path / _DRAFT).write_text(json.dumps(new | {"checksum": _checksum(new)}), "utf-8")
        (run.path / _DRAFT).replace(run.path / DESCRIPTION)
    if run.has_checkpoint:  # A run that resumes keeps its files, since the user may have edited one.
        return
    shutil.rmtree(run.path / TENSORBOARD, ignore_errors=True)
    for name, content in files.items():
        (run.path / name).parent.mkdir(exist_ok=True)
        (run.path / name).write_bytes(content)


def _move_in(path: Path) -> None:
    """Put a finished replacement, if there is one, in the old model's place. This can be repeated after a kill."""
    incoming = path / _INCOMING
    if incoming.is_dir():
        for name in (CHECKPOINTS, TENSORBOARD):
            if (path / name).exists():
                _discard(path / name)
        # The files are copied and not moved, so that the incoming folder stays whole for as long as readers use it.
        for entry in incoming.iterdir():
            if entry.is_dir():
                shutil.copytree(entry, path / entry.name, dirs_exist_ok=True)
            else:
                shutil.copyfile(entry, path / entry.name)
        _discard(incoming)
    shutil.rmtree(path / _DISCARDED, ignore_errors=True)


def _discard(folder: Path) -> None:
    """Delete a folder inside a model folder. It is renamed first, so that a kill leaves no part of it in use."""
    discarded = folder.with_name(_DISCARDED)
    shutil.rmtree(discarded, ignore_errors=True)
    folder.rename(discarded)
    shutil.rmtree(discarded, ignore_errors=True)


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
