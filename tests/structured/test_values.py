"""Lists of values. The trees are written by hand, or come from a saved model, so nothing is trained."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import drnn_jax
from drnn_jax.predict.answers import AnswerRules
from drnn_jax.predict.listed_search import ListedSearch
from drnn_jax.predict.stand_ins import StandIn
from drnn_jax.predict.value_lists import ValueIndex, read_entries
from drnn_jax.schema.encoding import encode
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import NO_CALL, Layout
from tests.cli.conftest import drnn  # noqa: F401
from tests.promises.archives import saved_models

# ruff: noqa: F811

NAMES = ["Küche", "Living room", "Guest-WC", "Lamp 12", "Tom", "Daniela", "Maria", "Müller", "Muller", "C", "C#"]
NAMES += ["Anna Maria", "Garden", "Gardener", "東京", "Conservatory", "Marten"]


@pytest.mark.parametrize(
    ("typed", "value", "is_corrected"),
    [
        *[("KÜCHE", "Küche", False), ("Ku\u0308che", "Küche", False), ("livingroom", "Living room", False)],
        *[("guest wc", "Guest-WC", False), ("lamp12", "Lamp 12", False), ("müller", "Müller", False)],
        *[("muller", "Muller", False), ("c#", "C#", False), ("東京", "東京", False), ("Kuche", "Küche", True)],
        *[("Kueche", "Küche", True), ("livnig room", "Living room", True), ("conservatery", "Conservatory", True)],
        *[(typed, None, None) for typed in ("Tim", "Daniel", "Mario", "Lamp 13", "Lamp 1.2", "Anna, Maria")],
        *[(typed, None, None) for typed in ("Martin", "Warden", "Loving room", "marten 2", "garde", "graden")],
    ],
)
def test_a_name_is_found_however_it_is_typed_and_a_near_miss_is_not(typed, value, is_corrected):
    tokens = drnn_jax.tokenize(typed)
    mentions = ValueIndex(read_entries({"to": NAMES})).mentions(tokens, known={"graden"})
    whole = [(*mention.values, mention.is_corrected) for mention in mentions if mention.holds(0, len(tokens) - 1)]
    assert whole == ([(value, is_corrected)] if value else [])


STRING = {"type": "string"}
PROPERTIES = {"room": STRING, "lamps": {"type": "array", "items": STRING}, "color": {"enum": ["red", "teal"]}}
LAYOUT = Layout(Schema({"type": "object", "properties": PROPERTIES, "additionalProperties": False}))
WORDS = drnn_jax.Vocabulary(["dim", "the", "hall", "red", "all"])
LABELS = drnn_jax.Vocabulary(["{", '="red"', '=""', '="teal"'])
CODEC = SimpleNamespace(words=WORDS, labels=LABELS, first_rare=len(WORDS), corrects_spelling=False)
STAND_INS = {"room": [StandIn("hall", None)], "color": [StandIn("red", '="red"')]}


def answer(lists, beams, mask=True):
    """Answer the first request of `beams`, which has the values and scores that a model finds for each text."""

    def tree(value, text):
        return NO_CALL if value is None else encode(LAYOUT, value, drnn_jax.tokenize(text)).tree

    def search(texts):
        return [[drnn_jax.Prediction(tree(v, text), score, False, False) for v, score in beams[text]] for text in texts]

    stand_ins = SimpleNamespace(under=lambda key: STAND_INS.get(key, []))
    text = next(iter(beams))
    (reading,) = ListedSearch.of(read_entries(lists), LAYOUT, CODEC, stand_ins).read([text], search([text]), search)
    return AnswerRules(LAYOUT, [Schema(mask)], WORDS).answer(text, *reading).answer


def test_a_span_grows_to_the_longest_listed_name_even_in_an_array():
    found = answer({"lamps": ["Desk", "Desk 2"]}, {"dim the desk 2!": [({"lamps": ["desk"]}, -0.1)]})
    assert found.target == {"lamps": ["Desk 2"]} and found.offsets == {"/lamps/0": (8, 14)} and not found.corrected


def test_a_longer_name_that_is_not_listed_is_not_cut_to_one_that_is():
    beam = [({"room": "attic west"}, -0.5), ({"room": "attic"}, -1.0)]
    assert answer({"room": ["Attic"]}, {"dim attic west": beam}).target == {"room": "attic west"}


@pytest.mark.parametrize("understood", [{}, {"lamps": ["wine"]}, None])
def test_a_stand_in_finds_a_name_that_the_model_missed(understood):
    beams = {"dim the wine cellar red": [(understood, -0.1)]}
    beams["dim the hall red"] = [({"room": "hall", "color": "red"}, -0.1)]
    found = answer({"room": ["Wine cellar"]}, beams)
    assert found.target == {"room": "Wine cellar", "color": "red"} and found.offsets == {"/room": (8, 19)}


def test_a_listed_name_is_not_forced_on_a_request_that_does_not_use_it():
    assert answer({"room": ["All"]}, {"dim all": [({}, -0.1), ({"room": "all"}, -3.0)]}).target == {}
    unrelated = {"buy attic": [(None, -0.1)], "buy hall": [(None, -0.3), ({"room": "hall"}, -1.5)]}
    assert answer({"room": ["Attic"]}, unrelated).abstained


def test_a_member_that_training_never_saw_is_chosen_where_another_would_be():
    assert answer({}, {"all teal": [({}, -0.1)], "all red": [({"color": "red"}, -0.1)]}).target == {"color": "teal"}
    as_a_name = {"dim the teal": [({"room": "teal"}, -0.1)], "dim the red": [({"room": "red"}, -0.1)]}
    assert answer({}, as_a_name).target == {"room": "teal"}


def test_a_slip_is_reported_and_an_ambiguous_name_gets_no_answer():
    beams = {"dim the celar": [({"room": "celar"}, -0.1)]}
    assert answer({"room": ["Cellar"]}, beams).corrected == {"/room": "celar"}
    assert answer({"room": ["Cellar", "Celar"]}, beams).target == {"room": "Celar"}
    assert answer({"room": ["Cellar", "Clear"]}, beams).errors[0] == 'at /room, "celar" may be "Cellar" or "Clear"'


def test_a_value_may_be_any_json_and_a_schema_checks_it():
    beams = {"dim the loft": [({"room": "loft"}, -0.1)]}
    lists = {"room": [{"value": {"id": 7}, "synonyms": ["Loft"]}]}
    assert answer(lists, beams).target == {"room": {"id": 7}}
    assert answer(lists, beams, {"properties": {"room": {"enum": [{"id": 7}]}}}).target == {"room": {"id": 7}}
    assert answer(lists, beams, {"properties": {"room": {"enum": [{"id": 8}]}}}).abstained
    assert answer({"room": ["Loft"]}, beams, {"properties": {"room": {"not": {"const": "Loft"}}}}).abstained


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        (["Hall"], "no object"),
        ({"room": "Hall"}, "no list"),
        ({"room": ["Hall", 7]}, "in item 2 of 'room'"),
        ({"room": [{"value": "Hall", "synonym": ["way"]}]}, "just a value and its synonyms"),
        ({"room": [{"value": "Hall", "synonyms": "way"}]}, "no list of strings"),
        ({"room": [{"value": 7}]}, "Give it a synonym"),
        ({"rooms": ["Hall"]}, "its keys: color, lamps, room"),
    ],
)
def test_a_bad_list_is_refused(lists, message):
    with pytest.raises(drnn_jax.InputError, match=message):
        answer(lists, {"dim": []})


def test_an_old_model_takes_a_list_and_an_enum_for_what_it_copies(drnn):
    Path("in.txt").write_text("Please call Zoë!\nText Ada now\n", "utf-8")
    Path("values.json").write_text(json.dumps({"name": [{"value": "Zoë Lee", "synonyms": ["Zoe"]}]}))
    Path("only.json").write_text(json.dumps({"properties": {"name": {"enum": ["Zoë Lee"]}}}))
    command = f"tree predict {saved_models(1) / 'json'} in.txt --values values.json"
    listed, unlisted = map(json.loads, drnn(f"{command} --schema only.json --scores")[1].splitlines())
    assert listed["target"] == {"action": "dial", "name": "Zoë Lee"} and listed["corrected"] == {"/name": "Zoë"}
    assert listed["confidence"] <= 0.8 and unlisted["abstained"]
    Path("values.json").write_text('{"name": [1]}')
    status, _, message = drnn(command)
    assert status == 2 and message.startswith("values.json: in item 1")
