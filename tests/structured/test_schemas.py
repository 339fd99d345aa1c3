from types import SimpleNamespace

import pytest

import drnn_jax as drnn
from drnn_jax.formats.json_values import JsonRecord
from drnn_jax.schema.dialects import read_schema
from drnn_jax.schema.inference import infer_schema
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.layout import Layout
from drnn_jax.training.recipes.training_schema import GivenSchema, starting_layout

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def with_definition(name, definition):
    return closed(name={"const": name}, item={"$ref": "#/$defs/Item"}) | {"$defs": {"Item": definition}}


PETS = {
    "oneOf": [{"$ref": "#/components/schemas/Cat"}, {"$ref": "#/components/schemas/Dog"}],
    "discriminator": {"propertyName": "pet", "mapping": {"cat": "#/components/schemas/Cat"}},
    "components": {"schemas": {"Cat": closed(pet=STRING), "Dog": closed(pet=STRING)}},
}


@pytest.mark.parametrize(
    ("document", "valid", "invalid"),
    [
        (
            {"anyOf": [with_definition("a", STRING), with_definition("b", INTEGER)]},
            [{"name": "a", "item": "x"}, {"name": "b", "item": 1}],
            [{"name": "a", "item": 1}, {"name": "b", "item": "x"}],
        ),
        (STRING | {"nullable": True}, ["a", None], [1]),
        ({"enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"allOf": [INTEGER], "nullable": True}, [1, None], ["b"]),
        (closed(nullable=STRING), [{"nullable": "a"}], [None]),
        (PETS, [{"pet": "cat"}, {"pet": "Dog"}], [{"pet": "eel"}]),
        (STRING | {"pattern": r"^\p{L}+$"}, ["Zoë"], ["R2"]),
        ({"patternProperties": {r"^\p{Lu}": INTEGER}, "additionalProperties": False}, [{"É": 1}], [{"é": 1}]),
        ({"type": "number", "multipleOf": 0.01}, [19.99, 0.07, 5], [19.995]),
        (DRAFT_7 | {"type": "array", "prefixItems": [STRING, INTEGER]}, [["a", 1]], [[1, "a"]]),
        (DRAFT_7 | {"type": "array", "items": [STRING], "additionalItems": INTEGER}, [["a", 1]], [["a", "b"]]),
        (DRAFT_4 | closed(name={"const": "f"}), [{"name": "f"}], [{"name": "g"}]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [1], [0]),
        (STRING | {"format": "duration"}, ["PT5M"], ["5 minutes"]),
        ({}, [1], []),
        (True, [1], []),
    ],
)
def test_a_schema_means_what_its_author_meant(document, valid, invalid):
    schema = GivenSchema.read(document).schema
    assert all(schema.root.accepts(value) and not schema.errors(value) for value in valid)
    assert all(map(schema.errors, invalid))
    assert read_schema(schema.document).document == schema.document


@pytest.mark.parametrize(
    "document",
    [
        {"name": "f", "schema": closed()},
        {"anyOf": [{"name": "f", "inputSchema": closed()}, closed()]},
        {"function": "call", "name": "Ada"},
        {"title": "Call", "$defs": {"call": closed()}},
        {"openapi": "3.0.0", "components": {"schemas": {"Call": closed()}}},
        {"properties": {"next": {"$ref": "#"}}},
        {"properties": {"name": {"typ": "string"}}},
    ],
)
def test_a_schema_that_constrains_nothing_is_refused(document):
    with pytest.raises(drnn.InputError, match=r"allows any value|no schema itself"):
        read_schema(document)


@pytest.mark.slow
def test_a_thousand_functions_with_keys_of_their_own_compile():
    arguments = [closed(**{f"{key}{index}": STRING for key in "abcd"}) for index in range(1000)]
    calls = [closed(name={"const": f"f{index}"}, arguments=keys) for index, keys in enumerate(arguments)]
    assert len(GivenSchema.read({"anyOf": calls}).schema.root.alternatives) == 1000


def test_thousands_of_optional_keys_are_refused_before_their_rules_are_made():
    with pytest.raises(drnn.InputError, match="the optional keys at #"):
        GivenSchema.read({"type": "object", "properties": {f"k{index}": True for index in range(2100)}})


def start_from(layout, value, masks=()):
    initial = SimpleNamespace(layout=layout, masks=masks)
    return starting_layout(None, [JsonRecord.of("text", value, "new.jsonl", 3)], [], initial)


@pytest.mark.parametrize("is_inferred", [False, None])
def test_an_example_that_breaks_the_schema_of_the_initial_model_is_refused(is_inferred):
    layout = Layout(Schema(closed(level=INTEGER | {"maximum": 100})), is_inferred=is_inferred)
    with pytest.raises(drnn.InputError, match=r"new.jsonl:3: .*150 is greater"):
        start_from(layout, {"level": 150})


@pytest.mark.parametrize("is_inferred", [True, None])
def test_an_inferred_schema_grows_with_new_examples_and_stays_narrowed(is_inferred):
    old = [("ring", {"function": "call"}), ("wait", {"function": "timer"})] * 2
    layout = Layout(Schema(infer_schema(old)), is_inferred=is_inferred)
    masks = (Schema({"properties": {"function": {"not": {"const": "call"}}}}),)
    start = start_from(layout, {"function": "sing"}, masks)
    assert list(start.layout.schema.document["$defs"]) == ["call", "sing", "timer"] and start.masks == masks
    with pytest.raises(drnn.InputError, match="the model of `init`"):
        start_from(layout, {"function": "sing"}, masks=(Schema({"properties": {"function": {"const": "timer"}}}),))


def test_a_union_whose_branches_list_their_own_tags_stays_as_pydantic_wrote_it():
    document = {
        "oneOf": [{"$ref": "#/$defs/Old"}, {"$ref": "#/$defs/New"}],
        "discriminator": {"propertyName": "version", "mapping": {"1": "#/$defs/Old", "2": "#/$defs/New"}},
        "$defs": {"Old": closed(version={"const": 1}), "New": closed(version={"const": 2})},
    }
    assert read_schema(document).document == document


def test_a_tag_whose_values_all_branches_share_is_split_between_them():
    pet = closed(pet={"enum": ["cat", "Dog"]})
    schema = read_schema(PETS | {"components": {"schemas": {"Cat": pet, "Dog": pet}}})
    assert not schema.errors({"pet": "cat"}) and not schema.errors({"pet": "Dog"})


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"anyOf": [with_definition("a", STRING)], "$defs": {"Item": INTEGER}}, "different definitions"),
        ({"patternProperties": {r"\p{L}": STRING}, "unevaluatedProperties": False}, "Use `additionalProperties`"),
    ],
)
def test_a_schema_that_cannot_be_read_for_certain_is_refused(document, message):
    with pytest.raises(drnn.InputError, match=message):
        read_schema(document)


def test_a_value_that_breaks_a_bound_in_its_first_branch_may_satisfy_a_later_one():
    schema = read_schema({"anyOf": [{"type": "integer", "maximum": 5}, {"type": "number", "minimum": 10}]})
    assert [bool(schema.errors(value)) for value in (3, 7, 12, 3.5, "a")] == [False, True, False, True, True]


@pytest.mark.parametrize(
    ("document", "valid", "invalid"),
    [
        (closed(level=INTEGER | {"minimum": 1, "maximum": 5}), [{"level": 1}, {"level": 5.0}], [{"level": 6}]),
        ({"items": {"maximum": 0}}, [[0, True, "a"]], [[1]]),
        ({"type": ["boolean", "number"], "maximum": 0.5}, [True, 0.5], [0.6, 10**400]),
        ({"allOf": [INTEGER | {"minimum": 1}, INTEGER | {"minimum": 3}]}, [3], [2]),
        (DRAFT_4 | INTEGER | {"maximum": 5, "exclusiveMaximum": True}, [4], [5]),
        ({"properties": {"name": {"const": "f"}}}, [{}, {"name": "f"}], [{"name": "g"}, {"name": ["f"]}]),
    ],
)
def test_the_quick_check_agrees_with_the_standard(document, valid, invalid):
    schema = Schema(document)
    assert not any(map(schema.errors, valid)) and all(map(schema.errors, invalid))
