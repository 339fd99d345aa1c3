"""CoNLL-U and CoNLL-X: a row of ten columns for each word, and a blank line after each sentence."""

import re
import sys
from collections.abc import Iterator
from itertools import chain

from drnn_jax.errors import InputError
from drnn_jax.formats.limits import NODES, REORDERED_WORDS
from drnn_jax.formats.text import File, Lines, name, read_lines
from drnn_jax.trees.parse import Parse, find_bad_head

# The format has no sentence without words, but output record N must answer input record N.
EMPTY_SENTENCE = "# text ="

_MULTIWORD = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_IDENTIFIER, _NO_TEXT = re.compile(r"#\s*sent_id\b"), re.compile(r"#\s*text\s*=$")
_EMPTY_NODE = re.compile(r"([0-9]{1,9})\.[0-9]{1,9}")


def read_parses(path: File) -> Iterator[Parse]:
    """The sentences of a CoNLL-U or CoNLL-X file, one at a time."""
    for parse in split_parses(read_lines(path), name(path)):
        REORDERED_WORDS.check(len(parse), name(path), parse.line)
        yield parse


def split_parses(lines: Lines, file: str) -> Iterator[Parse]:
    """`read_parses`, for a file that is open already."""
    comments: list[str] = []
    rows: list[list[str]] = []
    numbers: list[int] = []
    start, most = 0, NODES.most
    for number, line in chain(lines, [(0, "")]):
        if line := line.strip():
            if not rows and _IDENTIFIER.match(line) and any(map(_IDENTIFIER.match, comments)):
                yield _parse([], [], comments, file, start)  # a sentence that has an identifier and no words
                comments, start = [], 0
            start = start or number
            if line[0] == "#":
                comments.append(line)
            else:
                rows.append(line.split("\t"))
                numbers.append(number)
                if len(rows) > most:
                    NODES.check(len(rows), file, start)
        elif rows or any(map(_NO_TEXT.match, comments)):  # other comments that stand alone join the next sentence
            yield _parse(rows, numbers, comments, file, start)
            comments, rows, numbers, start = [], [], [], 0


def format_parse(parse: Parse) -> str:
    """One sentence in CoNLL-U, with the blank line that ends it."""
    unknown = ("_",) * len(parse)
    columns = (
        [str(word + 1) for word in range(len(parse))],
        parse.forms,
        parse.lemmas or unknown,
        parse.upos or unknown,
        parse.xpos or parse.tags,
        parse.features or unknown,
        [str(head + 1) for head in parse.heads],
        parse.relations,
        parse.enhanced or unknown,
        parse.misc or unknown,
    )
    rows = sorted([*parse.multiwords, *zip(*columns, strict=True), *parse.empty_nodes], key=_place)
    lines = [*parse.comments, *map("\t".join, rows)]
    if not rows and EMPTY_SENTENCE not in lines:
        lines.append(EMPTY_SENTENCE)
    return "\n".join(lines) + "\n\n"


def _place(row: tuple[str, ...]) -> tuple[int, int]:
    """`3-4` comes before word 3, and `3.1` after it."""
    if "-" in row[0]:
        return int(row[0].partition("-")[0]), -1
    word, _, empty_node = row[0].partition(".")
    return int(word), int(empty_node or 0)


def _parse(rows: list[list[str]], numbers: list[int], comments: list[str], file: str, start: int) -> Parse:
    words: list[list[str]] = []
    word_lines, heads, multiwords, empty_nodes = [], [], [], []
    covered, covered_line = 0, 0
    for row, number in zip(rows, numbers, strict=True):
        if len(row) != 10:
            cause = f"a CoNLL-U row has 10 columns, but this one has {len(row)}"
            remedy = "Separate them with tabs, and write _ in an empty one."
            if len(row) == 1 and all(map(_MULTIWORD.fullmatch, row[0].split())):
                remedy = "If these are alignments, name the parses first."
            raise InputError(f"{cause}. {remedy}", file, number)
        due = len(words) + 1
        if row[0] == str(due):
            if not row[6].isdecimal() or len(row[6]) > 9:
                cause = f"the head of {row[1]!r} is {row[6]!r}"
                raise InputError(f"{cause}. Give the ID of a word, or 0 for a root. Is the file parsed?", file, number)
            words.append(row)
            word_lines.append(number)
            heads.append(int(row[6]) - 1)
        elif (span := _MULTIWORD.fullmatch(row[0])) and covered < int(span[1]) == due <= int(span[2]):
            multiwords.append(tuple(row))
            covered, covered_line = int(span[2]), number
        elif (node := _EMPTY_NODE.fullmatch(row[0])) and int(node[1]) == due - 1:
            empty_nodes.append(tuple(row))
        else:
            remedy = "Number each sentence's words from 1, and leave a blank line after it."
            if row[0].upper() == "ID":
                remedy = "Delete this header row."
            raise InputError(f"the ID is {row[0]!r} where word {due} is due. {remedy}", file, number)
    if covered > len(words):
        cause = f"the multiword token ends at word {covered}, but the sentence has {len(words)}"
        raise InputError(f"{cause}. Correct its range.", file, covered_line)

    # Interning makes a corpus several times smaller in memory, since nearly every value recurs.
    columns = [tuple(map(sys.intern, column)) for column in zip(*words, strict=True)] or [()] * 10
    _, forms, lemmas, upos, xpos, features, _, relations, enhanced, misc = columns
    tags = [fine if fine != "_" else coarse for coarse, fine in zip(upos, xpos, strict=True)] if "_" in xpos else xpos
    try:
        return Parse(
            forms,
            tags,
            relations,
            heads,
            lemmas=lemmas,
            upos=upos,
            xpos=xpos,
            features=features,
            enhanced=enhanced,
            misc=misc,
            comments=comments,
            multiwords=multiwords,
            empty_nodes=empty_nodes,
            line=start,
        )
    except InputError as error:
        word, message = find_bad_head(forms, heads) or (0, error.message)
        raise InputError(message, file, word_lines[word]) from None
