"""Draw trees as text for a terminal, or as SVG."""

import re
import unicodedata
from collections.abc import Sequence
from html import escape

from drnn_jax.data.tree import Tree

# Control characters, line separators, direction overrides, the byte-order mark, and what UTF-8 or XML cannot hold.
UNPRINTABLE = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff"

# A deeper node prints its depth instead of being indented further. Otherwise the text would grow with the square of
# a deep tree's size.
_MAX_INDENT = 40

# These sizes are in pixels. The font is monospaced, so a label's width is known without measuring it.
_FONT, _CHAR_WIDTH, _BOX_HEIGHT, _PADDING, _GAP, _LEVEL, _MARGIN, _CAPTION = 14, 8.5, 26, 9, 12, 58, 20, 34
_TEXT_COLOUR, _EDGE, _INNER_FILL, _LEAF_FILL = "#1f2937", "#94a3b8", "#dbeafe", "#fef3c7"


def printable(text: str, but: str = "") -> str:
    r"""Escape all control characters except those in `but`, so that the text cannot control a terminal.

    >>> print(printable("\x1b[31mred"))
    \x1b[31mred
    """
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
        last, depth = last_child[tree.parents[node]] == node, len(indents)
        indent = "".join(indents[1:_MAX_INDENT]) + (f"(depth {depth}) " if depth > _MAX_INDENT else "")
        branch = "" if not node else "└── " if last else "├── "
        position = "" if tree.positions is None else f" ({tree.positions[node] + 1})"
        lines.append(indent + branch + _display_label(tree.labels[node]) + position)
        indents.append("    " if last else "│   ")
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
    """Return a complete SVG file that contains these shapes."""
    size = f'width="{width:.0f}" height="{height}" viewBox="0 0 {width:.0f} {height}"'
    font = f'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="{_FONT}" fill="{_TEXT_COLOUR}"'
    background = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'  # It keeps the text legible on a dark page.
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', background, *shapes, "</svg>\n"])


def _draw_tree(tree: Tree) -> tuple[str, float, int]:
    """Return a tree's shapes, width and height."""
    labels = [_display_label(label) for label in tree.labels]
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
    """Return the x coordinate of each node's centre.

    Each subtree gets its own vertical strip, and its root is centred over its children as far as the strip allows.
    """
    children = tree.children()
    strips, children_widths = widths.copy(), [0.0] * len(tree)
    for node in reversed(range(len(tree))):
        children_widths[node] = sum(strips[child] + _GAP for child in children[node]) - _GAP
        strips[node] = max(widths[node], children_widths[node])
    lefts = [0.0] * len(tree)
    for node, child_nodes in enumerate(children):
        left = lefts[node] + (strips[node] - children_widths[node]) / 2
        for child in child_nodes:
            lefts[child], left = left, left + strips[child] + _GAP
    centres = [left + strip / 2 for left, strip in zip(lefts, strips, strict=True)]
    for node in reversed(range(len(tree))):
        if child_nodes := children[node]:
            slack = (strips[node] - widths[node]) / 2
            middle = (centres[child_nodes[0]] + centres[child_nodes[-1]]) / 2
            centres[node] = min(max(middle, centres[node] - slack), centres[node] + slack)
    return centres


def _centres_in_word_order(positions: Sequence[int], widths: list[float]) -> list[float]:
    centres, left = [0.0] * len(widths), 0.0
    for node in sorted(range(len(widths)), key=positions.__getitem__):
        centres[node], left = left + widths[node] / 2, left + widths[node] + _GAP / 2
    return centres


def _display_label(label: str) -> str:
    return printable(label) if label.strip() else f'"{printable(label)}"'


def text_width(text: str) -> float:
    """Return the width of text in pixels. A wide East Asian character counts twice, and a combining mark not at all."""
    return _CHAR_WIDTH * sum(
        1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c)
    )
