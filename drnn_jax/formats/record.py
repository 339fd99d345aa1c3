"""The record that every tree format reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError


@dataclass(frozen=True, slots=True)
class Record:
    """One entry of a tree file. A blank record, which has neither words nor a tree, is false.

    Args:
        sentence: The words, or None if the file holds the tree alone.
        tree: The tree, or None if there is none, as in the prediction for an empty sentence.
        line: The line on which the record starts, counted from 1.

    >>> bool(Record(("hello",), Tree.node("greet"), 1)), bool(Record(None, None, 2))
    (True, False)
    """

    sentence: tuple[str, ...] | None
    tree: Tree | None
    line: int

    def __bool__(self) -> bool:
        return self.tree is not None or bool(self.sentence)


def join_words(sentence: Sequence[str]) -> str:
    """Join words with single spaces, so that no tab or line break in a word can end the sentence's column."""
    return " ".join(split_words(" ".join(sentence)))


def only_tree(records: Iterable[Record]) -> Tree:
    """Return the tree of a text that must hold exactly one."""
    trees = [record.tree for record in records if record.tree]
    if len(trees) != 1:
        raise InputError(f"the text holds {len(trees)} trees. Give exactly one.")
    return trees[0]
