"""A JSON Schema in the form that a grammar needs: references followed, and unions multiplied out.

The `jsonschema` library decides what is valid. This module restates only the keywords that a search can enforce.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema
import regex

from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import canonical, json_pointer
from drnn_jax.schema.validation import check_schema, describe, draft_of, make_validator

INTEGER, FRACTION = "integer", "fraction"
"""JSON Schema's `number` is the union of these two types."""

TYPES = frozenset({"null", "boolean", "string", INTEGER, FRACTION, "array", "object"})
MOST_COUNTED_ITEMS = 1000
"""A grammar needs a state for each item that it counts, so a higher `maxItems` is only checked afterwards."""

_MOST_ALTERNATIVES = 10_000
_CONSTRAINING = {"type", "enum", "const", "properties", "patternProperties", "required", "additionalProperties"}
_CONSTRAINING |= {"items", "prefixItems", "additionalItems", "minItems", "maxItems"}
_ENFORCED = _CONSTRAINING | {"$ref", "allOf", "anyOf"}  # The branches of a `oneOf` may overlap, which breaks it.
_VACUOUS = {"required", "additionalProperties", "items"}  # if their value is empty or `true`
_NOTHING = "false"  # stands in for the pointer of a subschema that is `false`


def type_of(value: Any) -> str:
    """Return the member of `TYPES` that a JSON value has."""
    if isinstance(value, float):
        return INTEGER if value.is_integer() else FRACTION
    names = {type(None): "null", bool: "boolean", str: "string", int: INTEGER, list: "array", dict: "object"}
    return names[type(value)]


class Schema:
    """A checked JSON Schema.

    Attributes:
        document: The schema as JSON.
        root: What it says about a whole value.
    """

    def __init__(self, document: Any) -> None:
        self.document = copy_of_json(document)
        self._subschemas: dict[tuple[str, ...], Subschema] = {}
        self._alternatives: dict[tuple[str, ...], Alternative] = {}
        self._expansions: dict[str, list[tuple[str, ...]]] = {}
        self._pointers: dict[int, str] = {}
        self.parts: dict[str, dict[str, Any]] = {}  # every object that is a schema, by its JSON pointer
        self._targets: dict[str, Any] = {}  # of each part that has a `$ref`
        self._draft: Any = draft_of(self.document)
        root = copy_of_json(document)  # The parts lose their `$schema`, so they are not those of `document`.
        try:
            check_schema(self._draft, root)
            self._follow_references(root)
            for pointer in self.parts:
                self._expand(pointer, ())
        except RecursionError:
            raise too_deep() from None
        for part in self.parts.values():
            part.pop("$schema", None)
        self._validator = make_validator(self._draft, root, referencing.Registry())
        self._root_part = root
        self.root = self.subschema([root])

    def errors(self, value: Any) -> list[str]:
        """Return a description of each way in which a value breaks the schema, with the path to the fault."""
        try:
            if self._is_enforced and self.root.accepts(value):  # This is many times faster than the library.
                return []
            faults = [self._likeliest_cause(error) for error in self._validator.iter_errors(value)]
        except RecursionError:
            return ["the value is nested too deeply to check"]
        return [f"at {json_pointer(fault.absolute_path) or 'the top'}, {describe(fault)}" for fault in faults]

    def constrains(self) -> bool:
        """Return whether the schema has any keyword that could rule out a value, in every branch of its unions."""
        known: dict[str, bool] = {}

        def constrains(part: Any) -> bool:
            if isinstance(part, bool):
                return not part
            pointer = self._pointer(part)
            if pointer not in known:
                known[pointer] = False  # A reference back to this part adds nothing.
                keywords = part.keys() & self._draft.VALIDATORS.keys()
                known[pointer] = any(keyword_constrains(pointer, keyword, part[keyword]) for keyword in keywords)
            return known[pointer]

        def keyword_constrains(pointer: str, keyword: str, value: Any) -> bool:
            if keyword == "$ref":
                return constrains(self._targets[pointer])
            if keyword in ("anyOf", "oneOf"):
                return all(map(constrains, value))
            if keyword in ("allOf", "properties"):
                return any(map(constrains, value.values() if keyword == "properties" else value))
            return keyword not in _VACUOUS or value not in (True, {}, [])

        return constrains(self._root_part)

    @cached_property
    def _is_enforced(self) -> bool:
        """Whether `root.accepts` knows every keyword in use."""
        unenforced = self._draft.VALIDATORS.keys() - _ENFORCED
        return all(unenforced.isdisjoint(part) for part in self.parts.values())

    def subschema(self, parts: Iterable[Any]) -> "Subschema":
        """Return the conjunction of some parts of the document."""
        pointers = tuple(dict.fromkeys(self._pointer(part) for part in parts if part is not True))
        if pointers not in self._subschemas:
            conjunctions = _multiply([self._expand(pointer, ()) for pointer in pointers])
            for own in conjunctions:
                self._alternatives.setdefault(own, Alternative(self, own))
            self._subschemas[pointers] = Subschema(pointers, [self._alternatives[own] for own in conjunctions])
            if len(self._alternatives) > 10 * _MOST_ALTERNATIVES:
                raise _too_large()
        return self._subschemas[pointers]

    def _pointer(self, part: Any) -> str:
        return _NOTHING if part is False else self._pointers[id(part)]

    def _expand(self, pointer: str, open_pointers: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Return a part in disjunctive normal form: the lists of parts of which a value must satisfy one, in full."""
        if pointer == _NOTHING:
            return []
        if pointer in open_pointers:
            raise InputError(f"the schema at {pointer} refers to itself with no object or array between. Remove that.")
        if pointer not in self._expansions:
            part = self.parts[pointer]

            def expand(inner: Any) -> list[tuple[str, ...]]:
                return [()] if inner is True else self._expand(self._pointer(inner), (*open_pointers, pointer))

            factors = [expand(self._targets[pointer])] if pointer in self._targets else []
            # Before the draft of 2019, a reference hides the keywords beside it.
            if not factors or "dependentRequired" in self._draft.VALIDATORS:
                factors += [[(pointer,)]] if part.keys() & _CONSTRAINING else []
                factors += map(expand, part.get("allOf", ()))
                unions = (part[keyword] for keyword in ("anyOf", "oneOf") if keyword in part)
                factors += ([own for branch in union for own in expand(branch)] for union in unions)
            self._expansions[pointer] = _multiply(factors)
        return self._expansions[pointer]

    def _follow_references(self, root: Any) -> None:
        """Find every part and the target of its reference. The registry is empty, so nothing can be fetched."""
        waiting: list[tuple[Any, tuple[str | int, ...]]] = [(root, ())]
        for value, path in waiting:
            if isinstance(value, dict | list):
                self._pointers[id(value)] = f"#{json_pointer(path)}"
                entries = value.items() if isinstance(value, dict) else enumerate(value)
                waiting += [(inner, (*path, key)) for key, inner in entries]

        draft = referencing.jsonschema.specification_with(self._draft.ID_OF(self._draft.META_SCHEMA) or "")
        parts = [(root, referencing.Registry().resolver_with_root(draft.create_resource(root)))]
        for part, resolver in parts:
            if not isinstance(part, dict) or (pointer := self._pointers[id(part)]) in self.parts:
                continue
            self.parts[pointer] = part
            inner = (draft.create_resource(own) for own in draft.subresources_of(part) if isinstance(own, dict))
            parts += [(own.contents, resolver.in_subresource(own)) for own in inner]
            for keyword in part.keys() & {"additionalProperties", "additionalItems"}:  # Not every draft lists these.
                parts.append((part[keyword], resolver))
            for keyword in part.keys() & {"$ref", "$dynamicRef"}:
                try:
                    target = resolver.lookup(part[keyword])
                except (referencing.exceptions.Unresolvable, ValueError, TypeError):
                    raise _unresolvable(part[keyword], pointer) from None
                if not isinstance(target.contents, dict | bool):
                    raise InputError(f"the `$ref` at {pointer} points to no schema. Correct it.")
                if self._pointers.get(id(target.contents), "#").split("/")[:2][-1] not in ("#", "$defs"):
                    check_schema(self._draft, target.contents)  # The metaschema may not have reached it.
                if keyword == "$ref":
                    self._targets[pointer] = target.contents
                parts.append((target.contents, target.resolver))

    def _likeliest_cause(self, error: jsonschema.ValidationError) -> jsonschema.ValidationError:
        """Follow a failed union into the branch that the value was meant for, which is one whose constants match."""
        branches: dict[Any, list[jsonschema.ValidationError]] = {}
        for inner in error.context:
            branches.setdefault(inner.relative_schema_path[0], []).append(inner)

        def is_other_branch(fault: jsonschema.ValidationError) -> bool:
            depth = len(fault.relative_path)
            return (fault.validator == "type" and depth == 0) or (fault.validator == "const" and depth <= 1)

        meant = [faults for faults in branches.values() if not any(map(is_other_branch, faults))]
        return self._likeliest_cause(min(meant, key=len)[0]) if meant else error


class Subschema:
    """What a schema says about one place in a value. The value must satisfy one of the `alternatives`."""

    def __init__(self, pointers: tuple[str, ...], alternatives: Sequence["Alternative"]) -> None:
        self.name, self.alternatives = " ".join(pointers), alternatives

    @cached_property
    def values(self) -> list[str] | None:
        """Every value that is allowed, in canonical JSON, or None if they cannot be listed."""
        each = [alternative.values for alternative in self.alternatives]
        return None if None in each else list(dict.fromkeys(value for own in each for value in own or ()))

    @cached_property
    def constant(self) -> str | None:
        """The only value that is allowed, in canonical JSON, if there is just one."""
        return self.values[0] if self.values and len(self.values) == 1 else None

    def accepts(self, value: Any, memo: dict[Any, bool] | None = None) -> bool:
        """Return whether a value satisfies the keywords that can be enforced."""
        memo = {} if memo is None else memo  # Without it, nested unions could take exponential time.
        if (self, id(value)) not in memo:
            memo[self, id(value)] = any(alternative.accepts(value, memo) for alternative in self.alternatives)
        return memo[self, id(value)]


class Alternative:
    """One branch of a subschema, with no union at its top. A value must satisfy all of its parts."""

    def __init__(self, schema: Schema, pointers: tuple[str, ...]) -> None:
        self._schema, self._parts = schema, [schema.parts[pointer] for pointer in pointers]
        self.pointers, self.name = pointers, " ".join(pointers)

    @cached_property
    def types(self) -> frozenset[str]:
        named = ([own] if isinstance(own, str) else own for own in self._each("type"))
        return TYPES.intersection(*({*own, *((INTEGER, FRACTION) if "number" in own else ())} for own in named))

    @cached_property
    def values(self) -> list[str] | None:
        """Every value that is allowed, in canonical JSON, or None if they cannot be listed."""
        if self.listed is not None:
            return [value for value in self.listed if self.accepts(json.loads(value), {})]
        return self.keywords if self.types <= {"null", "boolean"} else None

    @cached_property
    def keywords(self) -> list[str]:
        """Those of `null`, `false` and `true` that the types allow."""
        return [word for word in ("null", "false", "true") if type_of(json.loads(word)) in self.types]

    @cached_property
    def listed(self) -> Mapping[str, None] | None:
        """The values that every `enum` and `const` has, in order, or None if there is neither keyword."""
        lists = [*self._each("enum"), *([value] for value in self._each("const"))]
        each = [dict.fromkeys(map(canonical, own)) for own in lists]
        return {value: None for value in each[0] if all(value in own for own in each)} if each else None

    @cached_property
    def required(self) -> Mapping[str, None]:
        return dict.fromkeys(key for own in self._each("required") for key in own)

    @cached_property
    def keys(self) -> Mapping[str, None]:
        """The keys that the schema names, in its order."""
        return dict.fromkeys([*(key for own in self._each("properties") for key in own), *self.required])

    @cached_property
    def constants(self) -> dict[str, str]:
        """The required keys that can have only one value, with that value in canonical JSON."""
        values = {key: self.at_key(key).constant for key in self.keys if key in self.required}
        return {key: value for key, value in values.items() if value is not None}

    @cached_property
    def item_counts(self) -> tuple[int, float]:
        """The fewest and the most items of an array."""
        return int(max(self._each("minItems"), default=0)), min(self._each("maxItems"), default=float("inf"))

    @cached_property
    def prefix_length(self) -> int:
        """The index from which all of an array's items have the same subschema."""
        return max((len(_items(part)[0]) for part in self._parts), default=0)

    def at_key(self, key: str) -> Subschema:
        """Return the subschema of an object's value at this key."""
        return self._schema.subschema(own for part in self._parts for own in _properties(part, key))

    def item(self, index: int) -> Subschema:
        """Return the subschema of an array's item."""
        each = map(_items, self._parts)
        return self._schema.subschema(prefix[index] if index < len(prefix) else rest for prefix, rest in each)

    def accepts(self, value: Any, memo: dict[Any, bool]) -> bool:
        """Return whether a value satisfies the keywords that can be enforced."""
        if type_of(value) not in self.types or (self.listed is not None and canonical(value) not in self.listed):
            return False
        if isinstance(value, dict):
            has_keys = self.required.keys() <= value.keys()
            return has_keys and all(self.at_key(key).accepts(inner, memo) for key, inner in value.items())
        if isinstance(value, list):
            has_length = self.item_counts[0] <= len(value) <= self.item_counts[1]
            return has_length and all(self.item(index).accepts(inner, memo) for index, inner in enumerate(value))
        return True

    def _each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self._parts if keyword in part]


def _properties(part: Mapping[str, Any], key: str) -> list[Any]:
    found = [own for pattern, own in part.get("patternProperties", {}).items() if regex.search(pattern, key)]
    found += [part["properties"][key]] if key in part.get("properties", ()) else []
    return found or [part.get("additionalProperties", True)]


def _items(part: Mapping[str, Any]) -> tuple[list[Any], Any]:
    """Return the schemas of an array's first items, and that of the others, as any draft spells them."""
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)


def _multiply(factors: Sequence[Sequence[tuple[str, ...]]]) -> list[tuple[str, ...]]:
    """Return the conjunction of some disjunctions, as one disjunction."""
    result: list[tuple[str, ...]] = [()]
    for factor in factors:
        if len(result) * len(factor) > _MOST_ALTERNATIVES:
            raise _too_large()
        result = list(dict.fromkeys(tuple(dict.fromkeys(first + second)) for first, second in product(result, factor)))
    return result


def copy_of_json(document: Any) -> Any:
    """Return a copy of a schema that shares nothing with it. Refuse anything that is not JSON."""
    try:
        return json.loads(json.dumps(document, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the schema is not JSON ({error}). Give a dictionary, as `json.load` returns.") from None


def too_deep() -> InputError:
    """Return the error for a schema that exhausts Python's stack."""
    return InputError("the schema is nested too deeply to compile. Flatten it.")


def _unresolvable(reference: str, pointer: str) -> InputError:
    if reference.startswith("#"):
        return InputError(f"the `$ref` at {pointer} is {reference!r}, which the schema does not have. Correct it.")
    cause = f"the `$ref` at {pointer} is {reference!r}, which is outside the schema, and nothing is ever fetched"
    return InputError(f"{cause}. Copy that definition into `$defs`.")


def _too_large() -> InputError:
    cause = f"its unions multiply out to over {_MOST_ALTERNATIVES:,} alternatives"
    return InputError(f"the schema is too large to compile, because {cause}. Use fewer unions inside `allOf`.")
