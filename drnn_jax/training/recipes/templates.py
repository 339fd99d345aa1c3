"""A request cut into its copied values and the text between them, so that either can change and the tree follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tree import Tree
from drnn_jax.schema.language import Language
from drnn_jax.schema.layout import LITERAL
from drnn_jax.schema.numbers import Number
from drnn_jax.schema.spans import KEY, numbers_by_position, pointer, position_of

_MOST_SEPARATOR_TOKENS = 2  # as in ", and"


class Example(NamedTuple):
    """A request, with the tree that the model should write for it."""

    text: str
    tree: Tree


class Value(NamedTuple):
    """A copied string or number."""

    text: str
    key: str  # the label of the nearest key above it
    context: tuple[str, ...]  # that key, the nearest object's label, and all the values that the tree writes out
    nodes: tuple[int, ...]  # those that point at its first token and, for a string, at its last
    number: Number | None


class ListEnd(NamedTuple):
    """The last item of an array whose items follow one another in the text."""

    node: int
    values: range  # its indices among the template's values
    separators: list[str]  # the text between each two items


@dataclass
class Template:
    """An example that can be edited. Its text is `gaps[0]`, `values[0]`, `gaps[1]` and so on, ending with a gap."""

    gaps: list[str]
    values: list[Value]
    labels: list[str]
    parents: list[int]

    @classmethod
    def of(cls, example: Example, language: Language | None) -> "Template | None":
        """Cut an example up, or return None if two of its values overlap."""
        text, tree = example
        tokens = tokenize(text)
        numbers = numbers_by_position(tokens, language)
        children = tree.children()
        literals = sorted(label for label in tree.labels if label.startswith(LITERAL))
        located = []
        for node, label in enumerate(tree.labels):
            first = position_of(label)
            if first is None or (node and position_of(tree.labels[tree.parents[node]]) is not None):
                continue
            number = None if children[node] else numbers[first]
            nodes = (node, *children[node])
            start = tokens.offsets[first][0]
            end = number.end if number else tokens.offsets[position_of(tree.labels[nodes[-1]]) or 0][1]
            key = _nearest(tree, node, KEY)
            value = Value(text[start:end], key, (key, _nearest(tree, node, "{"), *literals), nodes, number)
            located.append((start, end, value))

        gaps = []
        values = []
        used = 0
        for start, end, value in sorted(located, key=lambda item: item[0]):
            if start < used:
                return None
            gaps.append(text[used:start])
            values.append(value)
            used = end
        return cls([*gaps, text[used:]], values, list(tree.labels), list(tree.parents))

    def copy(self) -> "Template":
        return Template(self.gaps.copy(), self.values.copy(), self.labels.copy(), self.parents.copy())

    @property
    def text(self) -> str:
        return self.gaps[0] + "".join(value.text + gap for value, gap in zip(self.values, self.gaps[1:], strict=True))

    def example(self) -> Example | None:
        """Join the pieces, or return None if a value no longer starts and ends where tokens do."""
        text = self.text
        offsets = tokenize(text).offsets
        first_token = {start: position for position, (start, _) in enumerate(offsets)}
        last_token = {end: position for position, (_, end) in enumerate(offsets)}
        labels = self.labels.copy()
        end = 0
        for gap, value in zip(self.gaps, self.values, strict=False):
            start = end + len(gap)
            end = start + len(value.text)
            if start not in first_token or end not in last_token:
                return None
            for node, position in zip(value.nodes, (first_token[start], last_token[end]), strict=False):
                labels[node] = pointer(position)
        return Example(text, Tree.build(labels, self.parents))

    def lists(self) -> Iterator[ListEnd]:
        """Yield the arrays that can grow: their items are wholly copied, and only a short separator parts them."""
        items_of: dict[int, list[int]] = {}
        for node, label in enumerate(self.labels):
            if not label.startswith(KEY):
                items_of.setdefault(self.parents[node], []).append(node)
        for items in items_of.values():
            subtrees = [self._subtree(item) for item in items] if len(items) > 1 else []
            if not subtrees or any(self.labels[node].startswith(LITERAL) for nodes in subtrees for node in nodes):
                continue
            owned = [
                [index for index, value in enumerate(self.values) if value.nodes[0] in nodes] for nodes in subtrees
            ]
            indices = [index for item in owned for index in item]
            if not all(owned) or any(later != earlier + 1 for earlier, later in pairwise(indices)):
                continue
            separators = [self.gaps[item[0]] for item in owned[1:]]
            is_short = all(len(tokenize(separator)) <= _MOST_SEPARATOR_TOKENS for separator in separators)
            if is_short and len({self.labels[item] for item in items if position_of(self.labels[item]) is None}) <= 1:
                yield ListEnd(items[-1], range(owned[-1][0], owned[-1][-1] + 1), separators)

    def repeat(self, last: ListEnd, separator: str) -> ListEnd:
        """Repeat an array's last item, so that "a and b" becomes "a, b and b". Return the new last item."""
        copy_of = {node: len(self.labels) + index for index, node in enumerate(self._subtree(last.node))}
        self.labels += [self.labels[node] for node in copy_of]
        self.parents += [copy_of.get(self.parents[node], self.parents[node]) for node in copy_of]
        start = last.values.start
        stop = last.values.stop
        copies = [
            value._replace(nodes=tuple(copy_of[node] for node in value.nodes)) for value in self.values[start:stop]
        ]
        self.values[stop:stop] = copies
        self.gaps[stop:stop] = self.gaps[start:stop]
        self.gaps[start] = separator
        return last._replace(node=copy_of[last.node], values=range(stop, stop + len(copies)))

    def _subtree(self, root: int) -> list[int]:
        nodes = [root]
        for node in range(root + 1, len(self.parents)):  # A parent comes before its children.
            if self.parents[node] in nodes:
                nodes.append(node)
        return nodes


def _nearest(tree: Tree, node: int, prefix: str) -> str:
    """Return the nearest label above a node that has this prefix, or an empty string."""
    while node:
        node = tree.parents[node]
        if tree.labels[node].startswith(prefix):
            return tree.labels[node]
    return ""
