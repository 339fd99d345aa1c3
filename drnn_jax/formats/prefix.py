r"""Polish notation, in which an operator comes before its operands: `sentence TAB * a + b c`.

The four arithmetic operators have two operands, and any other word has none. Other arities can be declared, and a word
can state its own, as `sin\1` does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from drnn_jax.data.tokens import split_words
from drnn_jax.data.tree import NO_PARENT, Tree, depth_first_order
from drnn_jax.errors import InputError
from drnn_jax.formats.lines import Lines
from drnn_jax.formats.quoting import escape, unescape
from drnn_jax.formats.record import Record
from drnn_jax.formats.rows import format_row, read_rows, resembles_header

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
        for label, arity in arities.items():
            if not isinstance(arity, int) or arity < 0:
                raise InputError(f"the arity of {label!r} is {arity!r}. Give a whole number, from 0.")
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
        counts = Counter(tree.parents)
        words = []
        for node in depth_first_order(tree):
            label = tree.labels[node]
            word = escape(label, r"[\s()\[\]]")
            is_implied = counts[node] == self.arities.get(label, 0) and not _WITH_ARITY.fullmatch(word)
            words.append(word if is_implied else f"{word}\\{counts[node]}")
        if resembles_header(sentence, " ".join(words)):
            words[0] += f"\\{counts[0]}"
        return format_row(sentence, " ".join(words))

    def parse(self, text: str) -> Tree:
        """Parse the text of one expression."""
        labels: list[str] = []
        parents: list[int] = []
        unfinished: list[int] = []  # the operators that lack operands, innermost last
        missing: list[int] = []  # how many operands each node lacks
        for node, word in enumerate(split_words(text)):
            if labels and not unfinished:
                raise InputError(f"the expression is complete before {word[:40]!r}. Is it in prefix order? {_DECLARE}")
            parents.append(unfinished[-1] if unfinished else NO_PARENT)
            if unfinished:
                missing[unfinished[-1]] -= 1
                if not missing[unfinished[-1]]:
                    unfinished.pop()
            stated = _WITH_ARITY.fullmatch(word)
            labels.append(unescape(stated[1] if stated else word))
            missing.append(int(stated[2]) if stated else self.arities.get(labels[node], 0))
            if missing[node]:
                unfinished.append(node)
        if unfinished:
            cause = f"{labels[unfinished[-1]]!r} lacks {missing[unfinished[-1]]} of its operands"
            raise InputError(f"{cause}. Add them, or correct `arities`.")
        return Tree.build(labels, parents)
