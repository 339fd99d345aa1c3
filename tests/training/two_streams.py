"""As one of two hosts, train on a stream in two calls, and then on batches that the other host does not have."""

import json
import sys

import jax
import numpy as np
import optax

from drnn_jax import InputError, Job, Stream, fit
from drnn_jax.training.cluster import connect


def follow(batches, **options):
    return float(fit(np.float32(0), lambda value, x, _: ((value - x) ** 2 / 2, 1), batches, optax.sgd(0.1), **options))


if __name__ == "__main__":
    connect(Job(**json.loads(sys.argv[2])))
    for epochs in (1, 2):
        value = follow(Stream(range(7), epochs=epochs, steps_per_epoch=3), folder=sys.argv[1])
    try:
        follow([jax.process_index()])
    except InputError as error:
        print(json.dumps([value, str(error)]))
