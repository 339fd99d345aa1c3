"""What every tree format reads, and the `sentence TAB tree` line that several of them share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from drnn_jax.errors import InputError
from drnn_jax.formats.text import Lines
from drnn_jax.trees.tree import Tree

_HEADER = re.compile(
    r"(sentence|source|src|text|question|utterance|input|nl|query|words|tokens)s?[ \"]*\t[ \"]*"
    r"(tree|(semantic.)?parse|target|tgt|output|logical.?form|lf|mr|query|program|code|label|meaning|answer)s?",
    re.IGNORECASE,
)
_QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)+"')
SPREADSHEET = "is in quotes, as spreadsheets save it. Save the file without quoting."


@dataclass(frozen=True, slots=True)
class Record:
    """One entry of a tree file. It is false if it is blank, with neither words nor a tree."""

    sentence: tuple[str, ...] | None  # None where the file holds the tree alone
    tree: Tree | None  # None on a blank line, such as the prediction for an empty sentence
    line: int  # where it starts in its file, from 1

    def __bool__(self) -> bool:
        return self.tree is not None or bool(self.sentence)


@contextmanager
def located(file: str, line: int) -> Iterator[None]:
    """Give this place to an error from code that knows only the text it was handed."""
    try:
        yield
    except InputError as error:
        if error.file is not None:
            raise
        raise InputError(error.message, file, line) from None


def read_rows(lines: Lines, file: str, parse: Callable[[str], Tree]) -> Iterator[Record]:
    """The records of a file with one `sentence TAB tree`, or one tree, on each line."""
    for number, line in lines:
        with located(file, number):
            sentence, text = split_row(line, number)
            tree = parse(text) if text else None
        yield Record(sentence, tree, number)


def split_row(line: str, number: int) -> tuple[tuple[str, ...] | None, str]:
    """A line's sentence, if it has one, and the text of its tree."""
    if number == 1:
        refuse_header(line)
    before, tab, after = line.partition("\t")
    before, after = before.strip(), after.strip()
    # A tab that merely trails a tree must not make a sentence of it.
    if not tab or (not after and (not before or before.endswith((")", "]")))):
        return None, before
    if "\t" in after:
        columns = len(re.split("\t+", after)) + 1
        raise InputError(f"the line has {columns} columns. Keep two, the sentence and the tree, with one tab between.")
    if _QUOTED_CELL.fullmatch(before):
        raise InputError(f"the sentence {SPREADSHEET}")
    return tuple(before.split()), after


def refuse_header(line: str) -> None:
    if _HEADER.fullmatch(line.strip().strip('"')):
        raise InputError("this looks like a header row. Delete it: the first line must be a record.")


def format_row(sentence: Sequence[str] | None, tree: str) -> str:
    """The line for a sentence, if there is one, and the text of its tree."""
    if sentence is None or not (sentence or tree):
        return f"{tree}\n"
    return f"{join_words(sentence)}\t{tree}\n"


def join_words(sentence: Sequence[str]) -> str:
    """A sentence with single spaces, and so with no tab or line break that would end its column."""
    return " ".join(" ".join(sentence).split())
