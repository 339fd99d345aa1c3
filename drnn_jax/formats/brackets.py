"""S-expressions and Penn Treebank brackets: `sentence TAB (label child ...)`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from drnn_jax.errors import InputError
from drnn_jax.formats import conllu
from drnn_jax.formats.limits import NODES
from drnn_jax.formats.quoting import QUOTED, to_json, unquote, word_pattern
from drnn_jax.formats.record import Record
from drnn_jax.formats.rows import COMMENT, SWAPPED_COLUMNS, format_row, likelier_cause, split_row
from drnn_jax.formats.tables import SPREADSHEET_QUOTING
from drnn_jax.formats.text import FileWarnings, Lines, peek
from drnn_jax.trees.drawing import UNPRINTABLE
from drnn_jax.trees.tree import NO_PARENT, Tree

# In a treebank's `(P ") (W hi) (P ")` each quotation mark is a word, so the text between them is not a quoted atom.
_BETWEEN_QUOTE_WORDS = r'\s*\)[^"]*\([^\s()"]+\s+"'
_TOKEN = re.compile(rf'[()]|(?!"{_BETWEEN_QUOTE_WORDS}){QUOTED}(?![^\s()])|{word_pattern("()")}')
_NEEDS_QUOTES = re.compile(rf'\A\Z|\A"|[\s(){UNPRINTABLE}]')
_NEXT_RECORD = re.compile(r"[^\s()][^\t]*\t\s*\S")
_HASH_COMMENT = re.compile(r" *#(?!.*\t).*[ =]")
_WIDE_OPENING, _WIDE_CLOSING = "\uff08\uff09"
_UNCLOSED = "a bracket that opens in this tree is never closed. Add the missing ')'."

_PARENTHESIS_AS_WORD = re.compile(r"\([^\s()]*+\s++\(\)|\(-RRB-\s++\)")
_PARENTHESIS_ADVICE = (
    "A parenthesis seems to be used as a word, as in (-LRB- (), but it is read as a bracket. "
    'Write such a word as -LRB- or -RRB-, or in quotes: "(".'
)

# How the other formats begin. Nearly any text is valid as brackets, so they have to be recognised and refused.
OTHER_FORMATS = {
    "top": re.compile(r"\[ ?[^\s\[\]]+\s.*\]\Z|\[(IN|SL):"),
    "jsonl": re.compile(r'\{\s*"'),
    "ifttt": re.compile(r"Filename\tUrl\t"),
    "prolog": re.compile(r"[^\s()\"]+\(.*,"),
}


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. If any tree spans several lines, blank lines are separators and not records."""
    pending: list[Record] = []  # Records wait here from the first blank line until its meaning is known.
    has_multiline_tree = False
    warnings = FileWarnings(file)
    for record, last_line in _read_records(_skip_comments(lines, warnings), warnings):
        has_multiline_tree = has_multiline_tree or last_line > record.line
        pending.append(record)
        if has_multiline_tree or pending[0]:
            yield from filter(None, pending)
            pending.clear()
    yield from pending


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record."""
    if tree is None:
        return format_row(sentence, "")
    if len(tree) == 1 and re.search(rf",|\A[(\[{{#{_WIDE_OPENING}]", tree.labels[0]):
        return format_row(sentence, f"({_atom(tree.labels[0])})")  # The reader would refuse this label on its own.
    inner, parts = set(tree.parents), []
    for node, entering in tree.walk():
        if entering:
            parts.append(f"{' ' if node else ''}{'(' if node in inner else ''}{_atom(tree.labels[node])}")
        elif node in inner:
            parts.append(")")
    return format_row(sentence, "".join(parts))


def parse(text: str) -> Tree:
    """Parse the text of one tree, and refuse text that looks like another format.

    >>> parse("(f a (g b))") == parse("f (a) ( g b )") == Tree.node("f", "a", Tree.node("g", "b"))
    True
    """
    _check_notation(text)
    return parse_expression(text)


def parse_expression(text: str) -> Tree:
    """Parse any S-expression, even one that resembles another format."""
    return _build_tree(_TOKEN.findall(text))


def quote(label: str) -> str:
    """Return a label as an atom in double quotes."""
    quoted = to_json(label)
    if re.match(_BETWEEN_QUOTE_WORDS, quoted[1:]):
        return quoted.replace(")", r"\u0029", 1)
    return quoted


def row_warning(sentence: str, text: str) -> str | None:
    """Return a warning if a sentence and the text of its tree are valid, but are probably not read as meant."""
    if text.startswith('"') and sentence.startswith('"') and sentence.endswith('"') and re.fullmatch(QUOTED, text):
        return f"the tree is read as a single label, because it {SPREADSHEET_QUOTING}"
    if "(" not in text:
        if _WIDE_OPENING in text and _WIDE_CLOSING in text:
            return "full-width brackets are read as labels. Write ( and ) if they are the tree's brackets."
        if " " in text and "(" in sentence and sentence.endswith(")"):
            return "the tree seems to be in the sentence's column. If so, give `columns` the sentence's column first."
    return _parenthesis_warning(text)


def _atom(label: str) -> str:
    return quote(label) if _NEEDS_QUOTES.search(label) else label


def _skip_comments(lines: Lines, warnings: FileWarnings) -> Iterator[tuple[int, str]]:
    """Drop the `#` comments of a file that starts with one. In any other file, `#` is an ordinary label."""
    first, lines = peek(lines)
    first_row, lines = peek(lines, skip=_HASH_COMMENT)
    has_comments = False
    for number, line in lines:
        if number == 1:
            if conllu.starts_conllu(first, first_row):
                raise InputError(_wrong_format("conllu"), warnings.file, number)
            has_comments = bool(_HASH_COMMENT.match(line.rstrip()))
        if has_comments and line.lstrip().startswith("#") and "\t" not in line.rstrip():
            warnings.warn("the file starts with a comment, so every # comment in it is skipped.", number)
        else:
            yield number, line


def _read_records(lines: Lines, warnings: FileWarnings) -> Iterator[tuple[Record, int]]:
    """Yield each record with the number of the line on which it ends."""
    with_next_line = pairwise(chain(lines, [(0, "")]))
    has_sentences, has_brackets, title_line = False, False, 0
    for (start, first_line), (next_number, next_line) in with_next_line:
        end, parenthesis_warning = start, _parenthesis_warning(first_line)
        try:
            _refuse_formats(first_line.strip(), ["ifttt"] if start == 1 else [])
            sentence, text = split_row(first_line, start, parse_expression, _continues(first_line, next_line))
            _check_notation(text)
            if sentence and _are_swapped(" ".join(sentence), text):
                raise InputError(SWAPPED_COLUMNS)
            tokens = _TOKEN.findall(text)
            depth = _open_brackets(tokens)
            while depth > 0:
                if not next_number or _NEXT_RECORD.match(next_line):
                    raise InputError(_UNCLOSED)
                (end, line), (next_number, next_line) = next(with_next_line)
                parenthesis_warning = parenthesis_warning or _parenthesis_warning(line)
                tokens += (more := _TOKEN.findall(line))
                NODES.check(len(tokens) // 3)  # A node takes at most three tokens.
                depth += _open_brackets(more)
            tree = _build_tree(tokens) if tokens else None
        except InputError as error:
            if error.file is not None:
                raise
            message = likelier_cause(first_line, warnings.file) or error.message
            raise InputError(f"{message} {parenthesis_warning or ''}".rstrip(), warnings.file, start) from None

        if problem := row_warning(" ".join(sentence or ()), text) or (end > start and parenthesis_warning):
            warnings.warn(problem, start)
        has_sentences = has_sentences or sentence is not None
        if tree and not has_sentences:  # In a file with sentences, a record that lacks one gets its own warning.
            if tokens[0] == "(":
                if title_line and not has_brackets:
                    warnings.warn("this line is read as a tree. If it is a title or a comment, delete it.", title_line)
                has_brackets = True
            elif problem := _unbracketed_warning(text, tree):
                warnings.warn(problem, start)
            elif len(tokens) > 1 and "(" not in tokens:
                title_line = title_line or start
        yield Record(sentence, tree, start), end


def _open_brackets(tokens: list[str]) -> int:
    return tokens.count("(") - tokens.count(")")


def _continues(line: str, next_line: str) -> bool:
    """Return whether a line with a tab leaves a bracket open, and the next line is the indented rest of its tree."""
    if "\t" not in line or not next_line[:1].isspace() or not next_line.strip():
        return False
    # A tab and a whole tree are a record with an empty sentence, and a tab after some words starts a record too.
    is_record = next_line.count("(") == next_line.count(")") and "\t" in next_line.rstrip()
    return not is_record and _open_brackets(_TOKEN.findall(line)) > 0


def _parenthesis_warning(text: str) -> str | None:
    may_match = "()" in text or "-RRB-" in text  # This test is much faster than the search.
    return _PARENTHESIS_ADVICE if may_match and _PARENTHESIS_AS_WORD.search(re.sub(QUOTED, "_", text)) else None


def _unbracketed_warning(text: str, tree: Tree) -> str | None:
    """Return a warning if a tree without outer parentheses looks like a comment, or like a sentence and a tree."""
    if COMMENT.match(text):
        return "this line looks like a comment or a banner, but is read as a tree. Delete it if it is not one."
    start, bracket, _ = text.partition("(")
    # A sentence's words would become the root and its leaves, and the real tree would become the last child.
    word_count = len(start.split())
    ends_in_one_tree = bracket and text.endswith(")") and tree.parents.count(0) == word_count
    if (ends_in_one_tree and word_count > 1) or (len(tree) > 1 and re.search(r";|\|\s*$|\[IN:", start)):
        return "this line is read as one tree with no sentence. If it starts with a sentence, put a tab after that."
    return None


def _wrong_format(format: str) -> str:
    return f"this looks like the {format} format, not brackets. Read it with `format={format!r}`."


def _refuse_formats(text: str, formats: Iterable[str]) -> None:
    for format in formats:
        if OTHER_FORMATS[format].match(text):
            table = " If it has other keys, end its name in .jsonl and choose two with `columns`."
            raise InputError(_wrong_format(format) + table * (format == "jsonl" and '"labels"' not in text))


def _check_notation(text: str) -> None:
    """Refuse text that would parse as a valid tree, but not as the one that was meant."""
    _refuse_formats(text, ["top", "prolog", "jsonl"])
    if text.startswith('"(') and text.endswith(')"'):
        raise InputError(f"the whole tree {SPREADSHEET_QUOTING}")
    if text.startswith(_WIDE_OPENING) and text.endswith(_WIDE_CLOSING):
        raise InputError("the tree has full-width brackets. Write ( and ) in their place.")


def _are_swapped(sentence: str, text: str) -> bool:
    return sentence.startswith("(") and sentence.endswith(")") and " " in text and not re.search("[()]", text)


def _build_tree(tokens: list[str]) -> Tree:
    _check_top_level(tokens)
    if tokens[0] != "(":
        tokens = ["(", *tokens, ")"]
    labels: list[str] = []
    parents: list[int] = []
    ancestors, previous = [NO_PARENT], ""
    for token in tokens:
        if token == ")":
            ancestors.pop()
        elif token == "(":
            parents.append(ancestors[-1])
            ancestors.append(len(labels))
            labels.append("")
        elif previous == "(":
            labels[-1] = _label(token)
        else:
            parents.append(ancestors[-1])
            labels.append(_label(token))
        previous = token
    if tokens[1] == "(" and parents.count(0) == 1:  # Drop the Penn Treebank's unlabelled outer pair.
        return Tree.build(labels[1:], [parent - 1 for parent in parents[1:]])
    return Tree.build(labels, parents)


def _check_top_level(tokens: list[str]) -> None:
    """Check that the brackets balance, and that the tokens outside them make one tree."""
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
        cause = "a comma is outside all parentheses, as in Prolog"
        raise InputError(f"{cause}. Read the file with `format='prolog'`, or put a tab between sentence and tree.")
    if outside[0] == "(" and len(outside) > 1:
        raise InputError("text follows the bracket that closes the tree. Check the brackets, and give one tree a line.")


def _label(token: str) -> str:
    if token[0] != '"' or token == '"':
        return token
    if not re.fullmatch(QUOTED, token):
        raise InputError(f'the quotes in {token[:40]} do not enclose a whole atom. Close them, or write \\" in quotes.')
    return unquote(token)
