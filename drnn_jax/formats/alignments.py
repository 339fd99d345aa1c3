"""Pharaoh word alignments and permutations. Line N of either belongs to sentence N of a file of parses."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from drnn_jax.errors import InputError
from drnn_jax.formats.conllu import format_parse, read_parses
from drnn_jax.formats.record import located
from drnn_jax.formats.text import File, name, paired, read_lines
from drnn_jax.trees.bleu import spaced
from drnn_jax.trees.links import Link, carry_links, reference_order
from drnn_jax.trees.parse import Parse, check_order

Output = Literal["text", "permutation", "conllu", "alignment"]

_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_POSITION = re.compile(r"[0-9]{1,9}")


def read_aligned(parses: File, alignments: File) -> Iterator[tuple[Parse, list[tuple[int, int]]]]:
    """Each sentence with its links, which are (source position, target position) and count from 0."""
    _two_files(parses, alignments, "alignments")
    for parse, (number, line) in paired(read_parses(parses), read_lines(alignments), parses, alignments):
        links = [_link(text, name(alignments), number) for text in line.split()]
        source, target = max(links, default=(-1, -1))
        if source >= len(parse):
            cause = f"link {source}-{target} needs {source + 1} source words, but sentence {number} of {name(parses)}"
            remedy = "Were the two files tokenised alike, and does the source position come first?"
            raise InputError(f"{cause} has {len(parse)}. {remedy}", name(alignments), number)
        yield parse, links


def read_references(parses: File, alignments: File) -> list[tuple[Parse, list[int]]]:
    """Each sentence with its reference order, as training takes them. There must be some words.

    The parses keep only what models read, which is less than half of their memory.
    """
    pairs = [
        (Parse(parse.forms, parse.tags, parse.relations, parse.heads), reference_order(len(parse), links))
        for parse, links in read_aligned(parses, alignments)
    ]
    if not any(order for _, order in pairs):
        raise InputError("the file holds no words. Give parsed sentences in CoNLL-U.", name(parses))
    return pairs


def read_orders(parses: Iterable[Parse], parses_path: File, permutations: File) -> Iterator[list[int]]:
    """The order that `permutations` gives each of `parses`, which were read from `parses_path`."""
    _two_files(parses_path, permutations, "permutations")
    for parse, (number, line) in paired(parses, read_lines(permutations), parses_path, permutations):
        if text := next((text for text in line.split() if not _POSITION.fullmatch(text)), None):
            remedy = "A permutation is a line of numbers from 0, as `--to permutation` writes it."
            raise InputError(f"{text[:40]!r} is not a position. {remedy}", name(permutations), number)
        order = [int(text) for text in line.split()]
        with located(name(permutations), number):
            check_order(order, len(parse), f"the order of sentence {number} of {name(parses_path)}")
        yield order


def format_reordered(parse: Parse, order: Sequence[int], to: Output = "text", links: Iterable[Link] = ()) -> str:
    """One record, with its final newline: the words, their old positions, the parse or `links`, in the new order.

    >>> parse = Parse(["dogs", "bark"], ["NNS", "VBP"], ["nsubj", "root"], [1, -1])
    >>> format_reordered(parse, [1, 0]), format_reordered(parse, [1, 0], "alignment", [(0, 2)])
    ('bark dogs\\n', '1-2\\n')
    """
    match to:
        case "text":
            return spaced(parse.forms[word] for word in order) + "\n"
        case "permutation":
            return " ".join(map(str, order)) + "\n"
        case "conllu":
            return format_parse(parse.reordered(order))
        case "alignment":
            return format_links(carry_links(links, order)) + "\n"
    raise InputError(f"an order cannot be written as {to!r}. Choose text, permutation, conllu or alignment.")


def format_links(links: Iterable[tuple[int, int]]) -> str:
    """A line of a Pharaoh file, without its ending."""
    return " ".join(f"{source}-{target}" for source, target in links)


def _two_files(parses: File, other: File, role: str) -> None:
    if name(parses) == name(other):
        raise InputError(f"this is given as both the parses and the {role}. Give two files.", name(parses))


def _link(text: str, file: str, line: int) -> tuple[int, int]:
    if not (link := _LINK.fullmatch(text)):
        raise InputError(f"{text[:40]!r} is not a link. Write source-target with both from 0, such as 3-5.", file, line)
    return int(link[1]), int(link[2])
