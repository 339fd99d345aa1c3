"""Train a table on each of some meshes, in two calls with a checkpoint between, and print what was where."""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from drnn_jax import Batches, Job, fit
from drnn_jax.data.arrays import padded
from drnn_jax.engines.jax.devices import fetch
from drnn_jax.training import cluster, saver

TARGETS = np.random.default_rng(0).normal(size=(64, 6)).astype(np.float32)
MESHES = {
    "explicit": ((4,), ("model",), AxisType.Explicit),
    "auto": ((4,), ("model",), AxisType.Auto),
    "explicit, with data": ((2, 2), ("data", "model"), AxisType.Explicit),
    "auto, with data": ((2, 2), ("model", "data"), AxisType.Auto),
}
OPTIMIZERS = {"adam": optax.adam(0.1), "lbfgs": optax.lbfgs(memory_size=2)}


def loss(params, batch, key):
    rows, real = batch
    is_explicit = any(jax.typeof(params["table"]).sharding.spec)
    vectors = params["table"].at[rows].get(out_sharding=P() if is_explicit else None)
    errors = real * ((vectors + params["bias"] - jnp.asarray(TARGETS)[rows]) ** 2).sum(-1)
    return errors.sum(), real.sum(), {"row": (real * rows).sum()}


def pack(indices, examples, size):
    return padded(indices, examples), padded(np.ones(len(indices)), examples, dtype=np.float32)


def rows_of_tables(tree):
    """How many of the 64 rows one device holds, for each array that has the table's shape."""
    tables = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array) and leaf.shape[-2:] == (64, 6)]
    return [table.addressable_data(0).shape[-2] for table in tables]


def run(folder, name, optimizer):
    params = {"table": np.zeros((64, 6), np.float32), "bias": np.zeros(6, np.float32)}
    mesh = None
    if name in MESHES:
        shape, axes, kind = MESHES[name]
        mesh = jax.make_mesh(shape, axes, (kind,) * len(shape))
        params["table"] = jax.device_put(params["table"], NamedSharding(mesh, P("model")))
    held = []
    lines = []

    def save(self, step, checkpoint):
        held.extend(rows_of_tables(checkpoint.state))
        original_save(self, step, checkpoint)

    saver.BackgroundSaver.save = save
    for epochs in (1, 2):
        batches = Batches(pack, totals={"size": np.ones(64, int)}, size=16, epochs=epochs)
        options = {"evaluate": lambda params: held.extend(rows_of_tables(params)), "callback": lines.append}
        with jax.set_mesh(mesh if epochs == 1 else None):
            found = fit(params, loss, batches, OPTIMIZERS[optimizer], average=True, folder=folder, **options)
    held += rows_of_tables(found)
    return {"table": fetch(found)["table"].tolist(), "held": held, "rows": [line["train_row"] for line in lines]}


if __name__ == "__main__":
    original_save = saver.BackgroundSaver.save
    cluster.connect(Job(**json.loads(sys.argv[2])))
    cases = json.loads(sys.argv[3])
    print(json.dumps([run(Path(sys.argv[1], str(index)), *case) for index, case in enumerate(cases)]))
