"""Read a schema as people write it: pasted together, with OpenAPI's keywords, or with those of several drafts.

The result is standard JSON Schema that says the same. A schema that is standard already stays as it is.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from jsonschema import Draft4Validator, Draft202012Validator

from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import json_pointer
from drnn_jax.schema.json_schema import Keywords, Schema, copy_of_json
from drnn_jax.schema.parts import Part, parts_of
from drnn_jax.schema.tools import as_json_schema
from drnn_jax.schema.validation import KEYWORDS_OF_ANY_DRAFT, Draft, draft_of

_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_WRAPPERS = {"parameters", "input_schema", "inputSchema", "function", "schema", "json_schema"}


class _Definition(NamedTuple):
    schema: object
    owner: Part


def read_schema(given: object) -> Schema:
    """Check a user's schema or tools. A schema that constrains nothing is a mistake, unless it is `{}` or `true`."""
    document = as_json_schema(given)
    schema = standard_schema(document)
    if isinstance(document, dict) and document and not schema.constrains():
        raise InputError(
            "the schema allows any value, so it may be an example of a value. Give a JSON Schema with keywords such "
            "as `type` and `properties`, or a list of tools. `{}` allows anything."
        )
    return schema


def standard_schema(given: object) -> Schema:
    """Return the schema in standard keywords."""
    document = copy_of_json(given)
    draft = draft_of(document)
    if isinstance(document, bool):
        return Schema(document)
    wrappers = document.keys() & _WRAPPERS
    if wrappers and document.keys() & KEYWORDS_OF_ANY_DRAFT <= {"type"}:
        raise InputError(f"this wraps a schema, and is no schema itself. Give the one under {min(wrappers)!r}.")

    steps = [_apply_discriminator, _apply_nullable, _anchor_reference]
    if any(_is_of_another_draft(part.keywords, draft) for part in parts_of(document)):
        steps.insert(0, _update_to_latest_draft)
    for step in steps:
        for part in list(parts_of(document)):  # A step may move parts, so the next one finds them anew.
            step(part)
    return Schema(document)


def _is_of_another_draft(keywords: Keywords, draft: Draft) -> bool:
    """Return whether the document's draft would ignore or refuse something here that another draft defines."""
    if (keywords.keys() & KEYWORDS_OF_ANY_DRAFT) - {*draft.VALIDATORS, *_BOUNDS}:
        return True
    if isinstance(keywords.get("items"), list) and draft is Draft202012Validator:
        return True
    # In draft 4 an exclusive bound is a switch, and in the others it is a number.
    return any(isinstance(keywords[bound], bool) != (draft is Draft4Validator) for bound in keywords.keys() & _BOUNDS)


def _update_to_latest_draft(part: Part) -> None:
    keywords = part.keywords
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
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            keywords.setdefault(keyword, {})[key] = needed
    if str(keywords.get("$id")).startswith("#"):
        anchor = keywords.pop("$id")[1:]
        if re.fullmatch(r"[A-Za-z_][-\w.]*", anchor):
            keywords["$anchor"] = anchor


def _apply_discriminator(part: Part) -> None:
    """Give each branch of a union the values of the key that OpenAPI's `discriminator` tells them apart by."""
    key = _at(part.keywords, "discriminator", "propertyName")
    branches = part.keywords.get("oneOf", part.keywords.get("anyOf"))
    if not isinstance(key, str) or not isinstance(branches, list):
        return
    mapping = _at(part.keywords, "discriminator", "mapping")
    targets = mapping.items() if isinstance(mapping, dict) else ()
    for index, branch in enumerate(branches):
        reference = _at(branch, "$ref")
        definitions = _definitions(reference, part)
        if not definitions:
            continue
        name = reference.rpartition("/")[2]
        values = [value for value, target in targets if target in (reference, name)] or [name]
        # A branch may list its values itself, as Pydantic's do. A wider list, which all the branches share, is no help.
        listed = _listed_values(definitions[0].schema, key)
        if not listed or (len(listed) > len(values) and all(value in listed for value in values)):
            branches[index] = {"allOf": [branch], "properties": {key: {"enum": values}}, "required": [key]}


def _listed_values(definition: object, key: str) -> list[object]:
    """Return the `const` or `enum` that a definition has for a key."""
    inherited = _at(definition, "allOf")
    for schema in [definition, *(inherited if isinstance(inherited, list) else ())]:
        match _at(schema, "properties", key):
            case {"const": value}:
                return [value]
            case {"enum": list(values)}:
                return values
    return []


def _apply_nullable(part: Part) -> None:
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
    combined = {name: keywords.pop(name) for name in ("$ref", "allOf", "anyOf", "oneOf") if name in keywords}
    if combined:
        keywords["anyOf"] = [combined, {"type": "null"}]


def _anchor_reference(part: Part) -> None:
    """Lead a reference to the definitions of the schema that it was written in, before that was pasted into another."""
    reference = part.keywords.get("$ref", "")
    definitions = _definitions(reference, part)
    if not definitions:
        return
    nearest = definitions[0]
    outermost = definitions[-1]
    pointer = json_pointer(nearest.owner.path)
    if outermost.owner.outer:  # The top has no such definition, so the reference leads nowhere as it stands.
        part.keywords["$ref"] = "#" + quote(pointer, safe="/$") + reference[1:]
    elif nearest.schema != outermost.schema:
        raise InputError(f"{reference!r} has different definitions at #{pointer} and at the top. Rename one of them.")


def _definitions(reference: object, part: Part) -> list[_Definition]:
    """Return what a reference would name in a part and in each of those around it, the nearest first."""
    if not isinstance(reference, str) or not reference.startswith(("#/$defs/", "#/definitions/", "#/components/")):
        return []
    keys = [key.replace("~1", "/").replace("~0", "~") for key in unquote(reference).split("/")[1:]]
    definitions = (_Definition(_at(owner.keywords, *keys), owner) for owner in (part, *part.outer))
    return [definition for definition in definitions if definition.schema is not None]


def _at(value: object, *keys: str) -> Any:
    """Return what these keys lead to, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
