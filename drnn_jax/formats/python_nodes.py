"""Which nodes a Python program's tree may have, and which children each of them takes.

This is derived from the classes of `ast`. The docstring of each is its signature, such as `If(expr test, stmt* body,
stmt* orelse)`, in which a field has a type and is single, optional (`?`) or a list (`*`).

A node's children are its fields, in order. Those that are empty are left out, so the others must be told apart. Single
fields and the first field of any other sort stand directly under the node, and each of the rest under a wrapper such as
`.orelse`. New versions of Python add fields at the end, so they give the same tree for the same program.
"""

import ast
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from drnn_jax.data.code_tokens import IDENTIFIER, NUMBER

LEAF_KINDS = {"identifier": IDENTIFIER, "number": NUMBER, "text": None}
"""The types whose labels come from the program's text, with the kind of token that each needs. Text may be any."""

ROOT_TYPE = "program"
ABSENT = "Absent"
"""The label of a gap in a list, such as the key of `**rest` in a dictionary."""

FLAGS: Mapping[str, Mapping[int, str | None]] = {
    "conversion": {-1: None, ord("s"): "!s", ord("r"): "!r", ord("a"): "!a"},
    "is_async": {0: None, 1: "async"},
    "is_lazy": {0: None, 1: "lazy"},
    "simple": {1: None, 0: "compound"},
}
"""The fields that hold a code number, with a label for each number but the usual one."""

SINGLETONS = {"None": None, "True": True, "False": False, "Ellipsis": ...}

# These follow from the rest of the program, or do not change its meaning.
_DROPPED_FIELDS = {"ctx", "type_comment", "type_ignores"}

# Nodes that `ast` lacks. It has one class for all constants, and one string for a dotted name.
_ADDED = {"Num": "number value", "Str": "text? value", "Bytes": "text? value", "Dotted": "identifier+ parts"}

# The signatures allow more than the language does, so these fields replace those of the same names. `+` is one or more
# and `++` two or more. `a/b` joins two lists of equal length, whose items then alternate.
_NARROWED_EVERYWHERE = "stmt+ body, target target, target+ targets, comprehension+ generators, withitem+ items"
_NARROWED = {
    "AnnAssign": "place target, simple? simple",
    "AugAssign": "place target",
    "BoolOp": "expr++ values",
    "Call": "item* args",
    "ClassDef": "item* bases",
    "Compare": "cmpop/expr+ ops/comparators",
    "Dict": "expr_or_absent/expr* keys/values",
    "FormattedValue": "conversion? conversion, format? format_spec",
    "Global": "identifier+ names",
    "IfExp": "expr body",
    "Import": "alias+ names, is_lazy? is_lazy",
    "ImportFrom": "dotted? module, alias+ names, dot* level, is_lazy? is_lazy",
    "Interpolation": "text str, conversion? conversion, format? format_spec",
    "JoinedStr": "piece* values",
    "Lambda": "expr body",
    "List": "item* elts",
    "Match": "match_case+ cases",
    "MatchClass": "identifier/pattern* kwd_attrs/kwd_patterns",
    "MatchMapping": "expr/pattern* keys/patterns",
    "MatchOr": "pattern++ patterns",
    "MatchSingleton": "singleton value",
    "NamedExpr": "variable target",
    "Nonlocal": "identifier+ names",
    "Set": "item+ elts",
    "Subscript": "index slice",
    "TemplateStr": "template_piece* values",
    "Tuple": "item* elts",
    "TypeAlias": "variable name",
    "TypeVarTuple": "item? default_value",
    "alias": "imported name",
    "arg": "item? annotation",
    "arguments": "arg/expr_or_absent* kwonlyargs/kw_defaults",
    "comprehension": "is_async? is_async",
    "withitem": "target? optional_vars",
}
if sys.version_info >= (3, 15):
    # Comprehensions may unpack. The value of `{**a for a in b}` is a gap, since an optional field would move the rest.
    _NARROWED |= {"DictComp": "expr_or_absent value"}
    _NARROWED |= dict.fromkeys(["GeneratorExp", "ListComp", "SetComp"], "item elt")
_FIELD = re.compile(r"([\w/]+)([?*+]*) ([\w/]+)")


class Field(NamedTuple):
    """One field of a node, or two lists whose items alternate."""

    names: tuple[str, ...]
    types: tuple[str, ...]
    least: int  # the fewest items, or pairs of items
    is_list: bool
    wrapper: str | None = None  # the label of the node that the items stand under, if they need one


Productions: TypeAlias = dict[str, tuple[Field, ...]]
"""Some labels, each with the fields of its node."""


def _parse_fields(signature: str) -> list[Field]:
    fields = []
    for types, count, names in _FIELD.findall(signature):
        is_list = "*" in count or "+" in count
        least = count.count("+") if count else 1
        fields.append(Field(tuple(names.split("/")), tuple(types.split("/")), least, is_list))
    return fields


def _fields_of(node_class: type[ast.AST], narrowed_here: str = "") -> tuple[Field, ...]:
    """Return a class's fields, narrowed, and with their wrappers."""
    narrowing = ", ".join([_NARROWED_EVERYWHERE, _NARROWED.get(node_class.__name__, ""), narrowed_here])
    narrowed = {name: field for field in _parse_fields(narrowing) for name in field.names}
    declared = [field for field in _parse_fields(node_class.__doc__ or "") if field.names[0] not in _DROPPED_FIELDS]
    fields = list(dict.fromkeys(narrowed.get(field.names[0], field) for field in declared))

    # Only one field of varying length can go without a wrapper, and only if no single field follows it.
    varying = [index for index, field in enumerate(fields) if field.is_list or not field.least]
    needs_no_wrapper = bool(varying) and len(varying) == len(fields) - varying[0]
    for index in varying[needs_no_wrapper:]:
        fields[index] = fields[index]._replace(wrapper=f".{fields[index].names[0]}")
    return tuple(fields)


def _derive_types() -> dict[str, Productions]:
    """Return the labels that may stand in a field of each type."""
    # A type is a class directly below `AST`. It stands for its subclasses, or for itself if it has none.
    types: dict[str, Productions] = {}
    for base in ast.AST.__subclasses__():
        if base.__module__ == "ast":
            classes = [node_class for node_class in base.__subclasses__() if node_class.__module__ == "ast"]
            types[base.__name__] = {node_class.__name__: _fields_of(node_class) for node_class in classes or [base]}
    nodes = types["expr"] | {label: tuple(_parse_fields(signature)) for label, signature in _ADDED.items()}

    def only(*labels: str) -> Productions:
        return {label: nodes.get(label, ()) for label in labels}

    # Some expressions may stand only inside certain others.
    confined = {"Constant", "Dotted", "FormattedValue", "Interpolation", "Slice", "Starred"}
    expr = only(*(label for label in nodes if label not in confined), *SINGLETONS)
    place = only("Name", "Attribute", "Subscript")
    target = place | {
        sequence.__name__: _fields_of(sequence, "target_item* elts") for sequence in (ast.Tuple, ast.List)
    }
    types |= {
        ROOT_TYPE: {"Module": types["mod"]["Module"]},
        "expr": expr,
        "expr_or_absent": expr | only(ABSENT),
        "item": expr | only("Starred"),
        "index": expr | only("Slice") | {"Tuple": _fields_of(ast.Tuple, "index_item* elts")},
        "index_item": expr | only("Slice", "Starred"),
        "variable": only("Name"),
        "place": place,
        "target": target,
        "target_item": target | {"Starred": _fields_of(ast.Starred, "target value")},
        "piece": only("Str", "FormattedValue"),
        "template_piece": only("Str", "Interpolation"),
        "format": only("Str", "JoinedStr"),
        "singleton": only("None", "True", "False"),
        "dotted": only("Dotted"),
        "imported": only("Dotted", "*"),
        "dot": only("."),
    }
    return types | {name: only(*filter(None, labels.values())) for name, labels in FLAGS.items()}


TYPES = _derive_types()
"""For each type of field that is not in `LEAF_KINDS`, the nodes that may stand there."""

FIELDS = {label: fields for productions in TYPES.values() for label, fields in productions.items()}
"""The fields of each node. Only their types depend on where the node stands."""
