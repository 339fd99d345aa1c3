"""Read the input of a tree-to-tree model, which is a tree in the place of a sentence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, get_args

from drnn_jax.data.source_trees import SourceTree
from drnn_jax.data.tokens import text_of
from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.limits import WORDS
from drnn_jax.formats.lines import File, display_name
from drnn_jax.formats.notations import Format, notation_module
from drnn_jax.formats.record import Record

SourceFormat = Literal["brackets", "top", "prolog", "prefix"]
"""The notations that fit where a sentence would stand."""


def source_format_for(format: Format, asked: SourceFormat | None) -> Format:
    """Return the notation of the source trees: the one that was asked for, or else that of the targets if it fits."""
    if asked not in (None, *get_args(SourceFormat)):
        raise InputError(f"`source_format` is {asked!r}. Choose one of {', '.join(get_args(SourceFormat))}.")
    if format in get_args(SourceFormat) and asked in (None, format):
        return format  # Format prefix brings its arities.
    return asked or "brackets"


def read_source(source: Tree | str | Sequence[str], format: Format) -> SourceTree:
    """Lay out a tree, or the text of one. Empty text gives no nodes."""
    if isinstance(source, SourceTree):
        return source
    if not isinstance(source, Tree):
        text = text_of(source).strip()
        if not text:
            return SourceTree()
        try:
            source = notation_module(format).parse(text)
        except InputError as error:
            cause = f"the source is no tree in format {format}, which training's `source_format` chooses"
            raise InputError(f"{cause}: {error.message}") from None
    WORDS._replace(cause="the source has over {} nodes").check(len(source))
    return SourceTree.of(source)


def with_source_trees(
    records: Iterable[Record], format: Format, path: File
) -> Iterator[tuple[SourceTree, Tree | None]]:
    """Yield each record's sentence, read as a tree, with its target. A mistake is reported at its line of `path`."""
    for record in records:
        with errors_at(display_name(path), record.line):
            source = read_source(record.sentence or (), format)
        yield source, record.tree
