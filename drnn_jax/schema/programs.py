"""The automaton of Python programs, over the labels that a model has."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from drnn_jax.data.code_tokens import token_kind
from drnn_jax.data.tree import Tree
from drnn_jax.formats.python_nodes import FIELDS, LEAF_KINDS, ROOT_TYPE, TYPES, Field
from drnn_jax.schema.automaton import OTHER, Automaton, Copy, Expansion, Symbol, explore


class _Place(NamedTuple):
    """A place in a list of siblings: the fields that are left, and how many items the first of them has so far."""

    fields: tuple[Field, ...]
    taken: int = 0


def program_automaton(trees: Iterable[Tree], vocabulary: Iterable[str], has_kinds: bool) -> Automaton:
    """Return the automaton of the programs that a model can write.

    It names only the nodes that `trees` use and the labels of `vocabulary`, so it is the same on every version of
    Python. With `has_kinds`, the sentence's tokens have the kinds of `token_kind`, and a copy must be of the right one.
    """
    structure = {*FIELDS, *(field.wrapper for fields in FIELDS.values() for field in fields if field.wrapper)}
    labels = set(vocabulary).union(*(structure.intersection(tree.labels) for tree in trees))
    leaves: dict[str, list[Symbol]] = {}
    for leaf_type, kind in LEAF_KINDS.items():
        if kind is None:
            leaves[leaf_type] = [OTHER]
        else:
            of_this_kind = sorted(label for label in labels if token_kind(label) == kind)
            leaves[leaf_type] = [Copy(kind if has_kinds else 0), *of_this_kind]

    def start_of(*fields: Field) -> _Place:
        """Leave out the fields' names, and optional fields that the data never has, so that more states are alike."""
        used = (field for field in fields if not field.wrapper or field.wrapper in labels or field.least)
        return _Place(tuple(field._replace(names=()) for field in used))

    def first_children(item_type: str) -> dict[Symbol, _Place]:
        """Return the symbols of a type, each with the place of its first child."""
        if item_type in leaves:
            return dict.fromkeys(leaves[item_type], _Place(()))
        return {label: start_of(*fields) for label, fields in sorted(TYPES[item_type].items()) if label in labels}

    def expand(place: _Place) -> Expansion:
        if not place.fields:
            return Expansion(True, {})
        field = place.fields[0]
        next_field = _Place(place.fields[1:])
        width = len(field.types)
        rules: dict[Symbol, tuple[Hashable, Hashable]] = {}
        if not field.wrapper:
            # A list counts its items only as far as it must: up to its fewest, and within a pair.
            taken = place.taken + 1
            next_item = place._replace(taken=taken - width if taken >= (field.least + 1) * width else taken)
            sibling = next_item if field.is_list else next_field
            children = first_children(field.types[place.taken % width])
            rules = {symbol: (child, sibling) for symbol, child in children.items()}
        elif field.wrapper in labels:
            items = field._replace(wrapper=None, least=max(field.least, 1))
            rules = {field.wrapper: (start_of(items), next_field)}

        # If this field may end here, the node may belong to a later one instead.
        if place.taken != field.least * width:
            return Expansion(False, rules)
        later = expand(next_field)
        return Expansion(later.may_end, {**rules, **later.rules})

    return explore(start_of(Field((), (ROOT_TYPE,), least=1, is_list=False)), expand)
