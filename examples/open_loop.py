"""Train a tree model on an endless stream, with a metric and a callback, and then resume it for longer.

`FreshBatches` saves its position as Grain's iterators do, so a Grain data set can take its place.
"""

from tempfile import TemporaryDirectory

import jax
import numpy as np
import optax
from jaxtyping import Array, PyTree

import drnn_jax as drnn

Batch = tuple[drnn.Sentences, drnn.Forest]

pairs = drnn.synthetic_pairs(200)
codec = drnn.TreeCodec.fit(pairs, drnn.TreeConfig(state_size=32))
model = codec.model()
# Any eight pairs fit in this capacity, so every batch has one shape, and the step is compiled once.
capacity = codec.capacity(*([pair] * 8 for pair in pairs))


class FreshBatches:
    """An endless iterator of random batches, whose position is the number of batches so far."""

    def __init__(self) -> None:
        self.count = 0

    def __iter__(self) -> "FreshBatches":
        return self

    def __next__(self) -> Batch:
        self.count += 1
        chosen = np.random.default_rng(self.count).choice(len(pairs), 8)
        return codec.pack([pairs[index] for index in chosen], capacity=capacity)

    def get_state(self) -> int:
        return self.count

    def set_state(self, state: int) -> None:
        self.count = state


def loss(params: PyTree, batch: Batch, key: Array) -> tuple[Array, int, dict[str, tuple[Array, Array]]]:
    """Return the summed loss, the number of trees, and a metric that is divided by the number of nodes."""
    sentences, forest = batch
    terms: drnn.Likelihood = model.apply(params, sentences, forest)  # type: ignore[assignment]
    nodes = (forest.tree >= 0).sum()
    return -terms.tree.sum(), len(terms.tree), {"label_loss": (-terms.label.sum(), nodes)}


def show(metrics: dict[str, float]) -> None:
    """Receive each epoch's metrics, as `wandb.log` would."""
    history.append(metrics)
    print(f"epoch {metrics['epoch']}: loss {metrics['loss']:.2f}, for a label {metrics['train_label_loss']:.2f}")


history: list[dict[str, float]] = []
initial = jax.jit(model.init)(jax.random.key(0), *next(FreshBatches()))
with TemporaryDirectory() as folder:  # This could be "gs://bucket/run".
    for epochs in (2, 4):  # The second call goes on where the first ended, in the data too.
        stream = drnn.Stream(FreshBatches(), epochs=epochs, steps_per_epoch=25)
        params = drnn.fit(initial, loss, stream, optax.adam(0.01), callback=show, folder=folder)

assert [metrics["step"] for metrics in history] == [25, 50, 75, 100]
assert history[-1]["loss"] < history[0]["loss"]
