"""Convert a model's tree to its JSON value, and find the values in it that the request does not give."""

import json
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from drnn_jax.data.tokens import Tokens
from drnn_jax.data.tree import Tree
from drnn_jax.formats.json_values import json_pointer, shorten
from drnn_jax.schema.json_schema import Subschema
from drnn_jax.schema.layout import LITERAL, Branch, Layout
from drnn_jax.schema.numbers import Number
from drnn_jax.schema.spans import KEY, is_only_a_part, kind_of, position_of


class Decoded(NamedTuple):
    """The value of a tree."""

    value: Any  # with None for each string or number that has a gap
    offsets: dict[str, tuple[int, int]]  # of each copied value, by its JSON pointer
    gaps: list[str]  # for each string or number that cannot be given, its place and the reason
    numbers: set[Number]  # those of the request that it points at, or that lie in a string that it copies


class _Slot(NamedTuple):
    """A place in the value that is still to be filled."""

    container: Any
    key: str | int
    path: tuple[str | int, ...]
    place: Subschema
    node: int  # that of the value, or that of its key


class _CopiedNumber(NamedTuple):
    slot: _Slot
    position: int


def decode(layout: Layout, tree: Tree, tokens: Tokens, numbers: Mapping[int, Number]) -> Decoded:
    """Return the value of a tree that the layout's grammar allows. `numbers` is `numbers_by_position(tokens)`."""
    reader = _Reader(layout, tree, tokens, numbers)
    top = [None]
    waiting = deque([_Slot(top, 0, (), layout.schema.root, 0)])
    while waiting:
        waiting.extend(reader.fill(waiting.popleft()))
    reader.fill_numbers()
    used = {numbers[position] for position in reader.positions if position in numbers}
    return Decoded(top[0], reader.offsets, reader.gaps, used)


class _Reader:
    def __init__(self, layout: Layout, tree: Tree, tokens: Tokens, numbers: Mapping[int, Number]) -> None:
        self.layout = layout
        self.labels = tree.labels
        self.children = tree.children()
        self.tokens = tokens
        self.numbers = numbers
        self.offsets: dict[str, tuple[int, int]] = {}
        self.gaps: list[str] = []
        self.positions: set[int] = set()  # of the tokens that the tree copies
        self._copied_numbers: list[_CopiedNumber] = []

    def fill(self, slot: _Slot) -> list[_Slot]:
        """Fill a slot, and return the slots inside its value. A copied number waits for `fill_numbers`."""
        choices = self.layout.choices(slot.place)
        node = slot.node
        if isinstance(slot.container, dict):
            if slot.place.constant is not None:
                slot.container[slot.key] = json.loads(slot.place.constant)
                return []
            if choices.only_branch:
                return self._open(slot, choices.only_branch, node)
            node = self.children[node][0]

        label = self.labels[node]
        if label in choices.branches:
            return self._open(slot, choices.branches[label], node)
        first = position_of(label)
        if first is None:
            self._fill_literal(slot, label.removeprefix(LITERAL))
        elif self.children[node]:
            last = position_of(self.labels[self.children[node][0]])
            self._fill_string(slot, first, last or 0)
        else:
            # A model that never saw `$20` may take the sign for the start of the number.
            is_symbol = first not in self.numbers and not self.tokens[first].isalnum()
            self._copied_numbers.append(_CopiedNumber(slot, first + 1 if is_symbol else first))
        return []

    def fill_numbers(self) -> None:
        """Fill the copied numbers. Whether one is whole depends on what else the tree copies."""
        chosen = {self.numbers.get(position) for _, position in self._copied_numbers}
        self.positions.update(position for position, number in self.numbers.items() if number in chosen)
        first_position: dict[Number, int] = {}
        for slot, position in self._copied_numbers:
            number = self.numbers.get(position)
            if number is None:
                kind = "number" if self.layout.language else "number in digits"
                self._leave_gap(slot, f"the request has no {kind} for this")
                continue
            phrase = shorten(self.tokens.text[slice(*number.phrase)])
            # Two values that point at different tokens of one number take it for two, as in "items 3,4".
            is_split = first_position.setdefault(number, position) != position
            if number.value is None or is_split or is_only_a_part(number, self.tokens, self.positions):
                self._leave_gap(slot, f"{phrase} cannot be read as one number for certain")
            elif kind_of(number) not in self.layout.choices(slot.place).number_kinds:
                self._leave_gap(slot, f"{phrase} has decimals, and the schema asks for an integer")
            else:
                slot.container[slot.key] = number.value
                self.offsets[json_pointer(slot.path)] = (number.start, number.end)

    def _open(self, slot: _Slot, branch: Branch, node: int) -> list[_Slot]:
        """Put an empty object or array in a slot, and return the slots of its children."""
        alternative = branch.alternative
        children = self.children[node]
        container: list[Any] | dict[str, Any]
        if branch.type == "array":
            container = [None] * len(children)
            places: dict[str | int, Subschema] = {index: alternative.item(index) for index in range(len(children))}
        else:
            keys = [self.labels[child].removeprefix(KEY) for child in children]
            present = {key: json.loads(value) for key, value in alternative.constants.items()} | dict.fromkeys(keys)
            # The keys come in the schema's order, with the constants among them, and then the undeclared ones.
            container = {key: present[key] for key in alternative.keys if key in present} | present
            places = {key: alternative.at_key(key) for key in keys}
        slot.container[slot.key] = container
        return [
            _Slot(container, key, (*slot.path, key), place, child)
            for (key, place), child in zip(places.items(), children, strict=True)
        ]

    def _fill_literal(self, slot: _Slot, text: str) -> None:
        name = slot.place.name
        is_learned = text in self.layout.literals.get(name, ())
        is_withheld = text in (self.layout.withheld or {}).get(name, ())
        if text in self.layout.choices(slot.place).literals or (is_learned and not is_withheld):
            slot.container[slot.key] = json.loads(text)
        else:
            self._leave_gap(slot, "the request has no value for this")

    def _fill_string(self, slot: _Slot, first: int, last: int) -> None:
        if last < first:
            self._leave_gap(slot, "the request has no value for this")
            return
        start = self.tokens.offsets[first][0]
        end = self.tokens.offsets[last][1]
        slot.container[slot.key] = self.tokens.text[start:end]
        self.offsets[json_pointer(slot.path)] = (start, end)
        self.positions.update(range(first, last + 1))

    def _leave_gap(self, slot: _Slot, reason: str) -> None:
        self.gaps.append(f"at {json_pointer(slot.path) or 'the top'}, {reason}")
