"""What a model weighed at each node of a tree, and drawings of that for a terminal and as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from drnn_jax.data.drawing import Picture, draw_text, printable, svg_page, text_width
from drnn_jax.data.tree import Tree, depth_first_order

# The text names only the words that a node attends to most.
_NOTABLE_WEIGHT = 0.1
_NOTABLE_WORDS = 3
_CELL = 22  # in pixels
_BASELINE = 16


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
        lines = []
        reads = _aligned([self._reads(node) for node in rows])
        for node, drawn, read in zip(rows, _aligned(list(rows.values())), reads, strict=True):
            cells = [drawn, f"{self.probability[node]:.2f}", read, _listed("or", self.alternatives[node])]
            lines.append("  ".join(filter(None, cells)).rstrip())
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
                "alternatives": [{"label": label, "probability": share} for label, share in self.alternatives[node]],
            }
            for node in range(len(self.tree))
        ]
        return {"words": list(self.words), "nodes": nodes}

    def _rows(self) -> dict[int, str]:
        """Return each node's line of the tree's drawing, from the top down."""
        return dict(zip(depth_first_order(self.tree), draw_text(self.tree).split("\n"), strict=True))

    def _reads(self, node: int) -> str:
        if self.attention is None:
            return ""
        weights = self.attention[node]
        most = np.argsort(-weights, kind="stable")[:_NOTABLE_WORDS]
        return _listed("reads", [(self.words[at], weights[at]) for at in most if weights[at] >= _NOTABLE_WEIGHT])


def draw_inspections(inspections: Sequence[Inspection]) -> str:
    """Draw each tree beside a heat map of its attention, with a row for each node and a column for each word."""
    return svg_page(map(_draw, inspections), anchor="start")


def _draw(inspection: Inspection) -> Picture:
    rows = inspection._rows()
    words = [printable(word) for word in inspection.words]
    # The heat map has the tree on its left, the words above it, and the probabilities on its right.
    left = max(map(text_width, rows.values())) + _CELL
    right = left + _CELL * len(words) + _CELL / 2
    top = round(max(map(text_width, words), default=0)) + _CELL // 2
    shapes = [_text(word, left + _CELL * at + _BASELINE, top - _CELL // 4, -90) for at, word in enumerate(words)]
    width = 0.0
    for node, line in rows.items():
        note = f"{inspection.probability[node]:.2f}  {_listed('or', inspection.alternatives[node])}"
        shapes += [_text(line, 0, top + _BASELINE), _text(note, right, top + _BASELINE)]
        for at, weight in enumerate([] if inspection.attention is None else inspection.attention[node].tolist()):
            if weight >= 0.005:
                box = f'x="{left + _CELL * at:.1f}" y="{top}" width="{_CELL - 1}" height="{_CELL - 1}"'
                shapes.append(f'<rect {box} fill="#1d4ed8" fill-opacity="{weight:.2f}"/>')
        width = max(width, right + text_width(note))
        top += _CELL
    return Picture(shapes, width, top)


def _text(text: str, x: float, y: float, degrees: int = 0) -> str:
    turn = f" rotate({degrees})" if degrees else ""
    return f'<text transform="translate({x:.1f} {y}){turn}" xml:space="preserve">{escape(text)}</text>'


def _listed(heading: str, entries: Sequence[tuple[str, float]]) -> str:
    return f"{heading} {', '.join(f'{printable(name)} {share:.2f}' for name, share in entries)}" if entries else ""


def _aligned(cells: Sequence[str]) -> list[str]:
    widest = max(map(text_width, cells))
    return [cell + " " * round((widest - text_width(cell)) / text_width(" ")) for cell in cells]
