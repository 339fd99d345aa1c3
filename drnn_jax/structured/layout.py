"""Convert JSON values to trees and back. The training schema fixes this layout, and with it the model's labels.

    {name     an object. Its children are its keys, in the schema's order. The name tells the branches of a union apart.
    [name     an array. Its children are its items.
    .key      a key. Its child is its value.
    =JSON     a value that is written out: a member of an `enum`, `true`, `false`, `null`, or one that the text lacks.
    @3        a value that is copied from the text. See `spans.py`.

Nodes that would offer no choice are left out. A required key with a constant value has no node, and neither has any
constant under a key. Where a key's value can only be one kind of object or array, its children hang under the key.
"""

import json
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from drnn_jax.formats.json_values import canonical, json_pointer
from drnn_jax.structured import spans
from drnn_jax.structured.schema import FRACTION, INTEGER, Alternative, Schema, Subschema, type_of
from drnn_jax.structured.spans import KEY, number_at, occurrences, pointer, position_of
from drnn_jax.text.tokens import Tokens
from drnn_jax.trees.tree import NO_PARENT, Tree

LITERAL = "="
_OPENING = {"object": "{", "array": "["}
NUMBER_KINDS = {INTEGER: spans.INTEGER, FRACTION: spans.FRACTION}
"""The kind of position from which each type of number is copied."""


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


class Encoded(NamedTuple):
    """A value as a tree, with what it needed that the schema does not list."""

    tree: Tree
    literals: list[tuple[str, str]]  # the name of a subschema, and a string or number there that the text lacks
    keys: list[tuple[str, str]]  # the name of an alternative, and a key that it does not declare
    scalars: int  # the number of values that are no object, array or constant


@dataclass(frozen=True, eq=False)
class Layout:
    """A schema, and what the training data adds to it.

    Attributes:
        schema: The training schema.
        literals: For each subschema's name, the strings and numbers that stood there and were not in the text.
        keys: For each alternative's name, the keys that it had and does not declare.
    """

    schema: Schema
    literals: Mapping[str, list[str]] = field(default_factory=dict)
    keys: Mapping[str, list[str]] = field(default_factory=dict)
    _choices: dict[Subschema, Choices] = field(default_factory=dict, init=False, repr=False)

    def choices(self, place: Subschema) -> Choices:
        """Return what may stand at a place."""
        if place not in self._choices:
            self._choices[place] = _choices_at(place)
        return self._choices[place]

    def extended(self, values: Iterable[Encoded]) -> "Layout":
        """Return the layout that can also write these values."""
        literals, keys = ({name: set(own) for name, own in known.items()} for known in (self.literals, self.keys))
        for value in values:
            for known, needed in ((literals, value.literals), (keys, value.keys)):
                for name, text in needed:
                    known.setdefault(name, set()).add(text)
        return Layout(self.schema, *({name: sorted(own[name]) for name in sorted(own)} for own in (literals, keys)))

    def unwritable(self, value: Encoded) -> int:
        """Count the strings, numbers and keys of a value that the model has no way to write."""
        pairs = (self.literals, value.literals), (self.keys, value.keys)
        return sum(text not in known.get(name, ()) for known, needed in pairs for name, text in needed)

    def keys_of(self, alternative: Alternative) -> list[str]:
        """Return the keys of an object that can have nodes, in order."""
        declared = [key for key in alternative.keys if key not in alternative.constants]
        return declared + self.keys.get(alternative.name, [])

    def encode(self, value: Any, tokens: Tokens) -> Encoded:
        """Convert a value that satisfies the schema to a tree. A union takes the first branch that fits."""
        labels, parents, memo = list[str](), list[int](), dict[Any, bool]()
        open_values, new_keys, listed = list[tuple[int, Any, Subschema]](), list[tuple[str, str]](), list[Any]()

        def add(label: str, parent: int) -> int:
            labels.append(label)
            parents.append(parent)
            return len(labels) - 1

        def write(value: Any, place: Subschema, parent: int, under_key: bool) -> None:
            choices = self.choices(place)
            if under_key and place.constant is not None:
                return
            if choices.literals and canonical(value) in choices.literals:
                listed.append(add(LITERAL + canonical(value), parent))
                return
            if not isinstance(value, dict | list):
                open_values.append((add(LITERAL + canonical(value), parent), value, place))
                return
            label, alternative = next(
                (label, alternative)
                for label, (type, alternative) in choices.branches.items()
                if type == type_of(value) and alternative.accepts(value, memo)
            )
            node = parent if under_key and choices.only_branch else add(label, parent)
            if isinstance(value, list):
                for index, item in enumerate(value):
                    write(item, alternative.item(index), node, under_key=False)
                return
            undeclared = sorted(value.keys() - alternative.keys.keys())
            new_keys.extend((alternative.name, key) for key in undeclared)
            for key in [*alternative.keys, *undeclared]:
                if key in value and key not in alternative.constants:
                    write(value[key], alternative.at_key(key), add(KEY + key, node), under_key=True)

        write(value, self.schema.root, NO_PARENT, under_key=False)

        # A value takes its first occurrence that no other has taken. Long values go first, since short ones often
        # occur inside them too.
        taken, new_literals = set[int](), list[tuple[str, str]]()
        for node, value, place in sorted(open_values, key=lambda one: -len(str(one[1]))):
            kinds = tuple(kind for type, kind in NUMBER_KINDS.items() if type in self.choices(place).copied)
            if not (found := list(occurrences(value, tokens, kinds))):
                new_literals.append((place.name, canonical(value)))
                continue
            first, last = next((own for own in found if taken.isdisjoint(range(own[0], own[1] + 1))), found[0])
            taken.update(range(first, last + 1))
            labels[node] = pointer(first)
            if isinstance(value, str):
                add(pointer(last), node)
        return Encoded(Tree(labels, parents), new_literals, new_keys, len(open_values) + len(listed))

    def decode(self, tree: Tree, tokens: Tokens) -> tuple[Any, dict[str, tuple[int, int]]]:
        """Return the value of a tree that the grammar allows, and the offsets of each copied value by its path."""
        children, offsets, top = tree.children(), dict[str, tuple[int, int]](), [None]
        # Each entry has a container and its slot to fill, the path to it, its subschema, and a node. The node is that
        # of the value, or that of its key.
        waiting: deque[tuple[Any, Any, tuple[Any, ...], Subschema, int]] = deque([(top, 0, (), self.schema.root, 0)])
        while waiting:
            container, slot, path, place, node = waiting.popleft()
            choices, branch = self.choices(place), None
            if isinstance(container, dict):
                if place.constant is not None:
                    container[slot] = json.loads(place.constant)
                    continue
                branch = choices.only_branch
                node = node if branch else children[node][0]
            label = tree.labels[node]
            if branch := branch or choices.branches.get(label):
                container[slot], inner = self._open(branch, [tree.labels[child] for child in children[node]])
                for (key, own), child in zip(inner, children[node], strict=True):
                    waiting.append((container[slot], key, (*path, key), own, child))
            elif (first := position_of(label)) is None:
                container[slot] = json.loads(label.removeprefix(LITERAL))
            else:
                last = position_of(tree.labels[children[node][0]]) if children[node] else None
                container[slot], offsets[json_pointer(path)] = _copied(tokens, first, last)
        return top[0], offsets

    def to_json(self) -> dict[str, Any]:
        """Return the layout as JSON, for a model folder."""
        return {"schema": self.schema.document, "literals": self.literals, "keys": self.keys}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Layout":
        """Undo `to_json`."""
        return cls(Schema(saved["schema"]), saved["literals"], saved["keys"])

    def _open(self, branch: Branch, labels: list[str]) -> tuple[Any, list[tuple[Any, Subschema]]]:
        """Return a container for children with these labels, and each child's slot and subschema."""
        alternative = branch.alternative
        if branch.type == "array":
            return [None] * len(labels), [(index, alternative.item(index)) for index in range(len(labels))]
        keys = [label.removeprefix(KEY) for label in labels]
        present = {key: json.loads(value) for key, value in alternative.constants.items()} | dict.fromkeys(keys)
        in_order = {key: present[key] for key in alternative.keys if key in present} | present
        return in_order, [(key, alternative.at_key(key)) for key in keys]


def _copied(tokens: Tokens, first: int, last: int | None) -> tuple[Any, tuple[int, int]]:
    """Return the string between two tokens or, with no last token, the number at the first, and its offsets."""
    start = tokens.offsets[first][0]
    if last is not None:
        return tokens.text[start : tokens.offsets[last][1]], (start, tokens.offsets[last][1])
    found = number_at(tokens, first)
    assert found
    return found[0], (start, found[1])


def _choices_at(place: Subschema) -> Choices:
    literals, copied, containers = dict[str, None](), set[str](), list[Branch]()
    for alternative in place.alternatives:
        literals |= dict.fromkeys(alternative.keywords if alternative.values is None else alternative.values)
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
    paths = (own.split("/") for own in branch.alternative.pointers)
    return next((path[-1] for path in paths if path[-2:-1] in (["$defs"], ["definitions"], ["schemas"])), "")
