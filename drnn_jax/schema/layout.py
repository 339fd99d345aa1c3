"""How JSON values are laid out as trees. The training schema fixes this layout, and with it the model's labels.

    {name     an object. Its children are its keys, in the schema's order. The name tells the branches of a union apart.
    [name     an array. Its children are its items.
    .key      a key. Its child is its value.
    =JSON     a value that is written out: a member of an `enum`, `true`, `false`, `null`, or one that the text lacks.
    @3        a value that is copied from the text. See `spans.py`.
    !none     the whole tree of a request that matches no function. It stands for no value.

Nodes that would offer no choice are left out. A required key with a constant value has no node, and neither has any
constant under a key. Where a key's value can only be one kind of object or array, its children hang under the key.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from drnn_jax.data.tree import Tree
from drnn_jax.schema import spans
from drnn_jax.schema.json_schema import FRACTION, INTEGER, Alternative, Schema, Subschema
from drnn_jax.schema.language import Language

LITERAL = "="
NO_CALL = Tree.node("!none")
_OPENING = {"object": "{", "array": "["}
NUMBER_KINDS = {INTEGER: spans.INTEGER, FRACTION: spans.FRACTION}
"""The kind of position from which each type of number is copied."""

FILLERS = {"string": '""', INTEGER: "0"}
"""What the search writes for a value that the request lacks. Unless training wrote it there, it gives no answer."""

ByName: TypeAlias = Mapping[str, list[str]]
"""Some literals for each subschema's name, or some keys for each alternative's name."""


class Branch(NamedTuple):
    """One kind of object or array that a place may hold."""

    type: str
    alternative: Alternative


class Choices(NamedTuple):
    """What may stand at one place."""

    literals: Mapping[str, None]  # the values that the schema lists, in canonical JSON
    copied: frozenset[str]  # the types of the other values that it allows: strings and numbers
    branches: Mapping[str, Branch]  # by their labels

    @property
    def only_branch(self) -> Branch | None:
        is_alone = len(self.branches) == 1 and not self.literals and not self.copied
        return next(iter(self.branches.values())) if is_alone else None

    @property
    def number_kinds(self) -> set[int]:
        """The kinds of position from which a number may be copied."""
        return {kind for type, kind in NUMBER_KINDS.items() if type in self.copied}


class Addition(NamedTuple):
    """A literal or a key that an example needs, and that the schema does not list."""

    name: str  # of the literal's subschema, or of the key's alternative
    text: str


class SharedPlace(NamedTuple):
    """One place in a value, as two layouts have it."""

    ours: Subschema
    theirs: Subschema
    key: str  # the label of the nearest key above it, or an empty string


@dataclass(frozen=True, eq=False)
class Layout:
    """A schema, and what the training data adds to it.

    Attributes:
        schema: The training schema.
        literals: For each subschema's name, the strings and numbers that stood there and were not in the text.
        keys: For each alternative's name, the keys that it had and does not declare.
        withheld: The literals that the model has learned, and that no answer may hold. See `privacy.py`. It is None
            if the model was trained without looking for them.
        is_inferred: Whether the schema was inferred from examples. It is None if the model does not say.
        has_no_call: Whether the model has learned to write `NO_CALL`.
        language: How the requests write their numbers. It is saved with the vocabularies, and not by `to_json`.
    """

    schema: Schema
    literals: ByName = field(default_factory=dict)
    keys: ByName = field(default_factory=dict)
    withheld: ByName | None = field(default_factory=dict)
    is_inferred: bool | None = False
    has_no_call: bool = False
    language: Language | None = None
    _choices: dict[Subschema, Choices] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        """Leave the places out of a pickle or a copy, whose schema makes its own."""
        return vars(self) | {"_choices": {}}

    def choices(self, place: Subschema) -> Choices:
        """Return what may stand at a place."""
        if place not in self._choices:
            self._choices[place] = _choices_at(place)
        return self._choices[place]

    def extended(self, literals: Iterable[Addition], keys: Iterable[Addition]) -> "Layout":
        """Return the layout that can also write these literals and keys."""
        return replace(self, literals=with_additions(self.literals, literals), keys=with_additions(self.keys, keys))

    def inheriting(self, earlier: "Layout") -> "Layout":
        """Return the layout that can also write what an earlier one learned, at the places that both have."""
        literals: list[Addition] = []
        keys: list[Addition] = []
        for ours, theirs, _ in self.shared_places(earlier):
            withheld = (earlier.withheld or {}).get(theirs.name, ())
            for text in earlier.literals.get(theirs.name, ()):
                if text not in withheld and text not in self.choices(ours).literals and ours.accepts(json.loads(text)):
                    literals.append(Addition(ours.name, text))
            for branch, their_alternative in self._shared_branches(ours, earlier, theirs):
                for key in earlier.keys.get(their_alternative.name, ()):
                    if key not in branch.alternative.keys:
                        keys.append(Addition(branch.alternative.name, key))
        return self.extended(literals, keys)

    def shared_places(self, other: "Layout") -> Iterator[SharedPlace]:
        """Yield the places to which the same labels lead in this layout and in another, which may be this one."""
        waiting = [SharedPlace(self.schema.root, other.schema.root, "")]
        seen = set(waiting)
        for place in waiting:
            yield place
            for (type, ours), theirs in self._shared_branches(place.ours, other, place.theirs):
                if type == "object":
                    keys = other.keys_of(theirs)
                    inner = [SharedPlace(ours.at_key(key), theirs.at_key(key), spans.KEY + key) for key in keys]
                else:
                    indices = range(max(ours.prefix_length, theirs.prefix_length) + 1)
                    inner = [SharedPlace(ours.item(index), theirs.item(index), place.key) for index in indices]
                waiting += [inner_place for inner_place in dict.fromkeys(inner) if inner_place not in seen]
                seen.update(inner)

    def keys_of(self, alternative: Alternative) -> list[str]:
        """Return the keys of an object that can have nodes, in order."""
        declared = [key for key in alternative.keys if key not in alternative.constants]
        return declared + self.keys.get(alternative.name, [])

    def to_json(self) -> dict[str, Any]:
        """Return the layout as JSON, for a model folder."""
        # A run resumes only if this entry is unchanged, so a field that its folder lacks stays out.
        optional = {"withheld": self.withheld, "inferred": self.is_inferred, "no_call": self.has_no_call or None}
        known = {name: value for name, value in optional.items() if value is not None}
        return {"schema": self.schema.document, "literals": self.literals, "keys": self.keys} | known

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Layout":
        """Undo `to_json`."""
        schema = Schema(saved["schema"], was_checked=True)
        layout = cls(schema, saved["literals"], saved["keys"], saved.get("withheld"), saved.get("inferred"))
        return replace(layout, has_no_call=saved.get("no_call", False))

    def _shared_branches(
        self, ours: Subschema, other: "Layout", theirs: Subschema
    ) -> Iterator[tuple[Branch, Alternative]]:
        their_branches = other.choices(theirs).branches
        for label, branch in self.choices(ours).branches.items():
            if label in their_branches:
                yield branch, their_branches[label].alternative


def with_additions(known: ByName, additions: Iterable[Addition]) -> ByName:
    """Return sorted lists of what is known and what is added."""
    merged = {name: set(texts) for name, texts in known.items()}
    for name, text in additions:
        merged.setdefault(name, set()).add(text)
    return {name: sorted(merged[name]) for name in sorted(merged)}


def _choices_at(place: Subschema) -> Choices:
    literals: dict[str, None] = {}
    copied: set[str] = set()
    containers: list[Branch] = []
    for alternative in place.alternatives:
        literals |= dict.fromkeys(alternative.null_and_booleans if alternative.values is None else alternative.values)
        if alternative.values is None:
            copied |= alternative.types & {"string", INTEGER, FRACTION}
            containers += [Branch(type, alternative) for type in _OPENING if type in alternative.types]
    branches: dict[str, Branch] = {}
    for index, branch in enumerate(containers):
        label = _OPENING[branch.type] + branch_name(branch)
        branches[f"{label}#{index}" if label in branches else label] = branch
    return Choices(literals, frozenset(copied), branches)


def branch_name(branch: Branch) -> str:
    """Return the values of an object's constant properties or, failing that, the name of its definition."""
    if branch.type == "object" and branch.alternative.constants:
        return " ".join(branch.alternative.constants.values())
    paths = (pointer.split("/") for pointer in branch.alternative.pointers)
    return next((path[-1] for path in paths if path[-2:-1] in (["$defs"], ["definitions"], ["schemas"])), "")
