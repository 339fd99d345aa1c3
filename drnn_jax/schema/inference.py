"""Infer a JSON Schema from examples.

Each place gets the types that stood there. Strings that are seldom in the text and often repeat become an `enum`.
Objects that say what they are, as in `{"function": "call", ...}`, get a definition each, wherever they occur.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drnn_jax.formats.json_values import KIND_KEYS
from drnn_jax.schema.json_schema import FRACTION, INTEGER, type_of

_EVIDENCE = 20  # A key is required only if this many objects had it and none lacked it.

Example = tuple[str, Any]
"""A text and its value."""


@dataclass
class _Place:
    """The values that stood at one place."""

    types: set[str] = field(default_factory=set)
    strings: list[Example] = field(default_factory=list)
    items: "_Place | None" = None
    properties: "dict[str, _Place]" = field(default_factory=lambda: defaultdict(_Place))
    definitions: dict[tuple[str, str], None] = field(default_factory=dict)  # each by its kind key and the key's value
    values: int = 0
    objects: int = 0  # those that have no definition
    is_enum: bool | None = None  # whether its strings are categories, if an earlier schema has decided that


def infer_schema(examples: Sequence[Example], earlier: Any = None) -> dict[str, Any]:
    """Return a schema that allows every example's value, and all that an `earlier` inferred schema does.

    >>> infer_schema([("add eggs", ["eggs"])], earlier=infer_schema([("add 2", [2])]))
    {'type': 'array', 'items': {'type': ['integer', 'string']}}
    """
    root = _Place()
    definitions = defaultdict[tuple[str, str], _Place](_Place)
    if earlier:
        kinds = {f"#/$defs/{name}": _kind_of(part) for name, part in earlier.get("$defs", {}).items()}
        _add_schema(root, earlier, kinds)
        for kind, part in zip(kinds.values(), earlier.get("$defs", {}).values(), strict=True):
            _add_schema(definitions[kind], part, kinds)
    # A few new examples are too little evidence of which keys name a kind, so the earlier schema decides that.
    keys = [key for key in KIND_KEYS if key in dict(definitions.keys())] if earlier else kind_keys(examples)

    def add(place: _Place, text: str, value: Any) -> None:
        place.values += 1
        if isinstance(value, dict):
            if kind := next(((key, value[key]) for key in keys if isinstance(value.get(key), str)), None):
                place.definitions[kind], place = None, definitions[kind]
            place.objects += 1
            for key, inner in value.items():
                add(place.properties[key], text, inner)
            return
        place.types.add(type_of(value))
        if isinstance(value, str):
            place.strings.append((text, value))
        for item in value if isinstance(value, list) else ():
            place.items = place.items or _Place()
            add(place.items, text, item)

    for text, value in examples:
        add(root, text, value)
    names: dict[tuple[str, str], str] = {}
    for index, kind in enumerate(definitions):
        name = re.sub(r"[^A-Za-z0-9_]", "_", kind[1])
        names[kind] = f"{name}-{index}" if not name or name in names.values() else name

    def of_place(place: _Place) -> dict[str, Any]:
        types = {"number" if type == FRACTION else type for type in place.types - {"array"}}
        types -= {INTEGER} if "number" in types else set()
        options: list[dict[str, Any]] = []
        if _are_categories(place.strings) if place.is_enum is None else place.is_enum:
            options.append({"enum": sorted({value for _, value in place.strings})})
            types.remove("string")
        options += [{"type": sorted(types) if len(types) > 1 else min(types)}] if types else []
        if "array" in place.types:
            options.append({"type": "array", **({"items": of_place(place.items)} if place.items else {})})
        options += [of_object(place, [place])] if place.objects else []
        options += [{"$ref": f"#/$defs/{names[kind]}"} for kind in sorted(place.definitions)]
        return options[0] if len(options) == 1 else {"anyOf": options}

    def of_object(place: _Place, family: list[_Place]) -> dict[str, Any]:
        def always_has(key: str, places: list[_Place]) -> bool:
            total = sum(own.objects for own in places)
            with_key = sum(own.properties[key].values for own in places if key in own.properties)
            return _EVIDENCE <= total == with_key

        properties = {key: of_place(own) for key, own in place.properties.items()}
        required = [key for key in properties if always_has(key, [place]) or always_has(key, family)]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def of_definition(key: str, value: str) -> dict[str, Any]:
        schema = of_object(definitions[key, value], [own for kind, own in definitions.items() if kind[0] == key])
        schema["properties"][key] = {"const": value}
        return schema | {"required": list(dict.fromkeys([key, *schema["required"]]))}

    defined = {names[kind]: of_definition(*kind) for kind in sorted(definitions)}
    return of_place(root) | ({"$defs": defined} if defined else {})


def looks_inferred(document: Any) -> bool:
    """Return whether a schema is exactly what `infer_schema` could have written, down to the order of its keywords."""
    try:
        return json.dumps(infer_schema([], earlier=document)) == json.dumps(document)
    except (KeyError, TypeError, ValueError, AttributeError):
        return False


def _add_schema(place: _Place, part: Any, kinds: Mapping[str, tuple[str, str]]) -> None:
    """Count an inferred schema as enough examples to infer it again."""
    for option in part.get("anyOf", [part]):
        if "$ref" in option:
            place.definitions[kinds[option["$ref"]]] = None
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
            place.types.update(types)
            if "string" in types:
                place.is_enum = False
            if "items" in option:
                place.items = _Place()
                _add_schema(place.items, option["items"], kinds)


def _kind_of(definition: Any) -> tuple[str, str]:
    """Return the key with which a definition's objects say what they are, and its value."""
    (kind,) = ((key, inner["const"]) for key, inner in definition["properties"].items() if "const" in inner)
    return kind


def kind_keys(examples: Sequence[Example]) -> list[str]:
    """Return the keys with which these examples' objects say what they are.

    Such a key has one of the usual names, and its values are categories and not pieces of the text.
    """
    strings = defaultdict[str, list[Example]](list)
    for text, value in examples:
        for own in _objects(value):
            for key in own.keys() & KIND_KEYS:
                strings[key] += [(text, own[key])] if isinstance(own[key], str) else []
    return [key for key in KIND_KEYS if _are_categories(strings[key])]


def _are_categories(strings: Sequence[Example]) -> bool:
    """Return whether most of these strings are not in their texts, and most of them repeat."""
    copied, counts = sum(value in text for text, value in strings), Counter(value for _, value in strings)
    return 2 * copied < len(strings) and 2 * len(counts) <= len(strings)


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)
