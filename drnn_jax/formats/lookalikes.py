"""Recognise what is not a record: headers, comments, and the files of other tools. Readers refuse these by name."""

import re
from collections.abc import Sequence

from drnn_jax.errors import InputError
from drnn_jax.formats.lines import suffix

COMMENT = re.compile(r"\s*(\*x\*|(#|;|%|//|/\*|<!--|--|==|\*\*)\S*\s+\S|[#;%*=-]{4})[^\t]*$")
"""A line that looks like a comment or a banner."""

HASH_COMMENT = re.compile(r"\s*#[^\t]*$")
EXPECTED_PAIRS = 'a sentence, a tab and a tree on each line, or JSON records with a "source" and a "target"'

_SENTENCE_HEADING = re.compile(
    r"(sentence|source|src|text|question|utterance|input|nl|query|words|tokens|request|prompt)s?", re.IGNORECASE
)
_SHORT_PHRASE = re.compile(r"[^\W\d][\w-]*+( [\w-]++){0,2}")
# Prose has a space after each comma. In CSV, one is followed at once by a tree, or follows an id or a quoted cell.
_CSV_ROW = re.compile(r'[^()\[\]\t]*[,;]"?[(\[]|[A-Za-z0-9_-]*[0-9][,;|][^\d\s]|"(?:[^"]|"")*+"[,;]\S')
_SIGN_OF_TREE = re.compile(r"^[(\[{]|[)\]]$|^[-+*/] |^\S+\\[0-9]")
_YAML = re.compile(r"""(---|%YAML.*|nlu:|version: *["']?[0-9.]+["']?|- *intent: *\S+|## *intent:\S+)$""")


def is_sentence_heading(cell: str) -> bool:
    """Return whether a cell is a usual name for a column of sentences."""
    return bool(_SENTENCE_HEADING.fullmatch(cell.strip(' "')))


def could_be_header(cells: Sequence[str]) -> bool:
    """Return whether every cell is a few plain words, as headings are and as few trees are."""
    return all(_SHORT_PHRASE.fullmatch(cell.strip(' "')) for cell in cells)


def is_header(sentence: str, tree: str, next_tree: str = "") -> bool:
    """Return whether a first row is a header: it has a usual heading, or only the next row looks like a tree."""
    if not could_be_header([sentence, tree]) or sentence.casefold() == tree.casefold():
        return False
    is_phrase_and_label = " " in sentence and " " not in tree and not any(map(is_sentence_heading, sentence.split()))
    return is_sentence_heading(sentence) or (looks_like_tree(next_tree) and not is_phrase_and_label)


def looks_like_tree(cell: str) -> bool:
    """Return whether a cell starts or ends with a bracket, or is an expression in prefix notation."""
    return bool(_SIGN_OF_TREE.search(cell.strip(' ".')))


def looks_like_id(cell: str) -> bool:
    """Return whether a cell is one word with a digit in it, and no tree."""
    return len(cell.split()) == 1 and any(map(str.isdigit, cell)) and not looks_like_tree(cell)


def looks_like_csv(line: str) -> bool:
    """Return whether a line is a header or a row with commas or semicolons between its cells."""
    line = line.strip()
    cells = re.split(r"[,;|]", line)
    is_header_row = len(cells) > 1 and not re.search(r"[,;|] ", line) and any(map(is_sentence_heading, cells))
    return "\t" not in line and (is_header_row or bool(_CSV_ROW.match(line)))


def refuse_yaml(first_line: str, file: str, expected: str) -> None:
    """Refuse a file of Rasa's training data, or any other YAML, and say what is `expected` in its place."""
    if suffix(file) in (".yml", ".yaml") or _YAML.match(first_line.strip()):
        raise InputError(f"this looks like YAML or Rasa's training data, which is not read. Give {expected}.", file)
