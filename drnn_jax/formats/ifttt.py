"""The `recipe_summaries.tsv` of Microsoft's IFTTT corpus: a recipe's title is the sentence, and its code the tree."""

import re
from collections.abc import Iterator, Sequence

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats import brackets
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import ESCAPED, quote_cell, split_tabs
from drnn_jax.formats.record import Record, join_words

COLUMNS = ("Filename", "Url", "ID", "Title", "Description", "Author", "Featured", "Uses", "Favorites", "Code")

_NEEDS_QUOTES = re.compile(rf'\A\Z|[\s\\"()\[\]{ESCAPED}]')


def is_header(line: str) -> bool:
    """Return whether a line names the columns."""
    return {"Title", "Code"} <= set(_column_names(line))


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. The header is optional, and a line may hold the code alone, as predictions do."""
    columns: Sequence[str] = COLUMNS
    for number, line in lines:
        if is_header(line):
            columns = _column_names(line)
            continue
        cells = split_tabs(line)
        sentence = None
        code = line
        if len(cells) >= len(columns) and line.strip() and not "".join(cells[len(columns) :]).strip():
            sentence = tuple(split_words(cells[columns.index("Title")]))
            code = cells[columns.index("Code")]
        elif "\t" in line.rstrip():
            cause = f"the row has {len(cells)} columns"
            raise InputError(f"{cause}. Give these {len(columns)}, with tabs: {' '.join(columns)}.", file, number)
        with errors_at(file, number):
            tree = parse(code) if code.strip() else None
        yield Record(sentence, tree, number)


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return one record's row, or the code alone if there is no sentence. Leaves have parentheses too."""
    code = "" if tree is None else _format_code(tree)
    if sentence is None or not (sentence or code):
        return f"{code}\n"
    cells = {"Title": quote_cell(join_words(sentence)), "Code": code}
    return "\t".join(cells.get(column, "") for column in COLUMNS) + "\n"


def parse(text: str) -> Tree:
    """Parse the code of one recipe."""
    return brackets.parse_expression(text)


def _column_names(header: str) -> list[str]:
    return [cell.strip(' "').capitalize() for cell in header.strip().split("\t")]


def _format_code(tree: Tree) -> str:
    names = [brackets.quote(label) if _NEEDS_QUOTES.search(label) else label for label in tree.labels]
    return "".join(f" ({names[node]}" if entering else ")" for node, entering in tree.walk())[1:]
