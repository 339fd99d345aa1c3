"""The checkpoints from which a run resumes.

Each is a folder `checkpoints/STEP` of two Orbax items: `model` holds the best parameters, and `training` the rest.
Orbax is slow to import, so that waits for the first save, which runs in the background.
"""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.errors import InputError
from drnn_jax.store import buckets
from drnn_jax.store.migration import CHECKPOINTS, checkpoint_steps, orbax_alone, read_item
from drnn_jax.store.weights import LARGE_MODEL_BYTES, checksum, size_in_bytes
from drnn_jax.training.step import State
from drnn_jax.training.stream import Position

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """The state of early stopping. Checkpoints store these fields by position.

    Attributes:
        epochs: The number of epochs planned.
        score: The best dev score so far.
        epochs_since_best: The number of epochs since that score was first reached.
        finished: Whether the run has ended.
    """

    epochs: int
    score: float = -math.inf
    epochs_since_best: int = 0
    finished: bool = False

    def keeps(self, score: float) -> bool:
        """Return whether a model with this score becomes the best. It does on a tie, and with no score to beat."""
        return score >= self.score or self.score == -math.inf

    def after_epoch(self, score: float, patience: int) -> "Progress":
        """Return the progress after an epoch with this score."""
        if score > self.score:
            return Progress(self.epochs, score)
        waited = self.epochs_since_best + 1
        return Progress(self.epochs, self.score, waited, finished=0 < patience <= waited)

    def with_epochs(self, epochs: int) -> "Progress":
        """Return the progress of a run that now plans this many epochs. A new plan reopens a finished run."""
        if epochs != self.epochs:
            return Progress(epochs, float(self.score))
        return Progress(epochs, float(self.score), int(self.epochs_since_best), bool(self.finished))


class Checkpoint(NamedTuple):
    """Everything that a run needs in order to resume exactly. `model` is the best parameters so far."""

    model: PyTree
    state: State
    progress: Progress
    position: Position | None = None  # `Batches` need only the step. A stream's position is saved as the last array.


def read_newest(folder: Path) -> tuple[int, list[np.ndarray]]:
    """Return the step and the leaves of a model folder's newest undamaged checkpoint."""
    for step in checkpoint_steps(folder):
        model = read_item(folder / CHECKPOINTS / str(step) / "model")
        training = read_item(folder / CHECKPOINTS / str(step) / "training")
        if model and training:
            return step, jax.tree.leaves((model["parameters"], training))
    remedy = "Restore a copy, or train into a new folder."
    raise InputError(f"every checkpoint here is damaged. {remedy}", folder / CHECKPOINTS)


def restore(folder: Path, like: Checkpoint) -> Checkpoint:
    """Return the newest undamaged checkpoint, in the structure of `like`, and set any newer ones aside."""
    step, leaves = read_newest(folder)
    position = None if like.position is None else Position(**json.loads(leaves.pop().tobytes()))
    like = like._replace(position=None)
    if [np.shape(leaf) for leaf in leaves] != [np.shape(leaf) for leaf in jax.tree.leaves(like)]:
        raise InputError("its checkpoints are of other parameters or another optimiser. Use a new `folder`.", folder)
    for damaged in [folder / CHECKPOINTS / str(newer) for newer in checkpoint_steps(folder) if newer > step]:
        log.info("%s is damaged, so training repeats the steps after %d.", damaged, step)
        buckets.delete_folder(damaged.with_suffix(".damaged"))
        buckets.move_folder(damaged, damaged.with_suffix(".damaged"))  # The disk's fault may be temporary.
    return jax.tree.unflatten(jax.tree.structure(like), leaves)._replace(position=position)


def write(folder: Path, step: int, checkpoint: Checkpoint) -> None:
    """Write a checkpoint of NumPy arrays in a model folder, and delete all but the newest two."""
    position = checkpoint.position and np.frombuffer(json.dumps(checkpoint.position._asdict()).encode(), np.uint8)
    training = numbered((checkpoint.state, checkpoint.progress, position))
    trees = {"model": {"parameters": numbered(checkpoint.model)}, "training": training}
    keep = 1 if checkpoint.progress.finished and size_in_bytes(trees["model"]) > LARGE_MODEL_BYTES else 2
    if not buckets.in_bucket(folder):
        _write_with_orbax(folder, step, trees, keep)
        return
    # Orbax writes locally, because it can itself reach only one kind of bucket.
    with TemporaryDirectory() as temporary:
        _write_with_orbax(Path(temporary), step, trees, keep)
        buckets.delete_folder(folder / CHECKPOINTS / str(step))  # A killed job may have left a part of it.
        buckets.upload_folder(Path(temporary), folder)
    kept = checkpoint_steps(folder)[:keep]
    for other in buckets.children(folder / CHECKPOINTS):
        if other.name.isdecimal() and int(other.name) not in kept:
            buckets.delete_folder(other)


def _write_with_orbax(folder: Path, step: int, trees: dict[str, PyTree], keep: int) -> None:
    # Every process has all the parameters, so one writes them without waiting for the others.
    with orbax_alone() as alone:
        import orbax.checkpoint as ocp

        items = {
            name: ocp.args.PyTreeSave({"arrays": tree, "checksum": np.asarray(checksum(tree))})
            for name, tree in trees.items()
        }
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,  # The caller is a background thread already.
            multiprocessing_options=alone,
        )
        handlers = {
            name: ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, type_handler_registry=_type_handlers())
            for name in items
        }
        (folder / CHECKPOINTS).mkdir(exist_ok=True)
        with ocp.CheckpointManager(folder.resolve() / CHECKPOINTS, options=options, item_handlers=handlers) as manager:
            manager.save(step, args=ocp.args.Composite(**items), force=True)


def numbered(tree: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves under keys that sort in their order. Orbax would read other containers back in another."""
    return {f"{index:05}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}


def _type_handlers() -> Any:
    """Return Orbax's registry of handlers for leaves, in a form that writes in this process.

    Orbax's handler for NumPy arrays writes only in process 0, whatever `primary_host` says. In any other process it
    would commit a checkpoint that has no arrays.
    """
    import tensorstore
    from orbax.checkpoint import type_handlers

    class AnyProcessHandler(type_handlers.NumpyHandler):
        async def serialize(self, values: Sequence[np.ndarray], infos: Sequence[Any], args: object = None) -> list[Any]:
            # Orbax merges the stores of this name into the item's own, as it commits.
            files = {"driver": "file", "path": f"{infos[0].parent_dir}/ocdbt.process_0/"}
            store = await tensorstore.KvStore.open({"driver": "ocdbt", "base": files})
            for array, info in zip(values, infos, strict=True):
                place = store / f"{info.name}/"
                stored = await tensorstore.open(
                    {"driver": "zarr"}, create=True, dtype=array.dtype, shape=array.shape, kvstore=place
                )
                await stored.write(array)
            return []

    handler = type_handlers.NumpyHandler() if jax.process_index() == 0 else AnyProcessHandler()
    return type_handlers.create_type_handler_registry((np.ndarray, handler))
