"""A JSON Schema in the form that a grammar needs: references followed, and unions multiplied out.

The `jsonschema` library decides what is valid. This module restates only the keywords that a search can enforce.
A **part** is an object of the document that is a schema, and is named by its JSON pointer.
"""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, product
from typing import Any, TypeAlias

import regex
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import canonical, json_pointer
from drnn_jax.schema.validation import check_key_patterns, check_schema, describe_errors, draft_of, make_validator

Keywords: TypeAlias = dict[str, Any]
Conjunction: TypeAlias = tuple[str, ...]
"""The pointers of some parts, all of which a value must satisfy."""

Verdicts: TypeAlias = dict[tuple["Subschema", int], bool]
"""What `accepts` has found, by the `id` of the value. Without it, nested unions could take exponential time."""

# JSON Schema's `number` is the union of these two types.
INTEGER = "integer"
FRACTION = "fraction"
TYPES = frozenset({"null", "boolean", "string", INTEGER, FRACTION, "array", "object"})

_TYPE_NAMES = {type(None): "null", bool: "boolean", str: "string", int: INTEGER, list: "array", dict: "object"}
_MOST_ALTERNATIVES = 10_000
_CONSTRAINING = {"type", "enum", "const", "properties", "patternProperties", "required", "additionalProperties"}
_CONSTRAINING |= {"items", "prefixItems", "additionalItems", "minItems", "maxItems"}
_ENFORCED = _CONSTRAINING | {"$ref", "allOf", "anyOf"}  # The branches of a `oneOf` may overlap, which breaks it.
_BOUNDS = {"minimum", "maximum"}
_VACUOUS = {"required", "additionalProperties", "items"}  # if their value is empty or `true`


def type_of(value: object) -> str:
    """Return the member of `TYPES` that a JSON value has."""
    if isinstance(value, float):
        return INTEGER if value.is_integer() else FRACTION
    return _TYPE_NAMES[type(value)]


class Schema:
    """A checked JSON Schema.

    Attributes:
        document: The schema as JSON.
        parts: Its parts, by their pointers.
        root: What it says about a whole value.
    """

    def __init__(self, document: object, *, was_checked: bool = False) -> None:
        self.document = copy_of_json(document)
        self.parts: dict[str, Keywords] = {}
        self._draft = draft_of(self.document)
        self._top = copy_of_json(document)  # The parts lose their `$schema`, so they are not those of `document`.
        self._pointers = _pointers_by_id(self._top)
        self._targets: dict[str, Keywords | bool] = {}  # of each part that has a `$ref`
        self._expansions: dict[str, list[Conjunction]] = {}
        self._subschemas: dict[Conjunction, Subschema] = {}
        self._alternatives: dict[Conjunction, Alternative] = {}
        try:
            if not was_checked:  # Checking a saved model's own schema again would be most of the time to load it.
                check_schema(self._draft, self._top)
            self._find_parts()
            for part in self.parts.values():
                part.pop("$schema", None)
                self._expand(part)
        except RecursionError:
            raise InputError("the schema is nested too deeply to compile. Flatten it.") from None
        check_key_patterns(self.parts.values())
        self._validator = make_validator(self._draft, self._top)
        self._needs_library = any(map(self._is_beyond_accepts, self.parts.values()))
        self.root = self.subschema([self._top])

    def __reduce__(self) -> tuple[Callable[..., "Schema"], tuple[object]]:
        """Pickle or copy only the document, because the parts are found by their `id`."""
        return partial(Schema, was_checked=True), (self.document,)

    def errors(self, value: object) -> list[str]:
        """Return a description of each way in which a value breaks the schema, with the path to the fault."""
        try:
            if not self._needs_library and self.root.accepts(value, with_bounds=True):  # This is many times faster.
                return []
            if self._needs_library and self._satisfies_its_branch(value):
                return []
            return describe_errors(self._validator, value)
        except RecursionError:
            return ["the value is nested too deeply to check"]

    def constrains(self) -> bool:
        """Return whether the schema has any keyword that could rule out a value, in every branch of its unions."""
        known: dict[str, bool] = {}

        def constrains(part: Keywords | bool) -> bool:
            if isinstance(part, bool):
                return not part
            pointer = self._pointer(part)
            if pointer not in known:
                known[pointer] = False  # A reference back to this part adds nothing.
                keywords = part.keys() & self._draft.VALIDATORS.keys()
                known[pointer] = any(keyword_constrains(part, keyword) for keyword in keywords)
            return known[pointer]

        def keyword_constrains(part: Keywords, keyword: str) -> bool:
            value = part[keyword]
            if keyword == "$ref":
                return constrains(self._targets[self._pointer(part)])
            if keyword in ("anyOf", "oneOf"):
                return all(map(constrains, value))
            if keyword in ("allOf", "properties"):
                return any(map(constrains, value.values() if keyword == "properties" else value))
            return keyword not in _VACUOUS or value not in (True, {}, [])

        return constrains(self._top)

    def subschema(self, parts: Iterable[Keywords | bool]) -> "Subschema":
        """Return the conjunction of some parts. Equal conjunctions are one object, so that they can key a state."""
        by_pointer = {self._pointer(part): part for part in parts if part is not True}
        pointers = tuple(by_pointer)
        if pointers not in self._subschemas:
            conjunctions = _multiply(map(self._expand, by_pointer.values()))
            alternatives = [self._alternatives.setdefault(each, Alternative(self, each)) for each in conjunctions]
            self._subschemas[pointers] = Subschema(pointers, alternatives)
            if len(self._alternatives) > 10 * _MOST_ALTERNATIVES:
                raise _too_large()
        return self._subschemas[pointers]

    def _is_beyond_accepts(self, part: Keywords) -> bool:
        """Return whether a part has a keyword that `accepts` does not check, even with the bounds."""
        # Only a constraining part is in an alternative. In draft 4, a switch beside a bound changes its meaning.
        has_plain_bounds = part.keys() & _CONSTRAINING and not part.keys() & {"exclusiveMinimum", "exclusiveMaximum"}
        checked = _ENFORCED | _BOUNDS if has_plain_bounds else _ENFORCED
        return any(keyword in self._draft.VALIDATORS for keyword in part.keys() - checked)

    def _satisfies_its_branch(self, value: object) -> bool:
        """If the schema is only a union, validate a value against the branch that it fits, and not against each."""
        fitting = (branch for branch, subschema in self._branches if subschema.accepts(value))
        branch = next(fitting, None)
        return branch is not None and next(self._validator.descend(value, branch), None) is None

    @cached_property
    def _branches(self) -> list[tuple[Keywords | bool, "Subschema"]]:
        is_union = self._top.keys() & self._draft.VALIDATORS.keys() == {"anyOf"}
        return [(branch, self.subschema([branch])) for branch in self._top["anyOf"]] if is_union else []

    def _pointer(self, part: Keywords | bool) -> str:
        return "false" if part is False else self._pointers[id(part)]

    def _expand(self, part: Keywords | bool, open_pointers: tuple[str, ...] = ()) -> list[Conjunction]:
        """Return a part in disjunctive normal form: the conjunctions of which a value must satisfy one."""
        if isinstance(part, bool):
            return [()] if part else []
        pointer = self._pointer(part)
        if pointer in self._expansions:
            return self._expansions[pointer]
        if pointer in open_pointers:
            raise InputError(f"the schema at {pointer} refers to itself with no object or array between. Remove that.")
        open_pointers += (pointer,)

        # A value must satisfy every factor: the reference, the part's plain keywords, the `allOf` and the unions.
        factors = [self._expand(self._targets[pointer], open_pointers)] if "$ref" in part else []
        # Before the draft of 2019, a reference hides the keywords beside it.
        if "$ref" not in part or "dependentRequired" in self._draft.VALIDATORS:
            if part.keys() & _CONSTRAINING:
                factors.append([(pointer,)])
            factors += [self._expand(inner, open_pointers) for inner in part.get("allOf", ())]
            for union in (part[keyword] for keyword in ("anyOf", "oneOf") if keyword in part):
                factors.append([each for branch in union for each in self._expand(branch, open_pointers)])
        self._expansions[pointer] = _multiply(factors)
        return self._expansions[pointer]

    def _find_parts(self) -> None:
        """Find every part and the target of its reference. The registry is empty, so nothing can be fetched."""
        draft = specification_with(self._draft.ID_OF(self._draft.META_SCHEMA) or "")
        waiting = [(self._top, Registry().resolver_with_root(draft.create_resource(self._top)))]
        for part, resolver in waiting:
            if not isinstance(part, dict) or self._pointer(part) in self.parts:
                continue
            pointer = self._pointer(part)
            self.parts[pointer] = part
            for inner in draft.subresources_of(part):
                if isinstance(inner, dict):
                    waiting.append((inner, resolver.in_subresource(draft.create_resource(inner))))
            for keyword in part.keys() & {"additionalProperties", "additionalItems"}:  # Not every draft lists these.
                waiting.append((part[keyword], resolver))
            for keyword in part.keys() & {"$ref", "$dynamicRef"}:
                try:
                    target = resolver.lookup(part[keyword])
                except (Unresolvable, ValueError, TypeError):
                    raise _unresolvable(part[keyword], pointer) from None
                if not isinstance(target.contents, dict | bool):
                    raise InputError(f"the `$ref` at {pointer} points to no schema. Correct it.")
                target_pointer = self._pointers.get(id(target.contents), "#")
                if target_pointer != "#" and not target_pointer.startswith("#/$defs/"):
                    check_schema(self._draft, target.contents)  # The metaschema may not have reached it.
                if keyword == "$ref":
                    self._targets[pointer] = target.contents
                waiting.append((target.contents, target.resolver))


class Subschema:
    """What a schema says about one place in a value. The value must satisfy one of the `alternatives`."""

    def __init__(self, pointers: Conjunction, alternatives: Sequence["Alternative"]) -> None:
        self.name = " ".join(pointers)
        self.alternatives = alternatives

    @cached_property
    def constant(self) -> str | None:
        """The only value that is allowed, in canonical JSON, if there is just one."""
        values = set()
        for alternative in self.alternatives:
            if alternative.values is None:
                return None
            values.update(alternative.values)
        return values.pop() if len(values) == 1 else None

    def accepts(self, value: object, verdicts: Verdicts | None = None, with_bounds: bool = False) -> bool:
        """Return whether a value satisfies the keywords that can be enforced, and if asked `minimum` and `maximum`."""
        verdicts = {} if verdicts is None else verdicts
        if (self, id(value)) not in verdicts:
            fitting = self.alternatives
            if isinstance(value, dict):  # A call need not be compared with every other function.
                fitting = [alternative for alternative in fitting if alternative.tags.items() <= value.items()]
            verdicts[self, id(value)] = any(each.accepts(value, verdicts, with_bounds) for each in fitting)
        return verdicts[self, id(value)]


class Alternative:
    """One branch of a subschema, with no union at its top. A value must satisfy all of its parts."""

    def __init__(self, schema: Schema, pointers: Conjunction) -> None:
        self.pointers = pointers
        self.name = " ".join(pointers)
        self._schema = schema
        self._parts = [schema.parts[pointer] for pointer in pointers]
        self._inner: dict[str | int, Subschema] = {}  # for the keys and items that the schema names

    @cached_property
    def types(self) -> frozenset[str]:
        types = TYPES
        for named in self._each("type"):
            names = {named} if isinstance(named, str) else set(named)
            types &= names | {INTEGER, FRACTION} if "number" in names else names
        return types

    @cached_property
    def values(self) -> list[str] | None:
        """Every value that is allowed, in canonical JSON, or None if they cannot be listed."""
        if self.listed is not None:
            return [value for value in self.listed if self.accepts(json.loads(value), {})]
        return self.null_and_booleans if self.types <= {"null", "boolean"} else None

    @property
    def null_and_booleans(self) -> list[str]:
        """Those of `null`, `false` and `true` that the types allow."""
        return [canonical(value) for value in (None, False, True) if type_of(value) in self.types]

    @cached_property
    def listed(self) -> Mapping[str, None] | None:
        """The values that every `enum` and `const` has, in order, or None if there is neither keyword."""
        enums = self._each("enum") + [[value] for value in self._each("const")]
        if not enums:
            return None
        shared = set.intersection(*(set(map(canonical, enum)) for enum in enums))
        return dict.fromkeys(value for value in map(canonical, enums[0]) if value in shared)

    @cached_property
    def required(self) -> Mapping[str, None]:
        return dict.fromkeys(chain(*self._each("required")))

    @cached_property
    def keys(self) -> Mapping[str, None]:
        """The keys that the schema names, in its order."""
        return dict.fromkeys(chain(*self._each("properties"), self.required))

    @cached_property
    def constants(self) -> dict[str, str]:
        """The required keys that can have only one value, with that value in canonical JSON."""
        values = {key: self.at_key(key).constant for key in self.keys if key in self.required}
        return {key: value for key, value in values.items() if value is not None}

    @cached_property
    def tags(self) -> dict[str, str]:
        """The required keys whose own part has a `const` string. Unlike `constants`, this needs no `accepts`."""
        return {
            key: inner["const"]
            for properties in self._each("properties")
            for key, inner in properties.items()
            if key in self.required and isinstance(inner, dict) and "$ref" not in inner
            if isinstance(inner.get("const"), str)
        }

    @cached_property
    def smallest_number(self) -> float:
        return max(self._each("minimum"), default=-math.inf)

    @cached_property
    def largest_number(self) -> float:
        return min(self._each("maximum"), default=math.inf)

    @cached_property
    def fewest_items(self) -> int:
        return int(max(self._each("minItems"), default=0))

    @cached_property
    def most_items(self) -> float:
        return min(self._each("maxItems"), default=math.inf)

    @cached_property
    def prefix_length(self) -> int:
        """The index from which all of an array's items have the same subschema."""
        return max((len(prefix) for prefix, _ in map(_items, self._parts)), default=0)

    def at_key(self, key: str) -> Subschema:
        """Return the subschema of an object's value at this key."""
        if key in self._inner:
            return self._inner[key]
        found = self._schema.subschema(inner for part in self._parts for inner in _properties(part, key))
        return self._inner.setdefault(key, found) if key in self.keys else found

    def item(self, index: int) -> Subschema:
        """Return the subschema of an array's item."""
        index = min(index, self.prefix_length)
        if index not in self._inner:
            parts = (prefix[index] if index < len(prefix) else rest for prefix, rest in map(_items, self._parts))
            self._inner[index] = self._schema.subschema(parts)
        return self._inner[index]

    def accepts(self, value: object, verdicts: Verdicts, with_bounds: bool = False) -> bool:
        """Like `Subschema.accepts`."""
        if type_of(value) not in self.types or (self.listed is not None and canonical(value) not in self.listed):
            return False
        if isinstance(value, dict):
            has_keys = self.required.keys() <= value.keys()
            inner_verdicts = (self.at_key(key).accepts(inner, verdicts, with_bounds) for key, inner in value.items())
            return has_keys and all(inner_verdicts)
        if isinstance(value, list):
            has_length = self.fewest_items <= len(value) <= self.most_items
            item_verdicts = (self.item(index).accepts(item, verdicts, with_bounds) for index, item in enumerate(value))
            return has_length and all(item_verdicts)
        if with_bounds and isinstance(value, int | float) and not isinstance(value, bool):
            return self.smallest_number <= value <= self.largest_number
        return True

    def _each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self._parts if keyword in part]


def copy_of_json(document: object) -> Any:
    """Return a copy of a schema that shares nothing with it. Refuse anything that is not JSON."""
    try:
        return json.loads(json.dumps(document, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the schema is not JSON ({error}). Give a dictionary, as `json.load` returns.") from None


def _pointers_by_id(document: object) -> dict[int, str]:
    """Return the pointer of each object and array, since `referencing` tells what a reference names but not where."""
    pointers = {}
    waiting = [(document, "#")]
    for value, pointer in waiting:
        if isinstance(value, dict | list):
            pointers[id(value)] = pointer
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [(inner, pointer + json_pointer([key])) for key, inner in entries]
    return pointers


def _properties(part: Keywords, key: str) -> list[Keywords | bool]:
    """Return the schemas that a part has for the value at a key."""
    found = [inner for pattern, inner in part.get("patternProperties", {}).items() if regex.search(pattern, key)]
    if key in part.get("properties", ()):
        found.append(part["properties"][key])
    return found or [part.get("additionalProperties", True)]


def _items(part: Keywords) -> tuple[list[Keywords | bool], Keywords | bool]:
    """Return the schemas of an array's first items, and that of the others, as any draft spells them."""
    if isinstance(part.get("items"), list):
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)


def _multiply(factors: Iterable[Sequence[Conjunction]]) -> list[Conjunction]:
    """Return the conjunction of some disjunctions, as one disjunction with no repeats."""
    result: list[Conjunction] = [()]
    for factor in factors:
        if len(result) * len(factor) > _MOST_ALTERNATIVES:
            raise _too_large()
        joined = (tuple(dict.fromkeys(first + second)) for first, second in product(result, factor))
        result = list(dict.fromkeys(joined))
    return result


def _unresolvable(reference: str, pointer: str) -> InputError:
    if reference.startswith("#"):
        return InputError(f"the `$ref` at {pointer} is {reference!r}, which the schema does not have. Correct it.")
    cause = f"the `$ref` at {pointer} is {reference!r}, which is outside the schema, and nothing is ever fetched"
    return InputError(f"{cause}. Copy that definition into `$defs`.")


def _too_large() -> InputError:
    cause = f"its unions multiply out to over {_MOST_ALTERNATIVES:,} alternatives"
    return InputError(f"the schema is too large to compile, because {cause}. Use fewer unions inside `allOf`.")
