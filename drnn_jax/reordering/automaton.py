"""The reordering automaton, which walks a dependency tree and emits its words.

It starts at the root, or above the roots if there are several. Between two `EMIT`s it takes the one path that joins
the two words, so executions and permutations correspond one to one.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from drnn_jax.errors import InputError
from drnn_jax.trees.parse import Parse
from drnn_jax.trees.tree import NO_PARENT


class Action(NamedTuple):
    """`EMIT` a word, go `DOWN` to a word, or go `UP` from a word."""

    kind: Literal["EMIT", "UP", "DOWN"]
    word: int


def execution_of(parse: Parse, order: Sequence[int]) -> list[Action]:
    """The actions that emit the words of `parse` in `order`.

    >>> parse = Parse(("die", "Frau", "lacht"), ("ART", "NN", "VVFIN"), ("nk", "sb", "root"), (1, 2, NO_PARENT))
    >>> print(format_execution(parse, execution_of(parse, [2, 0, 1])))
    EMIT lacht
    DOWN Frau  DOWN die  EMIT die
    UP  EMIT Frau
    """
    actions, here = [], _start(parse)
    for word in order:
        rising, falling = _lineage(parse, here), _lineage(parse, word)
        shared = set(rising) & set(falling)
        actions += [Action("UP", node) for node in rising if node not in shared]
        actions += [Action("DOWN", node) for node in reversed(falling) if node not in shared]
        actions.append(Action("EMIT", word))
        here = word
    return actions


def order_of(parse: Parse, execution: Sequence[Action]) -> list[int]:
    """The order in which `execution` emits the words. Raises `InputError` if the automaton forbids it."""
    order = [action.word for action in execution if action.kind == "EMIT"]
    if sorted(order) != list(range(len(parse.heads))):
        raise InputError(f"the execution emits the words {order}. It must emit each of {len(parse.heads)} words once.")
    if execution_of(parse, order) != list(execution):
        raise InputError("the execution strays. It must take the direct path to each word, and end on the last EMIT.")
    return order


def format_execution(parse: Parse, execution: Iterable[Action]) -> str:
    """An execution in words, one fragment to a line."""
    parts = (
        "UP  " if kind == "UP" else f"{kind} {parse.forms[word]}" + ("\n" if kind == "EMIT" else "  ")
        for kind, word in execution
    )
    return "".join(parts).rstrip()


def _start(parse: Parse) -> int:
    return parse.heads.index(NO_PARENT) if parse.heads.count(NO_PARENT) == 1 else NO_PARENT


def _lineage(parse: Parse, word: int) -> list[int]:
    """A word and its ancestors, lowest first."""
    lineage = []
    while word != NO_PARENT:
        lineage.append(word)
        word = parse.heads[word]
    return lineage
