"""Read and write trees in any format."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal, TextIO, TypeVar, get_args

from drnn_jax.errors import InputError
from drnn_jax.formats import brackets, dependencies, ifttt, jsonl, parents, prolog, top
from drnn_jax.formats.limits import NODES, WORDS
from drnn_jax.formats.record import Record, located, refuse_header
from drnn_jax.formats.text import File, Lines, create, name, paired, read_lines, read_sentences, split_sentence
from drnn_jax.trees.tree import Tree

Notation = Literal["brackets", "top", "prolog", "jsonl", "conllu", "ifttt"]  # the formats that a stream can hold
Format = Literal[Notation, "parents"]
Item = TypeVar("Item", Record, tuple[Record, Record])

logger = logging.getLogger(__name__)

_CONLLU = re.compile(r"# *(sent_id|text|source_text) *=|# *newdoc\b|1(-\d+)?(\t[^\t]+){9}")

# Each has `read(lines, file)` and `write(tree, sentence)`. `parents` is not here, because it is a folder.
_NOTATIONS = {
    "brackets": brackets,
    "top": top,
    "prolog": prolog,
    "jsonl": jsonl,
    "conllu": dependencies,
    "ifttt": ifttt,
}


def format_of(path: File, format: Format | None = None) -> Format:
    """The format given, or else the one that the path shows: `.jsonl`, `.conllu`, a folder, or else `brackets`."""
    return _known(format) if format else _shown_by(path) or "brackets"


def stream_format(format: Format) -> Format:
    """The format in which to print trees of this one: itself, but `brackets` for the folder format `parents`."""
    return "brackets" if format == "parents" else _known(format)


def read_trees(path: File, format: Format | None = None, source: File | None = None) -> Iterator[Record]:
    """The records of a file or folder, but for blank ones at its end.

    `source` names a line-aligned file of sentences, which take the place of any that the records carry.
    """
    format = format_of(path, format)
    _check_one_stdin(path, source)
    records = _read(path, format)
    if source is None and format == "parents":
        source = parents.sentences_file(path)
    if source is not None:
        pairs = paired(records, read_sentences(source), path, source)
        records = (replace(record, sentence=tuple(sentence)) for record, sentence in pairs)
    return _up_to_last(records, path)


def read_with_sentences(path: File, format: Format | None = None, source: File | None = None) -> Iterator[Record]:
    """`read_trees`, where every tree must have a sentence."""
    for number, record in enumerate(read_trees(path, format, source), 1):
        if record.tree and record.sentence is None:
            remedy = "Put it before the tree with a tab between, or name a file of them with --source or --dev-source."
            raise InputError(f"this tree has no sentence. {remedy}", name(path), record.line)
        WORDS.check(len(record.sentence or ()), name(source or path), number if source else record.line)
        yield record


def read_pairs(path: File, format: Format | None = None, source: File | None = None) -> list[tuple[list[str], Tree]]:
    """The `(sentence, tree)` pairs of a file or folder, as training takes them."""
    pairs = []
    for record in read_with_sentences(path, format, source):
        if record.tree:
            pairs.append((list(map(sys.intern, record.sentence or ())), record.tree))
        elif record.sentence:
            raise InputError("this sentence has no tree. Give it one, or remove it.", name(path), record.line)
    return pairs


def read_predictions(gold: File, predicted: File, format: Format | None = None) -> Iterator[tuple[Record, Record]]:
    """Each gold record with its prediction. `format` is that of the files whose paths show none.

    Predictions are often saved under any name at all, so their first line tells JSON and CoNLL-U from the rest, which
    are taken to be in the gold file's notation, or in brackets if that is no `sentence TAB tree` notation.
    """
    _check_one_stdin(gold, predicted)
    gold_format = _shown_by(gold) or format or "brackets"
    if shown := _shown_by(predicted):
        predictions = _read(predicted, shown)
    else:
        first, lines = _peek(read_lines(predicted))
        expected = format or gold_format
        by_sight = (other for other in ("jsonl", "conllu") if brackets.OTHER_FORMATS[other].match(first))
        notation = next(by_sight, expected if expected in ("top", "prolog", "ifttt") else "brackets")
        predictions = _NOTATIONS[notation].read(lines, name(predicted))
    return _up_to_last(paired(_read(gold, gold_format), predictions, gold, predicted), gold)


def read_inputs(path: File) -> Iterator[list[str]]:
    """The sentences to predict from: one on each line, or those of a tree file that keeps them in another way."""
    for record in _read_inputs(path):
        if record.sentence is None and record.tree is not None:
            raise InputError("this tree has no sentence. Give a file of sentences instead.", name(path), record.line)
        WORDS.check(len(record.sentence or ()), name(path), record.line)
        yield list(record.sentence or ())


def parse_tree(text: str, format: Format = "brackets") -> Tree:
    """The one tree that `text` writes.

    >>> parse_tree("(f a b)") == Tree.node("f", "a", "b")
    True
    """
    lines = enumerate(text.strip().split("\n"), 1)
    trees = [record.tree for record in _NOTATIONS[stream_format(format)].read(lines, "the text") if record.tree]
    if len(trees) != 1:
        raise InputError(f"the text holds {len(trees)} trees. Give exactly one.")
    return trees[0]


def format_record(tree: Tree | None, format: Format, sentence: Sequence[str] | None = None) -> str:
    """The text of one record, with its final newline. Without a tree it is the format's empty record."""
    if format == "parents":
        raise InputError("the parents format is a folder, so it cannot be printed. Choose another, or convert --out.")
    return _NOTATIONS[_known(format)].write(tree, sentence.split() if isinstance(sentence, str) else sentence)


def write_trees(records: Iterable[Record], format: Format, out: TextIO | File) -> None:
    """Write records to a stream or a path, which for `parents` is a folder. A name that ends in `.gz` is gzipped."""
    if not isinstance(out, str | os.PathLike):
        for index, record in enumerate(records):
            if format == "ifttt" and index == 0 and record.sentence is not None:
                out.write("\t".join(ifttt.COLUMNS) + "\n")
            out.write(format_record(record.tree, format, record.sentence))
    elif format == "parents":
        parents.write(records, out)
    else:
        records = list(records)  # first, so that bad input leaves no file behind, and a file may replace itself
        with create(out) as stream:
            write_trees(records, format, stream)


def _known(format: Format) -> Format:
    if format not in get_args(Format):
        raise InputError(f"there is no format {format!r}. Choose one of {', '.join(get_args(Format))}.")
    return format


def _shown_by(path: File) -> Format | None:
    if os.fspath(path) != "-" and os.path.isdir(path):
        return "parents"
    suffixes: dict[str, Format] = {".jsonl": "jsonl", ".conllu": "conllu"}
    return suffixes.get(os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1])


def _read(path: File, format: Format) -> Iterator[Record]:
    records = parents.read(path) if format == "parents" else _NOTATIONS[format].read(read_lines(path), name(path))
    first_lines: dict[bool, int] = {}  # of a record with a sentence, and of one without
    most, title = NODES.most, False
    for record in records:
        if title and record.tree and len(record.tree) > 1:
            logger.warning("%s:1: this record is one word and one node. If it is a header row, delete it.", name(path))
        title = record.line == 1 and len(record.sentence or ()) == len(record.tree or ()) == 1
        if record.tree and len(record.tree) > most:
            NODES.check(len(record.tree), name(path), record.line)
        has_sentence = record.sentence is not None
        if record and has_sentence not in first_lines:
            first_lines[has_sentence] = record.line
            if len(first_lines) == 2:
                message = "%s:%d: this record has no sentence, though others have. Is it a title, or is a tab missing?"
                logger.warning(message, name(path), first_lines[False])
        yield record


def _read_inputs(path: File) -> Iterator[Record]:
    format = _shown_by(path)
    source = parents.sentences_file(path) if format == "parents" else None
    if format and not source:
        return _read(path, format)
    first, lines = _peek(read_lines(source or path))
    # A pipe has no suffix to go by.
    if notation := ifttt if ifttt.is_header(first) else jsonl if jsonl.is_record(first) else None:
        return notation.read(lines, name(path))
    if _CONLLU.match(first):
        raise InputError("this looks like CoNLL-U. Give one sentence a line, or end its name in .conllu.", name(path))
    with located(name(path), 1):
        refuse_header(first)
    return (Record(tuple(split_sentence(line)), None, number) for number, line in lines)


def _peek(lines: Iterator[tuple[int, str]]) -> tuple[str, Lines]:
    """The first line that is not blank, and all the lines still unread. Standard input cannot be opened twice."""
    seen = []
    for number, line in lines:
        seen.append((number, line))
        if line.strip():
            return line.strip(), chain(seen, lines)
    return "", seen


def _up_to_last(items: Iterable[Item], path: File) -> Iterator[Item]:
    """Leave out the blank records at the end, and refuse a file that has no others."""
    held: list[Item] = []
    empty = True
    for item in items:
        held.append(item)
        if any(item) if isinstance(item, tuple) else item:
            yield from held
            held, empty = [], False
    if empty:
        raise InputError("the file is empty. Give one that holds at least one tree.", name(path))


def _check_one_stdin(first: File, second: File | None) -> None:
    if second is not None and os.fspath(first) == os.fspath(second) == "-":
        raise InputError("two files cannot both be standard input. Give a path for one of them.")
