"""Generate trees whose nodes have real-valued sizes.

In the data, a trunk has a random size, a branch is 0.7 times as large as its parent, and a leaf 0.2 times. The decoder
reads each node's log-size as an attribute, and a small head predicts its distribution from the node's state.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import drnn_jax as drnn

RATIO = {"branch": 0.7, "leaf": 0.2}
BATCH = 128


def grow(rng, label, size, depth=0):
    """Return a random tree, in which each node's value is its log-size."""
    kinds = [] if label == "leaf" else rng.choice(["branch", "leaf"] if depth < 2 else ["leaf"], rng.integers(1, 3))
    children = [grow(rng, kind, size * RATIO[kind] * rng.lognormal(0, 0.05), depth + 1) for kind in kinds]
    return drnn.Tree.node(label, *children, value=[np.log(size)])


rng = np.random.default_rng(0)
trees = [grow(rng, "trunk", rng.lognormal(0, 0.5)) for _ in range(BATCH)]
codec = drnn.TreeCodec.fit(trees, drnn.TreeConfig.paper(cell="gru", state_size=24, label_size=8, label_first=True))
forest = codec.pack_trees(trees)
forest = forest.replace(attributes=drnn.pack_node_values(codec, trees, [tree.values for tree in trees], forest))
decoder = drnn.DRNN(len(codec.labels), config=codec.config)
start = drnn.Encoding(summary=jnp.zeros((BATCH, 24)))
optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 400))


class SizeHead(nn.Module):
    """The mean and the standard deviation of a node's log-size, given its state and its label."""

    @nn.compact
    def __call__(self, output, label):
        prediction = nn.Dense(2)(output) + nn.Embed(len(codec.labels), 2)(label)
        return prediction[..., :1], jnp.exp(prediction[..., 1:]) + 0.03


head = SizeHead()


@jax.jit
def initialise(key):
    terms, decoder_params = decoder.init_with_output(key, start, forest)
    params = {"decoder": decoder_params, "head": head.init(key, terms.output, forest.label)}
    return params, optimizer.init(params)


@jax.jit
def update(params, state):
    def loss(params):
        terms = decoder.apply(params["decoder"], start, forest)
        mean, deviation = head.apply(params["head"], terms.output, forest.label)
        of_sizes = jax.scipy.stats.norm.logpdf(forest.attributes, mean, deviation)[:, 0]
        return -(terms.tree + forest.sum_by_tree(of_sizes)).mean()

    updates, state = optimizer.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state


@jax.jit
def generate(params, key):
    shape_key, size_key = jax.random.split(key)
    noise = jax.random.normal(size_key, (BATCH, 16))

    def draw_size(output, label, site, index):
        mean, deviation = head.apply(params["head"], output, label)
        return mean + deviation * noise[site.tree, index]

    stepper = decoder.stepper(params["decoder"], start, attributes=draw_size)
    return drnn.sample_trees(stepper, shape_key, max_nodes=16).forest


def main():
    params, state = initialise(jax.random.key(0))
    for _ in range(400):
        params, state = update(params, state)
    generated = codec.unpack(generate(params, jax.random.key(1)))

    ratios = {"trunk": [], "branch": [], "leaf": []}
    for tree in generated:
        for label, value, parent in zip(tree.labels, tree.values, tree.parents, strict=True):
            ratios[label].append(value[0] - (0 if parent == drnn.NO_PARENT else tree.values[parent][0]))
    print(f"The trunks' log-sizes have a standard deviation of {np.std(ratios['trunk']):.2f}, and 0.5 in the data.")
    for label, wanted in RATIO.items():
        found = np.exp(np.median(ratios[label]))
        print(f"A {label} is {found:.2f} times as large as its parent, and {wanted} in the data.")
        assert abs(found / wanted - 1) < 0.1 and np.std(ratios[label]) < np.std(ratios["trunk"]) / 2


if __name__ == "__main__":
    main()
