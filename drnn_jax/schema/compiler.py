"""Compile a layout into the tree automaton that accepts exactly its valid trees.

A second schema, the mask, can narrow the result. The layout still decides the trees, so each state pairs a place in
the training schema with the same place in the mask.

A search under that automaton finds a valid tree for any request, however unlikely the model finds it. So answers come
from a wider one, in which the model can point at any token for a number, and are checked afterwards.
"""

import json
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import MOST_RULES, Automaton, Copy, explore
from drnn_jax.schema.json_schema import MOST_COUNTED_ITEMS, Alternative, Schema, Subschema, type_of
from drnn_jax.schema.layout import FILLERS, LITERAL, NUMBER_KINDS, Branch, Layout, branch_name
from drnn_jax.schema.spans import KEY, KINDS

State = tuple[Any, ...]
"""A method of `_Compiler` and its arguments. The method returns the state's rules, and whether it may end a list."""

Rules = dict[str | Copy, tuple[State, State]]

_MOST_STATES = 100_000


def compile_layout(layout: Layout, mask: Schema | None = None, numbers_anywhere: bool = False) -> Automaton:
    """Return the automaton of the trees whose values satisfy both the layout's schema and the mask.

    With `numbers_anywhere`, a number may point at any position, whatever stands there.
    """
    compiler = _Compiler(layout, numbers_anywhere)
    states = count()

    def expand(state: State) -> tuple[bool, Any]:
        if next(states) > _MOST_STATES:
            cause = f"it needs over {_MOST_STATES:,} states"
            raise InputError(f"the schema is too large to compile: {cause}. Lower `minItems`, or remove some keys.")
        rules, may_end = state[0](*state[1:])
        return may_end, rules

    automaton = explore((compiler.value, layout.schema.root, (mask or Schema(True)).root), expand)
    compiler.refuse_unwritable()
    return automaton


class _KeyRule(NamedTuple):
    label: str
    successors: tuple[State, State]
    is_required: bool


class _Compiler:
    def __init__(self, layout: Layout, numbers_anywhere: bool) -> None:
        self.layout = layout
        self.numbers_anywhere = numbers_anywhere
        self._key_rules: dict[tuple[Alternative, Alternative], list[_KeyRule]] = {}
        self._key_rule_count = 0
        self._noted: set[Alternative] = set()
        # Whether the model can write each value and key that the mask names. Values come first in messages.
        self.is_writable: dict[tuple[str, Alternative, str], bool] = {}

    def end(self) -> tuple[Rules, bool]:
        return {}, True

    def impossible(self) -> tuple[Rules, bool]:
        return {}, False

    def last_token(self) -> tuple[Rules, bool]:
        return {Copy(kind): ((self.end,), (self.end,)) for kind in KINDS}, False

    def last_token_or_none(self) -> tuple[Rules, bool]:
        """The child of a position that may start either a string or a number."""
        return self.last_token()[0], True

    def value(self, place: Subschema, mask: Subschema, sibling: State | None = None) -> tuple[Rules, bool]:
        choices, end, sibling = self.layout.choices(place), (self.end,), sibling or (self.end,)
        copied = choices.copied & {type for own in mask.alternatives if own.values is None for type in own.types}
        literals = [*choices.literals, *self.layout.literals.get(place.name, ())]
        literals += [value for type, value in FILLERS.items() if type in choices.copied]
        rules: Rules = {LITERAL + value: (end, sibling) for value in self._allowed(literals, mask)}
        number_kinds = {kind for type, kind in NUMBER_KINDS.items() if type in copied}
        for kind in KINDS:
            is_number = bool(number_kinds) if self.numbers_anywhere else kind in number_kinds
            if "string" in copied:
                rules[Copy(kind)] = (self.last_token_or_none if is_number else self.last_token,), sibling
            elif is_number:
                rules[Copy(kind)] = end, sibling
        for label, branch in choices.branches.items():
            rules[label] = self._children(branch, mask), sibling
        return rules, False

    def keys(self, own: Alternative, mask: Alternative, start: int) -> tuple[Rules, bool]:
        rules: Rules = {}
        for key in self._rules_of_keys(own, mask)[start:]:
            rules[key.label] = key.successors
            if key.is_required:
                return rules, False
        return rules, True

    def items(self, own: Alternative, mask: Alternative, index: int) -> tuple[Rules, bool]:
        fewest, most = max(own.item_counts[0], mask.item_counts[0]), min(own.item_counts[1], mask.item_counts[1])
        if fewest > MOST_COUNTED_ITEMS:
            cause = f"`minItems` is {fewest:,}, and the limit is {MOST_COUNTED_ITEMS:,}"
            raise InputError(f"the schema is too large to compile: {cause}. Lower it.")
        if index >= most:
            return {}, fewest <= index
        # Past the last count that matters, one state serves for every item.
        counted = max(fewest, own.prefix_length, mask.prefix_length, most if most <= MOST_COUNTED_ITEMS else 0)
        sibling = self.items, own, mask, min(index + 1, counted)
        return self.value(own.item(index), mask.item(index), sibling)[0], fewest <= index

    def refuse_unwritable(self) -> None:
        """Refuse a mask that names a value or a key which the model cannot write anywhere that the mask allows it."""
        missing = [entry for entry, is_writable in self.is_writable.items() if not is_writable]
        if missing:
            kind, alternative, text = max(missing, key=lambda entry: entry[0])
            cause = f"the schema has the {kind} {text} at {alternative.pointers[0]}, which this model cannot write"
            reason = "A schema can only narrow what was trained, and cannot list the values of what is copied"
            raise InputError(f"{cause}. {reason}. Remove it, or train with it.")

    def _rules_of_keys(self, own: Alternative, mask: Alternative) -> list[_KeyRule]:
        if (own, mask) in self._key_rules:
            return self._key_rules[own, mask]
        rules = []
        reaching_states = 0
        for index, key in enumerate(self.layout.keys_of(own)):
            is_required = key in own.required or key in mask.required
            successors = (self._under_key(own.at_key(key), mask.at_key(key)), (self.keys, own, mask, index + 1))
            rules.append(_KeyRule(KEY + key, successors, is_required))
            # A key may follow any key since the last required one, so n optional keys need n * n / 2 rules. Count
            # them before they are made.
            reaching_states += 1
            self._key_rule_count += reaching_states
            if self._key_rule_count > MOST_RULES:
                cause = f"the optional keys at {own.name or 'the top'} take it over {MOST_RULES:,} rules"
                raise InputError(f"the schema is too large to compile: {cause}. Group them in inner objects.")
            if is_required:
                reaching_states = 0
        self._key_rules[own, mask] = rules
        return rules

    def _under_key(self, place: Subschema, mask: Subschema) -> State:
        if place.constant is not None:
            return (self.end if self._allowed([place.constant], mask) else self.impossible,)
        branch = self.layout.choices(place).only_branch
        return self._children(branch, mask) if branch else (self.value, place, mask)

    def _children(self, branch: Branch, mask: Subschema) -> State:
        """Return the state of an object's first key or an array's first item."""
        fitting = list(self._fitting(branch, mask))
        if len(fitting) > 1:  # The automaton must choose one of the mask's alternatives before it sees the children.
            preferences: list[Callable[[Alternative], bool]] = [
                lambda own: not own.pointers,
                lambda own: bool(name := branch_name(branch)) and name == branch_name(Branch(branch.type, own)),
                lambda own: own.name == branch.alternative.name,
            ]
            if not (preferred := [own for prefers in preferences for own in fitting if prefers(own)]):
                cause = f"{fitting[0].pointers[0]} and {fitting[1].pointers[0]} split what the model knows as one kind"
                raise InputError(f"the schema cannot narrow this model: {cause}. Merge them, or train with it.")
            fitting = preferred
        if not fitting:
            return (self.impossible,)
        return self.keys if branch.type == "object" else self.items, branch.alternative, fitting[0], 0

    def _fitting(self, branch: Branch, mask: Subschema) -> Iterator[Alternative]:
        """Yield the mask's alternatives that a branch's type, keys and constants do not rule out."""
        own = branch.alternative
        for other in mask.alternatives:
            if branch.type not in other.types or other.values is not None:
                continue
            if branch.type == "object":
                # Most pairs are different functions. One such pair is enough to note what the mask names.
                differ = any(other.constants.get(key, value) != value for key, value in own.constants.items())
                if differ and other in self._noted:
                    continue
                self._noted.add(other)
                keys = {*own.constants, *self.layout.keys_of(own)}
                fits = all(self._allowed([value], other.at_key(key)) for key, value in own.constants.items())
                for key in other.keys:
                    if other.at_key(key).alternatives:
                        self._note("key", other, repr(key), fits and key in keys)
                may_be_present = all(other.at_key(key).alternatives for key in own.required)
                if not (fits and may_be_present and keys >= other.required.keys()):
                    continue
            yield other

    def _allowed(self, literals: list[str], mask: Subschema) -> list[str]:
        """Return the literals that the mask accepts."""
        known = set(literals)
        for alternative in mask.alternatives:
            for value in (alternative.values if alternative.listed is not None else None) or ():
                if type_of(json.loads(value)) != "null":  # A mask often adds `null` only to make a key optional.
                    self._note("value", alternative, value, value in known)
        return [value for value in literals if mask.accepts(json.loads(value))]

    def _note(self, kind: str, alternative: Alternative, text: str, is_writable: bool) -> None:
        entry = kind, alternative, text
        self.is_writable[entry] = is_writable or self.is_writable.get(entry, False)
