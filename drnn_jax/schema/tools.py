"""Turn the definitions of tools into the schema of one call, which is `{"name": ..., "arguments": {...}}`.

OpenAI, Chat Completions   {"type": "function", "function": {"name", "parameters"}}
OpenAI, Responses          {"type": "function", "name", "parameters"}
Anthropic                  {"name", "input_schema"}
Gemini                     {"functionDeclarations": [{"name", "parameters" or "parametersJsonSchema"}]}
MCP                        {"result": {"tools": [{"name", "inputSchema"}]}}
Python                     a typed function, or a Pydantic model
"""

import inspect
import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.formats.json_values import shorten
from drnn_jax.schema.json_schema import Keywords, copy_of_json
from drnn_jax.schema.parts import parts_of
from drnn_jax.schema.validation import KEYWORDS_OF_ANY_DRAFT

log = logging.getLogger(__name__)

_GROUPS = "tools", "functionDeclarations", "function_declarations", "functions", "function", "result"
_PARAMETERS = "parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"
_WITHOUT_PARAMETERS = {"name", "description", "title", "type", "strict", "behavior", "response", *_PARAMETERS}

# Gemini's schemas are protocol buffers. Their fields may be in snake case, and their counts may be strings.
_COUNTS = "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"
_RENAMED = {re.sub("([A-Z])", r"_\1", name).lower(): name for name in (*_COUNTS, "anyOf", "additionalProperties")}
_RENAMED |= {"ref": "$ref", "defs": "$defs"}


class _Tool(NamedTuple):
    name: str
    parameters: object


def as_json_schema(given: Any) -> object:
    """Return the JSON Schema of some tools or of a Pydantic model. Anything else stays as it is."""
    if inspect.isclass(given) and hasattr(given, "model_json_schema"):
        return _python_schema(given)
    if not _defines_tools(given):
        return given
    calls: dict[str, Keywords] = {}
    for tool in _tools(given):
        if tool.name in calls:
            raise InputError(f"two tools have the name {shorten(tool.name)}. Rename or remove one.")
        calls[tool.name] = {
            "type": "object",
            "properties": {
                "name": {"const": tool.name},
                "arguments": _arguments(tool, f"#/anyOf/{len(calls)}/properties/arguments"),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
    if not calls:
        raise InputError("the list of tools has no function. Give at least one, with its name and its parameters.")
    return {"anyOf": list(calls.values())}


def _defines_tools(given: object) -> bool:
    if not isinstance(given, dict):
        return isinstance(given, list | tuple) or inspect.isroutine(given) or hasattr(given, "model_dump")
    if given.keys() & KEYWORDS_OF_ANY_DRAFT - {"type"} or given.get("type") in ("object", "array"):
        return False
    return _group(given) is not None or ("name" in given and not given.keys().isdisjoint(_PARAMETERS))


def _group(fields: dict[str, Any]) -> object:
    """Return the tool or the tools that an object wraps, or None."""
    return next((fields[key] for key in _GROUPS if isinstance(fields.get(key), dict | list)), None)


def _tools(given: Any) -> Iterator[_Tool]:
    if isinstance(given, list | tuple):
        for item in given:
            yield from _tools(item)
    elif inspect.isroutine(given) or inspect.isclass(given):
        yield _Tool(given.__name__, _python_schema(given))
    elif hasattr(given, "model_dump"):  # The SDKs of MCP and Gemini hold their definitions in Pydantic objects.
        yield from _tools(given.model_dump(mode="json", by_alias=True, exclude_none=True))
    elif not isinstance(given, dict):
        raise _no_tool(given if isinstance(given, str) else repr(given))
    elif _group(given) is not None:
        yield from _tools(_group(given))
    else:
        yield from _declared_tool(copy_of_json(given))


def _declared_tool(fields: dict[str, Any]) -> Iterator[_Tool]:
    """Yield the tool that an object declares, unless it is one of a provider's own."""
    name = fields.get("name")
    kind = fields.get("type")
    parameters = next((fields[key] for key in _PARAMETERS if fields.get(key) is not None), None)
    if isinstance(name, str) and parameters is not None:
        yield _Tool(name, parameters)
    elif isinstance(name, str) and kind in (None, "function") and fields.keys() <= _WITHOUT_PARAMETERS:
        yield _Tool(name, {})
    elif _is_built_in(fields):
        log.warning("The tool %s is no function with JSON arguments, so it is left out.", shorten(fields))
    else:
        raise _no_tool(fields)


def _is_built_in(fields: dict[str, Any]) -> bool:
    """Return whether this is a tool such as `{"type": "web_search"}` or `{"googleSearch": {}}`."""
    if "type" in fields:
        return fields["type"] not in (None, "function", "object")
    is_schema = not fields.keys().isdisjoint(KEYWORDS_OF_ANY_DRAFT)
    return len(fields) == 1 and not is_schema and all(isinstance(value, dict) for value in fields.values())


def _no_tool(given: object) -> InputError:
    remedy = 'Give each a "name", and its schema under "parameters". Put plain schemas in an `anyOf`.'
    return InputError(f"the list of tools holds {shorten(given)}, which defines no tool. {remedy}")


def _python_schema(definition: Any) -> Keywords:
    """Return the schema of a model's fields or of a function's arguments."""
    pydantic = import_extra("pydantic", "pydantic")
    try:
        return pydantic.TypeAdapter(definition).json_schema()
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0]
        raise InputError(f"{definition.__name__} has no JSON Schema ({cause}). Give it types that JSON has.") from None


def _arguments(tool: _Tool, pointer: str) -> Keywords:
    """Return a tool's parameters as standard JSON Schema that can stand at this pointer."""
    if tool.parameters == {}:
        return {"type": "object", "additionalProperties": False}
    if not isinstance(tool.parameters, dict) or str(tool.parameters.get("type", "object")).lower() != "object":
        raise InputError(f"the parameters of {shorten(tool.name)} are no object. Give each argument a name.")
    if tool.parameters.keys().isdisjoint(KEYWORDS_OF_ANY_DRAFT):
        raise InputError(f'the parameters of {shorten(tool.name)} are no schema. Put them under "properties".')
    schema = {"type": "object"} | tool.parameters
    schema.pop("$schema", None)
    for part in parts_of(schema):
        _translate_gemini(part.keywords)
        reference = part.keywords.get("$ref")
        top = (part, *part.outer)[-1]
        if isinstance(reference, str) and reference.partition("/")[0] == "#" and "$id" not in top.keywords:
            part.keywords["$ref"] = pointer + reference[1:]
    return schema


def _translate_gemini(keywords: Keywords) -> None:
    """Rewrite what Gemini spells in its own way. None of that means anything in JSON Schema."""
    for name in [name for name, value in keywords.items() if value is None and name not in ("const", "default")]:
        del keywords[name]
    if isinstance(keywords.get("ref"), str):
        keywords["ref"] = keywords["ref"].replace("#/defs/", "#/$defs/")
    for name in [name for name in keywords if name in _RENAMED]:
        keywords[_RENAMED[name]] = keywords.pop(name)
    if keywords.get("type") == "TYPE_UNSPECIFIED":
        del keywords["type"]
    if isinstance(keywords.get("type"), str):
        keywords["type"] = keywords["type"].lower()
    for name in _COUNTS:
        if name in keywords:
            keywords[name] = _unquoted(keywords[name])
    if keywords.get("type") in ("integer", "number") and isinstance(keywords.get("enum"), list):
        keywords["enum"] = list(map(_unquoted, keywords["enum"]))


def _unquoted(number: Any) -> object:
    with suppress(TypeError, ValueError):
        return json.loads(number)
    return number
