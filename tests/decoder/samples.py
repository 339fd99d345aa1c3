"""Small random data and models."""

from dataclasses import replace

import jax
import numpy as np

from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.predict.codec import TreeCodec


def random_pairs(seed, count, *, sided=False, most=9, inner="fga", leaves="abcxy", words="abxyz"):
    """Trees over so few labels that words repeat, with leaves that are written, copied or both."""
    rng, pairs = np.random.default_rng(seed), []
    for _ in range(count):
        size = rng.integers(1, most + 1)
        parents = [-1] + [int(rng.integers(max(0, node - 4), node)) for node in range(1, size)]
        labels = [str(rng.choice(list(inner if node in parents else leaves))) for node in range(size)]
        sentence = [str(word) for word in rng.choice(list(words), rng.integers(1, 7))]
        sentence += [label for label in labels if label in "xy"]
        tree = Tree.from_sides(labels, parents, rng.random(size) < 0.5) if sided else Tree(labels, parents)
        pairs.append((sentence, tree))
    return pairs


def small(preset="default", **options):
    config = TreeConfig.paper() if preset == "paper" else TreeConfig()
    return replace(config, state_size=6, word_size=5, label_size=4, **options)


def random_params(model, *inputs, seed=0, scale=0.5):
    """No parameter is left at zero, where a wrong equation could hide."""
    rng, shapes = np.random.default_rng(seed), jax.eval_shape(model.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda leaf: rng.normal(0, scale, leaf.shape).astype(np.float32), shapes)


def random_model(config, pairs, **options):
    codec = TreeCodec.fit(pairs, config)
    return codec, codec.model(), random_params(codec.model(), *codec.pack(pairs), **options)
