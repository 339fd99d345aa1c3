"""CoNLL-U, CoNLL-U Plus and CoNLL-X, which have a row for each word and a blank line after each sentence."""

import re
import sys
from collections.abc import Iterator
from itertools import chain

from drnn_jax.data.parse import Parse, find_bad_head
from drnn_jax.errors import InputError
from drnn_jax.formats.limits import NODES, REORDERED_WORDS
from drnn_jax.formats.lines import File, Lines, display_name, read_lines

# The format has no way to write an empty sentence, but output record N must answer input record N.
EMPTY_SENTENCE = "# text ="

FIRST_COMMENT = re.compile(r"# *(sent_id|text|source_text|global\.columns) *=|# *newdoc\b")
"""A comment with which a file usually starts."""

FIRST_ROW = re.compile(r"1(-\d+)?(\t[^\t]+){9}")
"""The row of a sentence's first word or multiword token."""

_COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
_MULTIWORD = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_IDENTIFIER = re.compile(r"#\s*sent_id\b")
_NO_TEXT = re.compile(r"#\s*text\s*=$")
_EMPTY_NODE = re.compile(r"([0-9]{1,9})\.[0-9]{1,9}")


def read_parses(path: File) -> Iterator[Parse]:
    r"""Read parsed sentences one at a time.

    Args:
        path: A file in CoNLL-U, CoNLL-U Plus or CoNLL-X, which may be gzipped. `-` is standard input.

    Returns:
        An iterator of parses, each with all of CoNLL-U's columns and its comments.

    >>> from pathlib import Path
    >>> _ = Path("example.conllu").write_text("1\tHello\t_\tINTJ\tUH\t_\t0\troot\t_\t_\n")
    >>> [(parse.forms, parse.tags, parse.heads) for parse in read_parses("example.conllu")]
    [(('Hello',), ('UH',), (-1,))]
    """
    for parse in split_parses(read_lines(path), display_name(path)):
        REORDERED_WORDS.check(len(parse), display_name(path), parse.line)
        yield parse


def starts_conllu(first_line: str, first_row: str) -> bool:
    """Return whether a file is CoNLL-U, given its first line and its first line that is not a comment."""
    if FIRST_ROW.match(first_row.strip()) or _GLOBAL_COLUMNS.match(first_line.strip()):
        return True
    # After comments, even a malformed row is convincing. A file of empty sentences has no row at all.
    has_comments = first_line != first_row
    return has_comments and bool(re.match(r"\d+(-\d+)?\t.*\t", first_row) if first_row else "=" in first_line)


def split_parses(lines: Lines, file: str) -> Iterator[Parse]:
    """Yield the parses in the lines of a file that is already open."""
    comments: list[str] = []
    rows: dict[int, list[str]] = {}  # the cells of each line
    start = 0
    plus_columns: list[str] = []
    max_rows = NODES.maximum
    for number, line in chain(lines, [(0, "")]):
        line = line.strip()
        if line:  # A second id ends a sentence that has no words.
            has_ended = not rows and bool(_IDENTIFIER.match(line)) and any(map(_IDENTIFIER.match, comments))
        else:  # Other comments on their own join the next sentence.
            has_ended = bool(rows) or any(map(_NO_TEXT.match, comments))
        if has_ended:
            yield _build_parse(rows, comments, file, start)
            comments = []
            rows = {}
            start = 0
        if not line:
            continue
        start = start or number
        if line[0] == "#":
            declared = _GLOBAL_COLUMNS.match(line)
            if declared:
                plus_columns = _check_plus_columns(declared[1].upper().split(), file, number)
            if not (declared and plus_columns):  # Parses are written in ten columns, which would contradict it.
                comments.append(line)
        else:
            row = line.split("\t")
            rows[number] = _to_ten_columns(row, plus_columns, file, number) if plus_columns else row
            if len(rows) > max_rows:
                NODES.check(len(rows), file, start)


def format_parse(parse: Parse) -> str:
    """Return one sentence in CoNLL-U, with the blank line that ends it."""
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
    rows = sorted([*parse.multiwords, *zip(*columns, strict=True), *parse.empty_nodes], key=_row_order)
    lines = [*parse.comments, *map("\t".join, rows)]
    if not rows and EMPTY_SENTENCE not in lines:
        lines.append(EMPTY_SENTENCE)
    return "\n".join(lines) + "\n\n"


def _check_plus_columns(names: list[str], file: str, line: int) -> list[str]:
    """Return the columns that a CoNLL-U Plus file declares, or none if its rows can be read as plain CoNLL-U."""
    if len(names) == len(_COLUMNS) and (names[:2], names[6]) == (["ID", "FORM"], "HEAD"):
        return []
    for name in ("ID", "FORM", "HEAD"):
        if name not in names:
            message = f"this CoNLL-U Plus file has no {name} column. Give one with at least ID, FORM and HEAD."
            raise InputError(message, file, line)
    return names


def _to_ten_columns(row: list[str], names: list[str], file: str, line: int) -> list[str]:
    if len(row) != len(names):
        cause = f"this CoNLL-U Plus file declares {len(names)} columns, but the row has {len(row)}"
        raise InputError(f"{cause}. Separate them with tabs, and write _ in an empty one.", file, line)
    cells = dict(zip(names, row, strict=True))
    # A column that CoNLL-U lacks becomes a note in MISC, so that it is written back.
    notes = [f"{name}={cell}" for name, cell in cells.items() if name not in _COLUMNS and cell != "_"]
    if cells.get("MISC", "_") != "_":
        notes.insert(0, cells["MISC"])
    cells["MISC"] = "|".join(notes) or "_"
    return [cells.get(name, "_") for name in _COLUMNS]


def _row_order(row: tuple[str, ...]) -> tuple[int, int]:
    """Return a sort key that puts `3-4` before word 3, and `3.1` after it."""
    if "-" in row[0]:
        return int(row[0].partition("-")[0]), -1
    word, _, empty_node = row[0].partition(".")
    return int(word), int(empty_node or 0)


def _build_parse(rows: dict[int, list[str]], comments: list[str], file: str, start: int) -> Parse:
    words: dict[int, list[str]] = {}
    multiwords = []
    empty_nodes = []
    multiword_end = 0
    multiword_line = 0
    for number, row in rows.items():
        if len(row) != len(_COLUMNS):
            raise InputError(_describe_wrong_width(row), file, number)
        next_id = len(words) + 1
        if row[0] == str(next_id):
            if not row[6].isdecimal() or len(row[6]) > 9:
                cause = f"the head of {row[1]!r} is {row[6]!r}"
                raise InputError(f"{cause}. Give the ID of a word, or 0 for a root. Is the file parsed?", file, number)
            words[number] = row
            continue
        span = _MULTIWORD.fullmatch(row[0])
        empty_node = _EMPTY_NODE.fullmatch(row[0])
        if span and multiword_end < int(span[1]) == next_id <= int(span[2]):
            multiwords.append(tuple(row))
            multiword_end = int(span[2])
            multiword_line = number
        elif empty_node and int(empty_node[1]) == next_id - 1:
            empty_nodes.append(tuple(row))
        else:
            remedy = "Number each sentence's words from 1, and leave a blank line after it."
            if row[0].upper() == "ID":
                remedy = "Delete this header row."
            raise InputError(f"the ID is {row[0]!r} where word {next_id} is expected. {remedy}", file, number)
    if multiword_end > len(words):
        cause = f"the multiword token ends at word {multiword_end}, but the sentence has {len(words)}"
        raise InputError(f"{cause}. Correct its range.", file, multiword_line)

    # Interning makes a corpus several times smaller in memory, because nearly every value recurs.
    columns = [tuple(map(sys.intern, column)) for column in zip(*words.values(), strict=True)] or [()] * len(_COLUMNS)
    _, forms, lemmas, upos, xpos, features, head_ids, relations, enhanced, misc = columns
    heads = [int(head_id) - 1 for head_id in head_ids]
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
        raise InputError(message, file, list(words)[word]) from None


def _describe_wrong_width(row: list[str]) -> str:
    remedy = "Separate them with tabs, and write _ in an empty one."
    if len(row) == 1 and all(map(_MULTIWORD.fullmatch, row[0].split())):
        remedy = "If these are alignments, name the parses first."
    elif len(row) == 1 and not row[0].startswith("1 "):
        remedy += " To reorder plain text, use `format='text'`."
    return f"a CoNLL-U row has 10 columns, but this one has {len(row)}. {remedy}"
