import operator
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError
from tests.trees.strategies import deep, trees

node = Tree.node


def nested(tree, at=0, unordered=()):
    children = [nested(tree, child, unordered) for child in tree.children()[at]]
    return tree.labels[at], sorted(children) if tree.labels[at] in unordered else children


def test_nodes_are_stored_breadth_first():
    tree = Tree(["f", "g", "a", "b"], [NO_PARENT, 0, 1, 0])
    assert (tree.labels, tree.parents, tree.depths()) == (("f", "g", "b", "a"), (NO_PARENT, 0, 0, 1), [0, 1, 1, 2])
    assert {tree} == {node("f", node("g", "a"), "b")}
    assert tree.words() == ["a", "b"]


def test_positions_order_siblings_and_words():
    tree = Tree(["bark", "loudly", "dogs"], [NO_PARENT, 0, 0], [1, 2, 0])
    assert tree.labels == ("bark", "dogs", "loudly")
    assert tree.words() == ["dogs", "bark", "loudly"]


def test_sides_run_outward_from_the_head():
    tree = Tree.from_sides(list("hbacd"), [NO_PARENT, 0, 0, 0, 0], [False, True, True, False, False])
    assert tree.words() == list("abhcd")


@given(trees())
def test_a_walk_enters_each_node_within_its_parent(tree):
    path, entered = [NO_PARENT], []
    for at, entering in tree.walk():
        if entering:
            assert tree.parents[at] == path[-1]
            path.append(at)
            entered.append(at)
        else:
            assert path.pop() == at
    assert sorted(entered) == list(range(len(tree)))


@given(trees(), st.integers())
def test_sorting_agrees_with_recursion_and_ignores_the_given_order(tree, seed):
    assert nested(tree.sorted({"and", "f"})) == nested(tree, unordered={"and", "f"})
    order = random.Random(seed).sample(range(len(tree)), len(tree))
    parents = [order.index(tree.parents[at]) if at else NO_PARENT for at in order]
    shuffled = Tree([tree.labels[at] for at in order], parents)
    assert shuffled.sorted(tree.labels) == tree.sorted(tree.labels)


def test_depth_is_no_limit():
    assert deep(10_000).sorted({"n"}).depths()[-1] == 9_999


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([], []), "0 roots"),
        ((["a", "b"], [-1]), "2 labels but 1 parents"),
        ((["a", "b"], [-1, -1]), "2 roots"),
        ((["a", "b"], [-1, 2]), "parent of 'b'"),
        ((["a", "b", "c"], [-1, 2, 1]), "cycle"),
        ((["a", "b"], [1, 0]), "cycle"),
        ((["a", "b"], [-1, 0], [0, 0]), "positions"),
    ],
)
def test_what_is_no_tree_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Tree(*arguments)


def test_one_unordered_label_may_be_a_string():
    assert Tree.node("a", "y", "x").sorted("and") == Tree.node("a", "y", "x")
    assert Tree.node("and", "y", "x").sorted("and") == Tree.node("and", "x", "y")


def lifted(heads):
    """Lift the shortest crossing arc until there is none, as Nivre and Nilsson (2005) do."""

    def dominates(head, word):
        return word == head or (word != -1 and dominates(head, heads[word]))

    while crossing := [
        (abs(head - word), word)
        for word, head in enumerate(heads)
        if head != -1 and not all(dominates(head, other) for other in range(min(head, word), max(head, word)))
    ]:
        _, word = min(crossing)
        heads[word] = heads[heads[word]]
    return heads


def test_the_projective_form_keeps_the_sentence_and_lifts_no_more_than_it_must():
    rng = random.Random(0)
    for size in [*range(1, 9)] * 40:
        order = rng.sample(range(size), size)
        heads = [-1] * size
        for index, word in enumerate(order[1:], 1):
            heads[word] = rng.choice(order[:index])
        words = [str(word) for word in range(size)]
        projective = Tree(words, heads, range(size)).projective()
        found = [-1] * size
        for node in range(1, size):
            found[projective.positions[node]] = projective.positions[projective.parents[node]]
        assert projective.words() == words
        assert lifted(list(found)) == found
        assert sum(map(operator.eq, found, heads)) >= sum(map(operator.eq, lifted(list(heads)), heads))
        assert projective.projective() is projective


def test_a_tree_remembers_its_given_order_through_a_pickle_but_does_not_compare_it():
    tree = pickle.loads(pickle.dumps(Tree("afb", [1, -1, 1])))
    assert tree.given_order == (1, 0, 2)
    assert {tree} == {Tree.node("f", "a", "b")}


def test_values_stay_with_their_nodes():
    def is_aligned(tree):
        return [value.lower() for value in tree.values] == list(tree.labels)

    tree = Tree("cbfa", [2, 2, -1, 1], values="CBFA")
    crossing = Tree("abc", [2, -1, 1], range(3), values="ABC")
    made = [tree, tree.sorted("f"), Tree.node("g", tree, tree, value="G"), crossing.projective()]
    assert all(map(is_aligned, made)) and made[1] != tree and made[3] != crossing
    assert is_aligned(pickle.loads(pickle.dumps(tree)))
    assert tree == Tree("cbfa", [2, 2, -1, 1]) and Tree.node("f", "a").values is None
    assert Tree.node("f", "a", value=1).values == (1, None)
    with pytest.raises(InputError, match="2 labels but 1 values"):
        Tree("fa", [-1, 0], values=[1])
