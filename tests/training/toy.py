"""A regression that compiles in a moment, with dropout so that keys matter. `python -m` runs it as a job."""

import json
import logging
import sys
import time

import jax.numpy as jnp
import numpy as np
import optax

from drnn_jax import Batches, Job, fit
from drnn_jax.data.arrays import padded
from drnn_jax.nn.recurrence.dropout import Dropout
from drnn_jax.training.cluster import connect

INPUTS = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32)
TARGETS = INPUTS @ [1, -2, 3]


def pack(indices, examples, size):
    rows = (padded(values[indices], examples, dtype=np.float32) for values in (INPUTS, TARGETS, np.ones(90)))
    return *rows, padded(indices, examples)


def loss(params, batch, key):
    inputs, targets, real, serial = batch
    inputs = Dropout(0.1).apply({}, inputs, serial, rngs={"dropout": key})
    return jnp.sum(real * (inputs @ params["weights"] - targets) ** 2), real.sum()


def evaluate(params):
    return {"score": -np.abs(params["weights"] - [1, -2, 3]).sum()}


def train(epochs=3, rate=0.03, **options):
    batches = Batches(pack, totals={"size": 1 + np.arange(90) % 3}, size=8, epochs=epochs)
    options = {"evaluate": evaluate, "average": True} | options
    return fit({"weights": np.zeros(3, np.float32)}, loss, batches, optax.sgd(rate, 0.5), **options)["weights"]


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("drnn_jax").setLevel(logging.INFO)
    job = Job(checkpoint_seconds=0, **json.loads(sys.argv[2]))
    connect(job)
    weights = train(
        epochs=6, rate=0.003, folder=sys.argv[1], job=job, evaluate=lambda p: time.sleep(0.2) or evaluate(p)
    )
    print(json.dumps(weights.tolist()))
