import io
import random
import sys
from functools import cache

import jax
import numpy as np
import pytest

from drnn_jax.cli.main import main
from drnn_jax.data.parse import Parse
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.nn.reordering.packing import pack_orders
from drnn_jax.predict.reorderer import Reorderer
from drnn_jax.predict.word_features import Features


def random_parse(length, seed, roots=1):
    """Any tree over any order of the words, so most are not projective."""
    rng = random.Random(seed)
    attached, heads = rng.sample(range(length), length), [-1] * length
    for count, word in list(enumerate(attached))[roots:]:
        heads[word] = attached[rng.randrange(count)]
    return Parse(*(rng.choices(values, k=length) for values in ("uvwxyz", "ABC", "pqr")), heads)


def shuffled(length, seed):
    return random.Random(seed).sample(range(length), length)


@cache
def random_reorderer(model):
    """A small model whose weights are all large enough to matter."""
    config = ReorderConfig(model=model, lexical=True, state_size=8, layers=1, min_count=2)
    parses = [random_parse(9, seed) for seed in range(10)]
    reorderer = Reorderer(config, Features.of(parses, config), None)
    sentences, rng = reorderer.pack(parses[:1]), np.random.default_rng(0)
    shapes = jax.eval_shape(reorderer.module.init, jax.random.key(0), sentences, pack_orders([range(9)], sentences))
    reorderer.params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)
    return reorderer


# Between them these run all the code of the other two.
@pytest.fixture(params=["fragment", "context"])
def reorderer(request):
    return random_reorderer(request.param)


@pytest.fixture(autouse=True)
def no_silent_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def drnn(capsys, monkeypatch):
    monkeypatch.setattr("drnn_jax.cli.reorder_models.tune_process", lambda **_: None)

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            main(["reorder", *map(str, arguments)])
            code = 0
        except SystemExit as stop:
            code = stop.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run
