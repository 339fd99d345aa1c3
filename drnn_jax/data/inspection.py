"""What a model weighed at each node of a tree, and drawings of that for a terminal and as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from drnn_jax.data.drawing import draw_text, printable, svg_page, text_width
from drnn_jax.data.tree import Tree

_NOTABLE_WEIGHT, _NOTABLE_WORDS = 0.1, 3  # The text names only the words that a node attends to most.
_CELL, _BASELINE, _MARGIN, _INK = 22, 16, 20, "#1d4ed8"


@dataclass(frozen=True, eq=False)
class Inspection:
    """A look inside a model at each node of one tree. `print` draws it as text, and a notebook as a picture.

    Attributes:
        words: The source's words, as the model read them.
        tree: The nodes that the decoder writes, with `<stop>` and `<open>` where the topology adds them. The other
            fields have one entry for each of its nodes.
        probability: The probability of each node's label, given the nodes before it.
        attention: Each node's weights over `words`, which sum to 1. None for a model without attention.
        alternatives: Each node's likeliest other labels, with their probabilities, best first.

    Example:
        >>> print(Inspection(("hi",), Tree.node("greet"), np.array([0.9]), np.ones((1, 1)), [[("wave", 0.1)]]))
        hi
        greet  0.90  reads hi 1.00  or wave 0.10
    """

    words: tuple[str, ...]
    tree: Tree
    probability: np.ndarray
    attention: np.ndarray | None
    alternatives: list[list[tuple[str, float]]]

    def __str__(self) -> str:
        rows = self._rows()
        drawn, reads = _aligned([line for _, line in rows]), _aligned([self._reads(node) for node, _ in rows])
        lines = (
            "  ".join(filter(None, [line, f"{self.probability[node]:.2f}", read, self._others(node)])).rstrip()
            for (node, _), line, read in zip(rows, drawn, reads, strict=True)
        )
        return "\n".join([printable(" ".join(self.words)), *lines])

    def _repr_svg_(self) -> str:
        return draw_inspections([self])

    def to_json(self) -> dict[str, Any]:
        """Return the fields as lists and dictionaries, with one entry of `nodes` for each node."""
        nodes = [
            {
                "label": self.tree.labels[node],
                "parent": self.tree.parents[node],
                "probability": float(self.probability[node]),
                "attention": None if self.attention is None else self.attention[node].tolist(),
                "alternatives": [{"label": label, "probability": own} for label, own in self.alternatives[node]],
            }
            for node in range(len(self.tree))
        ]
        return {"words": list(self.words), "nodes": nodes}

    def _rows(self) -> list[tuple[int, str]]:
        """Return each node with its line of the tree's drawing, from the top down."""
        order = (node for node, entering in self.tree.walk() if entering)
        return list(zip(order, draw_text(self.tree).split("\n"), strict=True))

    def _reads(self, node: int) -> str:
        if self.attention is None:
            return ""
        weights = self.attention[node]
        most = np.argsort(-weights, kind="stable")[:_NOTABLE_WORDS]
        return _listed("reads", [(self.words[at], weights[at]) for at in most if weights[at] >= _NOTABLE_WEIGHT])

    def _others(self, node: int) -> str:
        return _listed("or", self.alternatives[node])


def draw_inspections(inspections: Sequence[Inspection]) -> str:
    """Draw each tree beside a heat map of its attention, with a row for each node and a column for each word."""
    shapes, width, top = [], 0.0, _MARGIN
    for one in inspections:
        rows, words = one._rows(), [printable(word) for word in one.words]
        left = _MARGIN + max(text_width(line) for _, line in rows) + _CELL
        right = left + _CELL * len(words) + _CELL / 2
        top += round(max(map(text_width, words), default=0)) + _CELL // 2
        for at, word in enumerate(words):
            shapes.append(_text(word, left + _CELL * at + _BASELINE, top - _CELL // 4, " rotate(-90)"))
        for node, line in rows:
            note = f"{one.probability[node]:.2f}  {one._others(node)}"
            shapes += [_text(line, _MARGIN, top + _BASELINE), _text(note, right, top + _BASELINE)]
            for at, weight in enumerate([] if one.attention is None else one.attention[node].tolist()):
                if weight >= 0.005:
                    box = f'x="{left + _CELL * at:.1f}" y="{top}" width="{_CELL - 1}" height="{_CELL - 1}"'
                    shapes.append(f'<rect {box} fill="{_INK}" fill-opacity="{weight:.2f}"/>')
            width, top = max(width, right + text_width(note)), top + _CELL
        top += _MARGIN
    return svg_page(shapes, width + _MARGIN, top)


def _text(text: str, x: float, y: float, turn: str = "") -> str:
    return f'<text transform="translate({x:.1f} {y}){turn}" xml:space="preserve">{escape(text)}</text>'


def _listed(heading: str, entries: Sequence[tuple[str, float]]) -> str:
    return f"{heading} {', '.join(f'{printable(name)} {own:.2f}' for name, own in entries)}" if entries else ""


def _aligned(cells: Sequence[str]) -> list[str]:
    widest, space = max(map(text_width, cells)), text_width(" ")
    return [cell + " " * round((widest - text_width(cell)) / space) for cell in cells]
