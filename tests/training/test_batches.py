from collections import Counter

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax import Batches, Tree, TreeCodec, synthetic_pairs, tree_batches


def random_batches(seed, **options):
    rng = np.random.default_rng(seed)
    nodes, words = rng.geometric(0.1, (2, rng.integers(1, 120)))

    def pack(indices, **capacity):
        assert len(indices) <= capacity["examples"]
        assert nodes[indices].sum() <= capacity["nodes"]
        assert words[indices].sum() <= capacity["words"]
        assert words[indices].max(initial=0) <= capacity["length"]
        return indices.tolist(), tuple(capacity.items())

    sizes = {"totals": {"nodes": nodes, "words": words}, "longest": {"length": words}, "bucket": words > 30}
    return len(nodes), Batches(pack, **sizes, size=7, epochs=2, seed=seed, **options)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_any_number_of_devices_sees_the_same_batches_in_one_shape_for_each_bucket(seed, parts):
    count, batches = random_batches(seed)
    steps = [packed for _, packed in batches.packed(parts=parts)]
    found = [sorted(index for indices, _ in packed for index in indices) for packed in steps]
    assert found == [sorted(batch) for epoch in range(2) for batch in batches.plan(epoch)]
    assert sorted(index for batch in found[: batches.epoch_ends[0]] for index in batch) == list(range(count))
    assert len({capacity for packed in steps for _, capacity in packed}) <= 2


@given(st.integers(0, 10**6), st.integers(0, 40))
def test_a_resumed_run_gets_the_rest_of_the_batches(seed, step):
    _, batches = random_batches(seed)
    assert list(batches.packed(step)) == list(batches.packed())[step:]


def test_one_huge_tree_leaves_the_shape_of_the_other_batches_alone():
    pairs = synthetic_pairs(2000)
    huge = ["A"], Tree(["A"] * 10_000, range(-1, 9_999))
    codec = TreeCodec.fit(pairs)

    def sizes(pairs):
        batches = tree_batches(codec, pairs).packed()
        return Counter(sum(leaf.size for leaf in jax.tree.leaves(batch)) for _, batch in batches)

    usual, mixed = sizes(pairs), sizes([*pairs, huge])
    assert mixed.most_common(1)[0][0] <= usual.most_common(1)[0][0]
    assert mixed[max(mixed)] == 1


def test_each_epoch_has_its_own_order_and_threads_change_no_batch():
    _, batches = random_batches(1)
    assert [batch.tolist() for batch in batches.plan(0)] != [batch.tolist() for batch in batches.plan(1)]
    assert list(random_batches(1, threads=4)[1].packed()) == list(batches.packed())
