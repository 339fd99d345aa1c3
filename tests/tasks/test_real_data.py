import numpy as np
import pytest

from drnn_jax import TreeCodec, read_pairs, tree_batches


@pytest.mark.parametrize(("name", "format"), [("atis", None), ("geoquery", None), ("jobs", "prolog")])
def test_an_epoch_holds_every_tree_in_one_shape_with_little_padding(data, name, format):
    pairs = read_pairs(data / name / "train.txt", format)
    codec = TreeCodec.fit(pairs)
    batches = tree_batches(codec, pairs)
    forests = [forest for _, ((_, forest),) in batches.packed()]
    for indices, forest in zip(batches.plan(0), forests, strict=True):
        assert codec.unpack(forest, [pairs[index][0] for index in indices]) == [pairs[index][1] for index in indices]
    assert len({forest.label.shape for forest in forests}) == 1
    assert np.mean([forest.tree >= 0 for forest in forests]) > 0.85
