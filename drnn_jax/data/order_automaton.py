"""The reordering automaton, which walks a dependency tree and emits its words.

It starts at the root, or above the roots if there are several. Between two `EMIT`s it takes the only path that joins
the two words. An execution is a list of its actions, and executions and permutations correspond one to one.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from drnn_jax.data.parse import Parse
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.errors import InputError


class Action(NamedTuple):
    """One step of the automaton: `EMIT` a word, go `DOWN` to a word, or go `UP` from a word."""

    kind: Literal["EMIT", "UP", "DOWN"]
    word: int


def execution_of(parse: Parse, order: Sequence[int]) -> list[Action]:
    """List the automaton's actions that emit the words of a parse in a given order.

    Args:
        parse: The sentence.
        order: Its positions, counted from 0, in the order wanted.

    Returns:
        The actions. Each has a `kind`, which is `"EMIT"`, `"UP"` or `"DOWN"`, and a `word`.

    Example:
        >>> parse = Parse(("die", "Frau", "lacht"), ("ART", "NN", "VVFIN"), ("nk", "sb", "root"), (1, 2, NO_PARENT))
        >>> [action.kind for action in execution_of(parse, [2, 0, 1])]
        ['EMIT', 'DOWN', 'DOWN', 'EMIT', 'UP', 'EMIT']
    """
    actions = []
    here = parse.heads.index(NO_PARENT) if parse.heads.count(NO_PARENT) == 1 else NO_PARENT
    for word in order:
        rising = _path_to_root(parse, here)
        falling = _path_to_root(parse, word)
        shared = set(rising) & set(falling)
        actions += [Action("UP", node) for node in rising if node not in shared]
        actions += [Action("DOWN", node) for node in reversed(falling) if node not in shared]
        actions.append(Action("EMIT", word))
        here = word
    return actions


def order_of(parse: Parse, execution: Sequence[Action]) -> list[int]:
    """Find the order in which an execution emits the words. Raise `InputError` if the automaton forbids it.

    Args:
        parse: The sentence.
        execution: The automaton's actions.

    Returns:
        The positions of the words, in the order emitted.

    Example:
        >>> parse = Parse(("Ada", "lacht"), ("NE", "VVFIN"), ("sb", "root"), (1, NO_PARENT))
        >>> order_of(parse, execution_of(parse, [1, 0]))
        [1, 0]
    """
    order = [action.word for action in execution if action.kind == "EMIT"]
    if sorted(order) != list(range(len(parse.heads))):
        raise InputError(f"the execution emits the words {order}. It must emit each of {len(parse.heads)} words once.")
    if execution_of(parse, order) != list(execution):
        raise InputError("the execution makes a detour. It must go straight to each word, and end on the last EMIT.")
    return order


def format_execution(parse: Parse, execution: Iterable[Action]) -> str:
    """Write an execution as text, with one line for each fragment, which is the actions up to an `EMIT`."""
    parts = (
        "UP  " if kind == "UP" else f"{kind} {parse.forms[word]}" + ("\n" if kind == "EMIT" else "  ")
        for kind, word in execution
    )
    return "".join(parts).rstrip()


def _path_to_root(parse: Parse, word: int) -> list[int]:
    """Return a word and its ancestors, from the word up to its root."""
    path = []
    while word != NO_PARENT:
        path.append(word)
        word = parse.heads[word]
    return path
