"""Run as a program, on four devices: the pure model gives the same results with its parameters sharded."""

from contextlib import nullcontext

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import drnn_jax as drnn
from tests.decoder.samples import random_params


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    pairs = [("a b c d", drnn.parse_tree("(f (g a) h)")), ("e i j", drnn.parse_tree("(g j)"))]
    codec = drnn.TreeCodec.fit(pairs, drnn.TreeConfig(state_size=8, word_size=4, label_size=4))
    model = codec.model()
    sentences, forest = codec.pack(pairs)
    params = random_params(model, sentences, forest)
    mesh = jax.make_mesh((4,), ("model",))

    @jax.jit
    def results(params):
        gradient = jax.grad(lambda params: model.loss(params, (sentences, forest), jax.random.key(0))[0])(params)
        stepper = model.stepper(params, sentences)
        drawn = drnn.sample_trees(stepper, jax.random.key(0), max_nodes=4)
        (best,) = drnn.beam_trees(stepper, 2, max_nodes=4)
        return gradient, drawn.score, best.score, drnn.tree_log_probability(stepper, drawn.forest, max_nodes=4)

    def shard(leaf, axis):
        axes = [None] * leaf.ndim
        axes[axis] = "model" if leaf.shape[axis] % 4 == 0 else None
        return jax.device_put(leaf, NamedSharding(mesh, PartitionSpec(*axes)))

    expected = results(params)
    for axis, context in ((0, nullcontext), (-1, lambda: jax.set_mesh(mesh))):
        sharded = jax.tree.map(lambda leaf, axis=axis: shard(leaf, axis), params)
        with context():
            found = results(sharded)
        for own, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(own, wanted, rtol=1e-4, atol=1e-5)
        table = found[0]["params"]["encoder"]["word_vectors"]
        assert table.addressable_shards[0].data.size == table.size // 4


if __name__ == "__main__":
    main()
