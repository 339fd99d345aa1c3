"""Varied examples, spoken numbers, "none of these" and the report on the data. Nothing is trained."""

import json
import logging
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest

import drnn_jax as drnn
from drnn_jax.formats.json_values import JsonRecord
from drnn_jax.predict.answers import AnswerRules
from drnn_jax.predict.calibration import Calibration
from drnn_jax.schema.decoding import decode
from drnn_jax.schema.encoding import encode
from drnn_jax.schema.functions import function_names
from drnn_jax.schema.inference import infer_schema
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.language import Language
from drnn_jax.schema.layout import NO_CALL, Layout
from drnn_jax.schema.spans import numbers_by_position, numbers_in
from drnn_jax.training.recipes.json_dev import hold_out
from drnn_jax.training.recipes.json_report import report
from drnn_jax.training.recipes.languages import language_of
from drnn_jax.training.recipes.templates import Example
from drnn_jax.training.recipes.variation import Variation

CALLS = [(call["source"], call["target"]) for call in drnn.synthetic_calls(400)]


def layout_of(pairs, language=None):
    return Layout(Schema(infer_schema(pairs)), language=language and language_of(language))


def varied(pairs, seed="0", language=None):
    """Return each varied request, with the value that its tree stands for."""
    layout = layout_of(pairs, language)
    examples = [Example(text, encode(layout, value, drnn.tokenize(text)).tree) for text, value in pairs]
    found = []
    for text, tree in Variation(examples, layout.language, len(function_names(layout)) > 1).draw(examples, seed):
        tokens = drnn.tokenize(text)
        numbers = numbers_by_position(tokens, layout.language)
        found.append((text, None if tree == NO_CALL else decode(layout, tree, tokens, numbers).value))
    return found


def records_of(pairs):
    return [JsonRecord.of(text, value, "train", line) for line, (text, value) in enumerate(pairs, 1)]


@pytest.mark.parametrize(
    ("code", "text", "values"),
    [
        ("en", "fifty-six, then two hundred and five and minus three point five", [56, 205, -3.5]),
        ("en", "a thousand and one or 1,200 or 5 million", [1200, 5, 1001]),
        ("de", "Sechsundfünfzig oder 1.200 oder hundertzwanzig oder zweitausenddrei", [1200, 56, 120, 2003]),
        ("de", "stell es auf hundert ein", [100, 1]),
        ("fr", "quatre-vingt-dix-sept ou vingt et un ou cent quatre-vingt mille", [97, 21, 180_000]),
        ("es", "veintidos o ciento treinta y uno o quinientas por ciento", [22, 131, 500]),
        ("nl", "tweeëntwintig of driehonderdvijf of twee komma vijf", [22, 305, 2.5]),
        ("it", "ventotto o centottanta o duemila", [28, 180, 2000]),
        ("pt-BR", "cento e vinte e três ou duas mil", [123, 2000]),
        ("ru", "до ста двадцати пяти или две тысячи триста", [125, 2300]),
    ],
)
def test_numbers_are_read_as_people_say_them_from_a_saved_table(code, text, values):
    saved = Language(**json.loads(json.dumps(asdict(language_of(code)))))
    assert [number.value for number in numbers_in(drnn.tokenize(text), saved)] == values


@pytest.mark.parametrize("code", ["german", "", "xx-YY", "../de"])
def test_an_unknown_language_is_refused(code):
    with pytest.raises(drnn.InputError, match="`language`"):
        drnn.train_json(CALLS[:3], language=code)


def test_the_seed_alone_decides_the_variation():
    assert varied(CALLS, "1") == varied(CALLS, "1") != varied(CALLS, "2")


def test_a_varied_tree_still_points_at_its_value():
    pairs = [
        (f"<<{name}>> costs [ {price} ]", {"name": name, "price": price}) for name, price in [("Big Hat", 12)] * 200
    ]
    found = [(text, value) for text, value in varied(pairs, language="en") if value["price"] is not None]
    assert len({value["name"] for _, value in found}) > 30 and len({value["price"] for _, value in found}) > 30
    assert all(text.startswith(f"<<{value['name']}>>") for text, value in found)
    prices = [(text.split("[ ")[1].split(" ]")[0], value["price"]) for text, value in found]
    assert all(written == str(price) for written, price in prices if written.isdigit())
    assert any(written.isalpha() for written, _ in prices)


def test_lists_grow_with_the_separators_that_they_had():
    pairs = [("buy tea, ham and jam", {"items": ["tea", "ham", "jam"]})] * 100
    long = [(text, value["items"]) for text, value in varied(pairs) if len(value["items"]) >= 6]
    assert long and all(", ".join(items[:-1]) in text for text, items in long)


def test_only_a_model_that_chooses_gets_requests_for_no_function():
    assert 20 < sum(value is None for _, value in varied(CALLS)) < 80
    found = varied([("What is the weather in Paris", {"city": "Paris"})] * 300)
    assert all(value and value["city"][-1].isalnum() for _, value in found)
    assert any(text.rstrip(".!?") == value["city"] for text, value in found)


def test_each_epoch_takes_its_own_version_of_the_examples():
    def plans(epochs):
        version = np.arange(3).repeat(8)
        batches = drnn.Batches(id, totals={"size": 1 + version}, version=version, size=4, epochs=epochs)
        return [np.concatenate(batches.plan(epoch)).tolist() for epoch in range(epochs)]

    assert [sorted(plan) for plan in plans(4)] == [list(range(start, start + 8)) for start in (0, 8, 16, 0)]


@pytest.mark.parametrize(("no_call", "abstained"), [(0.8, True), (0.1, False)])
def test_none_of_these_must_be_likely_and_not_merely_first(no_call, abstained):
    layout = Layout(Schema({"type": "string"}))
    found = [(NO_CALL, no_call), (drnn.Tree(["@0", "@0"], [-1, 0]), 0.05)]
    predictions = [drnn.Prediction(tree, np.log(probability), False, False) for tree, probability in found]
    answer = AnswerRules(layout, [], words=()).answer("Ada", predictions).answer
    assert answer.abstained == abstained and answer.target == (None if abstained else "Ada")


def test_a_value_on_which_the_beam_agrees_has_the_higher_confidence():
    layout = layout_of([("a b c", {"x": "a", "y": "b"})])
    values = [{"x": "a", "y": "b"}, {"x": "a", "y": "c"}]
    trees = [encode(layout, value, drnn.tokenize("a b c")).tree for value in values]
    found = AnswerRules(layout, [], words=()).answer(
        "a b c", [drnn.Prediction(tree, -1, False, False) for tree in trees]
    )
    by_agreement = Calibration([], -1.0, [0] * len(found.features) + [-1])
    answer = found.calibrated(by_agreement, None)
    assert answer.confidences["/x"] > 0.99 > answer.confidences["/y"] > answer.confidence
    assert not found.calibrated(replace(by_agreement, value_weights=()), None).confidences


def test_holding_out_spares_small_data_and_the_last_five_of_a_function():
    rare = [(f"sing {group} {index}", {"function": f"sing {group}"}) for group in range(30) for index in range(6)]
    training, dev = hold_out(records_of(CALLS + rare))
    assert len(dev) == 58 and len(training) == 522
    assert min(Counter(record.target["function"] for record in training).values()) == 5
    assert not {record.text for record in dev} & {record.text for record in training}
    assert not hold_out(records_of(CALLS[:299]))[1]


def test_the_report_names_what_cannot_be_learned(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("drnn_jax"), "propagate", True)
    pairs = [
        ("Call Ada", {"function": "call", "arguments": {"name": "Ada"}}),
        ("Call Ada", {"function": "call", "arguments": {"name": "Call"}}),
        ("Ring Bobs phone", {"function": "call", "arguments": {"name": "Bob"}}),
        ("Timer für zwölf Minuten", {"function": "timer", "arguments": {"minutes": 12}}),
        *[(text, value) for text, value in CALLS if value["function"] != "remind"],
        next((text, value) for text, value in CALLS if value["function"] == "remind"),
    ]
    layout = layout_of(pairs)
    report(layout, records_of(pairs), [encode(layout, value, drnn.tokenize(text)) for text, value in pairs], [])
    for finding in ("train:1 and train:2", 'train:3: "Bob" is inside a word', '"remind" (1)', "`language='de'`"):
        assert finding in caplog.text
