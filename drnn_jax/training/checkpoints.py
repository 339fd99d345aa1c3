"""Checkpoints, in numbered folders. Only this module knows Orbax, and it imports it late because that is slow."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError

log = logging.getLogger(__name__)
T = TypeVar("T")


class Progress(NamedTuple):
    """How far a run has come."""

    epochs: int  # planned
    score: float = -math.inf  # the best on dev data so far
    stale: int = 0  # epochs since that score
    finished: bool = False

    def after_epoch(self, score: float) -> tuple["Progress", bool]:
        """The progress, and whether to keep this epoch's model. A tie keeps it, as does having no score to beat."""
        score = float(np.float32(score))  # as it would come back from another host
        keep = score >= self.score or not self.score > -math.inf
        better = score > self.score
        return (self._replace(score=score, stale=0) if better else self._replace(stale=self.stale + 1)), keep

    def towards(self, epochs: int) -> "Progress":
        """This progress in a run that now plans `epochs`."""
        same = epochs == self.epochs
        return Progress(epochs, float(self.score), int(self.stale) if same else 0, bool(self.finished and same))


class Checkpoint(NamedTuple):
    """All that a run needs to go on exactly, as NumPy arrays and Python numbers."""

    model: PyTree  # the best parameters so far
    state: Any
    progress: Progress


def steps_in(folder: Path) -> list[int]:
    """The steps that have a checkpoint, newest first. Orbax gives a folder its number only once it is whole."""
    return sorted((int(path.name) for path in folder.glob("[0-9]*") if path.name.isdigit()), reverse=True)


def read_model(folder: Path) -> tuple[PyTree, bool]:
    """The best parameters, from the newest checkpoint that is whole, and whether training had finished."""
    _, model = _newest(folder, lambda path: _read(path / "model"))
    return model["parameters"], bool(model["finished"])


def read_checkpoint(folder: Path, like: Checkpoint) -> tuple[int, Checkpoint]:
    """The newest checkpoint that is whole, and its step."""
    step, (model, rest) = _newest(folder, lambda path: (_read(path / "model"), _read(path / "training")))
    leaves, structure = jax.tree.flatten(like)
    found = jax.tree.leaves((model["parameters"], rest))
    if [np.shape(leaf) for leaf in found] != [np.shape(leaf) for leaf in leaves]:
        raise InputError("this holds other parameters or another optimiser than the run's. Use a new folder.", folder)
    return step, jax.tree.unflatten(structure, found)


def _newest(folder: Path, read: Callable[[Path], T]) -> tuple[int, T]:
    steps = steps_in(folder)
    for step in steps:
        try:
            with _quiet():
                result = read(folder / str(step))
        except (MemoryError, ImportError, PermissionError):
            raise
        except Exception:  # Orbax, TensorStore and json each have their own errors for damage
            continue
        if step != steps[0]:
            log.warning("%s is damaged. Using the checkpoint before it, of step %d.", folder / str(steps[0]), step)
        return step, result
    if steps:
        raise InputError("every checkpoint here is damaged. Restore a copy, or train into a new folder.", folder)
    raise InputError("its training has not saved a checkpoint yet. Run the same training command again.", folder.parent)


def _read(path: Path) -> PyTree:
    import orbax.checkpoint as ocp

    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(), multiprocessing_options=_alone()) as checkpointer:
        saved = checkpointer.restore(path.absolute())
    if saved["checksum"] != _checksum(saved["arrays"]):
        raise ValueError("the checksum differs")
    return saved["arrays"]


class Writer:
    """Saves in the background, and keeps the two newest checkpoints."""

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        self.folder, self._ocp = folder, ocp
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, create=False, cleanup_tmp_directories=True, multiprocessing_options=_alone()
        )
        handlers = {name: ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone()) for name in _ITEMS}
        with self._writing():
            folder.mkdir(exist_ok=True)
            self._manager = ocp.CheckpointManager(folder.absolute(), options=options, item_handlers=handlers)

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        # Orbax gives every container back as a dictionary with string keys, which would reorder the leaves of others.
        parameters = checkpoint.model if _is_named(checkpoint.model) else _numbered(checkpoint.model)
        model = {"parameters": parameters, "finished": np.asarray(checkpoint.progress.finished)}
        arrays = model, _numbered((checkpoint.state, checkpoint.progress))
        items = {
            name: self._ocp.args.PyTreeSave({"arrays": tree, "checksum": _checksum(tree)})
            for name, tree in zip(_ITEMS, arrays, strict=True)
        }
        with self._writing():
            self._manager.save(step, args=self._ocp.args.Composite(**items), force=True)

    def close(self) -> None:
        """Wait for the last save, which would otherwise be lost."""
        with self._writing():
            self._manager.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with _quiet():
                yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            cause = error.strerror if isinstance(error, OSError) else str(error).split(" [")[0]
            remedy = "Is the disk full? Earlier checkpoints are kept, and the same command goes on from them."
            raise InputError(f"a checkpoint could not be written ({cause}). {remedy}", self.folder) from error


_ITEMS = ("model", "training")


def _is_named(arrays: PyTree) -> bool:
    """Whether these are nested dictionaries with plain names, as Flax's parameters are."""
    keys = (key for path, _ in jax.tree.leaves_with_path(arrays) for key in path or [None])
    return all(isinstance(key, jax.tree_util.DictKey) and str(key.key).isidentifier() for key in keys)


def _numbered(arrays: PyTree) -> dict[str, np.ndarray]:
    return {f"{index:05}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(arrays))}


def _alone() -> Any:
    """Every host has all the parameters, so one reads and writes them without waiting for the others."""
    import orbax.checkpoint as ocp

    own = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})


def _checksum(arrays: PyTree) -> int:
    return zlib.crc32(b"".join(zlib.crc32(np.asarray(a).tobytes()).to_bytes(4) for a in jax.tree.leaves(arrays)))


@contextmanager
def _quiet() -> Iterator[None]:
    """Orbax logs a traceback for each error that it also raises."""
    absl = logging.getLogger("absl")
    was, absl.disabled = absl.disabled, True
    try:
        yield
    finally:
        absl.disabled = was
