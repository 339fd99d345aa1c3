"""Pictures of a reordering: the parse, and lines from the old order to the new."""

from bisect import bisect
from collections.abc import Sequence
from html import escape
from itertools import accumulate

from drnn_jax.data.drawing import printable, svg_page, text_width
from drnn_jax.data.parse import Parse
from drnn_jax.data.tree import NO_PARENT

_GAP, _ARC, _LINES, _ROW, _MARGIN = 14, 20, 70, 20, 20  # in pixels
_INK, _FAINT, _MOVED = "#1f2937", "#94a3b8", "#d97706"


def draw_reordering(parse: Parse, order: Sequence[int]) -> str:
    """Draw a reordering for a terminal. Each word has a row, with its head and a line to its new place.

    >>> parse = Parse(["hat", "Brot", "gekauft"], ["VAFIN", "NN", "VVPP"], ["root", "oa", "oc"], [NO_PARENT, 2, 0])
    >>> print(draw_reordering(parse, [0, 2, 1]))
    1 root of 0  hat         hat
    2   oa of 3  Brot     ╭─ gekauft
    3   oc of 1  gekauft ─╯  Brot
    """
    forms, relations = [printable(form) for form in parse.forms], [printable(name) for name in parse.relations]
    place = {word: place for place, word in enumerate(order)}
    moved = sorted(_moved(order))
    # Each word that moves gets a column for its line. The others keep their order, so they need none.
    grid = [[" "] * (2 * len(moved) + 1) for _ in order]
    for column, word in zip(range(1, 2 * len(moved), 2), moved, strict=True):
        grid[word][:column] = ["┼" if cell == "│" else "─" for cell in grid[word][:column]]
        grid[place[word]][column + 1 :] = "─" * (2 * len(moved) - column)
    for column, word in zip(range(1, 2 * len(moved), 2), moved, strict=True):
        for row in range(min(word, place[word]) + 1, max(word, place[word])):
            grid[row][column] = "│" if grid[row][column] == " " else "┼"
        leaves, arrives = "──" if word == place[word] else "╮╰" if word < place[word] else "╯╭"
        grid[word][column], grid[place[word]][column] = leaves, arrives
    digits, widest, longest = len(str(len(order))), max(map(len, forms), default=0), max(map(len, relations), default=0)
    arcs = [f" {relations[word]:>{longest}} of {head + 1:<{digits}}" for word, head in enumerate(parse.heads)]
    return "\n".join(
        f"{word + 1:>{digits}}{arc}  {forms[word]:<{widest}} {''.join(grid[word])} {forms[order[word]]}"
        for word, arc in enumerate(arcs if parse.is_parsed else [""] * len(parse))
    )


def draw_reorderings_svg(pairs: Sequence[tuple[Parse, Sequence[int]]]) -> str:
    """Draw the reorderings as an SVG, one below the other. The words that move are coloured."""
    parts, width, top = [], 0.0, _MARGIN
    for parse, order in pairs:
        shapes, own_width, height = _draw(parse, order)
        parts.append(f'<g transform="translate({_MARGIN} {top})" text-anchor="middle">\n{shapes}\n</g>')
        width, top = max(width, own_width), top + height + _MARGIN
    return svg_page(parts, width + 2 * _MARGIN, top)


def _draw(parse: Parse, order: Sequence[int]) -> tuple[str, float, int]:
    """Return one reordering's shapes, width and height."""
    forms, relations = [printable(form) for form in parse.forms], [printable(name) for name in parse.relations]
    relations = relations if parse.is_parsed else [""] * len(parse)
    widths = [max(map(text_width, texts)) + _GAP for texts in zip(forms, relations, strict=True)]
    old, new = _centres(widths, range(len(order))), _centres(widths, order)
    levels, moved = _arc_levels(parse.heads), _moved(order)
    base = _ARC * max(levels.values(), default=0)
    start, end = base + 2 * _ROW + 4, base + 2 * _ROW + 4 + _LINES
    shapes = []
    for word, level in levels.items():
        x, head, peak = old[word], old[parse.heads[word]], base - _ARC * level * 4 // 3
        shapes.append(_line(f"M{head:.1f} {base}C{head:.1f} {peak} {x:.1f} {peak} {x:.1f} {base}", _FAINT))
    for word, (x, to) in enumerate((old[word], new[word]) for word in range(len(order))):
        ink, bend = _MOVED if word in moved else _INK, (start + end) // 2
        shapes += [
            f'<text x="{x:.1f}" y="{base + 13}" fill="#64748b" font-size="11">{escape(relations[word])}</text>',
            f'<text x="{x:.1f}" y="{base + 12 + _ROW}" fill="{ink}">{escape(forms[word])}</text>',
            _line(
                f"M{x:.1f} {start}C{x:.1f} {bend} {to:.1f} {bend} {to:.1f} {end}", _MOVED if word in moved else _FAINT
            ),
            f'<text x="{to:.1f}" y="{end + _ROW}" fill="{ink}">{escape(forms[word])}</text>',
        ]
    return "\n".join(shapes), sum(widths), end + _ROW + 6


def _line(path: str, colour: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'


def _centres(widths: Sequence[float], order: Sequence[int]) -> dict[int, float]:
    ends = accumulate(widths[word] for word in order)
    return {word: end - widths[word] / 2 for word, end in zip(order, ends, strict=True)}


def _arc_levels(heads: Sequence[int]) -> dict[int, int]:
    """Return the height of each word's arc, which is one more than that of the shorter arcs that it overlaps."""
    spans = {word: sorted((word, head)) for word, head in enumerate(heads) if head != NO_PARENT}
    levels, skyline = {}, [0] * len(heads)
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
