"""Convert a JSON value to the tree that a model is trained to write for it. `layout.py` describes the labels."""

from typing import Any, NamedTuple

from drnn_jax.data.tokens import Tokens
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.formats.json_values import canonical
from drnn_jax.schema.json_schema import INTEGER, Subschema, Verdicts, type_of
from drnn_jax.schema.layout import FILLERS, LITERAL, Addition, Layout
from drnn_jax.schema.spans import KEY, is_only_a_part, numbers_by_position, occurrences, pointer


class Encoded(NamedTuple):
    """A value as a tree, with what it needed that the schema does not list."""

    tree: Tree
    literals: list[Addition]  # the strings and numbers that the text lacks
    keys: list[Addition]  # the keys that their objects do not declare
    scalars: int  # the number of values that are no object, array or constant


class _OpenValue(NamedTuple):
    """A string or a number that the schema does not list, so that it is copied if the text has it."""

    node: int
    value: str | float
    place: Subschema


def encode(layout: Layout, value: object, tokens: Tokens, fill: bool = False) -> Encoded:
    """Convert a value that satisfies the schema to a tree. A union takes the first branch that fits.

    With `fill`, a filler stands for each value that neither the text nor the layout has.
    """
    writer = _Writer(layout)
    writer.write(value, layout.schema.root, NO_PARENT, under_key=False)
    positions = _find_in_text(layout, writer.open_values, tokens)

    literals = []
    for node, scalar, place in writer.open_values:
        if node in positions:
            writer.labels[node] = pointer(positions[node][0])
            if isinstance(scalar, str):
                writer.add(pointer(positions[node][-1]), node)
            continue
        literals.append(Addition(place.name, canonical(scalar)))
        if fill and canonical(scalar) not in layout.literals.get(place.name, ()):
            writer.labels[node] = LITERAL + FILLERS["string" if isinstance(scalar, str) else INTEGER]
    return Encoded(Tree.build(writer.labels, writer.parents), literals, writer.new_keys, writer.scalars)


def count_unwritable(layout: Layout, encoded: Encoded) -> int:
    """Count the strings, numbers and keys of a value that the model has no way to write."""
    literals = sum(text not in layout.literals.get(name, ()) for name, text in encoded.literals)
    return literals + sum(text not in layout.keys.get(name, ()) for name, text in encoded.keys)


class _Writer:
    """Builds a value's tree, in which every string and number is a literal at first."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.labels: list[str] = []
        self.parents: list[int] = []
        self.open_values: list[_OpenValue] = []
        self.new_keys: list[Addition] = []
        self.scalars = 0
        self._verdicts: Verdicts = {}

    def add(self, label: str, parent: int) -> int:
        self.labels.append(label)
        self.parents.append(parent)
        return len(self.labels) - 1

    def write(self, value: Any, place: Subschema, parent: int, under_key: bool) -> None:
        if under_key and place.constant is not None:
            return
        choices = self.layout.choices(place)
        is_listed = bool(choices.literals) and canonical(value) in choices.literals
        if is_listed or not isinstance(value, dict | list):
            node = self.add(LITERAL + canonical(value), parent)
            self.scalars += 1
            if not is_listed:
                self.open_values.append(_OpenValue(node, value, place))
            return

        label, alternative = next(
            (label, branch.alternative)
            for label, branch in choices.branches.items()
            if branch.type == type_of(value) and branch.alternative.accepts(value, self._verdicts)
        )
        node = parent if under_key and choices.only_branch else self.add(label, parent)
        if isinstance(value, list):
            for index, item in enumerate(value):
                self.write(item, alternative.item(index), node, under_key=False)
            return
        undeclared = sorted(value.keys() - alternative.keys.keys())
        self.new_keys += [Addition(alternative.name, key) for key in undeclared]
        for key in [*alternative.keys, *undeclared]:
            if key in value and key not in alternative.constants:
                self.write(value[key], alternative.at_key(key), self.add(KEY + key, node), under_key=True)


def _find_in_text(layout: Layout, open_values: list[_OpenValue], tokens: Tokens) -> dict[int, range]:
    """Return the positions from which each node's value is copied, for the values that can be."""
    positions: dict[int, range] = {}
    taken: set[int] = set()
    # A value takes its first occurrence that no other has taken. Long values go first, since short ones often occur
    # inside them too.
    for node, value, place in sorted(open_values, key=lambda open_value: -len(str(open_value.value))):
        found = list(occurrences(value, tokens, layout.choices(place).number_kinds, layout.language))
        if found:
            positions[node] = next(filter(taken.isdisjoint, found), found[0])
            taken.update(positions[node])

    # An answer never copies just a part of a phrase such as 4/5, so such a number is learned as a literal.
    number_nodes = [node for node, value, _ in open_values if node in positions and not isinstance(value, str)]
    numbers = numbers_by_position(tokens, layout.language) if number_nodes else {}
    for node in number_nodes:
        if is_only_a_part(numbers[positions[node][0]], tokens, taken):
            del positions[node]
    return positions
