"""The notation of task-oriented parsing: `sentence TAB [IN:GREET hello [SL:NAME Ada ] ]`."""

import re
from collections.abc import Iterator, Sequence

from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import escape, unescape, word_pattern
from drnn_jax.formats.record import Record
from drnn_jax.formats.rows import format_row, read_rows

_TOKEN = re.compile(rf"(\[\s*)?({word_pattern('[]')})|([\[\]])")


def read(lines: Lines, file: str) -> Iterator[Record]:
    """Yield the records of a file."""
    return read_rows(lines, file, parse)


def write(tree: Tree | None, sentence: Sequence[str] | None) -> str:
    """Return the line of one record."""
    if tree is None:
        return format_row(sentence, "")
    # An intent or a slot keeps its brackets when it holds no words.
    intents_and_slots = [node for node, label in enumerate(tree.labels) if label.startswith(("IN:", "SL:"))]
    bracketed = {0, *tree.parents, *intents_and_slots}
    parts = []
    for node, entering in tree.walk():
        if entering:
            parts.append("[" * (node in bracketed) + escape(tree.labels[node], r"[\s\[\]]"))
        elif node in bracketed:
            parts.append("]")
    return format_row(sentence, " ".join(parts))


def parse(text: str) -> Tree:
    """Parse the text of one tree."""
    labels: list[str] = []
    parents: list[int] = []
    ancestors = [NO_PARENT]
    for opening, word, bracket in _TOKEN.findall(text):
        if bracket == "[":
            raise InputError("an opening bracket has no label. Write one after it, as in [IN:GREET.")
        if len(ancestors) == 1 and (labels or not opening):
            cause = f"{(opening + word or bracket)[:40]!r} is outside the tree's square brackets"
            raise InputError(f"{cause}. Write the sentence, a tab, and one tree such as [IN:GREET hello ].")
        if bracket:
            ancestors.pop()
            continue
        labels.append(unescape(word))
        parents.append(ancestors[-1])
        if opening:
            ancestors.append(len(labels) - 1)
    if len(ancestors) > 1:
        raise InputError(f"the bracket of {labels[ancestors[-1]]!r} is never closed. Add the missing ']'.")
    return Tree.build(labels, parents)
