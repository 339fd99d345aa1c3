from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drnn_jax.data.topology import CHILD, SIBLING
from drnn_jax.data.tree import Tree
from drnn_jax.data.vocabulary import UNKNOWN
from drnn_jax.errors import InputError
from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.nn.decoder.constraint import Constraint
from drnn_jax.nn.decoder.search.beam import beam_trees
from drnn_jax.nn.decoder.search.greedy import greedy_trees
from drnn_jax.nn.decoder.search.sampling import sample_trees
from tests.decoder.samples import random_model, random_pairs, random_params, small

KEY = jax.random.key(0)
SEARCHES = {
    "greedy": partial(greedy_trees, tile=3),
    "sample": partial(sample_trees, key=KEY, temperature=1.5, best_of=2, tile=4),
    "beam": lambda stepper, **limits: beam_trees(stepper, 3, n_best=2, **limits)[1],
}
each_search = pytest.mark.parametrize("name", SEARCHES)

# Compiling takes nearly all of these tests' time, so most share one model and one batch, and vary only the arrays.
PAIRS, LIMIT = random_pairs(4, 20), 24
WORDS = [sentence for sentence, _ in PAIRS]
CODEC, MODEL, PARAMS = random_model(small(), PAIRS, seed=2, scale=0.8)
SENTENCES, F, G = CODEC.pack_sentences(WORDS), CODEC.labels["f"], CODEC.labels["g"]
FORCED = jax.jit(lambda params, forest: MODEL.apply(params, SENTENCES, forest).tree)


def weights(growth=3.0, label_bias=None):
    """The shared model's parameters, with more bias towards having edges, and towards some labels."""
    params = jax.tree.map(np.copy, PARAMS)
    readout = params["params"]["decoder"]["readout"]
    readout["to_bits"]["bias"] += growth
    for label, bias in (label_bias or {}).items():
        readout["label_bias"][0, label] += bias
    return params


@cache
def jitted(name, tuning=CPU):
    model = MODEL.clone(tuning=tuning)
    return jax.jit(lambda params, sentences: SEARCHES[name](model.stepper(params, sentences), max_nodes=LIMIT))


def shared(name, params, sentences=SENTENCES):
    return jax.device_get(jitted(name)(params, sentences))


def run(search, model, params, sentences, **options):
    return jax.device_get(jax.jit(lambda p, s: search(model.stepper(p, s), **options))(params, sentences))


def stopping(params, bias=1.5):
    """Parameters under which most trees end of themselves."""
    readout = params["params"]["decoder"]["readout"]
    if "to_bits" in readout:
        readout["to_bits"]["bias"][...] = -0.3
    readout["label_bias"][..., 0] -= 30
    readout["label_bias"][..., 1] += bias
    return params


@pytest.mark.parametrize(
    ("config", "names"),
    [
        (small("paper", ensemble=2), "greedy beam"),
        (small("paper", topology="width-token", cell="gru", layers=2), "sample beam"),
        (small(topology="width-token", cell="gru"), "greedy sample"),
        (small(topology="tokens"), "sample beam"),
        (small(topology="left-right", cell="gru", anchors=True, bit_context=True), "sample beam"),
        (small(topology="sequence"), "sample beam"),
    ],
    ids=lambda value: getattr(value, "topology", value),
)
@pytest.mark.slow
def test_other_models_give_valid_trees_scored_as_teacher_forcing_scores_them(config, names):
    pairs = random_pairs(3, 12, sided=config.topology == "left-right")
    codec, model, params = random_model(config, pairs, seed=1 + (config.topology == "sequence"), scale=0.7)
    params, words = stopping(params, 5.0 if config.topology == "tokens" else 1.5), [sentence for sentence, _ in pairs]
    sentences, forced = codec.pack_sentences(words), jax.jit(lambda batch: model.apply(params, *batch).tree)
    capacity = dict.fromkeys(codec.capacity(pairs), 300) | {"examples": 12, "length": 16}
    sizes = []
    for name in names.split():
        found = run(SEARCHES[name], model, params, sentences, max_nodes=24)
        trees, whole = codec.unpack(found.forest, words), ~found.cut
        assert all(1 <= len(tree) <= 24 for tree in trees)
        np.testing.assert_allclose(found.score, forced((sentences, found.forest)), rtol=1e-4, atol=1e-4)
        if config.topology != "sequence":  # which has more than one way to write a tree
            repacked = forced(codec.pack(list(zip(words, trees, strict=True)), capacity=capacity))
            np.testing.assert_allclose(found.score[whole], repacked[whole], rtol=1e-4, atol=1e-4)
        sizes += [len(tree) for tree, is_whole in zip(trees, whole, strict=True) if is_whole]
    assert max(sizes) > 1


def test_every_search_gives_trees_scored_as_teacher_forcing_scores_them():
    capacity = dict.fromkeys(CODEC.capacity(PAIRS), 20 * LIMIT) | {"examples": 20, "length": 16}
    repacked, sizes = jax.jit(lambda params, batch: MODEL.apply(params, *batch).tree), []
    for name, growth in product(SEARCHES, (0, 1.5, 3)):
        params = weights(growth, {UNKNOWN: -30})
        found = shared(name, params)
        trees, whole = CODEC.unpack(found.forest, WORDS), ~found.cut
        np.testing.assert_allclose(found.score, FORCED(params, found.forest), rtol=1e-4, atol=1e-4)
        batch = CODEC.pack(list(zip(WORDS, trees, strict=True)), capacity=capacity)
        np.testing.assert_allclose(found.score[whole], np.asarray(repacked(params, batch))[whole], rtol=1e-4, atol=1e-4)
        sizes += [len(tree) for tree, is_whole in zip(trees, whole, strict=True) if is_whole]
    assert max(sizes) > 3


@pytest.mark.parametrize("name", ["greedy", "beam"])
def test_other_sentences_and_their_order_never_change_a_prediction(name):
    found = shared(name, weights())
    assert found.cut.any()
    fewer = WORDS[:6:-1]
    capacity = {"examples": 20, "words": len(SENTENCES.word), "length": SENTENCES.token.shape[1]}
    again = shared(name, weights(), CODEC.pack_sentences(fewer, capacity=capacity))
    assert CODEC.unpack(again.forest, fewer) == CODEC.unpack(found.forest, WORDS)[:6:-1]


def test_a_depth_limit_gives_the_top_of_the_whole_tree():
    @partial(jax.jit, static_argnums=1)
    def top(params, depth):
        return greedy_trees(MODEL.stepper(params, SENTENCES), max_nodes=60, max_depth=depth).forest

    compared = 0
    for seed in range(8):
        params = random_params(MODEL, *CODEC.pack(PAIRS), seed=seed, scale=0.8)
        for shallow, deep in zip(*(CODEC.unpack(top(params, depth), WORDS) for depth in (2, 3)), strict=True):
            if len(deep) < 60:
                upper = tuple(label for label, depth in zip(deep.labels, deep.depths(), strict=True) if depth < 2)
                assert shallow.labels == upper
                compared += len(deep) > len(shallow)
    assert compared


@partial(jax.jit, static_argnums=0)
def constrained(name, params, bonus, is_binary=False):
    """Search with `bonus[tree, site.bits, label]`.

    If `is_binary`, `f` has exactly two children and no other label has any. The state counts the `f`s above a node,
    which may be two.
    """

    def score(state, site, label, has_edge):
        arity_holds = (has_edge[CHILD] == (label == F)) & (has_edge[SIBLING] == state["first"])
        is_forbidden = is_binary & ~(arity_holds & ((label != F) | (state["above"] < 2)))
        return jnp.where(is_forbidden, -jnp.inf, bonus[site.tree, site.bits, label])

    constraint = Constraint(
        init=lambda tree: {"above": jnp.int32(0), "first": jnp.bool_(False)},
        score=score,
        advance=lambda state, label, edge: {"above": state["above"] + (edge == CHILD), "first": edge == CHILD},
    )
    return SEARCHES[name](MODEL.stepper(params, SENTENCES), max_nodes=LIMIT, constraint=constraint)


def bonus_for(label, bonus=0.0, others=-np.inf):
    table = np.full((20, 4, len(CODEC.labels) + SENTENCES.token.shape[1]), others, np.float32)
    table[..., label] = bonus
    return table


@each_search
def test_a_constraint_is_kept_and_one_that_forbids_everything_is_flagged(name):
    bonus = bonus_for(F)
    bonus[0] = -np.inf
    found = jax.device_get(constrained(name, weights(), bonus, False))
    assert found.blocked.tolist() == [True] + [False] * 19
    assert found.score[0] == found.ranking_score[0] == -np.inf
    assert np.isfinite(found.score[1:]).all()
    assert {label for tree in CODEC.unpack(found.forest, WORDS)[1:] for label in tree.labels} == {"f"}


@each_search
def test_a_constraint_holds_even_if_all_that_it_allows_underflows(name):
    found = jax.device_get(constrained(name, weights(label_bias={G: -200}), bonus_for(G), False))
    assert not found.blocked.any()
    assert {label for tree in CODEC.unpack(found.forest, WORDS) for label in tree.labels} == {"g"}
    assert found.score.max() < -150


@each_search
def test_a_constraint_with_state_sees_its_ancestors_and_decides_the_bits(name):
    found = jax.device_get(constrained(name, weights(), bonus_for(F, 9.0, others=0.0), True))
    trees = CODEC.unpack(found.forest, WORDS)
    assert not found.blocked.any() and not found.cut.any()
    assert max(map(len, trees)) == 7
    for tree in trees:
        assert [len(children) for children in tree.children()] == [2 * (label == "f") for label in tree.labels]
        assert tree.depths()[-1] <= 2


def test_a_constraint_reads_the_bits_of_each_hypothesis_although_a_beam_shares_nodes():
    bonus = bonus_for(F) + np.float32([0, 1, 2, 3])[:, None]
    found = jax.device_get(constrained("beam", weights(), bonus, False))
    gained = np.where(found.forest.tree >= 0, found.forest.sites().bits, 0).reshape(20, LIMIT).sum(1)
    np.testing.assert_allclose(found.ranking_score - found.score, gained, atol=1e-3)


@pytest.fixture(scope="module", params=["bits", "tokens"])
def tiny(request):
    """Every tree of up to four nodes over a written and a copied label, with its probability."""
    shapes = [(-1, *rest) for size in range(4) for rest in product(*(range(node + 1) for node in range(size)))]
    trees = {Tree(labels, shape) for shape in shapes for labels in product("fx", repeat=len(shape))}
    pairs = [(["x"], tree) for tree in sorted(trees, key=repr)]
    codec, model, params = random_model(small(topology=request.param), [(["x"], Tree.node("f", "x"))], seed=3)
    params = stopping(params, 2.0)
    scores = jax.jit(model.apply)(params, *codec.pack(pairs)).tree
    return codec, model, params, dict(zip((tree for _, tree in pairs), np.exp(scores), strict=True))


def test_sample_frequencies_match_the_probabilities(tiny):
    codec, model, params, probability = tiny
    words = [["x"]] * 3000
    found = run(sample_trees, model, params, codec.pack_sentences(words), key=KEY, max_nodes=9)
    counts = Counter(tree for tree, cut in zip(codec.unpack(found.forest, words), found.cut, strict=True) if not cut)
    assert sum(probability.values()) > 0.3
    for tree, p in probability.items():
        assert abs(counts[tree] - 3000 * p) < 4 * np.sqrt(3000 * p) + 2


def test_a_wide_beam_finds_the_best_trees_that_brute_force_does(tiny):
    codec, model, params, probability = tiny
    reward = 0.1 if model.config.topology == "bits" else 0.0

    @jax.jit
    def search(params, sentences, traced_reward):
        return beam_trees(model.stepper(params, sentences), 64, n_best=4, max_nodes=12, length_reward=traced_reward)

    found = search(params, codec.pack_sentences(["x"]), reward)
    rank = {tree: np.log(p) + reward * (len(tree) - 1) for tree, p in probability.items()}
    best = sorted(rank, key=rank.get, reverse=True)[:4]
    assert [codec.unpack(one.forest, ["x"])[0] for one in found] == best
    np.testing.assert_allclose([one.ranking_score[0] for one in found], [rank[tree] for tree in best], rtol=1e-4)
    np.testing.assert_allclose([np.exp(one.score[0]) for one in found], [probability[tree] for tree in best], rtol=1e-4)


def test_hypotheses_that_differ_only_in_a_nodes_bits_share_no_successor_if_the_cells_read_bits():
    pairs = random_pairs(3, 12)
    codec, model, params = random_model(small("paper", bit_context=True, label_first=True), pairs, scale=0.7)
    readout = params["params"]["decoder"]["readout"]
    readout["label_bias"][..., codec.labels.number("f")] += 30  # so that the beam is spent on the bits
    sentences = codec.pack_sentences([sentence for sentence, _ in pairs])
    (found,) = run(beam_trees, model, params, sentences, width=8, max_nodes=10, length_reward=1.5)
    assert found.forest.rank.max() > 1 and found.forest.depth.max() > 1
    np.testing.assert_allclose(found.score, jax.jit(model.apply)(params, sentences, found.forest).tree, rtol=1e-4)


def test_a_steppers_outcomes_have_a_finite_gradient():
    codec, model, params = random_model(small(), pairs := random_pairs(0, 3))
    sentences, forest = codec.pack(pairs)
    roots = jax.tree.map(lambda column: column[forest.depth == 0], forest.sites())

    def best(params):
        stepper = model.stepper(params, sentences)
        return stepper.outcomes(stepper.root, roots).max((1, 2)).sum()

    gradient = jax.jit(jax.grad(best))(params)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert gradient["params"]["decoder"]["readout"]["to_labels"].any()


@each_search
def test_a_loss_may_use_a_searchs_trees_but_the_gradient_of_its_score_is_an_error(name):
    def rescored(params):
        found = jitted(name)(params, SENTENCES)
        return (FORCED(params, found.forest) * jax.lax.stop_gradient(found.score)).sum()

    assert jax.eval_shape(jax.grad(rescored), PARAMS)["params"].keys() == PARAMS["params"].keys()
    with pytest.raises(InputError, match=r"model\.apply"):
        jax.eval_shape(jax.grad(lambda params: jitted(name)(params, SENTENCES).score.sum()), PARAMS)


def test_sampling_never_draws_the_unknown_label_however_likely_it_is():
    found = shared("sample", weights(label_bias={UNKNOWN: 50}))
    assert (found.forest.label[found.forest.tree >= 0] != UNKNOWN).all()


def without_fast_paths(stepper):
    return replace(stepper, advance=partial(stepper.advance), outcomes=partial(stepper.outcomes))


def assert_same_trees(found, expected):
    for name in ("label", "parent", "tree", "has_edge"):
        np.testing.assert_array_equal(getattr(found.forest, name), getattr(expected.forest, name))
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-4, atol=1e-4)


def test_a_beams_fast_paths_find_what_the_plain_equations_do():
    found = shared("beam", weights(6))
    plain = run(
        lambda stepper: SEARCHES["beam"](without_fast_paths(stepper), max_nodes=LIMIT), MODEL, weights(6), SENTENCES
    )
    assert_same_trees(found, plain)
    assert found.forest.rank.max() > 1 and found.forest.depth.max() > 1


@pytest.mark.parametrize(
    ("config", "labels"),
    [(small(topology="left-right", cell="gru", anchors=True, bit_context=True), 5), (small(), 400)],
)
@pytest.mark.slow
def test_greedy_searchs_fast_paths_find_what_the_plain_equations_do(config, labels):
    sided = config.topology == "left-right"
    pairs = random_pairs(5, labels * 4, sided=sided, inner=[f"f{n}" for n in range(labels)])
    codec, model, params = random_model(config, pairs, seed=4, scale=0.8)
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 6
    sentences = codec.pack_sentences([words for words, _ in pairs[:20]])
    model = model.clone(tuning=ACCELERATOR)
    plain = run(lambda stepper: greedy_trees(without_fast_paths(stepper), max_nodes=16), model, params, sentences)
    assert plain.forest.rank.max() > 1 and plain.forest.depth.max() > 1
    assert_same_trees(run(greedy_trees, model, params, sentences, max_nodes=16), plain)


@each_search
def test_both_tunings_find_the_same_trees(name):
    found = jitted(name, ACCELERATOR)(weights(), CODEC.pack_sentences(WORDS, tile=None))
    assert_same_trees(found, shared(name, weights()))


def test_a_stepper_whose_outcomes_were_replaced_is_obeyed():
    def only_g(stepper):
        def outcomes(state, site):
            scores = stepper.outcomes(state, site)
            return jnp.where(jnp.arange(scores.shape[2]) == G, scores, -1e9)

        return greedy_trees(replace(stepper, outcomes=outcomes), max_nodes=5)

    trees = CODEC.unpack(run(only_g, MODEL, weights(), CODEC.pack_sentences(WORDS[:1])).forest, WORDS[:1])
    assert {label for tree in trees for label in tree.labels} == {"g"}


def test_a_tree_that_keeps_half_its_nodes_waiting_is_scored_as_teacher_forcing_scores_it():
    """The wavefront keeps states in a ring, which is fullest when every node has both a child and a sibling."""
    found = shared("greedy", weights(33))
    assert found.cut.all()
    np.testing.assert_allclose(found.score, FORCED(weights(33), found.forest), rtol=1e-4)


@pytest.mark.parametrize("tuning", [CPU, ACCELERATOR], ids=lambda tuning: tuning.name)
@pytest.mark.slow
def test_the_model_and_its_searches_trace_with_64_bit_types(tuning):
    model, batch = MODEL.clone(tuning=tuning), CODEC.pack(PAIRS)

    def searches(params, constrained):
        stepper = model.stepper(params, SENTENCES)
        options = {name: {"rescore": lambda *_: 0.0} if name in constrained else {} for name in SEARCHES}
        return [search(stepper, max_nodes=5, **options[name]).score for name, search in SEARCHES.items()]

    with jax.enable_x64(True):
        assert jax.eval_shape(jax.grad(lambda params: model.loss(params, batch, KEY)[0]), PARAMS)
        # Each search meets each dtype, and runs both with and without a constraint.
        for dtype, names in zip((np.float32, np.float64), (["greedy", "beam"], ["sample"]), strict=True):
            scores = jax.eval_shape(partial(searches, constrained=names), jax.tree.map(dtype, PARAMS))
            assert [score.shape for score in scores] == [(20,)] * 3


def test_a_beam_finds_the_same_trees_with_64_bit_types():
    expected = shared("beam", weights())
    with jax.enable_x64(True):
        assert_same_trees(shared("beam", weights(), CODEC.pack_sentences(WORDS)), expected)


def test_a_temperature_near_zero_is_greedy_and_the_best_of_two_draws_beats_the_first():
    params = weights(0, {UNKNOWN: -30})

    @jax.jit
    def draw(temperature):
        return sample_trees(MODEL.stepper(params, SENTENCES), KEY, max_nodes=LIMIT, temperature=temperature)

    assert_same_trees(draw(1e-6), shared("greedy", params))
    first, best = jax.device_get(draw(1.5)), shared("sample", params)
    assert (best.score >= first.score - 1e-5)[~first.cut].all() and (best.score > first.score + 0.1).any()


def test_drawing_no_tree_is_refused():
    with pytest.raises(InputError, match="`best_of` is 0"):
        run(sample_trees, MODEL, PARAMS, SENTENCES, key=KEY, max_nodes=5, best_of=0)


def test_a_model_that_reads_bits_refuses_a_site_without_them():
    codec, model, params = random_model(small("paper", bit_context=True), PAIRS[:1])
    sentences, forest = codec.pack(PAIRS[:1])

    def first_child(stepper):
        return stepper.advance(
            0, stepper.root, jax.tree.map(lambda field: field[:1], forest.sites()).replace(bits=None)
        )

    with pytest.raises(InputError, match="Give each Site its bits"):
        run(first_child, model, params, sentences)
