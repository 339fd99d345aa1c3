import json
from collections import Counter

import jax
import numpy as np
import pytest

from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.formats.tree_files import parse_tree
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.schema import automaton as automata
from drnn_jax.schema.automaton import OTHER, Automaton, Copy
from tests.decoder.samples import random_pairs
from tests.grammar.oracle import all_trees, language, random_automaton

SYMBOLS = {"f": "f", "a": "a", "x": Copy()}
TREES = all_trees(SYMBOLS, 4)


def accepted(automaton):
    return {tree for tree in TREES if automaton.accepts(tree, copied={"x"})}


def test_acceptance_the_product_and_saving_agree_with_brute_force():
    shared = 0
    for seed in range(40):
        one, two = random_automaton(seed), random_automaton(seed + 1)
        assert accepted(one) == language(one, SYMBOLS, 4)
        assert accepted(one & two) == language(one, SYMBOLS, 4) & language(two, SYMBOLS, 4)
        assert Automaton.from_json(json.loads(json.dumps(one.to_json()))) == one
        shared += len(accepted(one & two)) > 1
    assert shared > 3


@pytest.mark.parametrize(
    ("arity", "counts"),
    [(2, [1, 0, 1, 0, 2, 0, 5]), ((1, 2), [1, 1, 2, 4, 9, 21, 51]), ([], [1, 0, 0, 0, 0, 0, 0])],
    ids=["Catalan", "Motzkin", "none"],
)
def test_arities_give_the_known_numbers_of_trees(arity, counts):
    sizes = Counter(map(len, language(Automaton.from_arities({"f": arity}), {"f": "f", "x": Copy()}, 7)))
    assert [sizes[size] for size in range(1, 8)] == counts


def test_any_arity_allows_every_tree():
    assert accepted(Automaton.from_arities({}, others=None)) == TREES


@pytest.mark.parametrize(
    ("template", "holds"),
    [
        ("(f a _)", lambda tree, top, sizes: top[:2] == ("f", "a") and sizes[:2] == [2, 0]),
        ("(f _ ...)", lambda tree, top, sizes: top[0] == "f" and sizes[0] >= 1),
        ("(_ (f ...))", lambda tree, top, sizes: sizes[0] == 1 and top[1] == "f"),
        ("_", lambda *_: True),
    ],
)
def test_a_template_accepts_the_trees_that_fill_its_holes(template, holds):
    expected = {tree for tree in TREES if holds(tree, tree.labels, [len(own) for own in tree.children()])}
    assert accepted(Automaton.from_template(parse_tree(template))) == expected


def test_patterns_accept_their_own_trees_and_new_ones_of_the_same_parts():
    trees = [tree for _, tree in random_pairs(0, 50)]
    assert all(map(Automaton.from_trees(trees).accepts, trees))
    seen = Automaton.from_trees(map(parse_tree, ["(and (to Oslo) (at 9 pm))", "(and (at 9) (to Rome) (at 8))"]))
    for text in ("(and (to Lima) (at Lima pm))", "(and (to Rome) (at 9) (to Oslo) (at 8))", "(and (at 8 pm) (to 9))"):
        assert seen.accepts(parse_tree(text), copied={"Lima"}) == ("Lima" in text)
    for text in ("(to Oslo)", "(and (at 9))", "(and (at 9) (at 9))", "(and (to (at 9)) (at 9))", "(and to (at 9))"):
        assert not seen.accepts(parse_tree(text))


def test_the_smallest_tree_is_the_one_that_brute_force_finds():
    outcomes = Counter()
    binary = Automaton(0, [{"f": (1, 3)}, {"a": (3, 2)}, {"a": (3, 3)}, {}], [False, False, False, True])
    for automaton in [binary, *(random_automaton(seed, ("f", "a", "absent"), states=3) for seed in range(150))]:
        # With three states, no smallest tree has more than seven nodes.
        sizes = (size for size in range(1, 8) if language(automaton, {"f": "f", "a": "a"}, size))
        if smallest := next(sizes, None):
            assert Grammar.compile(automaton, Vocabulary("fa")).smallest_tree == smallest
        else:
            with pytest.raises(InputError, match="no finite tree"):
                Grammar.compile(automaton, Vocabulary("fa"))
        outcomes[smallest] += 1
    assert {None, 1, 2, 3} <= outcomes.keys()


def chain(labels):
    """One node for each label, each the only child of the last."""
    rules = [{label: (state + 1, len(labels))} for state, label in enumerate(labels)]
    return Automaton(0, [*rules, {}], [False] * len(labels) + [True])


def test_many_states_and_many_labels_compile_if_the_labels_fall_into_few_classes():
    labels = Vocabulary(map(str, range(20_000)))
    assert Grammar.compile(chain(["7"] * 20_000), labels).smallest_tree == 20_000
    enum = Grammar.compile(Automaton(0, [dict.fromkeys(labels.entries, (1, 1)), {}], [False, True]), labels)
    assert len(set(enum.label_class[1:])) == 1
    assert jax.tree.map(np.shape, enum) == jax.tree.map(np.shape, Grammar.compile(chain("123456"), labels))


def test_many_states_that_each_name_a_label_of_their_own_compile_to_small_tables():
    labels = Vocabulary(map(str, range(20_000)))
    grammar = Grammar.compile(chain(labels.entries), labels)
    assert grammar.smallest_tree == 20_000 and grammar.allowed.size < 100_000
    anything_else = [{label: (0, 0), Automaton.OTHER: (0, state + 1)} for state, label in enumerate(labels.entries)]
    with pytest.raises(InputError, match="too large"):
        Grammar.compile(Automaton(0, [*anything_else, {}], [True] * 20_001), labels)


def test_packed_tables_give_what_plain_ones_do(monkeypatch):
    labels = Vocabulary("fgab")
    automaton = Automaton.from_template(parse_tree("(f (g a _) b ...)"))
    plain = Grammar.compile(automaton, labels)
    monkeypatch.setattr("drnn_jax.schema.tables._MOST_PLAIN_ENTRIES", 0)
    packed = Grammar.compile(automaton, labels)
    state = np.arange(12)
    tree = np.zeros(12, int)

    def entries(grammar):
        return [grammar.flags(state, tree, 8), *grammar.successors(state[:, None], tree[:, None], np.arange(8))]

    assert packed.allowed.ndim == 1
    np.testing.assert_array_equal(jax.jit(entries)(packed), jax.jit(entries)(plain))


DOUBLING = Automaton(0, [{"f": (1, 41)}, *({"f": (n + 1, n + 1)} for n in range(1, 41)), {}], [False] * 41 + [True])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Automaton(0, [{"f": (0, 1)}], [True]), "no state 1"),
        (lambda: Automaton(0, [{}], []), "may_end"),
        (lambda: Automaton(0, [{3: (0, 0)}], [True]), "no symbol"),
        (lambda: Automaton.from_json({"start": 0}), "no saved automaton"),
        (lambda: Automaton.from_arities({"f": "two"}), "no arity"),
        (lambda: Automaton.from_arities({"f": -1}), "no arity"),
        (lambda: Automaton.from_arities({"f": 5000}), "too large"),
        (lambda: Automaton.from_template(parse_tree("(f ... a)")), "last child"),
        (lambda: Grammar.compile(Automaton.from_template(parse_tree("(f Ada)")), Vocabulary("f")), "'Ada'.*hole"),
        (lambda: Grammar.compile(Automaton.from_trees([]), Vocabulary("f")), "no finite tree"),
        (lambda: Grammar.compile(Automaton(0, [{OTHER: (0, 1)}, {}], [False, True]), Vocabulary("f")), "no finite"),
        (lambda: Grammar.compile(DOUBLING, Vocabulary("f")), "smallest tree has over"),
    ],
)
def test_a_bad_grammar_is_refused(make, message, monkeypatch):
    monkeypatch.setattr(automata, "MOST_RULES", 1000)
    with pytest.raises(InputError, match=message):
        make()
