import pytest
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax.data.topology import OPEN, STOP, TOPOLOGIES, Nodes
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.errors import InputError
from drnn_jax.predict.codec import TreeCodec
from tests.decoder.samples import random_pairs


@pytest.mark.parametrize("topology", TOPOLOGIES)
@given(seed=st.integers(0, 10**6))
def test_trees_survive_packing_under_every_topology(topology, seed):
    pairs = random_pairs(seed, 4, sided=topology == "left-right", most=20)
    codec = TreeCodec.fit(pairs, TreeConfig(topology=topology))
    roomy = {name: size + seed % 3 for name, size in codec.capacity(pairs).items()}
    _, forest = codec.pack(pairs, capacity=roomy)
    assert codec.unpack(forest, [words for words, _ in pairs]) == [tree for _, tree in pairs]


@pytest.mark.parametrize("parents", [range(-1, 9_999), [-1] + [0] * 9_999], ids=["deep", "wide"])
def test_depth_and_width_are_no_limit(parents):
    pairs = [("a", Tree(["a"] * 10_000, parents))]
    codec = TreeCodec.fit(pairs)
    assert codec.unpack(codec.pack(pairs)[1], ["a"]) == [pairs[0][1]]


@given(st.lists(st.sampled_from([OPEN, STOP, "a", "b"]), min_size=1))
def test_any_sequence_unflattens_to_a_tree_with_all_its_labels(tokens):
    labels = [token for token in tokens if isinstance(token, str)]
    tree = TOPOLOGIES["sequence"].fold(Nodes(tokens, range(-1, len(tokens) - 1), [False] * len(tokens)))
    assert sorted(tree.labels) == sorted(labels or ["<unk>"])


def test_a_leaf_that_is_always_in_its_sentence_is_copied_with_its_own_spelling():
    codec = TreeCodec.fit([("call Ada", Tree.node("call", "Ada", "now"))])
    assert set(codec.labels.entries) == {"call", "now"}
    pairs = [("call McKay or mckay", Tree.node("call", "mckay", "McKay", "later"))]
    assert codec.unpack(codec.pack(pairs)[1], [pairs[0][0]]) == [Tree.node("call", "mckay", "McKay", "<unk>")]


def test_a_model_trained_on_lower_case_lowers_its_input():
    codec = TreeCodec.fit([("call ada", Tree.node("CALL", "ada"))])
    _, forest = codec.pack([("Call Bob", Tree.node("CALL", "bob"))])
    assert codec.unpack(forest, ["Call Bob"]) == [Tree.node("CALL", "bob")]


def test_left_and_right_children_refuse_a_tree_that_is_not_projective():
    crossing = Tree("abcd", [2, 3, -1, 2], range(4))
    with pytest.raises(InputError, match="not projective"):
        TreeCodec.fit([], TreeConfig(topology="left-right")).unfold(crossing)


def test_a_capacity_that_is_too_small_is_named():
    pairs = random_pairs(0, 3)
    codec = TreeCodec.fit(pairs)
    with pytest.raises(InputError, match="for nodes"):
        codec.pack(pairs, capacity=codec.capacity(pairs) | {"nodes": 2})


def test_a_word_seen_once_is_rare_and_an_unknown_word_is_looked_up_in_lower_case():
    codec = TreeCodec.fit([("go go Home", Tree.node("f"))])
    sentences = codec.pack_sentences(["go Home GO away"])
    assert sentences.word.tolist() == [codec.words["go"], codec.words["Home"], codec.words["go"], 0]
    assert sentences.rare.tolist() == [False, True, False, False]


def test_no_two_words_and_no_two_nodes_of_a_batch_share_a_dropout_mask():
    sentences, forest = TreeCodec.fit(pairs := random_pairs(0, 5)).pack(pairs)
    for ids in (sentences.dropout_id, forest.plan.dropout_id):
        assert len(set(ids.tolist())) == len(ids)


def test_trees_pack_and_unpack_without_sentences_unless_they_copy():
    trees = [tree for _, tree in random_pairs(0, 4)]
    codec = TreeCodec.fit(trees)
    assert codec.unpack(codec.pack_trees(trees, capacity={"examples": 5})) == [*trees, None]
    _, forest = codec.pack([("a new", Tree.node("f", "new"))])
    for sentences, message in ((None, "Give `unpack` the sentences"), (["a"], "past its sentence's end")):
        with pytest.raises(InputError, match=message):
            codec.unpack(forest, sentences)


def test_a_vocabulary_lists_the_string_of_each_number():
    labels = TreeCodec.fit([Tree.node("f", "a")], TreeConfig(topology="tokens")).labels
    assert list(labels) == ["<unk>", "<unk>", "a", "f"] and list(labels).index("f") == labels["f"]
