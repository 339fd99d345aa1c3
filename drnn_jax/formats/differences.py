"""Describe a wrong answer: what kind of thing it should have been, and how it differs from that."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from drnn_jax.data.tree import Tree
from drnn_jax.formats.json_values import ARRAY, KIND_KEYS, JsonRecord, canonical, json_pointer, shorten
from drnn_jax.formats.record import Record


def root_label(record: Record) -> str:
    """Return the label of a record's root. For a JSON object, that is the name of its function, if it has one."""
    if isinstance(record, JsonRecord) and isinstance(fields := record.target, dict):
        return next((fields[key] for key in KIND_KEYS if isinstance(fields.get(key), str)), "{}")
    if isinstance(record, JsonRecord) and isinstance(record.target, list):
        return ARRAY
    return record.tree.labels[0] if record.tree else "(no tree)"


def differences(gold: Record, predicted: Record) -> list[str]:
    """Return a line for each path at which two JSON values differ, or for each edge that only one of two trees has."""
    if not gold.tree or not predicted.tree:
        return ["no answer was given" if gold.tree else "no answer was expected"]
    if isinstance(gold, JsonRecord) and isinstance(predicted, JsonRecord):
        return list(_value_differences(gold.target, predicted.target, ()))
    expected, found = _edges(gold.tree), _edges(predicted.tree)
    lines = [f"missing {edge}" for edge in (expected - found).elements()]
    lines += [f"extra {edge}" for edge in (found - expected).elements()]
    return lines or ["the same edges are in another order, or under other nodes"]


def _edges(tree: Tree) -> Counter[str]:
    below_root = zip(tree.labels[1:], tree.parents[1:], strict=True)
    return Counter(
        [f"root {tree.labels[0]}", *(f"{label} under {tree.labels[parent]}" for label, parent in below_root)]
    )


def _value_differences(gold: Any, predicted: Any, path: tuple[str | int, ...]) -> Iterator[str]:
    if type(gold) is not type(predicted) or not isinstance(gold, dict | list):
        if canonical(gold) != canonical(predicted):
            yield f"{json_pointer(path) or 'the value'}: expected {shorten(gold)}, got {shorten(predicted)}"
        return
    expected, found = (own if isinstance(own, dict) else dict(enumerate(own)) for own in (gold, predicted))
    for key in expected | found:
        if key in expected and key in found:
            yield from _value_differences(expected[key], found[key], (*path, key))
        else:
            fault, value = ("missing", expected[key]) if key in expected else ("extra", found[key])
            yield f"{json_pointer((*path, key))}: {fault} {shorten(value)}"
