import jax
import jsonschema
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import drnn_jax as drnn
from drnn_jax.formats.json_values import canonical, tree_of, value_of
from drnn_jax.predict.calibration import Calibration
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.decoding import decode
from drnn_jax.schema.encoding import encode
from drnn_jax.schema.inference import infer_schema, looks_inferred
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import Layout
from drnn_jax.schema.spans import numbers_by_position, position_kinds, tagging_score, tags_of
from tests.structured.strategies import SCHEMAS, TEXTS, VALUES


def round_trip(layout, value, text):
    tokens = drnn.tokenize(text)
    encoded = encode(layout, value, tokens)
    return decode(layout.extended(encoded.literals, encoded.keys), encoded.tree, tokens, numbers_by_position(tokens))


@given(st.lists(st.tuples(TEXTS, VALUES), min_size=1, max_size=4), st.booleans())
def test_any_value_survives_the_trip_to_a_tree_and_back(examples, inferred):
    document = infer_schema(examples) if inferred else True
    for text, value in examples:
        jsonschema.validate(value, document)
        assert canonical(round_trip(Layout(Schema(document)), value, text)[0]) == canonical(value)
        assert canonical(value_of(tree_of(value))) == canonical(value)


@given(SCHEMAS, VALUES)
def test_the_enforced_keywords_mean_what_the_library_says(document, value):
    assert Schema(document).root.accepts(value) == jsonschema.Draft202012Validator(document).is_valid(value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("see https://a.b/c?d=1 now", "https://a.b/c?d=1"),
        ("Zoe\u0301  O'Neil İzmir", "Zoe\u0301  O'Neil"),
        ("send 👩\u200d👩\u200d👧 home", "👩\u200d👩\u200d👧"),
        ("明日東京へ行く", "東京"),
        ("ship 20kg", 20),
        ("pay -1,200.50 now", -1200.5),
    ],
)
def test_a_value_in_the_text_is_copied_exactly(text, value):
    found, offsets, *_ = round_trip(Layout(Schema(True)), [value], text)
    copied = text[slice(*offsets["/0"])]
    assert found == [value] and (copied == value or float(copied.replace(",", "")) == value)


def test_equal_values_take_different_occurrences():
    assert round_trip(Layout(Schema(True)), ["a", "a"], "a b a")[1] == {"/0": (0, 1), "/1": (4, 5)}


# One model serves every schema, because a grammar is an argument and its labels can be renamed.
LABELS, LIMIT, REQUESTS = 40, 12, ["Ada pays -3 or 2.5", "no numbers here", "7"]
CONFIG = drnn.TreeConfig(state_size=8, word_size=4, label_size=4, tokenizer="raw", spans=True)
CODEC = drnn.TreeCodec.fit([("a", drnn.Tree.node("root", *map(str, range(LABELS - 1))))], CONFIG)
BATCH = CODEC.pack([(text, drnn.Tree.node("root")) for text in REQUESTS])


@jax.jit
def searches(params, grammar, key):
    stepper, options = CODEC.model().stepper(params, BATCH[0]), {"max_nodes": LIMIT, "grammar": grammar}
    return drnn.sample_trees(stepper, key, **options), *drnn.beam_trees(stepper, 2, n_best=2, **options)


@settings(max_examples=80)
@given(SCHEMAS, st.none() | SCHEMAS, st.integers(0, 1000))
@pytest.mark.slow
def test_with_random_weights_and_a_tight_limit_every_answer_is_valid(document, mask, seed):
    layout = Layout(Schema(document))
    try:
        automaton = compile_layout(layout, mask and Schema(mask))
        names = sorted(symbol for symbol in set().union(*automaton.rules) if isinstance(symbol, str))
        labels = drnn.Vocabulary([*names, *map(str, range(LABELS - len(names)))])
        grammar = drnn.Grammar.compile(automaton, labels).with_kinds(BATCH[0].kinds)
    except drnn.InputError:
        return
    assume(grammar.smallest_tree <= LIMIT and len(names) <= LABELS)
    rng = np.random.default_rng(seed)
    params = jax.tree.map(lambda leaf: rng.normal(0, 1, leaf.shape).astype(np.float32), SHAPES)
    codec = drnn.TreeCodec(CONFIG, CODEC.words, labels, 1, False, False)
    sampled, best, second = (
        codec.unpack(one.forest, REQUESTS) for one in searches(params, grammar, jax.random.key(seed))
    )
    assert None not in sampled + best
    for text, tree in zip(REQUESTS * 3, sampled + best + second, strict=True):
        for schema in filter(None, (document, mask) if tree else ()):
            tokens = drnn.tokenize(text)
            decoded = decode(layout, tree, tokens, numbers_by_position(tokens))
            assert decoded.gaps or jsonschema.Draft202012Validator(schema).is_valid(decoded.value)


SHAPES = jax.eval_shape(CODEC.model().init, jax.random.key(0), *BATCH)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"type": "strnig"}, "not valid JSON Schema"),
        ({"$ref": "https://example.invalid/schema.json"}, "nothing is ever fetched"),
        ({"$ref": "#/$defs/absent"}, "does not have"),
        ({"$ref": "#"}, "refers to itself"),
        ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no finite value"),
        ({"type": "array", "minItems": 3, "maxItems": 2}, "no finite value"),
        ({"type": "array", "minItems": 10**9}, "too large"),
        ({"allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]}, "too large"),
        ({"name": "call", "schema": {"type": "object"}}, "under 'schema'"),
    ],
)
def test_a_bad_schema_is_refused_before_any_folder_is_made(document, message, tmp_path):
    with pytest.raises(drnn.InputError, match=message):
        drnn.train_json([("a", {})], schema=document, folder=tmp_path / "model")
    assert not (tmp_path / "model").exists()


CALLS = [(call["source"], call["target"]) for call in drnn.synthetic_calls(200)]
EXAMPLES = st.lists(st.tuples(TEXTS, VALUES), min_size=1, max_size=4)


@given(EXAMPLES | st.just(CALLS), EXAMPLES | st.just(CALLS[:3]), st.sampled_from([1, 20]))
def test_a_widened_schema_allows_the_old_values_and_the_new(old, new, repeats):
    earlier = infer_schema(old * repeats)
    widened = infer_schema(new, earlier)
    assert looks_inferred(earlier) and looks_inferred(widened)
    assert all(jsonschema.Draft202012Validator(widened).is_valid(value) for _, value in old[:20] + new)


@pytest.mark.parametrize("document", [True, {}, {"type": "object"}, {"type": "integer", "maximum": 3}, {"enum": [1]}])
def test_a_schema_that_inference_never_writes_is_the_users_own(document):
    assert not looks_inferred(document)


def test_an_inferred_schema_tells_names_of_functions_from_copied_text():
    examples = [(one["source"], one["target"]) for one in drnn.synthetic_calls(200)]
    remind = infer_schema(examples)["$defs"]["remind"]["properties"]
    assert remind["function"] == {"const": "remind"}
    assert remind["arguments"]["required"] == ["task"]
    assert remind["arguments"]["properties"]["time"] == {"type": "string"}


def test_tags_follow_the_keys_and_missing_or_overlapping_spans_cost():
    layout, tokens = Layout(Schema(True)), drnn.tokenize("to New York at 5")
    gold, missing, overlapping = (
        encode(layout, value, tokens).tree
        for value in ({"to": "New York", "at": 5}, {"at": 5}, {"to": ["New York", "York"], "at": 5})
    )
    assert position_kinds(tokens) == [0, 0, 0, 0, 1]
    names = tags_of(gold, 5)
    assert names == ["O", "B.to", "I.to", "O", "B.at"]
    tags = drnn.Vocabulary.of(names)
    beliefs = np.where(np.eye(len(tags))[tags.numbers(names)], -0.1, -5.0)
    scores = [tagging_score(tree, beliefs, tags) for tree in (gold, missing, overlapping)]
    assert scores == pytest.approx([-0.5, -10.3, -5.5])


def test_calibration_recovers_the_probabilities_that_made_the_data():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (5000, 2))
    truth = 1 / (1 + np.exp(2 - features[:, 0]))
    fitted = Calibration.fit(features.tolist(), (rng.random(5000) < truth).tolist())
    np.testing.assert_allclose([fitted(row) for row in features[:50]], truth[:50], atol=0.04)
    assert 0.5 < Calibration.fit([[1.0]] * 3, [True] * 3)([1.0]) < 0.9


def test_a_feature_beyond_the_dev_answers_can_lower_the_confidence_but_not_raise_it():
    fitted = Calibration.fit([[-0.002], [-0.001], [0.0]], [True, True, False])
    assert fitted([-50.0]) == pytest.approx(fitted([-0.002])) and fitted([-50.0]) < 0.8
    assert fitted([50.0]) < 0.01
