"""Pharaoh word alignments and permutations. Line N of either file belongs to sentence N of a file of sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from drnn_jax.data.bleu import spaced
from drnn_jax.data.links import Link, carry_links, reference_order
from drnn_jax.data.parse import Parse, check_order
from drnn_jax.data.tokens import split_words
from drnn_jax.errors import InputError, errors_at
from drnn_jax.formats.conllu import format_parse, read_parses
from drnn_jax.formats.limits import REORDERED_WORDS
from drnn_jax.formats.lines import File, display_name, read_lines, zip_records
from drnn_jax.formats.quoting import to_json
from drnn_jax.formats.tokenized import read_tokenized

Input = Literal["conllu", "text"]
Output = Literal["text", "permutation", "conllu", "alignment"]

# Gold alignments mark a link as sure or possible: 1-0, 1p0, 1?0, 1-0-S or 1-0-P.
_LINK = re.compile(r"([0-9]{1,9})[-?ps]([0-9]{1,9})(?:-?[SP])?", re.IGNORECASE)
_SENTENCE_ID = re.compile(r"\s*(?:\S+ *\t|(?:[0-9]+|[A-Za-z][\w.]*):?(?:\s|$))")
_POSITION = re.compile(r"[0-9]{1,9}")
_NUMBERED_ID = re.compile(r"(.*?)([0-9]{1,18})")
_COUNTED_FROM_ONE = "no link uses position 0, so the positions seem to be counted from 1. Subtract 1 from each."
_CONVINCING_LINES = 20  # A file with fewer lines of links may lack position 0 by chance.


class _Alignment(NamedTuple):
    """One line of an alignment file."""

    line: int
    id: str | None
    links: list[Link]
    file_lacks_zero: bool = False

    def __bool__(self) -> bool:
        return self.id is not None or bool(self.links)


class _IdChecker:
    """Refuses the id of a line of links if it shows that the lines are not in their sentences' order."""

    def __init__(self) -> None:
        self.last_numbers: dict[str, int] = {}  # The id `s7` leaves 7 under `s`.
        self.link_ids: set[str] = set()
        self.sentence_ids: set[str] = set()

    def check(self, link_id: str | None, parse: Parse) -> None:
        if link_id is None:
            return
        parse_ids = set(re.findall(r"(?m)^# *sent_id *= *(\S+)", "\n".join(parse.comments)))
        # If the files have the same ids in two orders, then at some line each has the id that the other had earlier.
        is_misplaced = link_id in self.sentence_ids and bool(parse_ids & self.link_ids)
        numbered = _NUMBERED_ID.fullmatch(link_id)
        if numbered:
            is_misplaced = is_misplaced or int(numbered[2]) <= self.last_numbers.get(numbered[1], -1)
            self.last_numbers[numbered[1]] = int(numbered[2])
        if is_misplaced and link_id not in parse_ids:
            remedy = "Line N belongs to sentence N, so sort the lines. If they are in that order, remove the ids."
            raise InputError(f"the id {link_id!r} is out of order. {remedy}")
        self.link_ids.add(link_id)
        self.sentence_ids |= parse_ids


def read_source(path: File, format: Input) -> Iterator[Parse]:
    """Yield the sentences to reorder: parses, or tokenized text in the form of `Parse.of_words`."""
    if format == "conllu":
        yield from read_parses(path)
    elif format == "text":
        for number, words in enumerate(read_tokenized(path), 1):
            REORDERED_WORDS.check(len(words), display_name(path), number)
            yield Parse.of_words(words)
    else:
        raise InputError(f"`format` is {format!r}. Choose conllu or text.")


def read_aligned(parses: File, alignments: File, format: Input = "conllu") -> Iterator[tuple[Parse, list[Link]]]:
    r"""Read source sentences with their word alignments, one at a time.

    Args:
        parses: A file of source sentences.
        alignments: A file with a line of links for each sentence, such as `0-1 1-0`. Possible links, such as `1p0`,
            count as links, and the lines may start with sentence ids that are in order.
        format: `"conllu"` for CoNLL-U or CoNLL-X, or `"text"` for one tokenized sentence on each line.

    Returns:
        An iterator of `(parse, links)` pairs. A link is `(source position, target position)`, counted from 0.

    >>> from pathlib import Path
    >>> _ = Path("example.de").write_text("ja\n"), Path("example.align").write_text("0-0 0-1\n")
    >>> [(parse.forms, links) for parse, links in read_aligned("example.de", "example.align", "text")]
    [(('ja',), [(0, 0), (0, 1)])]
    """
    _check_two_files(parses, alignments, "alignments")
    file = display_name(alignments)
    lines = _refuse_counting_from_one(_read_alignments(alignments), file)
    ids = _IdChecker()
    for parse, alignment in zip_records(read_source(parses, format), lines, parses, alignments):
        with errors_at(file, alignment.line):
            ids.check(alignment.id, parse)
        source, target = max(alignment.links, default=(-1, -1))
        if source >= len(parse):
            sentence = f"sentence {alignment.line} of {display_name(parses)}"
            cause = f"link {source}-{target} needs {source + 1} source words, but {sentence} has {len(parse)}"
            remedy = "Were the two files tokenized alike, and does the source position come first?"
            if source == len(parse) and alignment.file_lacks_zero:
                remedy = f"In this file {_COUNTED_FROM_ONE}"
            raise InputError(f"{cause}. {remedy}", file, alignment.line)
        yield parse, alignment.links


def read_references(parses: File, alignments: File, format: Input = "conllu") -> list[tuple[Parse, list[int]]]:
    r"""Read source sentences with their reference orders, in the form that `train_reorderer` takes.

    Args:
        parses: A file of source sentences. It must contain at least one word.
        alignments: A file with a line of links for each sentence, as in `read_aligned`.
        format: As in `read_aligned`.

    Returns:
        A list of `(parse, order)` pairs, where the order is that of `reference_order`. The parses keep only the
        fields that models read, which takes less than half the memory.

    >>> from pathlib import Path
    >>> _ = Path("example.de").write_text("ihn sehen\n"), Path("example.align").write_text("0-1 1-0\n")
    >>> [(parse.forms, order) for parse, order in read_references("example.de", "example.align", "text")]
    [(('ihn', 'sehen'), [1, 0])]
    """
    pairs = [
        (Parse(parse.forms, parse.tags, parse.relations, parse.heads), reference_order(len(parse), links))
        for parse, links in read_aligned(parses, alignments, format)
    ]
    if not any(order for _, order in pairs):
        raise InputError("the file holds no words. Give the source sentences.", display_name(parses))
    return pairs


def read_orders(parses: Iterable[Parse], parses_path: File, permutations: File) -> Iterator[list[int]]:
    """Yield the order that the file `permutations` gives each of `parses`, which were read from `parses_path`."""
    _check_two_files(parses_path, permutations, "permutations")
    file = display_name(permutations)
    for parse, (number, line) in zip_records(parses, read_lines(permutations), parses_path, permutations):
        for text in line.split():
            if not _POSITION.fullmatch(text):
                remedy = "A permutation is a line of numbers from 0, as in the output format 'permutation'."
                raise InputError(f"{text[:40]!r} is not a position. {remedy}", file, number)
        order = [int(text) for text in line.split()]
        with errors_at(file, number):
            check_order(order, len(parse), f"the order of sentence {number} of {display_name(parses_path)}")
        yield order


def format_reordered(parse: Parse, order: Sequence[int], to: Output = "text", links: Iterable[Link] = ()) -> str:
    r"""Write a sentence in a new order as a string.

    Args:
        parse: The sentence in its source order.
        order: The source positions, counted from 0, in their new order.
        to: What to write: the words (`text`), their source positions (`permutation`), the parse (`conllu`), or the
            links (`alignment`).
        links: The sentence's word alignment, which only `alignment` needs.

    Returns:
        The text of one record, with its final newline.

    >>> parse = Parse(["dogs", "bark"], ["NNS", "VBP"], ["nsubj", "root"], [1, -1])
    >>> format_reordered(parse, [1, 0]), format_reordered(parse, [1, 0], "alignment", [(0, 2)])
    ('bark dogs\n', '1-2\n')
    """
    match to:
        case "text":
            words = [parse.forms[word] for word in order]
            # Tokenized text keeps its no-break spaces, because they do not split a word when it is read again.
            is_text = not parse.is_parsed and split_words(" ".join(words)) == words
            return (" ".join(words) if is_text else spaced(words)) + "\n"
        case "permutation":
            return " ".join(map(str, order)) + "\n"
        case "conllu":
            return format_parse(parse.reordered(order))
        case "alignment":
            return format_links(carry_links(links, order))
    raise InputError(f"an order cannot be written as {to!r}. Choose text, permutation, conllu or alignment.")


def format_scored_orders(
    parse: Parse, orders: Iterable[tuple[Sequence[int], float]], to: Output, links: Sequence[Link]
) -> str:
    """Write a sentence's scored orders as one line of JSON. Each also has the key `to`, with what that would write."""
    entries = [
        {"order": order, "score": score, to: format_reordered(parse, order, to, links).removesuffix("\n")}
        for order, score in orders
    ]
    return to_json({"orders": entries}) + "\n"


def format_links(links: Iterable[Link]) -> str:
    """Return a line of a Pharaoh file."""
    return " ".join(f"{source}-{target}" for source, target in links) + "\n"


def _check_two_files(parses: File, other: File, role: str) -> None:
    if display_name(parses) == display_name(other):
        raise InputError(f"this is given as both the sentences and the {role}. Give two files.", display_name(parses))


def _read_alignments(path: File) -> Iterator[_Alignment]:
    """Yield each line's links. If the file's first field is an id and not a link, every line starts with an id."""
    file = display_name(path)
    has_ids: bool | None = None
    for number, line in read_lines(path):
        fields = line.split()
        if fields and has_ids is None:
            has_ids = bool(_SENTENCE_ID.match(line)) and not _LINK.fullmatch(fields[0])
        if fields and has_ids and _LINK.fullmatch(fields[0]):
            raise InputError("the first line starts with an id, but this one does not. Add it.", file, number)
        sentence_id = fields.pop(0).removesuffix(":") if fields and has_ids else None
        yield _Alignment(number, sentence_id, [_parse_link(text, file, number) for text in fields])


def _refuse_counting_from_one(alignments: Iterator[_Alignment], file: str) -> Iterator[_Alignment]:
    """Hold the lines back until one uses position 0, so that a file that counts from 1 gives no output."""
    held = []
    for alignment in alignments:
        held.append(alignment)
        if any(0 in link for link in alignment.links):
            yield from chain(held, alignments)
            return
    if sum(bool(alignment.links) for alignment in held) >= _CONVINCING_LINES:
        raise InputError(_COUNTED_FROM_ONE, file)
    yield from (alignment._replace(file_lacks_zero=True) for alignment in held)


def _parse_link(text: str, file: str, line: int) -> Link:
    link = _LINK.fullmatch(text)
    if not link:
        raise InputError(f"{text[:40]!r} is not a link. Write source-target with both from 0, such as 3-5.", file, line)
    return int(link[1]), int(link[2])
