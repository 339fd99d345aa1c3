"""S-expressions and Penn Treebank brackets: `sentence TAB (label child ...)`."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError
from drnn_jax.formats import lookalikes, quoting, rows
from drnn_jax.formats.limits import NODES
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import ESCAPED, QUOTED, SPREADSHEET_QUOTING, word_pattern
from drnn_jax.formats.record import Record, join_words

# In a treebank's `(P ") (W hi) (P ")` each quotation mark is a word, so the text between them is not a quoted atom.
_BETWEEN_QUOTE_WORDS = r'\s*\)[^"]*\([^\s()"]+\s+"'
_TOKEN = re.compile(rf'[()]|(?!"{_BETWEEN_QUOTE_WORDS}){QUOTED}(?![^\s()])|{word_pattern("()")}')
_NEEDS_QUOTES = re.compile(rf'\A\Z|\A"|[\s(){ESCAPED}]')
_NEXT_RECORD = re.compile(r"[^\s()][^\t]*\t\s*\S")
# A line that ends in a bracket may be a record that has lost its tab. AMR's `# ::` fields are always comments.
_HASH_COMMENT = re.compile(r" *#( *::[^\t]*|[^\t]*[^\s)])?\s*$")
_NOT_PLAINLY_AN_ATOM = re.compile(r"[,;(\uff08]|\A[\[{#]|\A[%*=-]{3}|\A\*x\*|\A(nlu|version|%YAML)")
_WIDE_OPENING = "\uff08"
_WIDE_CLOSING = "\uff09"
_COMMA_OUTSIDE_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")
_UNCLOSED = "a bracket that opens in this tree is never closed. Add the missing ')'."
_UNOPENED = "a closing bracket has no opening one. Delete it, or put a label that holds it in quotes."

_OPENING_AS_WORD = re.compile(r"\([^\s()]*+\s++\(\)")
_CLOSING_AS_WORD = re.compile(r"\([^\s()]++\s++\)\)")
_PARENTHESIS_ADVICE = (
    "a parenthesis seems to be used as a word, as in (-LRB- (), where it cannot be told from a bracket. "
    'Write such a word as -LRB- or -RRB-, or in quotes: "(".'
)

# How the other formats begin. Nearly any text is valid as brackets, so they have to be recognised and refused.
_OTHER_FORMATS = {
    "top": re.compile(r"\[ ?[^\s\[\]]+\s.*\]\Z|\[(IN|SL):"),
    "prolog": re.compile(r"[^\s()\"]+\(.*,"),
    "jsonl": re.compile(r'(?s)\{\s*(?=").*"labels"'),
    "json": re.compile(r'\{\s*"'),
}


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file. If any tree spans several lines, blank lines are separators and not records."""
    pending: list[Record] = []  # Records wait here from the first blank line until its meaning is known.
    has_multiline_tree = False
    for record, last_line in _read_records(rows.refuse_table(lines, file), file):
        has_multiline_tree = has_multiline_tree or last_line > record.line
        pending.append(record)
        if has_multiline_tree or pending[0]:
            yield from filter(None, pending)
            pending.clear()
    yield from pending


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record."""
    if tree is None:
        return rows.format_row(sentence, "")
    atoms = [quote(label) if _NEEDS_QUOTES.search(label) else label for label in tree.labels]
    bracketed = set(tree.parents)
    if len(tree) == 1 and _needs_brackets(atoms[0], sentence):
        bracketed.add(0)
    parts = []
    for node, entering in tree.walk():
        if entering:
            parts.append(f" ({atoms[node]}" if node in bracketed else f" {atoms[node]}")
        elif node in bracketed:
            parts.append(")")
    return rows.format_row(sentence, "".join(parts).removeprefix(" "))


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
    quoted = quoting.to_json(label)
    if re.match(_BETWEEN_QUOTE_WORDS, quoted[1:]):
        return quoted.replace(")", r"\u0029", 1)
    return quoted


def check_cells(sentence: str, text: str) -> None:
    """Refuse a sentence and the text of a tree that would parse, but probably not as they were meant."""
    _check_notation(text)
    if quoting.are_all_quoted([sentence, text]):
        raise InputError(f"every cell {SPREADSHEET_QUOTING}")
    is_bracketed = sentence.startswith("(") or ("(" in sentence and " " in text)
    if text and "(" not in text and is_bracketed and sentence.endswith(")"):
        raise InputError(f"{rows.SWAPPED_COLUMNS} If they are in order, put the tree in brackets.")


def wrong_format(format: str) -> str:
    """Return the message for text that is in another format."""
    return f"this looks like the {format} format, not brackets. Read it with `format={format!r}`."


def _needs_brackets(atom: str, sentence: Sequence[str] | None) -> bool:
    """Return whether the reader might refuse or misread this atom as a whole tree."""
    if _NOT_PLAINLY_AN_ATOM.search(atom) or rows.resembles_header(sentence, atom):
        return True
    return join_words(sentence or ()).endswith((")", '"'))


def _read_records(lines: Lines, file: str) -> Iterator[tuple[Record, int]]:
    """Yield each record with the number of the line on which it ends."""
    with_next_line = pairwise(chain(lines, [(0, "")]))
    for (start, first_line), (next_number, next_line) in with_next_line:
        if _HASH_COMMENT.match(first_line):
            continue
        end = start
        texts = [first_line]
        try:
            sentence, text = rows.split_row(first_line, _parse_alone, _continues(first_line, next_line))
            texts = [text]
            check_cells(" ".join(sentence or ()), text)
            tokens = _TOKEN.findall(text)
            if sentence is None:
                _check_alone(tokens)
            # The tree goes on over lines until its brackets close.
            depth = _open_brackets(tokens)
            while depth > 0:
                if not next_number or _NEXT_RECORD.match(next_line):
                    raise InputError(_UNCLOSED)
                (end, line), (next_number, next_line) = next(with_next_line)
                texts.append(line)
                more_tokens = _TOKEN.findall(line)
                tokens += more_tokens
                NODES.check(len(tokens) // 3)  # A node takes at most three tokens.
                depth += _open_brackets(more_tokens)
            tree = _build_tree(tokens) if tokens else None
            if end > start:
                _check_parentheses(" ".join(texts))
        except InputError as error:
            if error.file is not None:
                raise
            if error.message in (_UNCLOSED, _UNOPENED) and any(_parentheses_as_words(" ".join(texts))):
                raise InputError(_PARENTHESIS_ADVICE, file, start) from None
            raise InputError(rows.likelier_cause(first_line) or error.message, file, start) from None
        yield Record(sentence, tree, start), end


def _parse_alone(text: str) -> Tree:
    tokens = _TOKEN.findall(text)
    _check_alone(tokens)
    return _build_tree(tokens)


def _check_alone(tokens: list[str]) -> None:
    """Refuse a line with no sentence unless it is one atom or is in brackets. Any title would otherwise be a tree."""
    if not tokens or tokens[0] == "(":
        return
    if len(tokens) > 1 or lookalikes.COMMENT.match(tokens[0]) or re.fullmatch(r'[^"]+;.+', tokens[0]):
        cause = "this line has no tab, so it must be one atom or one tree in brackets"
        remedy = "If it starts with a sentence, put a tab after that. If it is a title, delete it."
        raise InputError(f"{cause}. {remedy} If it is a tree, put brackets around it.")


def _open_brackets(tokens: list[str]) -> int:
    return tokens.count("(") - tokens.count(")")


def _continues(line: str, next_line: str) -> bool:
    """Return whether a line with a tab leaves a bracket open, and the next line is the indented rest of its tree."""
    if "\t" not in line or not next_line[:1].isspace() or not next_line.strip():
        return False
    # A tab and a whole tree are a record with an empty sentence, and a tab after some words starts a record too.
    is_record = next_line.count("(") == next_line.count(")") and "\t" in next_line.rstrip()
    return not is_record and _open_brackets(_TOKEN.findall(line)) > 0


def _parentheses_as_words(text: str) -> tuple[bool, bool]:
    """Return whether an opening parenthesis seems to be a word, and whether a closing one does."""
    text = re.sub(QUOTED, "_", text)
    return bool(_OPENING_AS_WORD.search(text)), bool(_CLOSING_AS_WORD.search(text))


def _check_parentheses(text: str) -> None:
    """Refuse `(X (P () (N fee) (P )))`, whose brackets balance. A lone `(f ())` has an empty label."""
    if "()" in text and all(_parentheses_as_words(text)):
        raise InputError(_PARENTHESIS_ADVICE)


def _check_notation(text: str) -> None:
    """Refuse text that would parse as a valid tree, but not as the one that was meant."""
    for format, beginning in _OTHER_FORMATS.items():
        if beginning.match(text):
            raise InputError(wrong_format(format))
    _check_parentheses(text)
    if re.fullmatch(QUOTED, text) and "(" in text and text.endswith(')"'):
        raise InputError(f"the whole tree {SPREADSHEET_QUOTING}")
    if _WIDE_OPENING in text and _WIDE_CLOSING in text and (text[0] == _WIDE_OPENING or "(" not in text):
        raise InputError("the tree has full-width brackets. Write ( and ) in their place.")


def _build_tree(tokens: list[str]) -> Tree:
    if not tokens:
        raise InputError("there is no tree here. Write one such as (label child child).")
    if _open_brackets(tokens):
        raise InputError(_UNCLOSED if _open_brackets(tokens) > 0 else _UNOPENED)
    has_outer_brackets = tokens[0] == "("
    if not has_outer_brackets:
        tokens = ["(", *tokens, ")"]
    labels = [""]
    parents = [NO_PARENT]
    ancestors = [0]  # the nodes whose brackets are open
    for previous, token in pairwise(tokens):
        is_outside = len(ancestors) <= (0 if has_outer_brackets else 1)
        if is_outside and token[0] != '"' and _COMMA_OUTSIDE_NUMBER.search(token):
            cause = "a comma is outside all parentheses, as in Prolog"
            raise InputError(f"{cause}. Read the file with `format='prolog'`, or put a tab between sentence and tree.")
        if not ancestors:
            cause = "text follows the bracket that closes the tree"
            raise InputError(f"{cause}. Check the brackets, and give one tree a line.")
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
    if tokens[1] == "(" and parents.count(0) == 1:  # Drop the Penn Treebank's unlabelled outer pair.
        return Tree.build(labels[1:], [parent - 1 for parent in parents[1:]])
    return Tree.build(labels, parents)


def _label(token: str) -> str:
    if token[0] != '"' or token == '"':
        return token
    if not re.fullmatch(QUOTED, token):
        raise InputError(f'the quotes in {token[:40]} do not enclose a whole atom. Close them, or write \\" in quotes.')
    return quoting.unquote(token)
