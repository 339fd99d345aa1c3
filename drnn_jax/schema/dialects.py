"""Read a schema as people write it: pasted together, with OpenAPI's keywords, or with those of several drafts.

The result is standard JSON Schema that says the same. A schema that is standard already stays as it is.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from jsonschema import Draft4Validator, Draft202012Validator

from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import json_pointer
from drnn_jax.schema.json_schema import Schema, copy_of_json, too_deep
from drnn_jax.schema.validation import draft_of

Keywords: TypeAlias = dict[str, Any]

_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
_WITH_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_WITH_SCHEMAS = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "additionalProperties", "propertyNames"}
_WITH_SCHEMAS |= {"items", "prefixItems", "additionalItems", "contains", "unevaluatedItems", "unevaluatedProperties"}
_OF_ANY_DRAFT = {*Draft4Validator.VALIDATORS, *Draft202012Validator.VALIDATORS}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_WRAPPERS = {"parameters", "input_schema", "inputSchema", "function", "schema", "json_schema"}
_TOOL_LISTS = {"tools", "functions", "function_declarations", "functionDeclarations"}


class _Part(NamedTuple):
    """An object in the document that is a schema."""

    keywords: Keywords
    path: tuple[str | int, ...]
    outer: "_Part | None"


def read_schema(given: Any) -> Schema:
    """Check a schema that a user gives. One that constrains nothing is a mistake, unless it is `{}` or `true`."""
    schema = standard_schema(given)
    if isinstance(given, dict) and given and not schema.constrains():
        raise InputError(
            "the schema allows any value, so it may be an example of a value, or hold tool definitions. Give a JSON "
            "Schema with keywords such as `type` and `properties`, in each branch of an `anyOf`. `{}` allows anything."
        )
    return schema


def standard_schema(given: Any) -> Schema:
    """Return the schema in standard keywords."""
    document = copy_of_json(given)
    draft = draft_of(document)
    if isinstance(document, dict):
        _refuse_tool(document)
        try:
            # Each step ends before the next begins, because it may move the parts that the next one finds.
            if any(_is_of_another_draft(part.keywords, draft) for part in _parts(document)):
                for part in _parts(document):
                    _update_to_latest_draft(part.keywords)
            for step in (_apply_discriminator, _apply_nullable, _anchor_reference, _check_key_patterns):
                for part in _parts(document):
                    step(part)
        except RecursionError:
            raise too_deep() from None
    return Schema(document)


def _refuse_tool(document: Keywords) -> None:
    if (document.keys() & _OF_ANY_DRAFT) - {"type"}:
        return
    for key in sorted(document.keys() & _WRAPPERS):
        raise InputError(f"this describes a tool, and is no schema itself. Give the schema under {key!r}.")
    for key in sorted(document.keys() & _TOOL_LISTS):
        raise InputError(
            f"this lists tools under {key!r}, and is no schema itself. Put a schema for each call in an `anyOf`, with "
            "the tool's name as a `const`."
        )


def _parts(document: Keywords) -> list[_Part]:
    parts = [_Part(document, (), None)]
    for part in parts:
        inner = _inner_values(part.keywords)
        parts += [_Part(value, (*part.path, *path), part) for path, value in inner if isinstance(value, dict)]
    return parts


def _inner_values(keywords: Keywords) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield what stands where a schema belongs, with the path to it."""
    for keyword, value in keywords.items():
        if keyword in _WITH_SCHEMAS and isinstance(value, list):
            yield from (((keyword, index), inner) for index, inner in enumerate(value))
        elif keyword in _WITH_SCHEMAS:
            yield (keyword,), value
        elif keyword in _WITH_NAMED_SCHEMAS and isinstance(value, dict):
            yield from (((keyword, name), inner) for name, inner in value.items())
        elif keyword == "components" and isinstance(_at(value, ["schemas"]), dict):
            yield from (((keyword, "schemas", name), inner) for name, inner in value["schemas"].items())


def _is_of_another_draft(keywords: Keywords, draft: Any) -> bool:
    """Return whether the document's draft would ignore or refuse something here that another draft defines."""
    known = {*draft.VALIDATORS, *_BOUNDS}
    if (keywords.keys() & _OF_ANY_DRAFT) - known:
        return True
    if isinstance(keywords.get("items"), list) and draft is Draft202012Validator:
        return True
    is_draft_4 = draft is Draft4Validator
    return any(isinstance(keywords[bound], bool) != is_draft_4 for bound in keywords.keys() & _BOUNDS)


def _update_to_latest_draft(keywords: Keywords) -> None:
    keywords.pop("$schema", None)
    additional_items = keywords.pop("additionalItems", None)
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords.pop("items")
    if additional_items is not None and "prefixItems" in keywords:
        keywords.setdefault("items", additional_items)
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(keywords.get(exclusive), bool):
            is_exclusive = keywords.pop(exclusive)
            if is_exclusive and inclusive in keywords:
                keywords[exclusive] = keywords.pop(inclusive)
    if isinstance(keywords.get("dependencies"), dict):
        for key, needed in keywords.pop("dependencies").items():
            keywords.setdefault("dependentRequired" if isinstance(needed, list) else "dependentSchemas", {})[key] = (
                needed
            )
    if str(keywords.get("$id")).startswith("#"):
        anchor = keywords.pop("$id")[1:]
        if re.fullmatch(r"[A-Za-z_][-\w.]*", anchor):
            keywords["$anchor"] = anchor


def _apply_discriminator(part: _Part) -> None:
    """Give each branch of a union the values of the key that OpenAPI's `discriminator` tells them apart by."""
    key = _at(part.keywords, ["discriminator", "propertyName"])
    branches = part.keywords.get("oneOf", part.keywords.get("anyOf"))
    if not isinstance(key, str) or not isinstance(branches, list):
        return
    mapping = part.keywords["discriminator"].get("mapping")
    mapping = mapping if isinstance(mapping, dict) else {}
    for index, branch in enumerate(branches):
        reference = _at(branch, ["$ref"])
        if not isinstance(reference, str):
            continue
        name = reference.rpartition("/")[2]
        mapped = [value for value, target in mapping.items() if target in (reference, name)]
        listed = _listed_values(branch, key, part)
        # The branch may list its values itself, as Pydantic's do. A list that all the branches inherit is no help.
        if listed is not None and (listed == mapped or not (mapped or name in listed) or listed == [name]):
            continue
        branches[index] = {"allOf": [branch], "properties": {key: {"enum": mapped or [name]}}, "required": [key]}


def _listed_values(branch: Any, key: str, scope: _Part) -> list[Any] | None:
    """Return the `const` or `enum` that a branch's definition has for a key."""
    owners = _owners(branch["$ref"], scope)
    definition = _at(owners[0].keywords, _path_of(branch["$ref"])) if owners else None
    inherited = _at(definition, ["allOf"])
    for keywords in [definition, *(inherited if isinstance(inherited, list) else ())]:
        of_key = _at(keywords, ["properties", key])
        if isinstance(of_key, dict) and of_key.keys() & {"const", "enum"}:
            return [of_key["const"]] if "const" in of_key else list(of_key["enum"] or ())
    return None


def _apply_nullable(part: _Part) -> None:
    """Let a part with OpenAPI's `nullable` allow null."""
    keywords = part.keywords
    if keywords.get("nullable") is not True:
        return
    del keywords["nullable"]
    if isinstance(keywords.get("type"), str):
        keywords["type"] = [keywords["type"]]
    if "const" in keywords:
        keywords["enum"] = [keywords.pop("const")]
    for keyword, null in (("type", "null"), ("enum", None)):
        if isinstance(keywords.get(keyword), list) and null not in keywords[keyword]:
            keywords[keyword].append(null)
    combined = {keyword: keywords.pop(keyword) for keyword in _COMBINING if keyword in keywords}
    if combined:
        keywords["anyOf"] = [combined, {"type": "null"}]


def _anchor_reference(part: _Part) -> None:
    """Lead a reference to the definitions of the schema that it was written in, before that was pasted into another."""
    reference = part.keywords.get("$ref")
    owners = _owners(reference, part) if isinstance(reference, str) else []
    if not owners:
        return
    nearest = owners[0]
    outermost = owners[-1]
    if outermost.outer and "$id" not in outermost.keywords:
        base = next(scope for scope in _scopes(nearest) if not scope.outer or "$id" in scope.keywords)
        prefix = json_pointer(nearest.path[len(base.path) :])
        part.keywords["$ref"] = "#" + quote(prefix, safe="/$") + str(reference)[1:]
        return
    path = _path_of(str(reference))
    if _at(nearest.keywords, path) != _at(outermost.keywords, path):
        places = f"#{json_pointer(nearest.path)} and #{json_pointer(outermost.path)}"
        raise InputError(f"{reference!r} has different definitions at {places}. Rename one of them.")


def _check_key_patterns(part: _Part) -> None:
    """Refuse the one use of a pattern for which the library cannot be given another matcher than `re`."""
    patterns = part.keywords.get("patternProperties")
    if not isinstance(patterns, dict):
        return
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error:
            *_, root = _scopes(part)
            if any("unevaluatedProperties" in other.keywords for other in _parts(root.keywords)):
                cause = f"`unevaluatedProperties` does not work with the pattern {pattern!r}"
                raise InputError(f"{cause}. Use `additionalProperties`.") from None


def _owners(reference: str, part: _Part) -> list[_Part]:
    """Return the schemas around a part that have the definition which a reference names, the nearest first."""
    if not reference.startswith(("#/$defs/", "#/definitions/", "#/components/")):
        return []
    owners = []
    for scope in _scopes(part):
        if _at(scope.keywords, _path_of(reference)) is not None:
            owners.append(scope)
        if "$id" in scope.keywords:  # A reference does not lead out of a schema with a name of its own.
            break
    return owners


def _scopes(part: _Part | None) -> Iterator[_Part]:
    while part:
        yield part
        part = part.outer


def _path_of(reference: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]]


def _at(value: Any, keys: Sequence[str]) -> Any:
    """Return what these keys lead to, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
