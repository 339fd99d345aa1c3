"""The options of a training run. The command line reads them before it imports JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from drnn_jax.errors import InputError
from drnn_jax.options import check, option

_OPTIMIZER_OPTIONS = {
    *("learning_rate", "encoder_learning_rate", "warmup", "decay"),
    *("weight_decay", "l2", "clip_norm", "clip_element"),
}


@dataclass(frozen=True)
class Recipe:
    """The options that decide what is learned. Only the number of epochs may change when a run resumes.

    In Python, `optimizer` may be an Optax optimiser, which is then used as it is.
    """

    seed: int = option(0, "Decides the initial weights, the batches and dropout.", least=0, below=2**31)
    epochs: int = option(10, "Passes over the training data. More of them extend a finished run.", least=1)
    batch: int = option(20, "Examples of average size in one step, over all devices.", least=1)
    learning_rate: float = option(0.005, "The optimiser's highest rate.", least=0)
    warmup: int = option(50, "Steps over which the rate rises from zero.", least=0)
    decay: float = option(0.5, "The final fraction of the run, over which the rate falls to zero.", least=0)
    weight_decay: float = option(0.0, "Decoupled weight decay, as in AdamW.", least=0)
    l2: float = option(0.0, "The weight of a penalty of half the parameters' squared norm.", least=0)
    clip_norm: float = option(5.0, "The gradient's largest norm; 0 for no limit.", least=0)
    clip_element: float = option(0.0, "The largest size of one element of the gradient; 0 for no limit.", least=0)
    average: bool = option(True, "Keep a running average of the weights, and use that as the model.")
    patience: int = option(0, "Stop after this many epochs without a better dev score; 0 never stops.", least=0)
    encoder_learning_rate: float = option(0.0001, "The highest rate for a pretrained transformer.", least=0)
    optimizer: Literal["adam", "adagrad"] = option("adam", "The optimiser. Adagrad needs a rate near 0.05.")

    def __post_init__(self) -> None:
        check(self)


def check_optimizer_options(recipe: Recipe, options: Mapping[str, object]) -> None:
    """Refuse the options of the built-in optimisers beside an optimiser of the user's own, which would ignore them."""
    ignored = sorted(_OPTIMIZER_OPTIONS & options.keys())
    if ignored and not isinstance(recipe.optimizer, str):
        raise InputError(
            f"`{ignored[0]}` does not apply to an Optax `optimizer`, which is used as it is. "
            "Leave it out, and build it into the optimiser."
        )


@dataclass(frozen=True)
class Job:
    """The options that decide how a run uses the machine. Any of them may change when the run resumes.

    Args:
        precision: The type to compute in. The parameters, the optimiser and the loss stay in float32.
        accumulate: Split each device's batch into this many parts that run in turn. It saves memory, and leaves the
            gradient the same.
        tile: How many items one step of the recurrence computes. By default it suits the device.
        checkpoint_seconds: The time between checkpoints.
        overwrite: Whether to replace a different or damaged run in the model folder. The old model stays usable until
            this run has finished.
        tensorboard: Whether to write curves for TensorBoard in the model folder.
        profile: A folder for a profiler trace of ten steps.
        coordinator: The `HOST:PORT` of process 0, for a cluster that JAX does not detect.
        processes: The number of processes in the job. It goes with `coordinator`.
        process: This process's number, from 0. It goes with `coordinator`.
        cluster: How to find the other processes without a `coordinator`. `"auto"` joins those of a Slurm step or a TPU
            pod. `"detect"` joins any cluster that JAX recognises, which includes Open MPI and Kubernetes. `"mpi4py"`
            asks MPI through that package. `"none"` trains alone.

    Returns:
        A frozen record, to pass as `job` to `fit`, `train_parser` or `train_reorderer`.

    Example:
        >>> import drnn_jax as drnn
        >>> job = drnn.Job(precision="bfloat16", accumulate=4)
        >>> job.accumulate, job.checkpoint_seconds
        (4, 30.0)
    """

    precision: Literal["float32", "bfloat16"] = option("float32", "The type to compute in. Weights stay float32.")
    accumulate: int = option(1, "Split each device's batch into this many parts, to save memory.", least=1)
    tile: int | None = option(None, "Items in one step of the recurrence. By default it suits the device.", least=1)
    checkpoint_seconds: float = option(30.0, "Time between checkpoints.", least=0)
    overwrite: bool = option(False, "Replace a different or damaged run in the folder, once this one has finished.")
    tensorboard: bool = option(False, "Also write curves for TensorBoard in the model folder.")
    profile: Path | None = option(None, "Write a profiler trace of ten steps to this folder.")
    coordinator: str | None = option(None, "HOST:PORT of process 0, for a cluster that JAX does not detect.")
    processes: int | None = option(None, "How many processes share the job.", least=1)
    process: int | None = option(None, "This process's number, from 0.", least=0)
    cluster: Literal["auto", "detect", "mpi4py", "none"] = option(
        "auto",
        "How to find the other processes. auto joins a Slurm step or a TPU pod, detect also Open MPI or Kubernetes, "
        "mpi4py any MPI, and none trains alone.",
    )

    def __post_init__(self) -> None:
        check(self)
        if self.tensorboard and not find_spec("tensorboard"):
            raise InputError("`tensorboard` needs TensorBoard. Install it with `pip install tensorboard`.")
        if len({self.coordinator is None, self.processes is None, self.process is None}) > 1:
            raise InputError("`coordinator`, `processes` and `process` go together. Give all three or none.")
        if self.process is not None and self.processes is not None and self.process >= self.processes:
            raise InputError(f"`process` is {self.process}. It counts from 0, so it must be below {self.processes}.")
        if self.coordinator is not None and not _is_address(self.coordinator):
            raise InputError(f"`coordinator` is {self.coordinator!r}. Write it as HOST:PORT, such as host0:1234.")
        if self.coordinator is not None and self.cluster != "auto":
            raise InputError("`coordinator` and `cluster` both say how to find the other processes. Give only one.")


def _is_address(address: str) -> bool:
    host, _, port = address.rpartition(":")
    return bool(host) and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16
