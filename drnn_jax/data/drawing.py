"""Draw trees as text for a terminal, or as SVG."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from html import escape
from itertools import zip_longest
from typing import NamedTuple

from drnn_jax.data.tree import Tree

# Control characters, line separators, direction overrides, the byte-order mark, and what UTF-8 or XML cannot hold.
UNPRINTABLE = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"

# A deeper node prints its depth instead of being indented further. Otherwise the text would grow with the square of
# a deep tree's size.
_MAX_INDENT = 40

# These sizes are in pixels. The font is monospaced, so a label's width is known without measuring it.
_FONT = 14
_CHARACTER_WIDTH = 8.5
_BOX_HEIGHT = 26
_PADDING = 9
_GAP = 12
_LEVEL = 58
_MARGIN = 20

INK = "#1f2937"
FAINT = "#94a3b8"


class Picture(NamedTuple):
    """SVG elements that lie to the right of the origin and below it, and the room that they take."""

    shapes: list[str]
    width: float
    height: int


def printable(text: str, but: str = "") -> str:
    """Escape all control characters except those in `but`, so that the text cannot control a terminal."""
    return re.sub(f"[{UNPRINTABLE}]", lambda found: found[0] if found[0] in but else ascii(found[0])[1:-1], text)


def draw_text(tree: Tree) -> str:
    """Draw a tree as text, with one node on each line.

    Args:
        tree: The tree. Each word of a dependency tree is followed by its position, counted from 1.

    Returns:
        The drawing, without a final newline.

    >>> print(draw_text(Tree.node("f", Tree.node("g", "a"), "b")))
    f
    ├── g
    │   └── a
    └── b
    """
    last_child = {parent: node for node, parent in enumerate(tree.parents)}
    lines: list[str] = []
    indents: list[str] = []  # Each ancestor adds one to the lines below it.
    for node, entering in tree.walk():
        if not entering:
            indents.pop()
            continue
        is_last = last_child[tree.parents[node]] == node
        depth = len(indents)
        indent = "".join(indents[1:_MAX_INDENT]) + (f"(depth {depth}) " if depth > _MAX_INDENT else "")
        branch = "" if not node else "└── " if is_last else "├── "
        position = "" if tree.positions is None else f" ({tree.positions[node] + 1})"
        lines.append(indent + branch + _display_label(tree.labels[node]) + position)
        indents.append("    " if is_last else "│   ")
    return "\n".join(lines)


def draw_svg(trees: Sequence[Tree | None], captions: Sequence[str] = ()) -> str:
    """Draw trees one below the other as an SVG image.

    Args:
        trees: The trees. None draws only its caption. A dependency tree's words are drawn in sentence order.
        captions: A line of text to put above each tree.

    Returns:
        The text of an SVG file.

    >>> svg = draw_svg([Tree.node("call", "Ada")], ["ring Ada"])
    >>> svg.startswith("<svg"), ">ring Ada</text>" in svg
    (True, True)
    """
    pictures = []
    for tree, caption in zip_longest(trees, map(printable, captions[: len(trees)])):
        if caption:
            shape = f'<text y="{_FONT}" text-anchor="start" font-style="italic">{escape(caption)}</text>'
            pictures.append(Picture([shape], text_width(caption), _FONT))
        if tree is not None:
            pictures.append(_draw_tree(tree))
    return svg_page(pictures)


def svg_page(pictures: Iterable[Picture], anchor: str = "middle") -> str:
    """Return a complete SVG file with these pictures one below the other. `anchor` says how text is aligned."""
    groups = []
    width = 2.0 * _MARGIN
    top = _MARGIN
    for picture in pictures:
        groups += [f'<g transform="translate({_MARGIN} {top})" text-anchor="{anchor}">', *picture.shapes, "</g>"]
        width = max(width, picture.width + 2 * _MARGIN)
        top += picture.height + _MARGIN
    size = f'width="{width:.0f}" height="{top}" viewBox="0 0 {width:.0f} {top}"'
    font = f'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="{_FONT}" fill="{INK}"'
    background = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'  # It keeps the text legible on a dark page.
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', background, *groups, "</svg>\n"])


def curve(x1: float, y1: int, x2: float, y2: int, bend: int, colour: str = FAINT) -> str:
    """Return a line between two points, which leaves each of them vertically, towards the height `bend`."""
    path = f"M{x1:.1f} {y1}C{x1:.1f} {bend} {x2:.1f} {bend} {x2:.1f} {y2}"
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'


def centres_in_row(widths: Sequence[float], order: Iterable[int], gap: float = 0) -> list[float]:
    """Return the x coordinate of the centre of each box, where the boxes stand side by side in this order."""
    centres = [0.0] * len(widths)
    left = 0.0
    for box in order:
        centres[box] = left + widths[box] / 2
        left += widths[box] + gap
    return centres


def _draw_tree(tree: Tree) -> Picture:
    labels = [_display_label(label) for label in tree.labels]
    widths = [text_width(label) + 2 * _PADDING for label in labels]
    if tree.positions is None:
        xs = _centres(tree, widths)
    else:
        xs = centres_in_row(widths, sorted(range(len(tree)), key=tree.positions.__getitem__), _GAP / 2)
    ys = [depth * _LEVEL for depth in tree.depths()]
    shapes = []
    for node, parent in enumerate(tree.parents[1:], 1):
        start = ys[parent] + _BOX_HEIGHT
        shapes.append(curve(xs[parent], start, xs[node], ys[node], bend=(start + ys[node]) // 2))
    inner = set(tree.parents)
    for node, (label, x, y, width) in enumerate(zip(labels, xs, ys, widths, strict=True)):
        box = f'x="{x - width / 2:.1f}" y="{y}" width="{width:.1f}" height="{_BOX_HEIGHT}" rx="7"'
        shapes.append(f'<rect {box} fill="{"#dbeafe" if node in inner else "#fef3c7"}"/>')
        shapes.append(f'<text x="{x:.1f}" y="{y + _FONT + 4}">{escape(label)}</text>')
    return Picture(shapes, max(x + width / 2 for x, width in zip(xs, widths, strict=True)), ys[-1] + _BOX_HEIGHT)


def _centres(tree: Tree, widths: list[float]) -> list[float]:
    """Return the x coordinate of each node's centre.

    Each subtree gets its own vertical strip, and its root is centred over its children as far as the strip allows.
    """
    children = tree.children()
    # Measure the strips from the leaves up, and then place them from the root down.
    strips = widths.copy()
    children_widths = [0.0] * len(tree)
    for node in reversed(range(len(tree))):
        children_widths[node] = sum(strips[child] + _GAP for child in children[node]) - _GAP
        strips[node] = max(widths[node], children_widths[node])
    lefts = [0.0] * len(tree)
    for node, child_nodes in enumerate(children):
        left = lefts[node] + (strips[node] - children_widths[node]) / 2
        for child in child_nodes:
            lefts[child] = left
            left += strips[child] + _GAP
    centres = [left + strip / 2 for left, strip in zip(lefts, strips, strict=True)]
    for node in reversed(range(len(tree))):
        if children[node]:
            slack = (strips[node] - widths[node]) / 2
            middle = (centres[children[node][0]] + centres[children[node][-1]]) / 2
            centres[node] = min(max(middle, centres[node] - slack), centres[node] + slack)
    return centres


def _display_label(label: str) -> str:
    return printable(label) if label.strip() else f'"{printable(label)}"'


def text_width(text: str) -> float:
    """Return the width of text in pixels. A wide East Asian character counts twice, and a combining mark not at all."""
    kinds = [unicodedata.east_asian_width(character) for character in text if not unicodedata.combining(character)]
    return _CHARACTER_WIDTH * sum(2 if kind in "WF" else 1 for kind in kinds)
