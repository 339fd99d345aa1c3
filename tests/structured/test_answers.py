"""What becomes of the trees that a search found. The trees are written by hand, so nothing is trained."""

from dataclasses import replace

import pytest

import drnn_jax as drnn
from drnn_jax.predict.answers import AnswerRules
from drnn_jax.schema.encoding import encode
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import Layout
from drnn_jax.schema.numbers import find_numbers
from drnn_jax.schema.privacy import with_private_values_withheld, with_public_values

NUMBER = Layout(Schema({"type": "number"}))
CONTACT = Layout(Schema({"type": "object", "properties": {"to": {"type": "string"}}, "additionalProperties": False}))


def answer(layout, text, scores, masks=()):
    """Answer from some trees. Each is a chain of labels, with its log-probability."""
    chains = [(labels.split(), score) for labels, score in scores.items()]
    found = [drnn.Prediction(drnn.Tree(one, range(-1, len(one) - 1)), score, False, False) for one, score in chains]
    return AnswerRules(layout, list(map(Schema, masks)), words=(), n_best=5).answer(text, found).answer


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[("1.234,56", 1234.56), ("12,50", 12.5), ("3,40,000", 340_000), ("25'000", 25_000), ("25 000", 25_000)],
        *[("5k", 5000), ("2.5K", 2500), ("\uff13\uff0e\uff15", 3.5), ("+45", 45), ("\u22127", -7), ("1,200", 1200)],
        *[("1.000.000", 10**6), ("1\u202f234,5", 1234.5), ("25\u2019000.50", 25_000.5), ("\u0663\u066b\u0665", 3.5)],
        *[("1e3", 1000), (".5", 0.5), ("0,125", 0.125), ("1.200", 1.2), ("1_000", 1000), ("1 000 000", 10**6)],
    ],
)
def test_any_token_of_a_number_gives_the_whole_number(written, value):
    text = f"pay {written} now"
    for position in range(1, len(drnn.tokenize(text)) - 1):
        found = answer(NUMBER, text, {f"@{position}": -0.1})
        assert found.target == value and text[slice(*found.offsets[""])] == written


@pytest.mark.parametrize("written", ["1/2", "5 million", "2 500", "1.2.3", "$3m", "3万", "2½", "10^6", "1,23,4", "5 k"])
def test_a_part_of_what_may_be_one_number_is_no_answer(written):
    text = f"pay {written} now"
    for position in range(len(drnn.tokenize(text))):
        found = answer(NUMBER, text, {f"@{position}": -0.1})
        assert found.abstained and found.target is None and found.errors


@pytest.mark.parametrize(
    ("text", "values"),
    [
        *[("5km", [5]), ("10%", [10]), ("5kg", [5]), ("5m", [5]), ("at 5:30", [5, 30]), ("1, 2, 3.", [1, 2, 3])],
        *[("2024-05", [2024, 5]), ("ok.5", [5]), ("2700K", [2700]), ("5 miles", [5]), ("3+4", [3, 4])],
    ],
)
def test_units_and_punctuation_leave_a_number_as_it_is(text, values):
    assert [number.value for number in find_numbers(text)] == values


def test_a_symbol_leads_to_the_number_after_it_and_a_word_does_not():
    assert answer(NUMBER, "pay €12,50", {"@1": -0.1}).target == 12.5
    assert answer(NUMBER, "pay five 12", {"@1": -0.1, "@2": -0.5}).abstained


def test_an_integer_is_never_cut_from_a_number_with_decimals():
    found = answer(Layout(Schema({"type": "integer"})), "volume 12,50", {"@1": -0.1, "@3": -0.2, "=0": -0.3})
    assert found.abstained and "has decimals" in found.errors[0]


def test_a_value_out_of_range_gives_no_answer_and_says_what_was_understood():
    volume = Layout(Schema({"type": "integer", "maximum": 100}), literals={"#": ["0"]})
    found = answer(volume, "volume 150", {"@1": -0.1, "=0": -2.5})
    assert found.abstained and found.errors == (
        "at the top, 150 is greater than the maximum of 100",
        "the request was understood as 150",
    )
    assert answer(volume, "volume 150", {"=0": -0.5, "@1": -1.0}).abstained
    assert answer(volume, "volume 150", {"@1": -0.6, "=0": -0.8}).abstained


def test_a_removed_function_is_not_replaced_by_another():
    switch = Layout(Schema({"enum": ["on", "off"]}))
    assert answer(switch, "turn off", {'="off"': -0.1, '="on"': -2.5}, masks=[{"const": "on"}]).abstained
    assert answer(switch, "turn off", {'="off"': -0.6, '="on"': -0.8}, masks=[{"const": "on"}]).abstained
    assert answer(switch, "turn on", {'="on"': -0.1, '="off"': -2.5}, masks=[{"const": "on"}]).target == "on"


def test_a_span_may_end_elsewhere_to_fit_a_pattern():
    name = Layout(Schema({"type": "string", "pattern": r"^\p{L}+$"}))
    assert answer(name, "call Zoë!", {"@1 @2": -0.4, "@1 @1": -1.2}).target == "Zoë"
    assert answer(name, "call R2", {"@1 @2": -0.01, "@1 @1": -6.0}).abstained
    assert answer(name, "call R2", {"@1 @2": -0.4, "@0 @0": -1.2}).abstained


def test_a_filler_is_an_answer_only_where_training_wrote_it():
    assert answer(NUMBER, "pay", {"=0": -0.1}).abstained
    assert answer(CONTACT, "call", {'{ .to =""': -0.1}).errors[0] == "at /to, the request has no value for this"
    assert answer(replace(NUMBER, literals={"#": ["0"]}), "mute", {"=0": -0.1}).target == 0


def test_a_value_that_is_too_deep_to_read_back_is_no_answer():
    nested = Layout(Schema({"type": "array", "items": {"$ref": "#"}}))
    assert answer(nested, "a", {"[ " * 66: -1.0}).abstained
    assert not answer(nested, "a", {"[ " * 65: -1.0}).abstained


def test_training_learns_a_value_that_many_requests_share_and_not_that_of_one():
    examples = [("call Ada", "Ada"), ("call my doctor", "Dr Who"), ("call my doctor", "Dr Who")]
    examples += [(f"{verb} the office", "reception") for verb in ("call", "ring", "phone")]
    encoded = [encode(CONTACT, {"to": name}, drnn.tokenize(text)) for text, name in examples]
    layout = with_public_values(CONTACT, [text for text, _ in examples], encoded)
    assert layout.literals == {"#/properties/to": ['"reception"']}


def test_a_model_that_learned_a_private_value_never_shows_it():
    learned = replace(CONTACT, literals={"#/properties/to": ['"Secret"', '"reception"']}, withheld=None)
    labels = drnn.Vocabulary.of(["{", ".to"] * 9 + ['="reception"'] * 3 + ['="Secret"', '=""'])
    layout = with_private_values_withheld(learned, labels, drnn.Vocabulary(["O", "B.to"]))
    for scores in ({'{ .to ="Secret"': -0.1}, {"{ .to @1 @1": -0.1, '{ .to ="Secret"': -0.2}):
        assert "Secret" not in repr(answer(layout, "call him", scores))
    assert answer(layout, "call the office", {'{ .to ="reception"': -0.1}).target == {"to": "reception"}
