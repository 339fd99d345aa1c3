import numpy as np

from drnn_jax.data.synthetic_trees import synthetic_pairs


def test_the_seed_decides_the_pairs():
    assert synthetic_pairs(20, seed=1) == synthetic_pairs(30, seed=1)[:20] != synthetic_pairs(20, seed=2)


def test_a_sentence_is_its_tree_breadth_first_without_the_root():
    for sentence, tree in synthetic_pairs(50):
        assert sentence
        assert tree.labels == ("ROOT", *sentence)


def test_sizes_are_those_of_table_5():
    trees = [tree for seed in range(10) for _, tree in synthetic_pairs(200, seed)]
    shapes = [(len(tree) - 1, tree.depths()[-1], max(map(len, tree.children()))) for tree in trees]
    np.testing.assert_allclose(np.mean(shapes, axis=0), [3.94, 1.42, 2.89], rtol=0.1)
