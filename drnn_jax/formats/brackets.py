"""S-expressions and Penn Treebank brackets: `sentence TAB (label child ...)`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from drnn_jax.errors import InputError
from drnn_jax.formats.limits import NODES
from drnn_jax.formats.quoting import QUOTED, to_json, unquote
from drnn_jax.formats.record import SPREADSHEET, Record, format_row, located, split_row
from drnn_jax.formats.text import Lines
from drnn_jax.trees.drawing import UNPRINTABLE
from drnn_jax.trees.tree import NO_PARENT, Tree

# In a treebank's `(P ") (W hi) (P ")` each quotation mark is a word, and the text between them is no quoted atom.
_BETWEEN_QUOTE_WORDS = r'\s*\)[^"]*\([^\s()"]+\s+"'
_TOKEN = re.compile(rf'[()]|(?!"{_BETWEEN_QUOTE_WORDS}){QUOTED}(?![^\s()])|[^\s()]+')
_NEEDS_QUOTES = re.compile(rf'\A\Z|\A"|[\s(){UNPRINTABLE}]')
_NEXT_RECORD = re.compile(r"[^\s()][^\t]*\t\s*\S")
_WIDE_OPENING, _WIDE_CLOSING = "\uff08\uff09"
_UNCLOSED = "a bracket that opens in this tree is never closed. Add the missing ')'."

# How the other formats begin. Nearly any text would pass as brackets, so they are refused by sight.
OTHER_FORMATS = {
    "top": re.compile(r"\[ ?[^\s\[\]]+\s.*\]\Z|\[(IN|SL):"),
    "jsonl": re.compile(r'\{\s*"'),
    "conllu": re.compile(r"#(?!.*\t).*[ =]|1(-\d+)?(\t[^\t]+){9}"),
    "ifttt": re.compile(r"Filename\tUrl\t"),
    "prolog": re.compile(r"[^\s()\"]+\(.*,"),
}


def read(lines: Lines, file: str) -> Iterator[Record]:
    """The records of a file. If any tree is spread over lines, blank lines only separate trees and are no records."""
    held: list[Record] = []  # from the first blank line on, until it is known what blank lines mean
    spread = False
    for record, last_line in _records(lines, file):
        spread = spread or last_line > record.line
        held.append(record)
        if spread or held[0]:
            yield from filter(None, held)
            held.clear()
    yield from held


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """One record's line."""
    if tree is None:
        return format_row(sentence, "")
    if len(tree) == 1 and re.search(rf",|\A[(\[{{#{_WIDE_OPENING}]", tree.labels[0]):
        return format_row(sentence, f"({_atom(tree.labels[0])})")  # bare, the reader would refuse it
    inner, parts = set(tree.parents), []
    for node, entering in tree.walk():
        if entering:
            parts.append(f"{' ' if node else ''}{'(' if node in inner else ''}{_atom(tree.labels[node])}")
        elif node in inner:
            parts.append(")")
    return format_row(sentence, "".join(parts))


def parse(text: str) -> Tree:
    """The tree that a piece of text spells.

    >>> parse("(f a (g b))") == parse("f (a) ( g b )") == Tree.node("f", "a", Tree.node("g", "b"))
    True
    """
    return _build(_TOKEN.findall(text))


def quote(label: str) -> str:
    """A label as an atom in double quotes."""
    quoted = to_json(label)
    if re.match(_BETWEEN_QUOTE_WORDS, quoted[1:]):
        return quoted.replace(")", r"\u0029", 1)
    return quoted


def _atom(label: str) -> str:
    return quote(label) if _NEEDS_QUOTES.search(label) else label


def _records(lines: Lines, file: str) -> Iterator[tuple[Record, int]]:
    """Each record, with the line on which it ends."""
    lines = iter(lines)
    for first, line in lines:
        with located(file, first):
            _refuse(line.strip(), ["ifttt", "conllu"] if first == 1 else [])
            sentence, text = split_row(line, first)
            _refuse(text, ["top", "prolog", "jsonl"])
            _refuse_slips(sentence, text)
            tokens, last = _TOKEN.findall(text), first
            depth = tokens.count("(") - tokens.count(")")
            while depth > 0:
                last, line = next(lines, (0, ""))
                if not last or _NEXT_RECORD.match(line):
                    raise InputError(_UNCLOSED)
                tokens += (more := _TOKEN.findall(line))
                NODES.check(len(tokens) // 3)  # no node takes more tokens
                depth += more.count("(") - more.count(")")
            tree = _build(tokens) if tokens else None
        yield Record(sentence, tree, first), last


def _refuse(text: str, formats: Iterable[str]) -> None:
    for format in formats:
        if OTHER_FORMATS[format].match(text):
            raise InputError(f"this looks like the {format} format, not brackets. Read it with --format {format}.")


def _refuse_slips(sentence: Sequence[str] | None, text: str) -> None:
    """Each would read as a valid tree, but not as the one that was meant."""
    if text.startswith('"(') and text.endswith(')"'):
        raise InputError(f"the whole tree {SPREADSHEET}")
    if text.startswith(_WIDE_OPENING) and text.endswith(_WIDE_CLOSING):
        raise InputError("the tree has full-width brackets. Write ( and ) in their place.")
    if sentence and sentence[0][0] == "(" and sentence[-1][-1] == ")" and " " in text and not re.search("[()]", text):
        raise InputError("the tree seems to come before the sentence. Swap the two columns.")


def _build(tokens: list[str]) -> Tree:
    _check_outside(tokens)
    if tokens[0] != "(":
        tokens = ["(", *tokens, ")"]
    labels: list[str] = []
    parents: list[int] = []
    path, previous = [NO_PARENT], ""
    for token in tokens:
        if token == ")":
            path.pop()
        elif token == "(":
            parents.append(path[-1])
            path.append(len(labels))
            labels.append("")
        elif previous == "(":
            labels[-1] = _label(token)
        else:
            parents.append(path[-1])
            labels.append(_label(token))
        previous = token
    if tokens[1] == "(" and parents.count(0) == 1:  # the Penn Treebank's unlabelled outer pair
        return Tree(labels[1:], [parent - 1 for parent in parents[1:]])
    return Tree(labels, parents)


def _check_outside(tokens: list[str]) -> None:
    """Check that the brackets balance, and that what stands outside them makes one tree."""
    depth, outside = 0, []
    for token in tokens:
        if token == ")" and not depth:
            raise InputError("a closing bracket has no opening one. Delete it, or put a label that holds it in quotes.")
        if not depth:
            outside.append(token)
        depth += (token == "(") - (token == ")")
    if depth:
        raise InputError(_UNCLOSED)
    if not outside:
        raise InputError("there is no tree here. Write one such as (label child child).")
    if any(token[0] != '"' and re.search(r"(?<!\d),|,(?!\d)", token) for token in outside):
        cause = "a comma stands outside all parentheses, as in Prolog"
        raise InputError(f"{cause}. Read the file with --format prolog; or, between sentence and tree, put a tab.")
    if outside[0] == "(" and len(outside) > 1:
        raise InputError("more follows the bracket that closes the tree. Check the brackets, and give one tree a line.")


def _label(token: str) -> str:
    if token[0] != '"' or token == '"':
        return token
    if not re.fullmatch(QUOTED, token):
        raise InputError(f'the quotes in {token[:40]} do not enclose a whole atom. Close them, or write \\" in quotes.')
    return unquote(token)
