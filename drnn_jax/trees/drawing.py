"""Pictures of trees: text for a terminal, and SVG."""

import re
import unicodedata
from collections.abc import Sequence
from html import escape

from drnn_jax.trees.tree import Tree

# Control characters, line separators, direction overrides, the byte-order mark, and what UTF-8 or XML cannot hold.
UNPRINTABLE = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"

# Below this depth a line states its depth instead, or the text would grow with the square of a deep tree's size.
_DEEPEST_INDENT = 40

# In pixels. The font is monospaced, so a label's width is known without measuring it.
_FONT, _CELL, _BOX_HEIGHT, _PADDING, _GAP, _LEVEL, _MARGIN, _CAPTION = 14, 8.5, 26, 9, 12, 58, 20, 34
_INK, _EDGE, _INNER_FILL, _LEAF_FILL = "#1f2937", "#94a3b8", "#dbeafe", "#fef3c7"


def printable(text: str, but: str = "") -> str:
    r"""Text that cannot steer a terminal: all control characters `but` those given are spelled out.

    >>> print(printable("\x1b[31mred"))
    \x1b[31mred
    """
    return re.sub(f"[{UNPRINTABLE}]", lambda found: found[0] if found[0] in but else ascii(found[0])[1:-1], text)


def draw_text(tree: Tree) -> str:
    """The tree with a node on each line, and no final newline. A dependency tree's words show their places, from 1.

    >>> print(draw_text(Tree.node("f", Tree.node("g", "a"), "b")))
    f
    ├── g
    │   └── a
    └── b
    """
    last_child = {parent: node for node, parent in enumerate(tree.parents)}
    lines: list[str] = []
    rails: list[str] = []  # what each ancestor leaves in the lines below it
    for node, entering in tree.walk():
        if not entering:
            rails.pop()
            continue
        last, depth = last_child[tree.parents[node]] == node, len(rails)
        indent = "".join(rails[1:_DEEPEST_INDENT]) + (f"(depth {depth}) " if depth > _DEEPEST_INDENT else "")
        branch = "" if not node else "└── " if last else "├── "
        place = "" if tree.positions is None else f" ({tree.positions[node] + 1})"
        lines.append(indent + branch + _shown(tree.labels[node]) + place)
        rails.append("    " if last else "│   ")
    return "\n".join(lines)


def draw_svg(trees: Sequence[Tree | None], captions: Sequence[str] = ()) -> str:
    """An SVG of the trees, one below the other, each under its caption. A dependency tree's words stand in order."""
    parts, width, top = [], 0.0, _MARGIN
    for index, tree in enumerate(trees):
        if caption := printable(captions[index]) if index < len(captions) else "":
            parts.append(f'<text x="{_MARGIN}" y="{top + _FONT}" font-style="italic">{escape(caption)}</text>')
            width, top = max(width, text_width(caption)), top + _CAPTION
        if tree is not None:
            shapes, tree_width, height = _draw_tree(tree)
            parts.append(f'<g transform="translate({_MARGIN} {top})" text-anchor="middle">\n{shapes}\n</g>')
            width, top = max(width, tree_width), top + height + _MARGIN
    return svg_page(parts, width + 2 * _MARGIN, top)


def svg_page(shapes: Sequence[str], width: float, height: int) -> str:
    """A whole SVG file around some shapes."""
    size = f'width="{width:.0f}" height="{height}" viewBox="0 0 {width:.0f} {height}"'
    font = f'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="{_FONT}" fill="{_INK}"'
    ground = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'  # to read on a dark page too
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', ground, *shapes, "</svg>\n"])


def _draw_tree(tree: Tree) -> tuple[str, float, int]:
    """A tree's shapes, width and height."""
    labels = [_shown(label) for label in tree.labels]
    widths = [text_width(label) + 2 * _PADDING for label in labels]
    xs = _centres(tree, widths) if tree.positions is None else _centres_in_word_order(tree.positions, widths)
    ys = [depth * _LEVEL for depth in tree.depths()]
    edges = []
    for node, parent in enumerate(tree.parents[1:], 1):
        start, end = ys[parent] + _BOX_HEIGHT, ys[node]
        bend = (start + end) // 2
        edges.append(f"M{xs[parent]:.1f} {start}C{xs[parent]:.1f} {bend} {xs[node]:.1f} {bend} {xs[node]:.1f} {end}")
    shapes = [f'<path d="{edge}" fill="none" stroke="{_EDGE}" stroke-width="1.5"/>' for edge in edges]
    inner = set(tree.parents)
    for node, (label, x, y, width) in enumerate(zip(labels, xs, ys, widths, strict=True)):
        box = f'x="{x - width / 2:.1f}" y="{y}" width="{width:.1f}" height="{_BOX_HEIGHT}" rx="7"'
        shapes.append(f'<rect {box} fill="{_INNER_FILL if node in inner else _LEAF_FILL}"/>')
        shapes.append(f'<text x="{x:.1f}" y="{y + _FONT + 4}">{escape(label)}</text>')
    return "\n".join(shapes), max(x + width / 2 for x, width in zip(xs, widths, strict=True)), ys[-1] + _BOX_HEIGHT


def _centres(tree: Tree, widths: list[float]) -> list[float]:
    """Give each subtree a strip of its own, and centre its root over its children as far as the strip allows."""
    children = tree.children()
    strips, families = widths.copy(), [0.0] * len(tree)
    for node in reversed(range(len(tree))):
        families[node] = sum(strips[child] + _GAP for child in children[node]) - _GAP
        strips[node] = max(widths[node], families[node])
    lefts = [0.0] * len(tree)
    for node, family in enumerate(children):
        left = lefts[node] + (strips[node] - families[node]) / 2
        for child in family:
            lefts[child], left = left, left + strips[child] + _GAP
    centres = [left + strip / 2 for left, strip in zip(lefts, strips, strict=True)]
    for node in reversed(range(len(tree))):
        if family := children[node]:
            slack = (strips[node] - widths[node]) / 2
            middle = (centres[family[0]] + centres[family[-1]]) / 2
            centres[node] = min(max(middle, centres[node] - slack), centres[node] + slack)
    return centres


def _centres_in_word_order(positions: Sequence[int], widths: list[float]) -> list[float]:
    centres, left = [0.0] * len(widths), 0.0
    for node in sorted(range(len(widths)), key=positions.__getitem__):
        centres[node], left = left + widths[node] / 2, left + widths[node] + _GAP / 2
    return centres


def _shown(label: str) -> str:
    return printable(label) if label.strip() else f'"{printable(label)}"'


def text_width(text: str) -> float:
    return _CELL * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
