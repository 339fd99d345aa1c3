"""Save checkpoints while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor
from math import isfinite

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.engines.jax.devices import fetch, snapshot
from drnn_jax.errors import InputError
from drnn_jax.store.folder import Run
from drnn_jax.training.checkpoints import Checkpoint


class BackgroundSaver:
    """A thread that copies checkpoints off the device, checks them and writes them, one at a time.

    Attributes:
        failure: The error that a save met, if one did. No checkpoint is saved after it.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.failure: InputError | None = None
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Start to save a checkpoint whose state is on the devices. The caller may then donate that state.

        This waits only if the previous save is unfinished, so that at most one copy of the state is held.
        """
        self.wait()
        if not self.failure:
            self._pending = self._thread.submit(
                self._write, step, checkpoint._replace(state=snapshot(checkpoint.state))
            )

    def wait(self) -> None:
        """Wait until the last save has been written or has failed."""
        if self._pending:
            self._pending.result()

    def close(self) -> None:
        """Let the last save finish, and end the thread."""
        self._thread.shutdown()

    def _write(self, step: int, checkpoint: Checkpoint) -> None:
        best, state, progress = checkpoint.model, fetch(checkpoint.state), checkpoint.progress
        if not all_finite(state.params):
            self.failure = divergence_error(step, self.run)
            return
        try:
            # Until there is a dev score to choose by, the latest model is the best.
            self.run.save(step, Checkpoint(best if isfinite(progress.score) else state.model, state, progress))
        except InputError as error:
            self.failure = error


def all_finite(params: PyTree) -> bool:
    """Return whether these NumPy arrays are free of NaN and infinity."""
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))


def divergence_error(step: int, run: Run | None) -> InputError:
    """Return the error for a run whose loss or parameters are no longer finite."""
    cause = f"the loss stopped being a number at step {step}."
    if run and run.is_replacement:
        return InputError(f"{cause} The earlier model is kept. Try a lower `learning_rate`.")
    kept = " The last good checkpoint is kept." if run and run.has_checkpoint else ""
    return InputError(f"{cause}{kept} Try a lower `learning_rate`, with another `folder`.")
