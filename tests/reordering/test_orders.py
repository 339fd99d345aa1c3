"""Reference orders, the automaton, scores and pictures: all that needs no JAX."""

import math
from itertools import combinations, permutations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax.data.links import carry_links, reference_order
from drnn_jax.data.order_automaton import Action, execution_of, format_execution, order_of
from drnn_jax.data.order_drawing import draw_reordering, draw_reorderings_svg
from drnn_jax.data.order_metrics import fuzzy_reordering_score, kendall_tau
from drnn_jax.data.parse import Parse
from drnn_jax.data.synthetic_parses import synthetic_parses
from drnn_jax.errors import InputError
from tests.reordering.conftest import random_parse, shuffled

orders = st.integers(0, 9).flatmap(lambda length: st.permutations(range(length)))


@pytest.mark.parametrize(
    ("length", "links", "order"),
    [
        (3, [], [0, 1, 2]),
        (1, [(0, 4)], [0]),
        (3, [(0, 5), (0, 0), (1, 3), (2, 1)], [0, 2, 1]),  # the leftmost link counts
        (3, [(0, 1), (1, 0), (2, 0)], [1, 2, 0]),  # ties keep the source order
        (4, [(1, 1), (3, 0)], [0, 3, 1, 2]),  # unaligned words stay first, or follow the word before them
    ],
)
def test_the_reference_order_follows_the_leftmost_links(length, links, order):
    assert reference_order(length, links) == order


@given(orders)
def test_links_carried_to_the_reference_order_do_not_cross(targets):
    links = list(enumerate(targets))
    assert carry_links(links, reference_order(len(links), links)) == [(word, word) for word in range(len(links))]


def test_the_slides_example_gives_the_slides_actions():
    forms = ["die", "Währungsreserven", "anfangs", "lediglich", "zur", "Verteidigung", "dienen", "sollten"]
    parse = Parse(forms, "_" * 8, "_" * 8, [1, 6, 7, 4, 6, 4, 7, -1])
    assert format_execution(parse, execution_of(parse, [0, 1, 2, 3, 6, 7, 4, 5])).split("\n") == [
        "DOWN dienen  DOWN Währungsreserven  DOWN die  EMIT die",
        "UP  EMIT Währungsreserven",
        "UP  UP  DOWN anfangs  EMIT anfangs",
        "UP  DOWN dienen  DOWN zur  DOWN lediglich  EMIT lediglich",
        "UP  UP  EMIT dienen",
        "UP  EMIT sollten",
        "DOWN dienen  DOWN zur  EMIT zur",
        "DOWN Verteidigung  EMIT Verteidigung",
    ]


def all_executions(heads, here, left, last=None):
    """Every run of the automaton, from its local rules: no DOWN then UP, and no return along the edge just climbed."""
    if not left:
        yield ()
        return
    moves = [(Action("EMIT", here), here)] if here in left else []
    if here != -1 and not (last and last.kind == "DOWN"):
        moves.append((Action("UP", here), heads[here]))
    moves += [(Action("DOWN", w), w) for w, head in enumerate(heads) if head == here and last != Action("UP", w)]
    for action, there in moves:
        rest = left - {here} if action.kind == "EMIT" else left
        yield from ((action, *tail) for tail in all_executions(heads, there, rest, action))


@pytest.mark.parametrize(("length", "roots"), [(1, 1), (4, 1), (5, 1), (5, 2), (4, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_executions_and_permutations_correspond_one_to_one(length, roots, seed):
    parse = random_parse(length, seed, roots)
    executions = list(all_executions(parse.heads, parse.heads.index(-1) if roots == 1 else -1, set(range(length))))
    assert len(executions) == math.factorial(length)
    assert set(executions) == {tuple(execution_of(parse, order)) for order in permutations(range(length))}
    assert {tuple(order_of(parse, execution)) for execution in executions} == set(permutations(range(length)))


def test_an_execution_that_strays_or_omits_a_word_is_refused():
    parse = Parse("ab", "AB", "pq", [-1, 0])
    direct = execution_of(parse, [0, 1])
    with pytest.raises(InputError, match="detour"):
        order_of(parse, [Action("DOWN", 1), Action("UP", 1), *direct])
    with pytest.raises(InputError, match="each of 2 words once"):
        order_of(parse, direct[:1])


@given(orders, st.integers(0, 99))
def test_tau_and_frs_count_pairs_and_bigrams(order, seed):
    reference = shuffled(len(order), seed)
    pairs = set(combinations(order, 2))
    assert kendall_tau(order, reference) == pytest.approx(
        len(pairs & set(combinations(reference, 2))) / len(pairs) if pairs else 1
    )
    ours, theirs = (set(zip(["<", *words], [*words, ">"], strict=True)) for words in (order, reference))
    assert fuzzy_reordering_score(order, reference) == pytest.approx(len(ours & theirs) / (len(order) + 1))


@given(orders)
def test_both_pictures_show_both_orders(order):
    forms = [f"<{word}&\x1b" for word in range(len(order))]
    parse = Parse(forms, forms, "r" * len(order), random_parse(len(order), 0).heads)
    shown = [form.replace("\x1b", r"\x1b") for form in forms]
    rows = [line.split() for line in draw_reordering(parse, order).splitlines()]
    assert [(row[4], row[-1]) for row in rows] == [(shown[old], shown[new]) for old, new in enumerate(order)]
    texts = ElementTree.fromstring(draw_reorderings_svg([(parse, order)])).findall(".//{*}text")
    placed = sorted((float(text.get("y")), float(text.get("x")), text.text) for text in texts if text.text != "r")
    assert [text for *_, text in placed] == shown + [shown[word] for word in order]


def test_the_toy_language_is_seeded_and_its_targets_put_verbs_after_auxiliaries():
    pairs = synthetic_parses(50, seed=1)
    assert pairs == synthetic_parses(50, seed=1) != synthetic_parses(50, seed=2)
    for parse, order in pairs:
        assert " ".join(parse.reordered(order).tags).count("AUX VERB") == parse.tags.count("VERB")
        assert "AUX VERB" not in " ".join(parse.tags)
