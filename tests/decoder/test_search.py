from collections import Counter
from dataclasses import replace
from functools import partial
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
from drnn_jax.nn.decoder.search import scoring
from drnn_jax.nn.decoder.search.beam import beam_trees
from drnn_jax.nn.decoder.search.greedy import greedy_trees
from drnn_jax.nn.decoder.search.sampling import sample_trees
from drnn_jax.nn.decoder.stepper import WithFastPath
from tests.decoder.samples import random_model, random_pairs, small

KEY = jax.random.key(0)
SEARCHES = {
    "greedy": partial(greedy_trees, tile=3),
    "sample": partial(sample_trees, key=KEY, temperature=1.5, best_of=2, tile=4),
    "beam": lambda stepper, **limits: beam_trees(stepper, 3, n_best=2, **limits)[1],
}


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
    "config",
    [
        small(),
        small("paper", cell="gru", layers=2),
        small(topology="width-token", cell="gru"),
        small("paper", topology="width-token"),
        small(topology="tokens"),
        small(topology="left-right", cell="gru", anchors=True, bit_context=True),
        small(topology="sequence"),
        small(ensemble=2),
    ],
    ids=lambda config: f"{config.topology}-{config.cell}-{config.attention}-{config.ensemble}",
)
def test_every_search_gives_valid_trees_scored_as_teacher_forcing_scores_them(config):
    pairs = random_pairs(3, 12, sided=config.topology == "left-right")
    codec, model, params = random_model(config, pairs, seed=1 + (config.topology == "sequence"), scale=0.7)
    params, words = stopping(params, 5.0 if config.topology == "tokens" else 1.5), [sentence for sentence, _ in pairs]
    sentences, forced = codec.pack_sentences(words), jax.jit(lambda batch: model.apply(params, *batch).tree)
    capacity = dict.fromkeys(codec.capacity(pairs), 600) | {"examples": 12, "length": 16}
    sizes = []
    for search in SEARCHES.values():
        found = run(search, model, params, sentences, max_nodes=24)
        trees, whole = codec.unpack(found.forest, words), ~found.cut
        assert all(1 <= len(tree) <= 24 for tree in trees)
        np.testing.assert_allclose(found.score, forced((sentences, found.forest)), rtol=1e-4, atol=1e-4)
        if config.topology != "sequence":  # which has more than one way to write a tree
            repacked = forced(codec.pack(list(zip(words, trees, strict=True)), capacity=capacity))
            np.testing.assert_allclose(found.score[whole], repacked[whole], rtol=1e-4, atol=1e-4)
        sizes += [len(tree) for tree, is_whole in zip(trees, whole, strict=True) if is_whole]
    assert max(sizes) > 1


@pytest.fixture(scope="module")
def default():
    pairs = random_pairs(4, 10)
    codec, model, params = random_model(small(), pairs, seed=2, scale=0.8)
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 3.0
    return [sentence for sentence, _ in pairs], codec, model, params


@pytest.mark.parametrize("name", ["greedy", "beam"])
def test_other_sentences_and_their_order_never_change_a_prediction(default, name):
    words, codec, model, params = default

    def predict(words):
        found = run(SEARCHES[name], model, params, codec.pack_sentences(words), max_nodes=7)
        return codec.unpack(found.forest, words), found.cut

    trees, cut = predict(words)
    assert cut.any()
    assert predict(words[:2:-1])[0] == trees[:2:-1]


def test_a_depth_limit_gives_the_top_of_the_whole_tree(default):
    words, codec, model, params = default
    sentences = codec.pack_sentences(words)

    def top(max_depth):
        found = run(greedy_trees, model, params, sentences, max_nodes=200, max_depth=max_depth)
        return codec.unpack(found.forest, words)

    compared = 0
    for shallow, deep in zip(top(2), top(3), strict=True):
        if len(deep) < 200:
            assert shallow.labels == tuple(label for label, d in zip(deep.labels, deep.depths(), strict=True) if d < 2)
            compared += len(deep) > len(shallow)
    assert compared


@pytest.mark.parametrize("name", SEARCHES)
def test_a_constraint_is_kept_and_one_that_forbids_everything_is_flagged(default, name):
    words, codec, model, params = default
    f = codec.labels.number("f")

    def only_f(site, label):
        return jnp.where((label == f) & (site.tree > 0), 0, -jnp.inf)

    found = run(SEARCHES[name], model, params, codec.pack_sentences(words), max_nodes=6, rescore=only_f)
    assert found.blocked.tolist() == [True] + [False] * 9
    assert found.score[0] == found.ranking_score[0] == -np.inf
    assert np.isfinite(found.score[1:]).all()
    assert {label for tree in codec.unpack(found.forest, words)[1:] for label in tree.labels} == {"f"}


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
    options = {"width": 64, "n_best": 4, "max_nodes": 12, "length_reward": reward}
    found = run(beam_trees, model, params, codec.pack_sentences(["x"]), **options)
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


@pytest.mark.parametrize("name", SEARCHES)
def test_a_loss_may_use_a_searchs_trees_but_the_gradient_of_its_score_is_an_error(default, name):
    words, codec, model, params = default
    sentences = codec.pack_sentences(words)

    @jax.jit
    def search(params):
        return SEARCHES[name](model.stepper(params, sentences), max_nodes=4)

    def rescored(params):
        found = search(params)
        return (model.apply(params, sentences, found.forest).tree * jax.lax.stop_gradient(found.score)).sum()

    assert jax.eval_shape(jax.grad(rescored), params)["params"].keys() == params["params"].keys()
    with pytest.raises(InputError, match=r"model\.apply"):
        jax.eval_shape(jax.grad(lambda params: search(params).score.sum()), params)


def test_sampling_never_draws_the_unknown_label_however_likely_it_is(default):
    words, codec, model, params = default
    params = jax.tree.map(np.copy, params)
    params["params"]["decoder"]["readout"]["label_bias"][0, UNKNOWN] += 50
    found = run(SEARCHES["sample"], model, params, codec.pack_sentences(words), max_nodes=6)
    assert (found.forest.label[found.forest.tree >= 0] != UNKNOWN).all()


def without_fast_paths(stepper):
    assert isinstance(stepper.advance, WithFastPath)
    outcomes = getattr(stepper.outcomes, "plain", stepper.outcomes)
    return replace(stepper, advance=stepper.advance.plain, outcomes=outcomes)


def assert_same_trees(found, expected):
    for name in ("label", "parent", "tree", "has_edge"):
        np.testing.assert_array_equal(getattr(found.forest, name), getattr(expected.forest, name))
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "name", "labels", "tuning"),
    [
        (small(), "beam", 5, CPU),
        (small("paper"), "greedy", 5, CPU),
        (small(topology="left-right", cell="gru", anchors=True, bit_context=True), "greedy", 5, CPU),
        (small(topology="left-right", cell="gru", anchors=True, bit_context=True), "greedy", 5, ACCELERATOR),
        (small(), "greedy", 400, CPU),
    ],
)
def test_the_fast_paths_find_what_the_plain_equations_do(config, name, labels, tuning, monkeypatch):
    monkeypatch.setattr(scoring, "_MANY_LABELS", 100)
    sided = config.topology == "left-right"
    pairs = random_pairs(5, labels * 4, sided=sided, inner=[f"f{n}" for n in range(labels)])
    codec, model, params = random_model(config, pairs, seed=4, scale=0.8)
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 6
    sentences, search = codec.pack_sentences([words for words, _ in pairs[:20]]), {"greedy": greedy_trees}.get(name)
    search, model = search or SEARCHES[name], model.clone(tuning=tuning)
    found = run(search, model, params, sentences, max_nodes=16)
    plain = run(lambda stepper: search(without_fast_paths(stepper), max_nodes=16), model, params, sentences)
    assert_same_trees(found, plain)
    assert found.forest.rank.max() > 1 and found.forest.depth.max() > 1


@pytest.mark.parametrize("labels", [50, 2000])
def test_greedy_search_looks_past_its_shortlist_when_a_rarer_label_has_surer_bits(labels):
    probabilities = np.tile(np.linspace(1.1, 0.9, labels, dtype=np.float32) / labels, (20, 1))
    sure = np.arange(20) * 2
    logits = jnp.where(np.arange(labels) == sure[:, None], 20.0, 0.0)

    def bit_logits(logits, labels):
        return [logits if labels is None else jnp.take_along_axis(logits, labels, axis=1)]

    found = jax.jit(lambda own: scoring.best_label(scoring.Factors(own, logits, bit_logits), CPU))(probabilities)
    assert found.tolist() == sure.tolist()


@pytest.mark.parametrize("name", SEARCHES)
def test_both_tunings_find_the_same_trees(default, name):
    words, codec, model, params = default
    found = [
        run(SEARCHES[name], model.clone(tuning=tuning), params, codec.pack_sentences(words * 2, tile=tile), max_nodes=9)
        for tuning, tile in ((CPU, 32), (ACCELERATOR, None))
    ]
    assert_same_trees(*found)


def test_a_stepper_whose_outcomes_were_replaced_is_obeyed(default):
    words, codec, model, params = default
    g = codec.labels["g"]

    def only_g(stepper):
        def outcomes(state, site):
            scores = stepper.outcomes(state, site)
            return jnp.where(jnp.arange(scores.shape[2]) == g, scores, -1e9)

        return greedy_trees(replace(stepper, outcomes=outcomes), max_nodes=5)

    trees = codec.unpack(run(only_g, model, params, codec.pack_sentences(words)).forest, words)
    assert {label for tree in trees for label in tree.labels} == {"g"}


@pytest.mark.parametrize("name", ["greedy", "beam"])
def test_a_constraint_holds_even_if_all_that_it_allows_underflows(default, name):
    words, codec, model, params = default
    g, params = codec.labels["g"], jax.tree.map(np.copy, params)
    params["params"]["decoder"]["readout"]["label_bias"][0, g] = -200

    def only_g(site, label):
        return jnp.where(label == g, 0, -jnp.inf)

    found = run(SEARCHES[name], model, params, codec.pack_sentences(words), max_nodes=3, rescore=only_g)
    assert not found.blocked.any()
    assert {label for tree in codec.unpack(found.forest, words) for label in tree.labels} == {"g"}
    assert found.score.max() < -150


@pytest.mark.parametrize("name", SEARCHES)
def test_a_constraint_with_state_sees_its_ancestors_and_decides_the_bits(default, name):
    """`f` has exactly two children and no other label has any. The state counts the `f`s above, which may be two."""
    words, codec, model, params = default
    f = codec.labels["f"]

    def score(state, site, label, has_edge):
        arity_holds = (has_edge[CHILD] == (label == f)) & (has_edge[SIBLING] == state["first"])
        return jnp.where(arity_holds & ((label != f) | (state["above"] < 2)), 9.0 * (label == f), -jnp.inf)

    binary = Constraint(
        init=lambda tree: {"above": jnp.int32(0), "first": jnp.bool_(False)},
        score=score,
        advance=lambda state, label, edge: {"above": state["above"] + (edge == CHILD), "first": edge == CHILD},
    )
    found = run(SEARCHES[name], model, params, codec.pack_sentences(words), max_nodes=12, constraint=binary)
    trees = codec.unpack(found.forest, words)
    assert not found.blocked.any() and not found.cut.any()
    assert max(map(len, trees)) == 7
    for tree in trees:
        assert [len(children) for children in tree.children()] == [2 * (label == "f") for label in tree.labels]
        assert tree.depths()[-1] <= 2


def test_a_tree_that_keeps_half_its_nodes_waiting_is_scored_as_teacher_forcing_scores_it(default):
    """The wavefront keeps states in a ring, which is fullest when every node has both a child and a sibling."""
    words, codec, model, params = default
    params, sentences = jax.tree.map(np.copy, params), codec.pack_sentences(words)
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 30
    found = run(greedy_trees, model, params, sentences, max_nodes=40, tile=4)
    assert found.cut.all()
    np.testing.assert_allclose(found.score, jax.jit(model.apply)(params, sentences, found.forest).tree, rtol=1e-4)


@pytest.mark.parametrize("tuning", [CPU, ACCELERATOR], ids=lambda tuning: tuning.name)
def test_the_model_and_its_searches_trace_with_64_bit_types(default, tuning):
    words, codec, model, params = default
    model, (sentences, forest) = (
        model.clone(tuning=tuning),
        codec.pack([(own, Tree.node("f", "a")) for own in words * 2]),
    )
    with jax.enable_x64(True):
        assert jax.eval_shape(jax.grad(lambda p: model.loss(p, (sentences, forest), KEY)[0]), params)
        for dtype, search, rescore in product((np.float32, np.float64), SEARCHES.values(), (None, lambda *_: 0.0)):
            own = jax.tree.map(dtype, params)
            found = jax.eval_shape(
                lambda p, s=search, r=rescore: s(model.stepper(p, sentences), max_nodes=5, rescore=r), own
            )
            assert found.score.shape == (20,)


def test_a_beam_finds_the_same_trees_with_64_bit_types(default):
    words, codec, model, params = default
    expected = run(SEARCHES["beam"], model, params, codec.pack_sentences(words), max_nodes=7)
    with jax.enable_x64(True):
        assert_same_trees(run(SEARCHES["beam"], model, params, codec.pack_sentences(words), max_nodes=7), expected)


def test_a_temperature_near_zero_is_greedy_and_the_best_of_several_draws_beats_the_first(default):
    words, codec, model, params = default
    params, sentences = stopping(jax.tree.map(np.copy, params), 0), codec.pack_sentences(words * 3)

    def searches(stepper):
        draw = partial(sample_trees, stepper, KEY, max_nodes=30)
        return greedy_trees(stepper, max_nodes=30), draw(temperature=1e-6), draw(), draw(best_of=5)

    greedy, cold, first, best = run(searches, model, params, sentences)
    assert_same_trees(cold, greedy)
    assert (best.score >= first.score - 1e-5)[~first.cut].all() and (best.score > first.score + 0.1).any()


def test_a_site_without_bits_gets_a_warning_and_the_mean_of_the_bits_that_lead_there():
    codec, model, params = random_model(small(bit_context=True), pairs := [(["a"], Tree.node("f", "a", "b"))])
    sentences, forest = codec.pack(pairs)
    params["params"]["decoder"]["bit_vectors"][3] = params["params"]["decoder"]["bit_vectors"][1]

    @jax.jit
    def first_child(site):
        stepper = model.stepper(params, sentences)
        return stepper.advance(0, stepper.root, site).ancestral

    site = jax.tree.map(lambda column: column[1:2], forest.sites())
    with pytest.warns(UserWarning, match="give each Site its `bits`"):
        np.testing.assert_allclose(first_child(site.replace(bits=None)), first_child(site), rtol=1e-5)
