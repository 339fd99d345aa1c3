"""Read and write checkpoints, each in a folder named after its step.

Orbax writes them. It is slow to import, so it is imported at the first save, and checkpoints are read with TensorStore,
the library in which Orbax stores arrays.
"""

import json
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

_ITEMS = ("model", "training")  # They are stored apart, so that prediction reads only the first.

LARGE_MODEL_BYTES = 10_000_000
"""A model with more parameters than this is saved less often, in proportion, and ends with only one checkpoint."""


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

    def after_epoch(self, score: float) -> tuple["Progress", bool]:
        """Return the progress after an epoch with this score, and whether to keep that epoch's model.

        The model is also kept on a tie, and when there is no score to beat.
        """
        score = float(np.float32(score))  # A score that is sent between hosts is rounded in this way.
        keep = score >= self.score or not self.score > -math.inf
        if score > self.score:
            return self._replace(score=score, epochs_since_best=0), keep
        return self._replace(epochs_since_best=self.epochs_since_best + 1), keep

    def with_epochs(self, epochs: int) -> "Progress":
        """Return the progress of a run that now plans this many epochs. A new plan reopens a finished run."""
        if epochs != self.epochs:
            return Progress(epochs, float(self.score))
        return Progress(epochs, float(self.score), int(self.epochs_since_best), bool(self.finished))


class Checkpoint(NamedTuple):
    """Everything that a run needs in order to resume exactly.

    Attributes:
        model: The best parameters so far.
        state: The training step's `State`.
        progress: The state of early stopping.
    """

    model: PyTree
    state: Any
    progress: Progress


def steps_in(folder: Path) -> list[int]:
    """Return the steps that have a checkpoint, newest first. Orbax names a folder so only once it is complete."""
    return sorted((int(path.name) for path in folder.glob("[0-9]*") if path.name.isdigit()), reverse=True)


def read_model(folder: Path) -> tuple[PyTree, bool]:
    """Return the best parameters in the newest checkpoint, and whether training had finished."""
    newest = max(steps_in(folder), default=0)
    step, model = _read_newest(folder, lambda path: _read_item(path / "model"))
    if step < newest:
        raise InputError(
            "this checkpoint is damaged. Restore a copy, or repeat the training command, which makes it again. To use "
            f"the earlier model of step {step}, move this checkpoint elsewhere.",
            folder / str(newest),
        )
    return model["parameters"], bool(model["finished"])


def require_sound_checkpoint(folder: Path) -> None:
    """Raise InputError unless there is a checkpoint from which a run can resume."""
    _read_newest(folder, _read_items)


def read_checkpoint(folder: Path, like: Checkpoint) -> tuple[int, Checkpoint]:
    """Return the step and the contents of the newest undamaged checkpoint, which must have the shapes of `like`."""
    step, (model, rest) = _read_newest(folder, _read_items)
    newest = steps_in(folder)[0]
    if step < newest:
        log.info("%s is damaged, so training repeats the steps after %d.", folder / str(newest), step)
    leaves, structure = jax.tree.flatten(like)
    found = jax.tree.leaves((model["parameters"], rest))
    if [np.shape(leaf) for leaf in found] != [np.shape(leaf) for leaf in leaves]:
        raise InputError("these checkpoints are of other parameters or another optimiser. Use a new `folder`.", folder)
    return step, jax.tree.unflatten(structure, found)


def _read_newest(folder: Path, read: Callable[[Path], T]) -> tuple[int, T]:
    """Apply `read` to each checkpoint, newest first, and return the first step and result that it succeeds on."""
    steps = steps_in(folder)
    for step in steps:
        try:
            return step, read(folder / str(step))
        except (MemoryError, ImportError, PermissionError):
            raise
        except Exception:  # Damage can cause almost any error in TensorStore or in the metadata.
            continue
    if steps:
        raise InputError("every checkpoint here is damaged. Restore a copy, or train into a new folder.", folder)
    raise InputError("its training has not saved a checkpoint yet. Run the same training command again.", folder.parent)


def _read_items(checkpoint: Path) -> list[PyTree]:
    return [_read_item(checkpoint / name) for name in _ITEMS]


def _read_item(path: Path) -> PyTree:
    """Read one of a checkpoint's items as nested dictionaries of NumPy arrays, and verify its checksum."""
    import tensorstore

    # Orbax lists the leaves in `_METADATA`. Each is a Zarr array, named by its keys, in one OCDBT key-value store.
    leaves = json.loads((path / "_METADATA").read_bytes())["tree_metadata"].values()
    stored = [leaf for leaf in leaves if not leaf["value_metadata"]["skip_deserialize"]]
    key_paths = [[part["key"] for part in leaf["key_metadata"]] for leaf in stored]
    store = _open_store(path)
    opening = [tensorstore.open({"driver": "zarr"}, kvstore=store / f"{'.'.join(keys)}/") for keys in key_paths]
    reading = [array.result().read() for array in opening]
    saved: dict[str, Any] = {}
    for (*parents, name), array in zip(key_paths, reading, strict=True):
        node = saved
        for key in parents:
            node = node.setdefault(key, {})
        node[name] = array.result()
    if saved["checksum"] != checksum(saved["arrays"]):
        raise ValueError("the checksum differs")
    return saved["arrays"]


def _open_store(path: Path) -> Any:
    import tensorstore

    spec = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path.resolve()}/"}}
    return tensorstore.KvStore.open(spec).result()


def _type_handlers() -> Any:
    """Return Orbax's registry of handlers for leaves, in a form that writes in this process.

    Orbax's handler for NumPy arrays writes only in process 0, whatever `primary_host` says. In any other process it
    would commit a checkpoint that has no arrays.
    """
    import orbax.checkpoint as ocp
    import tensorstore

    class AnyProcessHandler(ocp.type_handlers.NumpyHandler):
        async def serialize(self, values: Any, infos: Any, args: Any = None) -> list[Any]:
            # Orbax merges the stores of this name into the item's own, as it commits.
            store = _open_store(Path(infos[0].parent_dir, "ocdbt.process_0"))
            for array, info in zip(map(np.asarray, values), infos, strict=True):
                layout = {"dtype": array.dtype, "shape": array.shape, "kvstore": store / f"{info.name}/"}
                stored = await tensorstore.open({"driver": "zarr"}, create=True, **layout)
                await stored.write(array)
            return []

    handler = ocp.type_handlers.NumpyHandler() if jax.process_index() == 0 else AnyProcessHandler()
    return ocp.type_handlers.create_type_handler_registry((np.ndarray, handler))


class Writer:
    """A writer of checkpoints that keeps the two newest."""

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        self.folder, self._ocp = folder, ocp
        # Every process has all the parameters, so one writes them without waiting for the others.
        own = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,  # The caller is a background thread already.
            multiprocessing_options=alone,
        )
        # Name the storage format that `_read_item` expects, in case Orbax's defaults change.
        storage: dict[str, Any] = {"use_ocdbt": True, "use_zarr3": False, "type_handler_registry": _type_handlers()}
        with self._reporting_errors():
            handlers = {name: ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, **storage) for name in _ITEMS}
            folder.mkdir(exist_ok=True)
            self._manager = ocp.CheckpointManager(folder.absolute(), options=options, item_handlers=handlers)

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Write a checkpoint of NumPy arrays, and wait until it is complete."""
        # Every container is read back as a dictionary with string keys, which would reorder the leaves of other kinds.
        parameters = checkpoint.model if _is_named(checkpoint.model) else _numbered(checkpoint.model)
        model = {"parameters": parameters, "finished": np.asarray(checkpoint.progress.finished)}
        arrays = model, _numbered((checkpoint.state, checkpoint.progress))
        items = {
            name: self._ocp.args.PyTreeSave(jax.tree.map(np.asarray, {"arrays": tree, "checksum": checksum(tree)}))
            for name, tree in zip(_ITEMS, arrays, strict=True)
        }
        with self._reporting_errors():
            self._manager.save(step, args=self._ocp.args.Composite(**items), force=True)
            if checkpoint.progress.finished and size_in_bytes(checkpoint.model) > LARGE_MODEL_BYTES:
                for older in steps_in(self.folder)[1:]:
                    self._manager.delete(older)

    def close(self) -> None:
        """Release Orbax's resources."""
        with self._reporting_errors():
            self._manager.close()

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Turn a failure to write into an InputError, and hide Orbax's log, which has a traceback for it."""

        def is_not_from_orbax(record: logging.LogRecord) -> bool:
            return "orbax" not in Path(record.pathname).parts

        logging.getLogger("absl").addFilter(is_not_from_orbax)
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            cause = error.strerror if isinstance(error, OSError) else str(error).split(" [")[0]
            remedy = "Is the disk full? Earlier checkpoints are kept, and the same command goes on from them."
            raise InputError(f"a checkpoint could not be written ({cause}). {remedy}", self.folder) from error
        finally:
            logging.getLogger("absl").removeFilter(is_not_from_orbax)


def _is_named(arrays: PyTree) -> bool:
    """Return whether these are nested dictionaries whose keys are identifiers, as Flax's parameters are."""
    keys = (key for path, _ in jax.tree.leaves_with_path(arrays) for key in path or [None])
    return all(isinstance(key, jax.tree_util.DictKey) and str(key.key).isidentifier() for key in keys)


def _numbered(arrays: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves in a dictionary whose keys sort in the leaves' order."""
    return {f"{index:05}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(arrays))}


def size_in_bytes(arrays: PyTree) -> int:
    """Return the memory that some NumPy arrays take."""
    return sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(arrays))


def checksum(arrays: PyTree) -> int:
    """Return a number that changes whenever the arrays do."""
    return zlib.crc32(b"".join(zlib.crc32(np.asarray(a).tobytes()).to_bytes(4) for a in jax.tree.leaves(arrays)))
