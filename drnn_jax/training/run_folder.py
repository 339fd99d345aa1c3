"""The model folder as a training run uses it: to start, to resume, or to replace another run.

A run that overwrites another trains in a model folder of its own, inside the first. That folder is renamed from
`.replacement` to `.incoming` when the run has finished, and to `.replaced` once it has been copied over the old model.
Each rename is atomic, or in a bucket sealed, so readers find a whole model at every moment.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.formats.output import write_files
from drnn_jax.store import buckets
from drnn_jax.store import folder as store
from drnn_jax.store.lock import FolderLock
from drnn_jax.store.migration import CHECKPOINTS, checkpoint_steps
from drnn_jax.store.weights import Weights, encode_weights, named_arrays
from drnn_jax.training import checkpoints
from drnn_jax.training.checkpoints import Checkpoint, Progress
from drnn_jax.training.report import METRICS, TENSORBOARD

log = logging.getLogger(__name__)

_REPLACEMENT = ".replacement"
_DISCARDED = ".replaced"
_OTHER_FOLDER = "Choose another `folder`, or replace this run with `overwrite=True`."


@dataclass
class Run:
    """A folder that this process has locked for training, with the entries that its `model.json` is to have.

    `logs` is the local folder for the metrics. If the run is in a bucket, they are uploaded with each checkpoint.
    """

    path: Path
    logs: Path
    entries: dict[str, Any]
    lock: FolderLock
    has_finished: bool = False

    @property
    def is_replacement(self) -> bool:
        """Whether this run will overwrite another when it finishes."""
        return self.path.name == _REPLACEMENT

    def resume(self, initial: Checkpoint) -> Checkpoint:
        """Return the checkpoint to go on from, which is `initial` if the run has saved nothing."""
        if not store.holds_model(self.path):
            return initial
        epochs = self.entries["epochs"]
        weights = _sound_weights(self.path)
        if weights and weights.finished_epochs == epochs:  # This needs no checkpoint, so users may delete them.
            self.has_finished = True
            return Checkpoint(_in_structure(weights, initial.model), initial.state, Progress(epochs, finished=True))

        checkpoint = checkpoints.restore(self.path, like=initial)
        self.has_finished = checkpoint.progress.with_epochs(epochs).finished
        # The weights may be damaged, or a kill may have come between the last checkpoint and them. A folder of format
        # 1 gets them here too, and stays of that format until `model.json` is replaced, which therefore comes second.
        if not weights or self.has_finished:
            self._write_weights(checkpoint)
        if store.read_description(self.path) != self.entries:
            store.write_description(self.path, self.entries)
        return checkpoint

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Write a checkpoint of NumPy arrays, and then make its best parameters the folder's model."""
        self.lock.check()
        try:
            if buckets.in_bucket(self.path):
                buckets.upload_folder(self.logs, self.path)
            checkpoints.write(self.path, step, checkpoint)
            self._write_weights(checkpoint)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            cause = error.strerror if isinstance(error, OSError) else str(error).split(" [")[0]
            question = "Can this job write to the bucket?" if buckets.in_bucket(self.path) else "Is the disk full?"
            remedy = f"{question} Earlier checkpoints are kept, and the same command goes on from them."
            raise InputError(f"a checkpoint could not be written ({cause}). {remedy}", self.path) from error
        self.has_finished = checkpoint.progress.finished

    def _write_weights(self, checkpoint: Checkpoint) -> None:
        finished_epochs = int(checkpoint.progress.epochs) if checkpoint.progress.finished else None
        weights = Weights(_named_leaves(checkpoint.model), self.entries["id"], finished_epochs)
        store.replace_file(self.path / store.WEIGHTS, encode_weights(weights))


@contextmanager
def open_run(folder: Path, description: Mapping[str, Any], epochs: int, overwrite: bool) -> Iterator[Run]:
    """Lock a folder for the run described.

    The folder must be new, be empty or hold the same run. With `overwrite`, it may hold a different or damaged run,
    which is replaced if the new run has finished when this block ends.
    """
    entries = store.saved_entries(description, epochs)
    with closing(store.lock_folder(folder)) as lock, ExitStack() as stack:
        _move_in(folder)  # The last job may have been killed while it did this.
        path = _place_for(entries, folder, overwrite)
        lock.claim()
        if store.holds_model(path):  # A run that resumes keeps its other files, since the user may have edited one.
            entries["id"] = store.read_description(path).get("id", entries["id"])
        else:
            store.write_description(path, entries)
            buckets.delete_folder(path / TENSORBOARD)
            for name, content in getattr(description, "files", {}).items():
                store.replace_file(path / name, content)

        logs = path
        if buckets.in_bucket(path):
            logs = Path(stack.enter_context(TemporaryDirectory()))
            (logs / METRICS).write_bytes((path / METRICS).read_bytes() if (path / METRICS).exists() else b"")
        run = Run(path, logs, entries, lock)
        if run.is_replacement:
            log.info("The model in %s stays in use until this run has finished.", folder)
        yield run
        if run.is_replacement and run.has_finished:
            buckets.move_folder(path, folder / store.INCOMING)
            _move_in(folder)


def add_file(path: Path, content: bytes) -> None:
    """Add a file to the folder of a run that has ended. Every process that sees the folder may call this."""
    if not buckets.in_bucket(path):
        write_files({path: content})
    elif jax.process_index() == 0:
        buckets.upload(path, content)


def newest_step(folder: Path) -> int:
    """Return the step of a folder's newest checkpoint. A model without checkpoints counts as 1, and no model as 0."""
    return max(checkpoint_steps(store.model_files(folder)), default=int(store.holds_model(folder)))


def earlier_descriptions(folder: Path) -> list[dict[str, Any]]:
    """Return the sound descriptions of the runs that could resume in a folder: its model's, then a replacement's."""
    descriptions = []
    for path in filter(store.holds_model, (store.model_files(folder), folder / _REPLACEMENT)):
        with suppress(InputError):
            descriptions.append(store.read_description(path))
    return descriptions


def _place_for(entries: dict[str, Any], folder: Path, overwrite: bool) -> Path:
    """Return where a run starts or resumes: in the model folder, or in that of a replacement."""
    if not store.holds_model(folder):  # A run that saved nothing has nothing to lose.
        return folder
    replacement = folder / _REPLACEMENT
    try:
        _require_resumable(folder, entries, check_damage=overwrite)
        return folder
    except InputError:
        with suppress(InputError):
            _require_resumable(replacement, entries, check_damage=True)
            return replacement
        if not overwrite:
            raise
    _discard(replacement)
    return replacement


def _require_resumable(path: Path, entries: dict[str, Any], check_damage: bool) -> None:
    """Raise InputError unless this folder holds the run with these entries, either finished or able to go on."""
    difference = _difference(store.read_description(path), entries)
    if difference:
        raise InputError(f"this holds a different run: {difference}. {_OTHER_FOLDER}", path)
    weights = _sound_weights(path)
    if weights and weights.finished_epochs == entries["epochs"]:
        return
    if not checkpoint_steps(path):
        effect = "it cannot train for more `epochs`" if weights else f"its damaged {store.WEIGHTS} cannot be mended"
        raise InputError(f"this run's checkpoints were deleted, so {effect}. {_OTHER_FOLDER}", path)
    if check_damage:
        checkpoints.read_newest(path)


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Describe the first difference that prevents the run `new` from resuming `old`, or return None."""
    if old.get("family") != new.get("family"):
        return f"its model is for {old.get('family')}"
    for name, value in new.get("data", {}).items():
        if old.get("data", {}).get(name) != value:
            return f"its {name} data was not the same"
    for group in ("config", "recipe"):
        for name, value in new.get(group, {}).items():
            old_value = old.get(group, {}).get(name, value)  # An option may be newer than the run.
            if name != "epochs" and old_value != value:
                return f"`{name}` was {old_value} and is now {value}"
    if old["epochs"] > new["epochs"]:
        return f"`epochs` was {old['epochs']} and is now only {new['epochs']}"
    for name in sorted(new.keys() - {"format_version", "id", "epochs", "data", "config", "recipe"}):
        if old.get(name) != new[name]:
            return f"its {name} entry differs"
    return None


def _sound_weights(path: Path) -> Weights | None:
    """Return a folder's weights, or None if they are missing or damaged. Format 1 has no `id` that any could match."""
    with suppress(InputError):
        return store.read_own_weights(path, store.read_description(path))
    return None


def _named_leaves(params: PyTree) -> dict[str, np.ndarray]:
    """Name the leaves by their paths if these are nested dictionaries, as Flax's parameters are, or else by number."""
    leaves = jax.tree.leaves_with_path(params)
    keys = [key for path, _ in leaves for key in path]
    if keys and all(isinstance(key, jax.tree_util.DictKey) and str(key.key).isidentifier() for key in keys):
        return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
    return checkpoints.numbered(params)


def _in_structure(weights: Weights, like: PyTree) -> PyTree:
    """Undo `_named_leaves`, for parameters of the structure and the types of `like`."""
    saved = dict(named_arrays(weights.params))
    wanted = _named_leaves(like)
    if any(name not in saved or saved[name].shape != np.shape(leaf) for name, leaf in wanted.items()):
        raise InputError(f"the finished run has other parameters. {_OTHER_FOLDER}")
    leaves = [saved[name].astype(jax.numpy.result_type(leaf)) for name, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _move_in(folder: Path) -> None:
    """Put a finished replacement, if there is one, in the old model's place. This can be repeated after a kill."""
    incoming = folder / store.INCOMING
    if store.model_files(folder) == incoming:
        _discard(folder / CHECKPOINTS)
        _discard(folder / TENSORBOARD)
        # The files are copied and not moved, so that the incoming folder stays whole for as long as readers use it.
        for name in buckets.file_names(incoming):
            store.replace_file(folder / name, (incoming / name).read_bytes())
    _discard(incoming)


def _discard(path: Path) -> None:
    """Delete a folder inside a model folder. It is renamed first, so that a kill leaves no part of it in use."""
    if buckets.in_bucket(path):  # There it loses its seal first.
        buckets.delete_folder(path)
        return
    discarded = path.with_name(_DISCARDED)
    buckets.delete_folder(discarded)
    if path.exists():
        path.rename(discarded)
        buckets.delete_folder(discarded)
