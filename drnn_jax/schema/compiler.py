"""Compile a layout into the tree automaton that accepts exactly its valid trees.

A second schema, the mask, can narrow the result. The layout still decides the trees, so each state pairs a place in
the training schema with the same place in the mask.

A search under that automaton finds a valid tree for any request, however unlikely the model finds it. So answers come
from a wider one, in which the model can point at any token for a number, and are checked afterwards.
"""

import json
from collections.abc import Container
from typing import Any, NamedTuple, TypeAlias

from drnn_jax.errors import InputError
from drnn_jax.schema.automaton import MOST_RULES, Automaton, Copy, Expansion, Symbol, explore
from drnn_jax.schema.json_schema import Alternative, Schema, Subschema, type_of
from drnn_jax.schema.layout import FILLERS, LITERAL, NO_CALL, NUMBER_KINDS, Branch, Layout, branch_name
from drnn_jax.schema.spans import KEY, KINDS

State: TypeAlias = tuple[Any, ...]
"""A method of `_Compiler`, which expands the state, and its arguments."""

_MOST_STATES = 100_000
_MOST_COUNTED_ITEMS = 1000  # Each item that is counted needs a state, so a higher `maxItems` is checked afterwards.


def compile_layout(layout: Layout, mask: Schema | None = None, numbers_anywhere: bool = False) -> Automaton:
    """Return the automaton of the trees whose values satisfy both the layout's schema and the mask.

    With `numbers_anywhere`, a number may point at any position, whatever stands there. This is the automaton of a
    search, so it also has `NO_CALL` if the model has learned that.
    """
    compiler = _Compiler(layout, numbers_anywhere)
    top = compiler.value_or_no_call if numbers_anywhere and layout.has_no_call else compiler.value
    start = (top, layout.schema.root, (mask or Schema(True)).root)
    automaton = explore(start, compiler.expand)
    compiler.refuse_unwritable()
    return automaton


class _KeyRule(NamedTuple):
    label: str
    successors: tuple[State, State]
    is_required: bool


class _Mention(NamedTuple):
    """A value or a key that the mask names."""

    kind: str  # "value" or "key"
    alternative: Alternative
    text: str


class _Compiler:
    def __init__(self, layout: Layout, numbers_anywhere: bool) -> None:
        self._layout = layout
        self._numbers_anywhere = numbers_anywhere
        self._end = (self.no_node, True)
        self._impossible = (self.no_node, False)
        self._state_count = 0
        self._key_rule_count = 0
        self._key_rules: dict[tuple[Alternative, Alternative], list[_KeyRule]] = {}
        self._is_writable: dict[_Mention, bool] = {}
        self._noted: set[Alternative] = set()  # the mask's objects whose keys are in `_is_writable`

    def expand(self, state: State) -> Expansion:
        if self._state_count > _MOST_STATES:
            raise _too_large(f"it needs over {_MOST_STATES:,} states", "Lower `minItems`, or remove some keys")
        self._state_count += 1
        method, *arguments = state
        return method(*arguments)

    def no_node(self, may_end: bool) -> Expansion:
        return Expansion(may_end, {})

    def last_token(self, may_be_number: bool) -> Expansion:
        """The child of a position. A string has its last token there, and a number has nothing."""
        return Expansion(may_be_number, {Copy(kind): (self._end, self._end) for kind in KINDS})

    def value(self, place: Subschema, mask: Subschema, sibling: State | None = None) -> Expansion:
        """A value, which is written out, or copied, or an object or an array."""
        choices = self._layout.choices(place)
        sibling = sibling or self._end
        rules: dict[Symbol, tuple[State, State]] = {}

        fillers = [filler for type, filler in FILLERS.items() if type in choices.copied]
        literals = [*choices.literals, *self._layout.literals.get(place.name, ()), *fillers]
        for literal in self._allowed(literals, mask, choices.copied):
            rules[LITERAL + literal] = (self._end, sibling)

        copied = choices.copied & {type for other in mask.alternatives for type in _copied_types(other)}
        number_kinds = {kind for type, kind in NUMBER_KINDS.items() if type in copied}
        for kind in KINDS:
            may_be_number = bool(number_kinds) if self._numbers_anywhere else kind in number_kinds
            if "string" in copied:
                rules[Copy(kind)] = ((self.last_token, may_be_number), sibling)
            elif may_be_number:
                rules[Copy(kind)] = (self._end, sibling)

        for label, branch in choices.branches.items():
            rules[label] = (self._children(branch, mask), sibling)
        return Expansion(False, rules)

    def value_or_no_call(self, place: Subschema, mask: Subschema) -> Expansion:
        return Expansion(False, {**self.value(place, mask).rules, NO_CALL.labels[0]: (self._end, self._end)})

    def keys(self, trained: Alternative, mask: Alternative, start: int) -> Expansion:
        """An object's next key, which is any from `start` up to the first one that is required."""
        rules: dict[Symbol, tuple[State, State]] = {}
        for key in self._rules_of_keys(trained, mask)[start:]:
            rules[key.label] = key.successors
            if key.is_required:
                return Expansion(False, rules)
        return Expansion(True, rules)

    def items(self, trained: Alternative, mask: Alternative, index: int) -> Expansion:
        """An array's next item."""
        fewest = max(trained.fewest_items, mask.fewest_items)
        most = min(trained.most_items, mask.most_items)
        if fewest > _MOST_COUNTED_ITEMS:
            raise _too_large(f"`minItems` is {fewest:,}, and the limit is {_MOST_COUNTED_ITEMS:,}", "Lower it")
        if index >= most:
            return Expansion(fewest <= index, {})
        # Past the last count that matters, one state serves for every item.
        counted = max(fewest, trained.prefix_length, mask.prefix_length, most if most <= _MOST_COUNTED_ITEMS else 0)
        sibling = (self.items, trained, mask, min(index + 1, counted))
        return Expansion(fewest <= index, self.value(trained.item(index), mask.item(index), sibling).rules)

    def refuse_unwritable(self) -> None:
        """Refuse a mask that names a value or a key which the model cannot write anywhere that the mask allows it."""
        missing = [mention for mention, is_writable in self._is_writable.items() if not is_writable]
        if missing:
            # An unknown function's name is the cause of its unknown keys, so a value comes first.
            kind, alternative, text = min(missing, key=lambda mention: mention.kind != "value")
            cause = f"the schema has the {kind} {text} at {alternative.pointers[0]}, which this model cannot write"
            raise InputError(f"{cause}. A schema can only narrow what was trained. Remove it, or train with it.")

    def _rules_of_keys(self, trained: Alternative, mask: Alternative) -> list[_KeyRule]:
        if (trained, mask) in self._key_rules:
            return self._key_rules[trained, mask]
        rules = []
        reaching_states = 0
        for index, key in enumerate(self._layout.keys_of(trained)):
            is_required = key in trained.required or key in mask.required
            child = self._under_key(trained.at_key(key), mask.at_key(key))
            rules.append(_KeyRule(KEY + key, (child, (self.keys, trained, mask, index + 1)), is_required))
            # A key may follow any key since the last required one, so n optional keys need n * n / 2 rules. Count
            # them before they are made.
            reaching_states += 1
            self._key_rule_count += reaching_states
            if self._key_rule_count > MOST_RULES:
                cause = f"the optional keys at {trained.name or 'the top'} take it over {MOST_RULES:,} rules"
                raise _too_large(cause, "Group them in inner objects")
            if is_required:
                reaching_states = 0
        self._key_rules[trained, mask] = rules
        return rules

    def _under_key(self, place: Subschema, mask: Subschema) -> State:
        """Return the state of a key's first child."""
        if place.constant is not None:
            return self._end if self._allowed([place.constant], mask) else self._impossible
        branch = self._layout.choices(place).only_branch
        return self._children(branch, mask) if branch else (self.value, place, mask)

    def _children(self, branch: Branch, mask: Subschema) -> State:
        """Return the state of an object's first key or an array's first item."""
        fitting = [other for other in mask.alternatives if self._fits(branch, other)]
        if not fitting:
            return self._impossible
        # The automaton must choose one of the mask's alternatives before it sees the children.
        chosen = fitting[0] if len(fitting) == 1 else _counterpart(branch, fitting)
        return (self.keys if branch.type == "object" else self.items, branch.alternative, chosen, 0)

    def _fits(self, branch: Branch, mask: Alternative) -> bool:
        """Return whether a branch's type, keys and constants leave this alternative of the mask possible."""
        if branch.type not in mask.types or mask.values is not None:
            return False
        if branch.type == "array":
            return True
        trained = branch.alternative
        constants = trained.constants.items()
        # Most pairs are different functions. One such pair is enough to note what the mask names.
        if mask in self._noted and any(mask.constants.get(key, value) != value for key, value in constants):
            return False
        self._noted.add(mask)

        keys = {*trained.constants, *self._layout.keys_of(trained)}
        has_constants = all(self._allowed([value], mask.at_key(key)) for key, value in constants)
        for key in mask.keys:
            if mask.at_key(key).alternatives:
                self._note(_Mention("key", mask, repr(key)), has_constants and key in keys)
        allows_required_keys = all(mask.at_key(key).alternatives for key in trained.required)
        return has_constants and allows_required_keys and keys >= mask.required.keys()

    def _allowed(self, literals: list[str], mask: Subschema, copied: Container[str] = ()) -> list[str]:
        """Return the literals that the mask accepts, and note those that it lists. Some types may be `copied` too."""
        known = set(literals)
        for alternative in mask.alternatives:
            if alternative.listed and alternative.values:
                for value in alternative.values:
                    if value != "null":  # A mask often adds `null` only to make a key optional.
                        # A list of values can turn a copied string into any JSON.
                        is_copied = "string" in copied or type_of(json.loads(value)) in copied
                        self._note(_Mention("value", alternative, value), value in known or is_copied)
        return [value for value in literals if mask.accepts(json.loads(value))]

    def _note(self, mention: _Mention, is_writable: bool) -> None:
        self._is_writable[mention] = is_writable or self._is_writable.get(mention, False)


def _copied_types(mask: Alternative) -> frozenset[str]:
    """Return the types of which the mask may allow a copied value. Only the request tells whether an `enum` has it."""
    if mask.values is None:
        return mask.types
    types = frozenset(type_of(json.loads(value)) for value in mask.values)
    return types | {"string"} if types - {"null"} else types


def _counterpart(branch: Branch, fitting: list[Alternative]) -> Alternative:
    """Choose the mask's alternative that allows anything, or else has the branch's name, or else its place."""
    name = branch_name(branch)
    preferred = [other for other in fitting if not other.pointers]
    preferred += [other for other in fitting if name and name == branch_name(Branch(branch.type, other))]
    preferred += [other for other in fitting if other.name == branch.alternative.name]
    if not preferred:
        cause = f"{fitting[0].pointers[0]} and {fitting[1].pointers[0]} split what the model knows as one kind"
        raise InputError(f"the schema cannot narrow this model: {cause}. Merge them, or train with it.")
    return preferred[0]


def _too_large(cause: str, remedy: str) -> InputError:
    return InputError(f"the schema is too large to compile: {cause}. {remedy}.")
