import copy
from typing import Annotated, Literal

import pydantic
import pytest

import drnn_jax as drnn
from drnn_jax.schema.compiler import compile_layout
from drnn_jax.schema.dialects import read_schema
from drnn_jax.schema.layout import Layout
from drnn_jax.training.recipes.training_schema import GivenSchema

DIM = {
    "type": "object",
    "properties": {
        "level": {"type": "integer", "enum": [1, 2]},
        "type": {"type": "array", "items": {"type": "string"}, "maxItems": 1},
    },
    "required": ["level"],
}
GEMINI_DIM = {
    "type": "OBJECT",
    "properties": {
        "level": {"type": "INTEGER", "format": "enum", "enum": ["1", "2"], "description": None},
        "type": {"type": "ARRAY", "items": {"ref": "#/defs/lamp"}, "max_items": "1"},
    },
    "required": ["level"],
    "defs": {"lamp": {"any_of": [{"type": "STRING"}]}},
}
NOTHING = {"type": "object", "additionalProperties": False}
MCP = [
    {"name": "dim", "inputSchema": DIM | {"$schema": "http://json-schema.org/draft-07/schema#"}, "annotations": {}},
    {"name": "stop", "inputSchema": NOTHING},
]


def dim(level: Literal[1, 2], type: Annotated[list[str], pydantic.Field(max_length=1)] = ()): ...
def stop(): ...
def positional(level: int, /): ...
def opaque(layout: drnn.Vocabulary): ...


class McpTool(pydantic.BaseModel):
    name: str
    input_schema: dict = pydantic.Field(alias="inputSchema")


class Place(pydantic.BaseModel):
    city: str


class Go(pydantic.BaseModel):
    to: Place


FORMS = {
    "chat": [
        {"type": "function", "function": {"name": "dim", "parameters": DIM, "strict": False}},
        {"type": "function", "function": {"name": "stop"}},
    ],
    "responses": [
        {"type": "function", "name": "dim", "parameters": DIM},
        {"type": "web_search"},
        {"type": "function", "name": "stop", "parameters": None, "strict": None},
    ],
    "anthropic": {
        "model": "any",
        "tools": [
            {"name": "dim", "input_schema": DIM, "type": "custom"},
            {"type": "web_search_20250305", "name": "web_search"},
            {"name": "stop", "input_schema": NOTHING},
        ],
    },
    "gemini": [
        {"functionDeclarations": [{"name": "dim", "parameters": GEMINI_DIM}, {"name": "stop"}]},
        {"googleSearch": {}},
    ],
    "gemini with JSON Schema": {
        "function_declarations": [{"name": "dim", "parameters_json_schema": DIM}, {"name": "stop"}]
    },
    "mcp": {"jsonrpc": "2.0", "id": 1, "result": {"tools": MCP}},
    "objects of an SDK": [McpTool(**tool) for tool in MCP],
    "functions": [dim, stop],
}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_tools_allows_the_same_calls(form):
    given = copy.deepcopy(FORMS[form])
    schema = GivenSchema.read(given).schema
    assert given == FORMS[form]
    assert not any(map(schema.errors, [call("dim", level=2), call("dim", level=1, type=["desk"]), call("stop")]))
    wrong = [call("dim"), call("dim", level="1"), call("dim", level=1, type=["a", "b"]), call("dim", level=1, type=[1])]
    assert all(map(schema.errors, [*wrong, call("stop", level=1), call("web_search"), {"name": "stop"}]))
    assert compile_layout(Layout(read_schema(FORMS["chat"])), schema)


def test_a_reference_stays_within_its_own_tool():
    chain = {"properties": {"n": {"type": "integer"}, "m": {"$ref": "#/properties/n"}, "next": {"$ref": "#"}}}
    schema = read_schema([Go, {"name": "chain", "inputSchema": chain}])
    assert not schema.errors(call("chain", m=1, next={"n": 2})) and not schema.errors(call("Go", to={"city": "Lima"}))
    assert all(map(schema.errors, [call("chain", m="1"), call("chain", next={"n": "2"}), call("Go", to={})]))


def test_a_pydantic_model_alone_is_the_schema_of_the_target():
    assert read_schema(Go).document == Go.model_json_schema()


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([], "has no function"),
        ([{"type": "web_search"}], "has no function"),
        ([dim, MCP[0]], 'two tools have the name "dim"'),
        (["dim"], "defines no tool"),
        ([DIM], "in an `anyOf`"),
        ([{"name": "dim", "params": DIM}], "defines no tool"),
        ([{"name": "dim", "parameters": {"level": {"type": "integer"}}}], 'under "properties"'),
        ([positional], "Give each argument a name"),
        ([opaque], "opaque has no JSON Schema"),
    ],
)
def test_a_list_that_cannot_be_read_for_certain_is_refused(tools, message):
    with pytest.raises(drnn.InputError, match=message):
        read_schema(tools)
