"""Random trees, with the labels that notations find hardest."""

from hypothesis import strategies as st

from drnn_jax.data.tree import NO_PARENT, Tree

AWKWARD = [
    *["", " ", "\t", "\n", "\r", "\x00", "\x1b[31m", "\u2028", "\ufeff", "\xa0", "a b", "<b>&amp;", "語", "😀"],
    *["(", ")", "[", "]", "[]", "{", '{"', '"', "'", ",", ";", ".", "#", "=", "_", "007", ') (P "', ") (P "],
    *["\\", "\\&", "\\u0041", "\\+", "and", "or", "IN:A", "<roots>"],
]
plain_labels = st.sampled_from(["a", "b", "f", "and", "$0", "loc:t", "007"])
awkward_labels = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=2).map("".join) | st.text(max_size=4)


@st.composite
def trees(draw, labels=plain_labels, positions=False, max_size=12):
    size = draw(st.integers(1, max_size))
    parents = [NO_PARENT, *(draw(st.integers(0, node - 1)) for node in range(1, size))]
    places = draw(st.permutations(range(size))) if positions else None
    return Tree([draw(labels) for _ in range(size)], parents, places)


def deep(size):
    return Tree(["n"] * size, range(NO_PARENT, size - 1))


def wide(size):
    return Tree.node("f", *["n"] * size)
