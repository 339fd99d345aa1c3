"""What a node passes on besides its own label: a user's attributes, or another label."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax.hardware import ACCELERATOR, CPU
from tests.decoder.samples import random_pairs, random_params, small

PAIRS = random_pairs(4, 8)
WORDS = [sentence for sentence, _ in PAIRS]
CODEC = drnn.TreeCodec.fit(PAIRS, small())
MODEL = CODEC.model()
SENTENCES, PLAIN = CODEC.pack(PAIRS)
FOREST = PLAIN.replace(attributes=np.random.default_rng(0).normal(size=(len(PLAIN.label), 3)).astype(np.float32))
PARAMS = random_params(MODEL, SENTENCES, FOREST, scale=0.8)
PARAMS["params"]["decoder"]["readout"]["to_bits"]["bias"] += 3
FORCED = jax.jit(lambda forest: MODEL.apply(PARAMS, SENTENCES, forest))
SEARCHES = {
    "greedy": (ACCELERATOR, drnn.greedy_trees),
    "sample": (CPU, partial(drnn.sample_trees, key=jax.random.key(0), tile=3)),
    "beam": (CPU, lambda stepper, **limits: drnn.beam_trees(stepper, 3, n_best=2, length_reward=2, **limits)[1]),
}


def attributes(output, label, site, index):
    return jnp.array([output[0] + site.attributes[0] / 2, label, index])


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_makes_and_reads_the_attributes_that_teacher_forcing_does(name):
    tuning, search = SEARCHES[name]
    model = MODEL.clone(tuning=tuning)
    found = jax.jit(lambda params: search(model.stepper(params, SENTENCES, attributes), max_nodes=7))(PARAMS)
    forest, terms = found.forest, FORCED(found.forest)
    assert forest.rank.max() > 0 and forest.depth.max() > 1
    np.testing.assert_allclose(found.score, terms.tree, rtol=1e-4)
    expected = jax.vmap(attributes)(terms.output, forest.label, forest.sites(), np.arange(8 * 7) % 7)
    np.testing.assert_allclose(forest.attributes, np.where(forest.tree[:, None] < 0, 0, expected), atol=1e-4)
    for words, tree in zip(WORDS, CODEC.unpack(forest, WORDS), strict=True):
        assert [[*CODEC.labels, *words][int(value[1])] for value in tree.values] == list(tree.labels)


@pytest.mark.parametrize("field", ["attributes", "input_label"])
def test_what_a_node_passes_on_reaches_only_the_nodes_that_follow_from_it(field):
    forest = FOREST.replace(input_label=FOREST.label)
    before = FORCED(forest)
    predecessor = np.where(forest.previous_sibling < 0, forest.parent, forest.previous_sibling)
    for node in range(12):
        changed = getattr(forest, field).copy()
        changed[node] = 0
        follows = np.zeros(len(predecessor), bool)
        for later in np.flatnonzero(predecessor >= 0):
            follows[later] = predecessor[later] == node or follows[predecessor[later]]
        after = FORCED(forest.replace(**{field: changed}))
        np.testing.assert_array_equal(after.label != before.label, follows)


@pytest.mark.parametrize("topology", ["bits", "tokens", "width-token", "sequence", "left-right"])
def test_a_trees_values_survive_packing_and_unpacking(topology):
    trees = [tree for _, tree in random_pairs(1, 10, sided=topology == "left-right")]
    backwards = [
        drnn.Tree(
            tree.labels[::-1],
            [-1 if parent < 0 else len(tree) - 1 - parent for parent in tree.parents[::-1]],
            tree.positions and tree.positions[::-1],
            values=[[ord(label)] for label in tree.labels[::-1]],
        )
        for tree in trees
    ]
    codec = drnn.TreeCodec.fit(backwards, small("paper", topology=topology, unordered=["f"]))
    forest = codec.pack_trees(backwards)
    values = drnn.pack_node_values(codec, backwards, [tree.values for tree in backwards], forest)
    for tree in codec.unpack(forest.replace(attributes=values)):
        assert tuple(chr(value[0]) for value in tree.values) == tree.labels


def test_attributes_that_do_not_fit_the_model_are_refused():
    def refuses(message, function, params=PARAMS):
        with pytest.raises(drnn.InputError, match=message):
            jax.eval_shape(function, params)

    def search(params, attributes=None):
        return drnn.greedy_trees(MODEL.clone(tuning=ACCELERATOR).stepper(params, SENTENCES, attributes), max_nodes=3)

    def force(params, **fields):
        return MODEL.apply(params, SENTENCES, FOREST.replace(**fields))

    refuses("reads attributes of width 3", search)
    refuses("reads attributes of width 3", partial(force, attributes=None))
    refuses("must return a vector", partial(search, attributes=lambda output, *_: output[0]))
    refuses(r"It must be \(\d+, width\)", partial(force, attributes=FOREST.attributes[:, 0]))
    refuses("has no weights for them", force, random_params(MODEL, SENTENCES, PLAIN))
