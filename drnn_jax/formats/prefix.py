r"""Polish notation, in which an operator comes before its operands: `sentence TAB * a + b c`.

The four arithmetic operators have two operands, and any other word has none. Other arities can be declared, and a word
can state its own, as `sin\1` does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import NO_PARENT, Tree
from drnn_jax.errors import InputError
from drnn_jax.formats.quoting import escape, unescape
from drnn_jax.formats.record import Record
from drnn_jax.formats.rows import format_row, read_rows, resembles_header
from drnn_jax.formats.text import Lines

_WITH_ARITY = re.compile(r"(.+)\\([0-9]{1,9})")
_DECLARE = "Declare the other operators with `arities`."


class PrefixFormat(str):
    """The format `"prefix"` with operators of your own. It can be given wherever a format's name can.

    Args:
        arities: The number of operands of each operator. `+`, `-`, `*` and `/` have two unless they are named.

    Example:
        >>> from drnn_jax import parse_tree
        >>> parse_tree("+ sin x 1", PrefixFormat({"sin": 1})) == parse_tree("(+ (sin x) 1)")
        True
    """

    arities: Mapping[str, int]

    def __new__(cls, arities: Mapping[str, int] | None = None) -> "PrefixFormat":
        arities = arities or {}
        if wrong := [label for label, arity in arities.items() if not isinstance(arity, int) or arity < 0]:
            raise InputError(f"the arity of {wrong[0]!r} is {arities[wrong[0]]!r}. Give a whole number, from 0.")
        format = super().__new__(cls, "prefix")
        format.arities = dict.fromkeys("+-*/", 2) | dict(arities)
        return format

    def __getnewargs__(self) -> tuple[Mapping[str, int]]:  # type: ignore[override]
        return (self.arities,)

    def read(self, lines: Lines, file: str) -> Iterator[Record]:
        """Yield the records of a file."""
        return read_rows(((number, self._without_stray_tab(line)) for number, line in lines), file, self.parse)

    def _without_stray_tab(self, line: str) -> str:
        """Remove a tab from the end of an expression that stands alone, which would otherwise be a sentence."""
        if "\t" in line and "\t" not in line.rstrip():
            with suppress(InputError):
                return line.rstrip() if len(self.parse(line)) > 1 else line
        return line

    def write(self, tree: Tree | None, sentence: Sequence[str] | None) -> str:
        """Return the line of one record."""
        if tree is None:
            return format_row(sentence, "")
        counts, words = Counter(tree.parents), []
        for node in (node for node, entering in tree.walk() if entering):
            word = escape(label := tree.labels[node], r"[\s()\[\]]")
            is_implied = counts[node] == self.arities.get(label, 0) and not _WITH_ARITY.fullmatch(word)
            words.append(word if is_implied else f"{word}\\{counts[node]}")
        if resembles_header(sentence, " ".join(words)):
            words[0] += f"\\{counts[0]}"
        return format_row(sentence, " ".join(words))

    def parse(self, text: str) -> Tree:
        """Parse the text of one expression."""
        labels, parents, missing = list[str](), list[int](), list[tuple[int, int]]()  # open nodes and their counts
        for word in split_words(text):
            if labels and not missing:
                raise InputError(f"the expression is complete before {word[:40]!r}. Is it in prefix order? {_DECLARE}")
            parent, count = missing.pop() if missing else (NO_PARENT, 1)
            missing += [(parent, count - 1)] if count > 1 else []
            stated = _WITH_ARITY.fullmatch(word)
            labels.append(unescape(stated[1] if stated else word))
            parents.append(parent)
            if arity := int(stated[2]) if stated else self.arities.get(labels[-1], 0):
                missing.append((len(labels) - 1, arity))
        if missing:
            node, count = missing[-1]
            raise InputError(f"{labels[node]!r} lacks {count} of its operands. Add them, or correct `arities`.")
        return Tree.build(labels, parents)


_ARITHMETIC = PrefixFormat()
read, write, parse = _ARITHMETIC.read, _ARITHMETIC.write, _ARITHMETIC.parse
