from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import count, islice

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import Search
from drnn_jax.engines.interface import TreeQuery
from drnn_jax.engines.jax.export import export_for_all_platforms
from drnn_jax.engines.jax.tree_engine import JaxTreeEngine
from drnn_jax.engines.jax.tree_search import search_batch
from drnn_jax.errors import InputError
from drnn_jax.formats.tree_files import parse_tree
from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.beam import beam_trees
from drnn_jax.nn.decoder.search.greedy import greedy_trees
from drnn_jax.nn.decoder.search.sampling import sample_trees
from drnn_jax.nn.decoder.stepper import Stepper
from drnn_jax.predict.numbering import number_sentences
from drnn_jax.schema.automaton import Automaton, Copy
from drnn_jax.schema.tables import compile_tables
from tests.decoder.samples import random_model, small
from tests.grammar.oracle import all_trees, language, random_automaton
from tests.jaxprs import primitives

KEY, LIMIT = jax.random.key(0), 6
PAIRS = [(["x", "y", "z"], Tree.node("f", "a", "x"))]
CODEC, MODEL, PARAMS = random_model(small(), PAIRS)
SYMBOLS = {"f": "f", "a": "a", "x": Copy()}
_RNG = np.random.default_rng(0)
WORDS = [["x", *map(str, _RNG.choice(list("xyza"), _RNG.integers(5)))] for _ in range(20)]
SEARCHES = {
    "greedy": lambda stepper, keys, **options: greedy_trees(stepper, tile=16, **options),
    "sample": partial(sample_trees, best_of=2, tile=7),
    "beam": lambda stepper, keys, **options: beam_trees(stepper, 2, **options)[0],
}
BINARY = Automaton.from_arities({"f": 2})


def compiled(automaton):
    return Grammar.compile(automaton, CODEC.labels)


@cache
def automata(number, max_nodes, most_trees=np.inf):
    """Random automata that allow a choice of trees within the limit."""
    fitting = (one for one in map(random_automaton, count()) if 4 < len(language(one, SYMBOLS, max_nodes)) < most_trees)
    return list(islice(fitting, number))


def weights(seed):
    """Random parameters under which trees want to grow."""
    rng = np.random.default_rng(seed)
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.8, leaf.shape).astype(np.float32), PARAMS)
    params["params"]["decoder"]["readout"]["to_bits"]["bias"] += 1.5
    return params


def pack(words):
    return CODEC.pack_sentences(words, capacity={"examples": len(WORDS), "words": 100, "length": 5}, tile=None)


@cache
def jitted(name, tuning):
    def search(params, sentences, keys, grammar):
        stepper = MODEL.clone(tuning=tuning).stepper(params, sentences)
        return SEARCHES[name](stepper, keys, max_nodes=LIMIT, grammar=grammar)

    return jax.jit(search)


def run(name, tuning, params, grammar, order=range(20), words=WORDS):
    words, keys = [words[index] for index in order], jax.random.split(KEY, 20)[np.resize(order, 20)]
    kinds = np.zeros((20, 5), np.int32) if grammar.kinds is None else grammar.kinds
    found = jax.device_get(jitted(name, tuning)(params, pack(words), keys, grammar.with_kinds(kinds)))
    return CODEC.unpack(found.forest, words), found


FORCED = jax.jit(lambda *arguments: MODEL.apply(*arguments).tree)
each_search = pytest.mark.parametrize("name", SEARCHES)


@each_search
@pytest.mark.slow
def test_every_tree_is_valid_at_a_tight_limit_whatever_the_batch_and_the_tuning(name):
    cut = Counter()
    for seed, automaton in enumerate(automata(25, LIMIT)):
        params, grammar = weights(seed), compiled(automaton)
        trees, found = run(name, CPU, params, grammar)
        assert all(automaton.accepts(tree, copied="xyz") for tree in trees) and not found.blocked.any()
        np.testing.assert_allclose(found.score, FORCED(params, pack(WORDS), found.forest), rtol=1e-4, atol=1e-4)
        for tuning, order in ((ACCELERATOR, range(20)), (CPU, range(19, 4, -2))):
            again, other = run(name, tuning, params, grammar, order)
            assert again == [trees[index] for index in order]
            assert other.cut[: len(order)].tolist() == found.cut[order].tolist()
        cut.update(found.cut.tolist())
    assert min(cut[True], cut[False]) > 30
    assert jitted(name, CPU)._cache_size() == 1


def test_greedy_search_follows_the_rule_of_the_node_limit_node_by_node():
    stepper = MODEL.stepper  # The plain equations, on one node at a time.
    words, was_cut = WORDS[1], Counter()
    sentences = CODEC.pack_sentences([words])

    @jax.jit
    def step(params, state, site):
        own = stepper(params, sentences)
        stepped = [own.root, own.advance(0, state, site), own.advance(1, state, site)]
        state = jax.tree.map(lambda *all: jnp.stack(all)[(site.depth[0] > 0) * (1 + (site.rank[0] > 0))], *stepped)
        return state, own.outcomes(state, site)[0]

    root = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(lambda: stepper(PARAMS, sentences).root)
    )
    site_type, names = type(CODEC.pack(PAIRS)[1].sites()), ["<unk>", *CODEC.labels.entries, *words]
    for seed, automaton in enumerate(automata(25, LIMIT)[:15]):
        params, rules = weights(seed), automaton.rules
        need = [np.inf] * len(rules)
        for _ in rules:
            closing = [0 if ends else own for ends, own in zip(automaton.may_end, need, strict=True)]
            need = [min((1 + closing[a] + closing[b] for a, b in own.values()), default=np.inf) for own in rules]
        # OTHER may be shadowed for every label here, and then the search could use it only for the unknown label.
        if any(len(own) == 4 for own in rules):
            continue
        queue, labels, is_cut = [(0, root, -1, (0, -1, -1, 0, 0, False))], [], False
        for node, (state, before, parent, site) in enumerate(queue):
            own, scores = step(params, before, site_type(*(np.array([field]) for field in site)))
            options = []
            for (choice, label), score in np.ndenumerate(scores):
                rule = rules[state].get(SYMBOLS.get(names[label], Copy()), rules[state].get(Automaton.OTHER))
                if rule and label and score > -1e8:
                    bits = divmod(choice, 2)
                    ends = [
                        need[to] if bit else 0 if automaton.may_end[to] else np.inf
                        for to, bit in zip(rule, bits, strict=True)
                    ]
                    options += [(score, sum(ends), label, bits, rule)] * bool(sum(ends) < np.inf)
            is_cut |= node + 1 + max(options)[1] + sum(need[later[0]] for later in queue[node + 1 :]) > LIMIT
            least = min(option[1] for option in options)
            _, _, label, bits, rule = max(option for option in options if option[1] == least or not is_cut)
            labels.append(names[label])
            queue += [(rule[0], own, node, (0, label, -1, site[3] + 1, 0, False))] * bits[0]
            queue += [(rule[1], own, parent, (0, site[1], label, site[3], site[4] + 1, False))] * bits[1]
        trees, found = run("greedy", CPU, params, compiled(automaton))
        assert (trees[1], found.cut[1]) == (Tree(labels, [entry[2] for entry in queue]), is_cut)
        was_cut[is_cut] += 1
    assert len(was_cut) == 2


@partial(jax.jit, static_argnums=1)
def _draw_uniformly(grammar, max_nodes):
    uniform = Stepper(
        TOPOLOGIES["bits"],
        jnp.zeros(2000),
        advance=lambda cell, state, site: state,
        outcomes=lambda state, site: jnp.zeros((len(state), 4, len(CODEC.labels) + 1)),
    )
    return sample_trees(uniform, KEY, max_nodes=max_nodes, grammar=grammar, tile=8).forest


def reachable(automaton, max_nodes):
    return set(CODEC.unpack(_draw_uniformly(compiled(automaton), max_nodes), [["x"]] * 2000))


def test_sampling_reaches_exactly_the_valid_trees():
    for automaton in automata(12, 4, most_trees=25):
        assert reachable(automaton, 4) == language(automaton, SYMBOLS, 4)
    sizes = Counter(map(len, reachable(Automaton.from_arities({"f": 2, "a": []}), 9)))
    assert sizes == {1: 1, 3: 1, 5: 2, 7: 5, 9: 14}  # the Catalan numbers


def test_a_wide_beam_finds_the_best_valid_trees_that_brute_force_does():
    trees = sorted(all_trees(SYMBOLS, 4), key=repr)
    batch, sentences = CODEC.pack([(["x"], tree) for tree in trees]), CODEC.pack_sentences(["x"])
    search = jax.jit(lambda p, g: beam_trees(MODEL.stepper(p, sentences), 25, n_best=3, max_nodes=4, grammar=g))
    for seed, automaton in enumerate(automata(12, 4, most_trees=25)):
        params = weights(seed)
        score = dict(zip(trees, FORCED(params, *batch).tolist(), strict=True))
        best = sorted(language(automaton, SYMBOLS, 4), key=score.get, reverse=True)[:3]
        assert [CODEC.unpack(one.forest, ["x"])[0] for one in search(params, compiled(automaton))] == best
    two_trees = compiled(Automaton(0, [{"f": (1, 1), Copy(): (1, 1)}, {}], [False, True]))
    assert [bool(np.isfinite(one.score[0])) for one in search(PARAMS, two_trees)] == [True, True, False]


@each_search
@pytest.mark.parametrize("tuning", [CPU, ACCELERATOR], ids=lambda tuning: tuning.name)
class TestHardCases:
    def test_labels_whose_probabilities_underflow_are_still_written(self, name, tuning):
        params = weights(0)
        params["params"]["decoder"]["readout"]["label_bias"][0, CODEC.labels["f"]] = -200
        trees, found = run(name, tuning, params, compiled(Automaton.from_template(parse_tree("(f f)"))))
        assert set(trees) == {Tree.node("f", "f")} and not found.blocked.any() and found.score.max() < -350
        np.testing.assert_allclose(found.score, FORCED(params, pack(WORDS), found.forest), rtol=1e-4)

    def test_a_copy_comes_from_a_position_of_its_kind_or_else_is_unknown(self, name, tuning):
        words, kinds = [["x", "y", "z"]] * 20, np.zeros((20, 5), np.int32)
        kinds[:10, 2], kinds[5:15, 1], kinds[:, 3] = 1, 2, 1  # The last is padding.
        rules = [{"f": (1, 3)}, {Copy(1): (3, 2)}, {Copy(2): (3, 3), "f": (4, 3)}, {}, {"a": (3, 3)}]
        grammar = compiled(Automaton(0, rules, [False, False, False, True, False])).with_kinds(kinds)
        trees, found = run(name, tuning, weights(0), grammar, words=words)
        assert [tree.labels[1] for tree in trees] == ["z"] * 10 + ["<unk>"] * 10
        assert all(tree.labels[2:] in [("f", "a"), ("y",) * (5 <= row < 15)] for row, tree in enumerate(trees))
        assert found.blocked.tolist() == [False] * 10 + [True] * 10 and found.score.min() > -1e3

    def test_the_only_way_to_end_is_found_however_unlikely_it_is(self, name, tuning):
        params = weights(0)
        params["params"]["decoder"]["readout"]["label_bias"][0, CODEC.labels["a"]] = -200
        chains = Automaton(0, [{"f": (0, 1), Copy(): (0, 1), "a": (1, 1)}, {}], [False, True])
        words = [list("vwxyz")] * 20  # Six labels are likelier than `a`, so a beam's shortlist leaves it out.
        trees, found = run(name, tuning, params, compiled(chains), words=words)
        assert all(len(tree) == LIMIT and tree.labels[-1] == "a" for tree in trees)
        assert found.cut.all() and not found.blocked.any() and found.score.min() > -1e3


@pytest.mark.parametrize(
    ("name", "options"),
    [("greedy", {"preset": "paper", "ensemble": 2}), ("sample", {"copy": False}), ("beam", {"label_first": False})],
)
def test_other_models_keep_a_grammar_together_with_a_constraint_and_before_it(name, options):
    codec, model, params = random_model(small(**options), [(["z"], Tree.node("f", "a", "b"))])

    def rescore(site, label):
        """Favour `f`, forbid `a`, and in the first tree forbid everything."""
        return jnp.where((label == codec.labels["a"]) | (site.tree == 0), -jnp.inf, 9.0 * (label == codec.labels["f"]))

    search = partial(SEARCHES[name], max_nodes=8, rescore=rescore, grammar=Grammar.compile(BINARY, codec.labels))
    found = jax.jit(lambda own: search(model.stepper(own, codec.pack_sentences(["z"] * 4)), KEY))(params)
    trees = codec.unpack(found.forest, ["z"] * 4)
    assert all(map(BINARY.accepts, trees)) and found.blocked.tolist() == [True, False, False, False]
    assert all(len(tree) == 7 and "a" not in tree.labels for tree in trees[1:])


def test_a_search_on_an_accelerator_has_no_more_loops_with_a_grammar_and_traces_with_64_bit_types():
    grammar = compiled(BINARY).with_kinds(np.zeros((20, 5), np.int32))
    arguments = PARAMS, pack(WORDS), jax.random.split(KEY, 20), grammar
    for name in ("greedy", "beam"):
        used = primitives(jitted(name, ACCELERATOR), *arguments)
        assert used["while"] == 1 and not used["cond"]
        with jax.enable_x64(True):
            assert jitted(name, CPU).eval_shape(*arguments).cut.shape == (20,)


@pytest.mark.slow
def test_an_export_holds_its_grammar():
    def search(tuning, record):
        module = MODEL.clone(tuning=tuning)
        return search_batch(module, Search(), None, LIMIT, weights(1), (pack(WORDS), record), compiled(BINARY)).label

    exported = jax.export.deserialize(bytearray(export_for_all_platforms(search, record := np.arange(20))))
    expected = run("greedy", CPU, weights(1), compiled(BINARY))[1].forest.label
    np.testing.assert_array_equal(exported.call(record).ravel(), expected)


@pytest.mark.slow
def test_the_second_pass_repeats_a_cut_tree_that_did_not_fill_its_row():
    params, sentences = weights(0), number_sentences(CODEC, [["x"]])
    params["params"]["decoder"]["readout"]["label_bias"][0, CODEC.labels["f"]] = 50

    def passes(automaton, largest_nodes):
        query = TreeQuery(Search(), largest_nodes, grammar=compile_tables(automaton, CODEC.labels))
        results = JaxTreeEngine(CODEC.spec, params)._search_batches(sentences, query)
        return [(rows.size.item(), rows.cut.item()) for _, rows in results]

    assert passes(BINARY, 160) == [(79, True), (199, True)]
    assert passes(Automaton.from_template(Tree.node("f", *"a" * 159)), 1) == [(160, False)]


def test_a_grammar_that_does_not_fit_its_search_is_refused():
    template = Automaton.from_template(parse_tree("(f _ _)"))
    three = compiled(template)

    def trace(grammar, max_nodes=3, **changes):
        def search(params):
            stepper = replace(MODEL.stepper(params, pack(WORDS)), **changes)
            return greedy_trees(stepper, max_nodes=max_nodes, grammar=grammar)

        jax.eval_shape(search, PARAMS)

    with pytest.raises(InputError, match="smallest tree has 3"):
        trace(three, max_nodes=2)
    with pytest.raises(InputError, match="`topology`"):
        trace(three, topology=TOPOLOGIES["tokens"])
    for shape in ((3, 5), (20, 4)):
        with pytest.raises(InputError, match="with_kinds"):
            trace(three.with_kinds(np.zeros(shape, int)))
    search = partial(JaxTreeEngine(CODEC.spec, PARAMS).search, number_sentences(CODEC, [["x"]]))
    with pytest.raises(InputError, match="smallest tree has 3"):
        search(TreeQuery(Search(max_nodes=2), 1, grammar=compile_tables(template, CODEC.labels)))
    with pytest.raises(InputError, match="other labels"):
        search(TreeQuery(Search(), 1, grammar=compile_tables(BINARY, CODEC.words)))
