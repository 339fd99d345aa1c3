"""Read the folders of format 1, which have no `model.safetensors`. Their model is in their newest Orbax checkpoint.

Training checkpoints still have that format's layout, so an old run resumes through the same two readers as a new one.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from drnn_jax.errors import InputError
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.store.buckets import CHECKPOINT_SEAL, children, is_whole, local_copy
from drnn_jax.store.weights import checksum

CHECKPOINTS = "checkpoints"


def read_format_1(folder: Path) -> tuple[dict[str, Any], bool]:
    """Return the best parameters in a model folder's newest checkpoint, and whether its training had finished."""
    steps = checkpoint_steps(folder)
    if not steps:
        raise InputError("this has no checkpoint. Restore a copy, or repeat the training command.", folder)
    newest = folder / CHECKPOINTS / str(steps[0])
    try:
        model = read_item(newest / "model")
    except ImportError as error:
        raise InputError(
            "this model has format 1, which only Orbax can read. Run pip install orbax-checkpoint, or upgrade the "
            "model where drnn-jax is installed in full, with drnn_jax.load(OLD).save(NEW).",
            folder,
        ) from error
    if model is None or model.keys() != {"parameters", "finished"}:
        remedy = "Restore a copy, or repeat the training command. To use an earlier checkpoint, move this one away."
        raise InputError(f"this checkpoint is damaged. {remedy}", newest)
    return model["parameters"], bool(model["finished"])


def checkpoint_steps(folder: Path) -> list[int]:
    """Return the steps of a model folder's checkpoints, newest first. Orbax names one so only once it is complete."""
    numbered = [path for path in children(folder / CHECKPOINTS) if path.name.isdecimal()]
    return sorted((int(path.name) for path in numbered if is_whole(path, CHECKPOINT_SEAL)), reverse=True)


def read_item(path: Path) -> dict[str, Any] | None:
    """Return a checkpoint's item `model` or `training` as nested NumPy arrays, or None if it is damaged."""
    refuse_forked_process()
    with orbax_alone() as alone, local_copy(path) as copy:
        import orbax.checkpoint as ocp

        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        try:
            with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
                item = checkpointer.restore(copy.resolve())
            return dict(item["arrays"]) if item["checksum"] == checksum(item["arrays"]) else None
        except (MemoryError, ImportError, PermissionError):
            raise
        except Exception:  # Damage can cause almost any error in Orbax or TensorStore.
            return None


@contextmanager
def orbax_alone() -> Iterator[Any]:
    """Yield the options under which Orbax waits for no other process, and hide its log, which has tracebacks."""

    def is_not_from_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in Path(record.pathname).parts

    logging.getLogger("absl").addFilter(is_not_from_orbax)
    # Orbax would configure a root logger that has no handler, and the user's `basicConfig` would then do nothing.
    stand_in = logging.StreamHandler()
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        import jax
        from orbax.checkpoint.options import MultiprocessingOptions

        yield MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    finally:
        logging.getLogger("absl").removeFilter(is_not_from_orbax)
        logging.root.removeHandler(stand_in)
