"""Print the tree model's loss and gradient, dropout included, on one, two and four devices or on all hosts."""

import json
import sys

import jax
import numpy as np
import optax

from drnn_jax import Job, tree_batches
from drnn_jax.engines.jax import devices
from drnn_jax.training import cluster
from drnn_jax.training.feeds import feed_batches
from drnn_jax.training.placement import Placement
from drnn_jax.training.step import State, make_step
from tests.decoder.samples import random_model, random_pairs, small

if __name__ == "__main__":
    cluster.connect(Job(**json.loads(sys.argv[1])))
    pairs, results = random_pairs(0, 30), []
    codec, model, params = random_model(small(), pairs)
    for count in (1, 2, 4) if jax.process_count() == 1 else (jax.device_count(),):
        mesh, optimizer = devices.make_mesh(jax.devices()[:count]), optax.sgd(1.0)
        _, bundle = next(feed_batches(tree_batches(codec, pairs, size=11), 0, Placement(mesh)))
        start = State(np.int32(0), params, optimizer.init(params), None)
        state, run = devices.place(mesh, devices.REPLICATED, (start, np.array([0, 1], np.int32)))
        signal = devices.place(mesh, devices.SHARDED, np.zeros(len(mesh.local_devices), np.float32))
        state, report = devices.fetch(make_step(model.loss, optimizer, mesh)(state, bundle, run, signal))
        gradient = jax.tree.leaves(jax.tree.map(np.subtract, params, state.params))
        results.append(np.concatenate([report.loss_and_signal[:1], *map(np.ravel, gradient)]).tolist())
    print(json.dumps(results))
