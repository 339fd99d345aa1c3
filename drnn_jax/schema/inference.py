"""Infer a JSON Schema from examples.

Each place gets the types that stood there. Strings that are seldom in the text and often repeat become an `enum`.
Objects that say what they are, as in `{"function": "call", ...}`, get a definition each, wherever they occur.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from drnn_jax.formats.json_values import KIND_KEYS
from drnn_jax.schema.json_schema import FRACTION, INTEGER, Keywords, type_of

_EVIDENCE = 20  # A key is required only if this many objects had it and none lacked it.

Example = tuple[str, Any]
"""A text and its value."""


class _Kind(NamedTuple):
    """What an object says it is, such as `"function": "call"`."""

    key: str
    value: str


@dataclass
class _Place:
    """The values that stood at one place."""

    types: set[str] = field(default_factory=set)
    strings: list[Example] = field(default_factory=list)
    items: "_Place | None" = None
    properties: "dict[str, _Place]" = field(default_factory=lambda: defaultdict(_Place))
    kinds: set[_Kind] = field(default_factory=set)
    values: int = 0
    objects: int = 0  # those that have no kind
    is_enum: bool | None = None  # whether its strings are categories, if an earlier schema has decided that


def infer_schema(examples: Sequence[Example], earlier: Keywords | None = None) -> Keywords:
    """Return a schema that allows every example's value, and all that an `earlier` inferred schema does.

    >>> infer_schema([("add eggs", ["eggs"])], earlier=infer_schema([("add 2", [2])]))
    {'type': 'array', 'items': {'type': ['integer', 'string']}}
    """
    root = _Place()
    definitions: dict[_Kind, _Place] = defaultdict(_Place)
    if earlier:
        kinds = {f"#/$defs/{name}": _kind_of(part) for name, part in earlier.get("$defs", {}).items()}
        _add_schema(root, earlier, kinds)
        for part in earlier.get("$defs", {}).values():
            _add_schema(definitions[_kind_of(part)], part, kinds)
        # A few new examples are too little evidence of which keys name a kind, so the earlier schema decides that.
        keys = [key for key in KIND_KEYS if any(kind.key == key for kind in definitions)]
    else:
        keys = kind_keys(examples)

    def add_value(place: _Place, text: str, value: object) -> None:
        place.values += 1
        if isinstance(value, dict):
            kind = next((_Kind(key, value[key]) for key in keys if isinstance(value.get(key), str)), None)
            if kind:
                place.kinds.add(kind)
                place = definitions[kind]
            place.objects += 1
            for key, inner in value.items():
                add_value(place.properties[key], text, inner)
            return
        place.types.add(type_of(value))
        if isinstance(value, str):
            place.strings.append((text, value))
        elif isinstance(value, list):
            for item in value:
                place.items = place.items or _Place()
                add_value(place.items, text, item)

    for text, value in examples:
        add_value(root, text, value)

    names: dict[_Kind, str] = {}
    for index, kind in enumerate(definitions):
        name = re.sub(r"[^A-Za-z0-9_]", "_", kind.value)
        names[kind] = f"{name}-{index}" if not name or name in names.values() else name
    schema = _schema_of_place(root, names)
    for kind in sorted(definitions):
        family = [place for other, place in definitions.items() if other.key == kind.key]
        definition = _schema_of_objects(definitions[kind], family, names)
        definition["properties"][kind.key] = {"const": kind.value}
        definition["required"] = list(dict.fromkeys([kind.key, *definition["required"]]))
        schema.setdefault("$defs", {})[names[kind]] = definition
    return schema


def looks_inferred(document: Keywords) -> bool:
    """Return whether a schema is exactly what `infer_schema` could have written, down to the order of its keywords."""
    try:
        return json.dumps(infer_schema([], earlier=document)) == json.dumps(document)
    except (KeyError, TypeError, ValueError, AttributeError):
        return False


def kind_keys(examples: Sequence[Example]) -> list[str]:
    """Return the keys with which objects say what they are. Such a key has a usual name, and holds categories."""
    strings: dict[str, list[Example]] = defaultdict(list)
    for text, value in examples:
        for key, string in _strings_under_keys(value):
            strings[key].append((text, string))
    return [key for key in KIND_KEYS if _are_categories(strings[key])]


def _schema_of_place(place: _Place, names: Mapping[_Kind, str]) -> Keywords:
    options: list[Keywords] = []
    types = place.types - {"array"}
    if FRACTION in types:
        types = types - {FRACTION, INTEGER} | {"number"}
    is_enum = _are_categories(place.strings) if place.is_enum is None else place.is_enum
    if is_enum:
        options.append({"enum": sorted({value for _, value in place.strings})})
        types.remove("string")
    if types:
        options.append({"type": sorted(types) if len(types) > 1 else min(types)})
    if "array" in place.types:
        items = {"items": _schema_of_place(place.items, names)} if place.items else {}
        options.append({"type": "array", **items})
    if place.objects:
        options.append(_schema_of_objects(place, [place], names))
    options += [{"$ref": f"#/$defs/{names[kind]}"} for kind in sorted(place.kinds)]
    return options[0] if len(options) == 1 else {"anyOf": options}


def _schema_of_objects(place: _Place, family: list[_Place], names: Mapping[_Kind, str]) -> Keywords:
    """Describe the objects at a place. Those of a rare kind require the keys that their whole family always has."""

    def always_has(key: str, places: list[_Place]) -> bool:
        total = sum(member.objects for member in places)
        with_key = sum(member.properties[key].values for member in places if key in member.properties)
        return _EVIDENCE <= total == with_key

    properties = {key: _schema_of_place(inner, names) for key, inner in place.properties.items()}
    required = [key for key in properties if always_has(key, [place]) or always_has(key, family)]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _add_schema(place: _Place, part: Keywords, kinds: Mapping[str, _Kind]) -> None:
    """Count an inferred schema as enough examples to infer it again."""
    for option in part.get("anyOf", [part]):
        if "$ref" in option:
            place.kinds.add(kinds[option["$ref"]])
        elif "enum" in option:
            place.types.add("string")
            place.strings += [("", value) for value in option["enum"] if isinstance(value, str)]
            place.is_enum = True
        elif option.get("type") == "object":
            place.objects += _EVIDENCE
            for key, inner in option["properties"].items():
                place.properties[key].values += _EVIDENCE if key in option["required"] else 0
                _add_schema(place.properties[key], {"type": "string"} if "const" in inner else inner, kinds)
        else:
            types = option["type"] if isinstance(option["type"], list) else [option["type"]]
            place.types.update(FRACTION if type == "number" else type for type in types)
            if "string" in types:
                place.is_enum = False
            if "items" in option:
                place.items = _Place()
                _add_schema(place.items, option["items"], kinds)


def _kind_of(definition: Keywords) -> _Kind:
    (kind,) = (_Kind(key, inner["const"]) for key, inner in definition["properties"].items() if "const" in inner)
    return kind


def _are_categories(strings: Sequence[Example]) -> bool:
    """Return whether most of these strings are not in their texts, and most of them repeat."""
    copied = sum(value in text for text, value in strings)
    distinct = len({value for _, value in strings})
    return 2 * copied < len(strings) and 2 * distinct <= len(strings)


def _strings_under_keys(value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        yield from ((key, inner) for key, inner in value.items() if isinstance(inner, str))
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _strings_under_keys(inner)
