"""Deterministic top-down tree automata over first children and next siblings."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain, pairwise
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

from drnn_jax.data.tree import Tree
from drnn_jax.errors import InputError

MOST_RULES = 1 << 21


@dataclass(frozen=True)
class Copy:
    """The symbol of a label that is copied from the sentence, and is not in the label vocabulary.

    Args:
        kind: The kind of the position that is copied. Every position is of kind 0, unless `Grammar.with_kinds` says
            otherwise.

    Example:
        >>> one_word = Automaton(0, [{Copy(): (1, 1)}, {}], [False, True])
        >>> one_word.accepts(Tree.node("Ada"), copied={"Ada"})
        True
    """

    kind: int = 0


class _Wildcard(Enum):
    OTHER = "other"


OTHER = _Wildcard.OTHER
"""The symbol of every label and every copy for which a state has no rule of its own."""

Symbol: TypeAlias = str | Copy | _Wildcard
Arity: TypeAlias = int | Collection[int] | None
State = TypeVar("State", bound=Hashable)


class Expansion(NamedTuple):
    """One state of an automaton whose states have no numbers yet."""

    may_end: bool
    rules: Mapping[Symbol, tuple[Hashable, Hashable]]


@dataclass(frozen=True)
class Automaton:
    """A set of trees. Each node has a state, which its parent gives to a first child, and a sibling to the next.

    `Grammar.compile` prepares an automaton for the searches, and `a & b` accepts the trees that both accept.

    Args:
        start: The state of the root.
        rules: For each state, the symbols that a node there may have. Each maps to the states of the node's first
            child and of its next sibling. A symbol is a label, a `Copy`, or `Automaton.OTHER`, which stands for every
            label and copy that has no rule in that state.
        may_end: For each state, whether there may be no node there. Such a state with no rules allows no node.

    Example:
        Here `f` has one or more children, all `a`.

        >>> rules = [{"f": (1, 3)}, {"a": (3, 2)}, {"a": (3, 2)}, {}]
        >>> automaton = Automaton(0, rules, may_end=[False, False, True, True])
        >>> automaton.accepts(Tree.node("f", "a", "a")), automaton.accepts(Tree.node("f"))
        (True, False)
    """

    OTHER: ClassVar[_Wildcard] = OTHER

    start: int
    rules: Sequence[Mapping[Symbol, tuple[int, int]]]
    may_end: Sequence[bool]

    def __post_init__(self) -> None:
        count = len(self.rules)
        if len(self.may_end) != count:
            raise InputError(f"`rules` has {count} states but `may_end` has {len(self.may_end)}. Give both for each.")
        _check_size(sum(map(len, self.rules)))
        successors = chain.from_iterable(row.values() for row in self.rules)
        for state in {self.start, *chain.from_iterable(successors)}.difference(range(count)):
            raise InputError(f"the automaton has no state {state!r}. Number its {count} states from 0.")
        for symbol in set().union(*self.rules):
            if not (isinstance(symbol, str | _Wildcard) or (isinstance(symbol, Copy) and 0 <= symbol.kind < 256)):
                raise InputError(f"{symbol!r} is no symbol. Give a string, or a `Copy` of a kind from 0 to 255.")

    @classmethod
    def from_arities(cls, arities: Mapping[str, Arity], others: Arity = 0) -> "Automaton":
        """Fix how many children each label has.

        Args:
            arities: For some labels, a number of children, a collection of such numbers, or None for any number.
            others: The same for every other label, and for copied words.

        Returns:
            The automaton.

        Example:
            >>> sums = Automaton.from_arities({"+": 2, "-": (1, 2)})
            >>> sums.accepts(Tree.node("+", "x", Tree.node("-", "y"))), sums.accepts(Tree.node("+", "x"))
            (True, False)
        """
        children: dict[Symbol, frozenset[int] | None] = {OTHER: _counts(others)}
        children.update((label, _counts(arity)) for label, arity in arities.items())

        # A state is the set of the numbers of nodes that may still come in a list of siblings, or None for any.
        def expand(counts: frozenset[int] | None) -> Expansion:
            if counts is None:
                return Expansion(True, {symbol: (child, None) for symbol, child in children.items()})
            later = frozenset(count - 1 for count in counts if count)
            rules = {symbol: (child, later) for symbol, child in children.items()} if later else {}
            return Expansion(0 in counts, rules)

        return explore(frozenset([1]), expand)

    @classmethod
    def from_trees(cls, trees: Iterable[Tree]) -> "Automaton":
        """Allow only the patterns that some trees show.

        The patterns are the roots, each label's numbers of children, and which labels come first, next to each other
        and last under each parent. A label that is always a leaf may be a word of its sentence. So a copied word may
        stand wherever such a leaf did, and all such leaves count as the same elder sibling.

        Args:
            trees: The trees, with their children in the order in which the model writes them.

        Returns:
            An automaton that accepts all these trees.

        Example:
            >>> seen = Automaton.from_trees([Tree.node("call", "Ada"), Tree.node("stop")])
            >>> seen.accepts(Tree.node("call", "Bob"), copied={"Bob"}), seen.accepts(Tree.node("call", "Ada", "Ada"))
            (True, False)
        """
        trees = list(trees)
        inner = {tree.labels[parent] for tree in trees for parent in tree.parents[1:]}
        leaf = Copy()

        # Collect each parent's numbers of children, and the labels that follow each of its children. None is the
        # root's parent, and stands at both ends of a list of siblings.
        arities: dict[str | None, set[int]] = defaultdict(set)
        follows: dict[tuple[str | None, Symbol | None], dict[str | None, None]] = defaultdict(dict)
        for tree in trees:
            for parent, children in [(None, [0]), *zip(tree.labels, tree.children(), strict=True)]:
                arities[parent].add(len(children))
                for previous, label in pairwise([None, *(tree.labels[child] for child in children), None]):
                    elder = previous if previous is None or previous in inner else leaf
                    follows[parent, elder][label] = None

        # A state is a parent, the previous sibling and the number of siblings so far. None is the state under a leaf.
        def expand(state: tuple[str | None, Symbol | None, int] | None) -> Expansion:
            if state is None:
                return Expansion(True, {})
            parent, elder, rank = state
            rules: dict[Symbol, tuple[Hashable, Hashable]] = {}
            if rank < max(arities[parent], default=0):
                for label in follows[parent, elder]:
                    if label in inner:
                        rules[label] = ((label, None, 0), (parent, label, rank + 1))
                    elif label is not None:
                        rules[label] = rules[leaf] = (None, (parent, leaf, rank + 1))
            return Expansion(None in follows[parent, elder] and rank in arities[parent], rules)

        return explore((None, None, 0), expand)

    @classmethod
    def from_template(cls, tree: Tree, hole: str = "_", rest: str = "...") -> "Automaton":
        """Allow the trees that fill the holes of a template.

        Args:
            tree: The template. Its other labels must be in the model's label vocabulary, so put a hole where a word
                is to be copied from the sentence.
            hole: The label of a leaf that stands for any subtree. On a node with children, it stands for any label.
            rest: The label of a last child that stands for any number of subtrees, including none.

        Returns:
            The automaton.

        Example:
            >>> calls = Automaton.from_template(Tree.node("and", Tree.node("call", "_"), "..."))
            >>> calls.accepts(Tree.node("and", Tree.node("call", "Ada"), "stop")), calls.accepts(Tree.node("and"))
            (True, False)
        """
        children = tree.children()
        next_sibling = {node: later for family in children for node, later in pairwise(family)}
        for node, label in enumerate(tree.labels):
            if label == rest and (children[node] or node in next_sibling):
                raise InputError(f"the template's {rest!r} must be a leaf and a last child. Write {hole!r} elsewhere.")

        def expand(node: int | Literal["nothing", "anything"]) -> Expansion:
            if node == "nothing":
                return Expansion(True, {})
            if node == "anything" or tree.labels[node] == rest:
                return Expansion(True, {OTHER: ("anything", "anything")})
            is_hole = tree.labels[node] == hole
            under_leaf = "anything" if is_hole else "nothing"
            child = children[node][0] if children[node] else under_leaf
            symbol = OTHER if is_hole else tree.labels[node]
            return Expansion(False, {symbol: (child, next_sibling.get(node, "nothing"))})

        return explore(0, expand)

    def __and__(self, other: "Automaton") -> "Automaton":
        """Return the product, which accepts the trees that both automata accept."""

        def expand(state: tuple[int, int]) -> Expansion:
            ours = self.rules[state[0]]
            theirs = other.rules[state[1]]
            rules: dict[Symbol, tuple[Hashable, Hashable]] = {}
            for symbol in chain(ours, theirs if OTHER in ours else ()):
                our_rule = ours.get(symbol, ours.get(OTHER))
                their_rule = theirs.get(symbol, theirs.get(OTHER))
                if our_rule and their_rule:
                    children, siblings = zip(our_rule, their_rule, strict=True)
                    rules[symbol] = (children, siblings)
            return Expansion(self.may_end[state[0]] and other.may_end[state[1]], rules)

        return explore((self.start, other.start), expand)

    def accepts(self, tree: Tree, copied: Container[str] = ()) -> bool:
        """Check a tree.

        Args:
            tree: The tree.
            copied: The labels to read as `Copy()`, which are the sentence's words that the label vocabulary lacks.

        Returns:
            Whether the automaton accepts the tree.

        Example:
            >>> Automaton.from_arities({"not": 1}).accepts(Tree.node("not", "x"))
            True
        """
        # The nodes are breadth-first, so it is enough to keep the state of the next child of each. The root's is last.
        waiting = [self.start] * (len(tree) + 1)
        for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True)):
            rules = self.rules[waiting[parent]]
            rule = rules.get(Copy() if label in copied else label, rules.get(OTHER))
            if not rule:
                return False
            waiting[node], waiting[parent] = rule
        return all(self.may_end[state] for state in waiting)

    def to_json(self) -> dict[str, Any]:
        """Describe the automaton in values that `json.dump` accepts.

        Returns:
            The three fields. A rule is `[symbol, child, sibling]`, where a `Copy` is its kind and `OTHER` is None.

        Example:
            >>> Automaton(0, [{"a": (1, 1), Copy(): (1, 1)}, {}], [False, True]).to_json()["rules"]
            [[['a', 1, 1], [0, 1, 1]], []]
        """

        def name(symbol: Symbol) -> str | int | None:
            if isinstance(symbol, Copy):
                return symbol.kind
            return symbol if isinstance(symbol, str) else None

        rules = [[[name(symbol), *map(int, rule)] for symbol, rule in row.items()] for row in self.rules]
        return {"start": int(self.start), "rules": rules, "may_end": list(map(bool, self.may_end))}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Automaton":
        """Undo `to_json`.

        Args:
            saved: The result of `to_json`.

        Returns:
            The automaton.

        Example:
            >>> sums = Automaton.from_arities({"+": 2})
            >>> Automaton.from_json(sums.to_json()) == sums
            True
        """

        def symbol(name: str | int | None) -> Symbol:
            if isinstance(name, int):
                return Copy(name)
            return OTHER if name is None else name

        try:
            rules = [{symbol(name): (child, sibling) for name, child, sibling in row} for row in saved["rules"]]
            return cls(saved["start"], rules, list(saved["may_end"]))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"this is no saved automaton ({error!r}). Give what `to_json` returned.") from error


class Numbering(dict[State, int]):
    """Gives a state the next number when it is first looked up, and adds it to `states` for a loop to visit."""

    def __init__(self, states: list[State]) -> None:
        super().__init__({state: number for number, state in enumerate(states)})
        self.states = states

    def __missing__(self, state: State) -> int:
        self[state] = len(self.states)
        self.states.append(state)
        return self[state]


def explore(start: Hashable, expand: Callable[[Any], Expansion]) -> Automaton:
    """Return the automaton of the states that `start` leads to."""
    numbers = Numbering([start])
    rules = []
    may_end = []
    rule_count = 0
    for state in numbers.states:
        ends, row = expand(state)
        rule_count += len(row)
        _check_size(rule_count)
        rules.append({symbol: (numbers[child], numbers[sibling]) for symbol, (child, sibling) in row.items()})
        may_end.append(ends)
    return Automaton(0, rules, may_end)


def named_labels(automaton: Automaton) -> set[str]:
    """Return the labels that have a rule."""
    return {symbol for symbol in set().union(*automaton.rules) if isinstance(symbol, str)}


def _counts(arity: Arity) -> frozenset[int] | None:
    if arity is None:
        return None
    counts = list(arity) if isinstance(arity, Collection) else [arity]
    if not all(isinstance(count, Integral) and int(count) >= 0 for count in counts):
        raise InputError(f"{arity!r} is no arity. Give a number of children, a list of such numbers, or None for any.")
    return frozenset(map(int, counts))


def _check_size(rules: int) -> None:
    if rules > MOST_RULES:
        raise InputError(f"the grammar has over {MOST_RULES:,} rules, which is too large to compile. Simplify it.")
