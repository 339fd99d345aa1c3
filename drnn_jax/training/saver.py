"""Save checkpoints while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor
from math import isfinite

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.engines.jax.devices import fetch, snapshot
from drnn_jax.errors import InputError
from drnn_jax.store.folder import holds_model
from drnn_jax.training.checkpoints import Checkpoint
from drnn_jax.training.run_folder import Run


class BackgroundSaver:
    """A thread that copies checkpoints off the device, checks them and writes them, one at a time.

    Without a run, it saves nothing. With `gathers`, the state spans hosts, so every process must call `save`.

    Attributes:
        failure: The error that a save met, if one did. No checkpoint is saved after it.
    """

    def __init__(self, run: Run | None, gathers: bool = False) -> None:
        self._run = run
        self._gathers = gathers
        self.failure: InputError | None = None
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        """Start to save a checkpoint whose state is on the devices. The caller may then donate that state.

        This waits only if the previous save is unfinished, so that at most one copy of the state is held.
        """
        self.wait()
        gathered = fetch(checkpoint.state) if self._gathers else None
        if self._run and not self.failure:
            copy = checkpoint._replace(state=gathered or snapshot(checkpoint.state))
            self._pending = self._thread.submit(self._write, self._run, step, copy)

    def wait(self) -> None:
        """Wait until the last save has been written or has failed."""
        if self._pending:
            self._pending.result()

    def close(self) -> None:
        """Let the last save finish, and end the thread."""
        self._thread.shutdown()

    def divergence_error(self, step: int) -> InputError:
        """Return the error for a run whose loss or parameters are no longer finite."""
        self.wait()  # The message says whether there is a checkpoint.
        return _divergence_error(step, self._run)

    def _write(self, run: Run, step: int, checkpoint: Checkpoint) -> None:
        state = fetch(checkpoint.state)
        if not all_finite(state.params):
            self.failure = _divergence_error(step, run)
            return
        # Until there is a dev score to choose by, the latest model is the best.
        best = checkpoint.model if isfinite(checkpoint.progress.score) else state.model
        try:
            run.save(step, checkpoint._replace(model=best, state=state))
        except InputError as error:
            self.failure = error


def all_finite(params: PyTree) -> bool:
    """Return whether these NumPy arrays are free of NaN and infinity."""
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))


def _divergence_error(step: int, run: Run | None) -> InputError:
    cause = f"the loss stopped being a number at step {step}."
    if run and run.is_replacement:
        return InputError(f"{cause} The earlier model is kept. Try a lower `learning_rate`.")
    kept = " The last good checkpoint is kept." if run and holds_model(run.path) else ""
    return InputError(f"{cause}{kept} Try a lower `learning_rate`, with another `folder`.")
