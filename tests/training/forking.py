"""Print what forked workers do: one that is forked before JAX starts, and four that are forked after."""

import json
import multiprocessing
import sys

import numpy as np

from drnn_jax import InputError, Job
from drnn_jax.engines.jax.devices import DataParallel
from drnn_jax.store.folder import read_folder
from drnn_jax.training.cluster import connect
from tests.promises.archives import saved_models
from tests.training.toy import train

OLD_MODEL = saved_models(1) / "trees"  # Reading it starts JAX.
TASKS = {
    "train": lambda: train(1, folder=sys.argv[1]),
    "load": lambda: read_folder(OLD_MODEL),
    "search": lambda: list(DataParallel(lambda params, batch: params * batch)(np.ones(2), [np.ones(2)])),
    "connect": lambda: connect(Job(cluster="none")),
}


def attempt(name):
    try:
        TASKS[name]()
    except InputError as error:
        return str(error)
    return "done"


def in_forked_worker(name):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(attempt, [name]).get(timeout=120)


if __name__ == "__main__":
    before = in_forked_worker("train")
    read_folder(OLD_MODEL)
    print(json.dumps([before, *map(in_forked_worker, TASKS)]))
