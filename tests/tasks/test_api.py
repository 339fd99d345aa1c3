"""The Python API says so when it is used wrongly, and never does something else in silence."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import drnn_jax as drnn
from drnn_jax import InputError, Tree, parse_tree
from drnn_jax.data.tree_config import Search
from drnn_jax.options import from_saved
from tests.decoder.samples import random_model, random_pairs, random_params, small
from tests.promises.archives import saved_models

KEY = jax.random.key(0)
REQUEST = "ring Ada and Bob"
PAIRS = [("call Ada", Tree.node("call", "Ada"))]


@pytest.fixture(scope="module")
def parser():
    return drnn.load(saved_models(1) / "trees")


@pytest.fixture
def compilations():
    """A function that counts the programs compiled so far, in any thread."""
    events = []

    def listen(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield lambda: events.count("/jax/core/compile/backend_compile_duration")
    jax.monitoring.unregister_event_duration_listener(listen)


def forbid(number):
    return lambda site, label: jnp.where(label == number, -jnp.inf, 0.0)


def test_a_fresh_lambda_reuses_the_search_and_another_constant_does_not(parser, compilations):
    call, conjunction = parser.codec.labels["call"], parser.codec.labels["and"]
    (first,) = parser.predict([REQUEST], rescore=forbid(call), max_nodes=8)
    assert (before := compilations())
    assert parser.predict([REQUEST], rescore=forbid(call), max_nodes=8) == [first]
    assert compilations() == before
    (second,) = parser.predict([REQUEST], rescore=forbid(conjunction), max_nodes=8)
    assert "call" not in first.labels and "call" in second.labels and "and" not in second.labels


@pytest.mark.parametrize("search", [{}, {"beam": 2}])
def test_a_constraint_that_allows_nothing_gives_no_tree(parser, search):
    assert parser.predict(["", REQUEST], rescore=lambda site, label: -jnp.inf, **search) == [None, None]


def test_an_n_best_list_is_sorted_by_its_ranking_score_and_stays_a_list_of_4_tuples(parser):
    (found,) = parser.search([REQUEST], beam=4, n_best=4)
    (plain,) = parser.search([REQUEST], beam=4, n_best=4, rerank=False)
    assert [one.ranking_score for one in found] == sorted((one.ranking_score for one in found), reverse=True)
    assert [one.ranking_score for one in plain] == pytest.approx([one.score for one in plain])
    tree, score, _, _ = best = found[0]
    covered = parser.coverage.score(REQUEST.split(), tree)
    assert best.ranking_score == pytest.approx(score + 0.4 * covered - len(tree) * np.log(0.9), abs=1e-4)
    assert pickle.loads(pickle.dumps(best)).ranking_score == best.ranking_score


def test_a_limit_turns_reranking_off_unless_it_is_asked_for(parser):
    def is_reranked(**options):
        best = next(parser.search([REQUEST], beam=4, n_best=4, max_nodes=80, **options))[0]
        return best.ranking_score != pytest.approx(best.score)

    assert not is_reranked()
    assert is_reranked(rerank=True)


def test_each_term_of_a_likelihood_names_its_node_in_the_callers_tree(parser):
    tree = parse_tree("(and (call Bob) (call Ada))")
    unordered = replace(parser, codec=replace(parser.codec, config=replace(parser.codec.config, unordered=["and"])))
    (terms,) = unordered.likelihood([(REQUEST, tree)])
    assert [term.node for term in terms] == [0, 2, 1, 4, 3]
    assert [term.label for term in terms] == [tree.labels[term.node] for term in terms]


@pytest.mark.parametrize(("topology", "nodes"), [("tokens", [0, 1, None, None]), ("sequence", [None, 0, 1, None])])
def test_a_token_that_the_topology_adds_is_no_node_of_the_tree(topology, nodes):
    assert drnn.TreeCodec.fit([tree := Tree.node("f", "a")], small(topology=topology)).written_nodes(tree) == nodes


@pytest.mark.parametrize("engine", [pytest.param("native", marks=pytest.mark.native), "jax"])
def test_after_warming_up_no_request_compiles_and_threads_get_their_own_answers(parser, compilations, engine):
    parser = replace(parser, engine=engine)
    parser.warm_up(length=40)
    before, requests = compilations(), ["call Ada", REQUEST, "call " + "Bob " * 38] * 8
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda request: parser.predict([request])[0], requests))
    assert answers == parser.predict(requests[:3]) * 8
    assert compilations() == before


@pytest.mark.parametrize("arguments", [{"length": [REQUEST]}, {"sentences": [REQUEST]}, {"length": 2.5}, {"length": 0}])
def test_warming_up_takes_counts_and_refuses_sentences(parser, arguments):
    with pytest.raises(drnn.InputError, match="`warm_up` takes whole numbers"):
        parser.warm_up(**arguments)


def test_a_model_splits_at_a_no_break_space_unless_its_training_words_held_one(parser):
    assert parser.codec.normalise("call 1\u00a01/2") == ["call", "1", "1/2"]
    codec = drnn.TreeCodec.fit([("add 1\u00a01/2", Tree.node("add", "1\u00a01/2"))])
    assert drnn.TreeCodec.from_json(codec.config, codec.to_json()).normalise("2\u00a01/4 x") == ["2\u00a01/4", "x"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: drnn.TreeConfig(dropout=np.float32(1.5)), "`dropout` is 1.5"),
        (lambda: drnn.TreeConfig(state_size=np.int64(0)), "`state_size` is 0"),
        (lambda: drnn.TreeConfig(copy="no"), "True or False"),
        (lambda: drnn.TreeConfig(topology="other"), "Choose one of"),
        (lambda: drnn.TreeConfig.paper(smoothing=float("nan")), "`smoothing` is nan"),
        (lambda: Search(max_nodes=2.5), "whole number"),
        (lambda: Search(beam=True), "`beam` is True. It must be a whole number"),
        (lambda: Search(rerank=0), "True or False"),
        (lambda: drnn.TreeConfig(attention=None), "True or False"),
        (lambda: drnn.TreeConfig(topology=None), "Choose one of"),
        (lambda: drnn.TreeConfig(cell=3), "Choose one of"),
        (lambda: drnn.TreeConfig(encoder=None), "a string"),
        (lambda: drnn.TreeConfig(unordered=[1]), "a list of strings"),
        (lambda: drnn.Job(precision=jnp.bfloat16), "Choose one of"),
        (lambda: drnn.Job(profile=True), "a path"),
        (lambda: drnn.train_parser(PAIRS, optimizer=optax.adamw), "is the function adamw"),
        (lambda: drnn.train_parser(PAIRS, optimizer=optax.sgd(1), warmup=5), "`warmup` does not apply"),
        (lambda: drnn.train_parser(PAIRS, job={"accumulate": 2}), "It must be a Job"),
        (lambda: drnn.train_parser(PAIRS, folder=True), "`folder` is True"),
        (lambda: drnn.train_parser(PAIRS, init=3), "`init` is 3"),
        (lambda: Search(samples=10**9), "`samples` is"),
        (lambda: drnn.Vocabulary(["call"])["cal"], "Did you mean 'call'"),
    ],
)
def test_a_wrong_value_is_refused_under_its_python_name(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_numpy_options_become_plain_numbers_that_a_folder_can_hold():
    config = drnn.TreeConfig(state_size=np.int64(8), dropout=np.float32(0.5), copy=np.False_)
    assert [type(value) for value in (config.state_size, config.dropout, config.copy)] == [int, float, bool]


@pytest.mark.parametrize("options", [{"state_size": 10**7}, {"ensemble": 10**8}])
def test_a_model_that_cannot_fit_is_refused_before_it_is_made(options, tmp_path):
    with pytest.raises(InputError, match=r"needs about .* GB"):
        drnn.train_parser([("a", Tree.node("f"))], folder=tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("options", [{"beam": 10**9}, {"max_nodes": 10**13}])
def test_a_search_that_cannot_fit_is_refused(parser, options, monkeypatch):
    monkeypatch.delattr("drnn_jax.engines.jax.tree_engine.join_batches")  # It would take gigabytes for the results.
    with pytest.raises(InputError, match=r"needs about .* GB"):
        replace(parser, engine="jax").predict([REQUEST], **options)
    with pytest.raises(InputError, match=r"Lower `(beam|max_nodes)`"):
        parser.predict([REQUEST], **options)


def test_a_batch_is_never_sized_for_more_examples_than_exist():
    pairs = [("a", Tree(["a"] * 2000, range(-1, 1999)))]
    ((_, ((_, forest),)),) = drnn.tree_batches(drnn.TreeCodec.fit(pairs), pairs, size=20).packed()
    assert (forest.trees, len(forest.label)) == (1, 2000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e.replace(summary=e.summary[:2]), "has 2 rows, but the forest has room for 3"),
        (lambda e: e.replace(summary=e.summary[:, 0]), "summary has the shape"),
        (lambda e: e.replace(memory=e.memory[:2]), "memory covers"),
        (lambda e: e.replace(memory=e.memory[0]), "memory has the shape"),
        (lambda e: e.replace(mask=e.mask[:, :2]), "mask covers"),
        (lambda e: e.replace(copy_labels=e.copy_labels[:1]), "copy_labels covers"),
    ],
)
def test_an_encoding_of_the_wrong_size_is_refused(change, message):
    codec = drnn.TreeCodec.fit(pairs := random_pairs(0, 3), small())
    sentences, forest = codec.pack(pairs)
    encoding = drnn.Encoding.of(sentences, jnp.zeros((3, 6)), jnp.zeros((*sentences.token.shape, 6)))
    with pytest.raises(InputError, match=message):
        jax.eval_shape(drnn.DRNN(len(codec.labels), len(codec.words), small()).init, KEY, change(encoding), forest)


def test_a_lexicon_for_one_word_is_warned_of():
    codec = drnn.TreeCodec.fit(pairs := random_pairs(0, 3), small())
    sentences, forest = codec.pack(pairs)
    encoding = drnn.Encoding.of(sentences, jnp.zeros((3, 6)), jnp.zeros((len(sentences.word), 6)))
    with pytest.warns(UserWarning, match="treats all words alike"):
        jax.eval_shape(drnn.DRNN(len(codec.labels), config=small()).init, KEY, encoding, forest)


def test_a_grammar_is_compiled_once_for_many_calls_and_again_when_its_rules_change(parser):
    rules = [{"call": (1, 1)}, {}]
    leaf = drnn.Automaton(0, rules, [False, True])
    tables = parser.plan(grammar=leaf).query.grammar
    assert parser.plan(grammar=drnn.Automaton(0, rules, [False, True])).query.grammar is tables
    assert parser.predict([REQUEST], grammar=leaf) == [Tree.node("call")]
    rules[0]["and"] = rules[0].pop("call")
    assert parser.predict([REQUEST], grammar=leaf) == [Tree.node("and")]


def test_likelihoods_come_in_the_order_of_their_pairs_whatever_the_batches(parser):
    pairs = [(REQUEST, Tree.node("call", *["Ada"] * (index % 5))) for index in range(70)]
    terms = parser.likelihood(pairs)
    assert [len(nodes) for nodes in terms] == [len(tree) for _, tree in pairs]
    totals = [sum(node.of_label + node.of_topology for node in nodes) for nodes in terms]
    assert totals == pytest.approx(totals[:5] * 14, abs=1e-4)
    assert parser.likelihood([]) == []


class BagOfWords(nn.Module):
    config: drnn.EncoderConfig

    @nn.compact
    def __call__(self, sentences):
        states = nn.Embed(self.config.words, 7)(sentences.words) * sentences.mask[..., None]
        return drnn.Encoding.of(sentences, states.sum(1), states)


def test_an_encoder_of_ones_own_trains_and_searches():
    pairs = [("call Ada", parse_tree("(call Ada)")), ("stop", parse_tree("(halt now)"))] * 4
    options = {"state_size": 8, "label_size": 4, "dropout": 0.0, "learning_rate": 0.05, "epochs": 60}
    parser = drnn.train_parser(pairs, encoder=BagOfWords, **options)
    assert parser.predict(["call Ada", "stop"]) == [tree for _, tree in pairs[:2]]


def test_an_ensemble_is_a_flax_module_that_nests_and_gives_the_mean_of_its_members():
    codec, model, params = random_model(small(ensemble=2), pairs := [(["a"], Tree.node("f"))])
    batch = codec.pack(pairs)

    class Outer(nn.Module):
        @nn.compact
        def __call__(self, *batch):
            return model.clone(parent=self, name="inner")(*batch).tree

    assert jax.tree.structure(random_params(Outer(), *batch)["params"]["inner"]) == jax.tree.structure(params["params"])
    member = jax.jit(model.member.apply)
    each = [member(jax.tree.map(lambda leaf, n=n: leaf[n], params), *batch).tree for n in range(2)]
    together = jax.jit(Outer().apply)({"params": {"inner": params["params"]}}, *batch)
    np.testing.assert_allclose(np.exp(together), np.mean(np.exp(each), 0), rtol=1e-4)


def test_a_sample_depends_on_its_record_number_and_not_on_how_the_input_arrived(parser):
    options = {"samples": 1, "temperature": 3.0}
    one_by_one = [found for (found,) in parser.search_windows([[REQUEST]] * 3, **options)]
    assert one_by_one == list(parser.search([REQUEST] * 3, **options))
    assert len({found[0].tree for found in one_by_one}) > 1


def test_a_saved_config_with_loosely_typed_switches_still_opens():
    saved = {"copy": 0, "lexicon": None, "layers": True, "tokenizer": None}
    assert from_saved(drnn.TreeConfig, saved) == drnn.TreeConfig(copy=False, lexicon=False)
