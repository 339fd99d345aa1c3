"""The model folder: `model.json`, `checkpoints/` and the curves."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.options import flag
from drnn_jax.training import checkpoints
from drnn_jax.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION, CHECKPOINTS, METRICS, TENSORBOARD = "model.json", "checkpoints", "metrics.jsonl", "tensorboard"
_LOCK, _DRAFT = ".lock", ".model.json.draft"
_OTHER_FOLDER = "Choose another --out, or replace this run with --overwrite."


class Description(dict[str, Any]):
    """The entries of a model's own `model.json`. Whatever else is given to `fit` is kept apart, under one key."""


def digest(records: Iterable[object]) -> str:
    """A fingerprint of some data, by which a resumed run knows that it has not changed."""
    total = hashlib.sha256()
    for record in records:
        total.update(ascii(record).encode())
    return total.hexdigest()


def shapes_of(params: PyTree) -> str:
    """A fingerprint of the parameters' shapes, which ties a description to its checkpoints."""
    return digest(sorted(np.shape(leaf) for leaf in jax.tree.leaves(params)))


def read_folder(folder: str | PathLike[str]) -> tuple[dict[str, Any], PyTree]:
    """A saved model's description and its best parameters."""
    description, (params, finished) = _read_description(Path(folder)), checkpoints.read_model(Path(folder, CHECKPOINTS))
    if description.get("shapes") != shapes_of(params):
        raise InputError(f"its {DESCRIPTION} and its checkpoints are of different models. Restore a copy.", folder)
    if not finished:
        log.warning("%s: training has not finished. Using the best model that it has saved so far.", folder)
    return description, params


def _read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        cause = f"this is no model folder, as it has no {DESCRIPTION}" if folder.exists() else "there is no such model"
        raise InputError(f"{cause}. Give the folder that training wrote with --out.", folder)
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
    """A model folder that this process has locked for training."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def has_checkpoint(self) -> bool:
        return bool(checkpoints.steps_in(self.path / CHECKPOINTS))

    def resume(self, fresh: Checkpoint) -> Checkpoint:
        """The newest whole checkpoint, or `fresh` if none was saved."""
        if not self.has_checkpoint:
            return fresh
        folder = self.path / CHECKPOINTS
        step, checkpoint = checkpoints.read_checkpoint(folder, fresh)
        for damaged in checkpoints.steps_in(folder):
            if damaged > step:
                shutil.rmtree(aside := folder / f"{damaged}.damaged", ignore_errors=True)
                (folder / str(damaged)).rename(aside)  # not deleted, in case the fault was the disk's and passes
        return checkpoint

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        self._writer.save(step, checkpoint)

    def close(self) -> None:
        if "_writer" in vars(self):
            self._writer.close()

    @cached_property
    def _writer(self) -> checkpoints.Writer:
        return checkpoints.Writer(self.path / CHECKPOINTS)


@contextmanager
def open_run(
    folder: str | PathLike[str], description: Mapping[str, Any], epochs: int, overwrite: bool
) -> Iterator[Run]:
    """Lock `folder` for the run described. It must be new, empty or that run's own, unless `overwrite` is set."""
    path = Path(folder)
    if path.is_file() or ({entry.name for entry in path.glob("*")} - {_LOCK, _DRAFT} and not _is_ours(path)):
        raise InputError("this exists and is no model folder. Choose a new or empty folder for --out.", path)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError("another job is training here. Wait for it to end, or choose another --out.", path) from None
    with lock, closing(Run(path)) as run:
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
            (path / CHECKPOINTS).rename(path / ".replaced")  # at once, so that no kill leaves half of it behind
        for leftover in (".replaced", *(() if run.has_checkpoint else (TENSORBOARD,))):
            shutil.rmtree(path / leftover, ignore_errors=True)
        if not run.has_checkpoint or _read_description(path) != new:
            (path / _DRAFT).write_text(json.dumps(new | {"checksum": _checksum(new)}), "utf-8")
            (path / _DRAFT).replace(path / DESCRIPTION)
        yield run


def _is_ours(path: Path) -> bool:
    """Whether training wrote this folder. Other programs write a `model.json` too, and ours may be damaged."""
    if not (path / DESCRIPTION).is_file():
        return False
    saved = any(path.glob(f"{CHECKPOINTS}/*/training/_METADATA"))
    return saved or (path / DESCRIPTION).read_bytes().startswith(b'{"format_version": %d, "epochs": ' % FORMAT_VERSION)


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """In words, the first thing that keeps the run `new` from going on where `old` is."""
    if old.get("family") != new.get("family"):
        return f"its model is for {old.get('family')}"
    for name, value in new.get("data", {}).items():
        if old.get("data", {}).get(name) != value:
            return f"its {name} data was not the same"
    for group in ("config", "recipe"):
        for name, value in new.get(group, {}).items():
            if name != "epochs" and (was := old.get(group, {}).get(name, value)) != value:
                return f"{flag(name)} was {was} and is now {value}"
    if old["epochs"] > new["epochs"]:
        return f"--epochs was {old['epochs']} and is now only {new['epochs']}"
    others = set(new) - {"format_version", "epochs", "config", "recipe"}
    return next((f"its {name} entry differs" for name in sorted(others) if old.get(name) != new[name]), None)
