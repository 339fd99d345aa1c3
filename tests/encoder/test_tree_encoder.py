"""The tree encoder against its equations, on packed forests, searched forests and bare structures."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drnn_jax import DRNN, InputError, Tree, TreeCodec, TreeEncoder, pack_node_values, parse_tree, sample_trees
from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.nn.packing.structure import StructureArrays
from drnn_jax.nn.recurrence.tree_lstm import TreeLSTM
from tests.decoder.samples import random_pairs, random_params, small
from tests.encoder import oracle
from tests.jaxprs import bfloat16_sums, equations, primitives
from tests.trees.strategies import deep, wide

CODEC = TreeCodec.fit([Tree.node("f", *"abcgnxy")], small())
TILES = {CPU: 16, ACCELERATOR: None}


def encoder_of(**options):
    return TreeEncoder(len(CODEC.labels), **{"state_size": 6, "label_size": 4} | options)


def random_trees(seed, count=8, most=90):
    return [tree for _, tree in random_pairs(seed, count, most=most)]


@pytest.mark.parametrize(
    ("tuning", "options"),
    [
        (CPU, {}),
        (ACCELERATOR, {"ranks": 3}),
        (CPU, {"ordered": False, "inner_inputs": False}),
        (ACCELERATOR, {"ordered": False}),
        (CPU, {"autodiff": True, "inner_inputs": False}),
    ],
)
def test_states_and_gradients_equal_the_recursive_equations(tuning, options):
    encoder, rng = encoder_of(tuning=tuning, **options), np.random.default_rng(0)
    batches = [random_trees(0, 4), random_trees(2, 3, most=9)]
    capacity = {name: size + 3 for name, size in CODEC.capacity(*batches).items()}

    @jax.jit
    def run(params, vectors, forest, cotangent):
        encoding, backward = jax.vjp(lambda params, vectors: encoder.apply(params, forest, vectors), params, vectors)
        return encoding, backward(encoding.replace(memory=cotangent, summary=jnp.ones_like(encoding.summary)))

    for trees in batches:
        forest = CODEC.pack_trees(trees, capacity=capacity, tile=TILES[tuning])
        ends, is_real = np.cumsum([len(tree) for tree in trees]), forest.tree >= 0
        vectors, cotangent = (rng.normal(size=(len(is_real), width)).astype(np.float32) for width in (3, 6))
        vectors[~is_real] = np.nan
        params = random_params(encoder, forest, vectors)
        encoding, gradients = run(params, vectors, forest, cotangent)

        def expected(params, vectors, trees=trees, ends=ends):
            each = zip(trees, np.split(vectors, ends), strict=False)
            return np.vstack([oracle.encode(params, CODEC, tree, encoder.ordered, own) for tree, own in each])

        states, roots = expected(params, vectors), [0, *ends[:-1]]
        np.testing.assert_allclose(encoding.memory[is_real], states, atol=1e-5)
        np.testing.assert_allclose(encoding.summary[: len(trees)], states[roots], atol=1e-5)
        assert not encoding.memory[~is_real].any() and not encoding.summary[len(trees) :].any()

        # The imaginary part of f(x + i h v) / h is the derivative in the direction v.
        leaves, structure = jax.tree.flatten((params, vectors))
        for index, gradient in enumerate(jax.tree.leaves(gradients)):
            direction = rng.normal(size=gradient.shape)
            moved = [leaf + 1e-20j * direction if own == index else leaf for own, leaf in enumerate(leaves)]
            change = expected(*jax.tree.unflatten(structure, moved)).imag / 1e-20
            derivative = (change * cotangent[is_real]).sum() + change[roots].sum()
            assert np.sum(np.asarray(gradient) * direction) == pytest.approx(derivative, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("ordered", [True, False])
def test_swapping_two_children_changes_only_the_ordered_state(ordered):
    children, trees = ["a", "b", parse_tree("(g x y)"), "c", "x", parse_tree("(g a)"), "n"], []
    for first in range(len(children)):
        for second in range(first + (first > 0), len(children)):  # The first tree swaps a child with itself.
            swapped = children.copy()
            swapped[first], swapped[second] = children[second], children[first]
            trees.append(Tree.node("g", Tree.node("f", *swapped)))
    encoder, forest = encoder_of(ordered=ordered, state_size=32), CODEC.pack_trees(trees)
    summary = np.asarray(jax.jit(encoder.apply)(random_params(encoder, forest, scale=0.2), forest).summary)
    change = np.abs(summary[1:] - summary[0]).max(axis=1)
    assert len(change) == 21
    assert change.min() > 1e-3 if ordered else change.max() < 1e-6


@cache
def states_and_gradient(tuning):
    def total(params, forest):
        states = encoder_of(tuning=tuning).apply(params, forest).memory
        return states.sum(), states

    return jax.jit(jax.grad(total, has_aux=True))


@pytest.mark.parametrize("tuning", TILES, ids=lambda tuning: tuning.name)
@pytest.mark.slow
def test_one_node_a_long_chain_and_a_wide_family(tuning):
    shapes = [Tree.node("a")], [deep(2_000)], [wide(2_000)]
    for trees, capacity in [(shapes[0], None), *((trees, CODEC.capacity(*shapes)) for trees in shapes[1:])]:
        forest = CODEC.pack_trees(trees, capacity=capacity, tile=TILES[tuning])
        params = random_params(encoder_of(), forest)
        gradient, states = states_and_gradient(tuning)(params, forest)
        np.testing.assert_allclose(states[: len(trees[0])], oracle.encode(params, CODEC, trees[0], True), atol=2e-3)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_the_accelerator_tuning_never_waits_for_the_host():
    forest = CODEC.pack_trees(random_trees(0), tile=None)
    params = random_params(encoder_of(), forest)
    assert primitives(states_and_gradient(CPU), params, forest)["while"] == 4
    assert not {"while", "cond"} & set(primitives(states_and_gradient(ACCELERATOR), params, forest))


def test_bfloat16_parameters_give_bfloat16_products_and_float32_sums():
    forest = CODEC.pack_trees([Tree.node("f", *"ab" * 1000), *random_trees(0)])
    params = optax.tree.cast(random_params(encoder_of(), forest, scale=0.3), jnp.bfloat16)
    gradient, states = states_and_gradient(CPU)(params, forest)
    exact_gradient, exact = states_and_gradient(CPU)(optax.tree.cast(params, np.float32), forest)
    assert states.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(states), exact, atol=0.05)
    for rounded, leaf in zip(jax.tree.leaves(gradient), jax.tree.leaves(exact_gradient), strict=True):
        assert np.linalg.norm(np.float32(rounded) - leaf) < 0.03 * np.linalg.norm(leaf)

    gradient = jax.jit(jax.grad(lambda params: encoder_of().apply(params, forest).memory.astype(float).sum()))
    products = [one for one in equations(gradient, params) if one.primitive.name == "dot_general"]
    assert {operand.aval.dtype for one in products for operand in one.invars} == {jnp.dtype(jnp.bfloat16)}
    assert not bfloat16_sums(gradient, params)


def test_vmap_over_parameters_and_batches():
    batches, encoder = [random_trees(0, 2, 9), random_trees(1, 3, 20)], encoder_of()
    forests = [CODEC.pack_trees(trees, capacity=CODEC.capacity(*batches)) for trees in batches]
    each = [(random_params(encoder, forest, seed=seed), forest) for seed, forest in enumerate(forests)]
    _, states = jax.jit(jax.vmap(states_and_gradient(CPU)))(*jax.tree.map(lambda *own: np.stack(own), *each))
    for own, (params, _), (tree, *_) in zip(states, each, batches, strict=True):
        np.testing.assert_allclose(own[: len(tree)], oracle.encode(params, CODEC, tree, True), atol=1e-5)


@pytest.mark.parametrize(("tuning", "preset"), [(CPU, "paper"), (ACCELERATOR, "default")], ids=["cpu", "accelerator"])
@pytest.mark.slow
def test_encode_decode_and_encode_again_in_one_jit(tuning, preset):
    encoder = encoder_of(max_nodes=12, tuning=tuning)
    decoder = DRNN(len(CODEC.labels), len(CODEC.labels), small(preset), tuning)
    forest = CODEC.pack_trees(sources := random_trees(3, 24, most=12), tile=TILES[tuning])
    params = random_params(encoder, forest)
    decoder_params = random_params(decoder, jax.eval_shape(encoder.apply, params, forest), forest, scale=0.1)

    @jax.jit
    def run(params):
        source = encoder.apply(params, forest)
        found = sample_trees(decoder.stepper(decoder_params, source), jax.random.key(0), max_nodes=10, max_depth=3)
        return source, found.forest, encoder.clone(max_nodes=None).apply(params, found.forest)

    source, found, again = jax.device_get(run(params))
    trees = CODEC.unpack(found)
    assert len({len(tree) for tree in trees}) > 2
    for encoding, own in (source, sources), (again, trees):
        for number, tree in enumerate(own):
            states, rows = oracle.encode(params, CODEC, tree, True), encoding.row[number][encoding.mask[number]]
            np.testing.assert_allclose(encoding.summary[number], states[0], atol=1e-5)
            np.testing.assert_allclose(np.sort(encoding.memory[rows], axis=0), np.sort(states, axis=0), atol=1e-5)
            labels = [CODEC.labels.string(label) for label in encoding.copy_labels[number] if label >= 0]
            assert sorted(labels) == sorted(tree.labels)


def test_left_and_right_children_differ():
    trees = [Tree.from_sides("fa", [-1, 0], [False, left]) for left in (False, True)]
    forest = TreeCodec.fit(trees, small(topology="left-right")).pack_trees(trees)
    summary = jax.jit(encoder_of().apply)(random_params(encoder_of(), forest), forest).summary
    assert np.abs(summary[0] - summary[1]).max() > 1e-3


def test_a_structure_from_parents_in_any_order():
    rng, parents = np.random.default_rng(0), [np.zeros(0, int)]
    for tree in random_trees(4, most=40):
        new = rng.permutation(len(tree))
        parents.append(np.append(new, -1)[list(tree.parents)][np.argsort(new)])
    arrays, chosen = StructureArrays(np.concatenate(parents), np.array([*map(len, parents)])), np.array([5, 0, 2, 7])
    nodes = arrays.sizes[chosen].sum() + 2
    cell, inputs = TreeLSTM(6), rng.normal(size=(nodes, 3)).astype(np.float32)
    capacity = {"examples": 5, "length": arrays.sizes.max(), "words": nodes}
    structure, empty = (arrays.pack(own, capacity, 8) for own in (chosen, chosen[:0]))
    params, run = random_params(cell, structure, inputs), jax.jit(cell.apply)
    states, start = np.asarray(run(params, structure, inputs)), 0
    for number, own in enumerate(parents[index].tolist() for index in chosen):
        assert structure.root[number] == (start + own.index(-1) if own else -1)
        expected = oracle.states(params["params"], own, inputs[start:], True).reshape(-1, 6)
        np.testing.assert_allclose(states[start : start + len(own)], expected, atol=1e-5)
        start += len(own)
    assert not np.any(run(params, empty, inputs))


def test_dropout_follows_the_key_and_not_the_padding():
    trees, encoder = random_trees(0, 2, 9), encoder_of(dropout=0.5)
    tight, loose = CODEC.pack_trees(trees), CODEC.pack_trees(trees, capacity={"nodes": 40})
    params, run = random_params(encoder, tight), jax.jit(encoder.apply)
    first, padded, other = (
        np.asarray(run(params, forest, rngs={"dropout": jax.random.key(seed)}).memory)
        for forest, seed in [(tight, 0), (loose, 0), (tight, 1)]
    )
    np.testing.assert_allclose(padded[: len(first)], first, atol=1e-6)
    assert 0.2 < np.mean(first == 0) < 0.8 and not np.allclose(first, other)


def test_mistakes_are_named():
    forest, key = CODEC.pack_trees(trees := [parse_tree("(f a b)"), parse_tree("(g a)")]), jax.random.key(0)

    def trace(encoder, *arguments):
        return jax.eval_shape(lambda: encoder.init_with_output(key, forest, *arguments)[0])

    with pytest.raises(InputError, match="`ranks` is 0"):
        TreeEncoder(ranks=0)
    with pytest.raises(InputError, match="Give it `labels`, or call it with `vectors`"):
        trace(TreeEncoder())
    with pytest.raises(InputError, match="room for 5 nodes"):
        trace(TreeEncoder(), np.zeros((4, 2)))
    with pytest.raises(InputError, match="a tree has 3 nodes, but `max_nodes` is 2"):
        trace(encoder_of(max_nodes=2))
    encoding = trace(TreeEncoder(), pack_node_values(CODEC, trees, [np.ones((3, 2)), np.ones((2, 2))], forest))
    with pytest.raises(InputError, match="Give the tree encoder `max_nodes`"):
        jax.eval_shape(DRNN(9, 9).init, key, encoding, forest)
    summary = jax.jit(encoder_of(max_nodes=2).apply)(random_params(encoder_of(), forest), forest).summary
    assert np.isnan(summary).all(axis=1).tolist() == [True, False]
