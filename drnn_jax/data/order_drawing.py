"""Pictures of a reordering: the parse, and lines from the old order to the new."""

from bisect import bisect
from collections.abc import Sequence
from html import escape

from drnn_jax.data.drawing import FAINT, INK, Picture, centres_in_row, curve, printable, svg_page, text_width
from drnn_jax.data.parse import Parse
from drnn_jax.data.tree import NO_PARENT

# These sizes are in pixels.
_GAP = 14
_ARC = 20
_LINES = 70
_ROW = 20
_MOVED = "#d97706"


def draw_reordering(parse: Parse, order: Sequence[int]) -> str:
    """Draw a reordering for a terminal. Each word has a row, with its head and a line to its new place.

    >>> parse = Parse(["hat", "Brot", "gekauft"], ["VAFIN", "NN", "VVPP"], ["root", "oa", "oc"], [NO_PARENT, 2, 0])
    >>> print(draw_reordering(parse, [0, 2, 1]))
    1 root of 0  hat         hat
    2   oa of 3  Brot     ╭─ gekauft
    3   oc of 1  gekauft ─╯  Brot
    """
    # Each word that moves gets a column for its line. The others keep their order, so they need none.
    columns = {word: 2 * index + 1 for index, word in enumerate(sorted(_moved(order)))}
    grid = [[" "] * (2 * len(columns) + 1) for _ in order]
    place = {word: place for place, word in enumerate(order)}
    # The horizontal strokes come first, so that the vertical ones can cross them.
    for word, column in columns.items():
        grid[word][:column] = "─" * column
        grid[place[word]][column + 1 :] = "─" * (2 * len(columns) - column)
    for word, column in columns.items():
        for row in range(min(word, place[word]) + 1, max(word, place[word])):
            grid[row][column] = "│" if grid[row][column] == " " else "┼"
        corners = "──" if word == place[word] else "╮╰" if word < place[word] else "╯╭"
        grid[word][column] = corners[0]
        grid[place[word]][column] = corners[1]

    forms = [printable(form) for form in parse.forms]
    relations = [printable(name) for name in parse.relations]
    digits = len(str(len(order)))
    form_width = max(map(len, forms), default=0)
    relation_width = max(map(len, relations), default=0)
    lines = []
    for word, head in enumerate(parse.heads):
        arc = f" {relations[word]:>{relation_width}} of {head + 1:<{digits}}" if parse.is_parsed else ""
        strokes = "".join(grid[word])
        lines.append(f"{word + 1:>{digits}}{arc}  {forms[word]:<{form_width}} {strokes} {forms[order[word]]}")
    return "\n".join(lines)


def draw_reorderings_svg(pairs: Sequence[tuple[Parse, Sequence[int]]]) -> str:
    """Draw the reorderings as an SVG, one below the other. The words that move are coloured."""
    return svg_page(_draw(parse, order) for parse, order in pairs)


def _draw(parse: Parse, order: Sequence[int]) -> Picture:
    """Draw, from the top down: the arcs, the relations, the old order, the lines, and the new order."""
    forms = [printable(form) for form in parse.forms]
    relations = [printable(name) for name in parse.relations] if parse.is_parsed else [""] * len(parse)
    widths = [max(map(text_width, texts)) + _GAP for texts in zip(forms, relations, strict=True)]
    old = centres_in_row(widths, range(len(order)))
    new = centres_in_row(widths, order)
    levels = _arc_levels(parse.heads)
    base = _ARC * max(levels.values(), default=0)
    shapes = [
        curve(old[parse.heads[word]], base, old[word], base, bend=base - _ARC * level * 4 // 3)
        for word, level in levels.items()
    ]
    moved = _moved(order)
    start = base + 2 * _ROW + 4
    end = start + _LINES
    for word, form in enumerate(forms):
        ink = _MOVED if word in moved else INK
        shapes += [
            f'<text x="{old[word]:.1f}" y="{base + 13}" fill="#64748b" font-size="11">{escape(relations[word])}</text>',
            f'<text x="{old[word]:.1f}" y="{base + 12 + _ROW}" fill="{ink}">{escape(form)}</text>',
            curve(old[word], start, new[word], end, (start + end) // 2, _MOVED if word in moved else FAINT),
            f'<text x="{new[word]:.1f}" y="{end + _ROW}" fill="{ink}">{escape(form)}</text>',
        ]
    return Picture(shapes, sum(widths), end + _ROW + 6)


def _arc_levels(heads: Sequence[int]) -> dict[int, int]:
    """Return the height of each word's arc, which is one more than that of the shorter arcs that it overlaps."""
    spans = {word: sorted((word, head)) for word, head in enumerate(heads) if head != NO_PARENT}
    levels = {}
    skyline = [0] * len(heads)  # the highest arc so far above each gap between two words
    for word, (left, right) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        levels[word] = max(skyline[left:right]) + 1
        skyline[left:right] = [levels[word]] * (right - left)
    return levels


def _moved(order: Sequence[int]) -> set[int]:
    """Return the fewest words that must move to give `order`: those outside a longest increasing subsequence."""
    best: list[tuple[int, ...]] = [()]  # for each length, the subsequence that ends lowest
    for word in order:
        length = bisect(best, word, lo=1, key=lambda words: words[-1])
        best[length : length + 1] = [(*best[length - 1], word)]
    return set(order) - set(best[-1])
