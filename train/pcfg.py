"""The baseline of the DRNN paper's section 4.1: a PCFG that puts a tree over a string of its labels."""

import math
from collections.abc import Sequence
from functools import cache

import nltk
from nltk import Nonterminal

import drnn_jax as drnn

Best = tuple[float, tuple[drnn.Tree, ...]]


class Grammar:
    """A node writes its label and then its children, depth-first. The root writes no label.

    Rules give one child at a time, so that a family which training never saw can still be parsed. A child depends
    on its parent's label, and with `siblings` also on that of its previous sibling.
    """

    def __init__(self, trees: Sequence[drnn.Tree], siblings: bool) -> None:
        self.root = trees[0].labels[0]
        self.siblings = siblings
        rules = []
        for tree in trees:
            for node, (label, family) in enumerate(zip(tree.labels, tree.children(), strict=True)):
                rest = self._family(label)
                rules += [nltk.Production(Nonterminal(label), [label, rest] if family else [label])] * (node > 0)
                for child in family:
                    own = Nonterminal(tree.labels[child])
                    after = self._family(label, tree.labels[child])
                    rules.append(nltk.Production(rest, [own] if child == family[-1] else [own, after]))
                    rest = after
        self.pcfg = nltk.induce_pcfg(self._family(self.root), rules)
        self._rules = {(rule.lhs(), *rule.rhs()): math.log(rule.prob()) for rule in self.pcfg.productions()}

    def parse(self, words: Sequence[str]) -> tuple[float, drnn.Tree]:
        """The likeliest tree with its log-probability, or the flat tree if the grammar has none.

        This finds what NLTK's `ViterbiParser` does, without trying every rule on every span.
        """

        def rule(*symbols: object) -> float:
            return self._rules.get(symbols, -math.inf)

        @cache
        def subtree(start: int, end: int) -> tuple[float, drnn.Tree]:
            label = words[start]
            if end == start + 1:
                return rule(Nonterminal(label), label), drnn.Tree.node(label)
            score, below = family(label, None, start + 1, end)
            return score + rule(Nonterminal(label), label, self._family(label)), drnn.Tree.node(label, *below)

        @cache
        def family(parent: str, previous: str | None, start: int, end: int) -> Best:
            head = self._family(parent, previous), Nonterminal(words[start])
            score, only = subtree(start, end)
            choices: list[Best] = [(score + rule(*head), (only,))]
            goes_on = rule(*head, self._family(parent, words[start]))
            for split in range(start + 1, end):
                score, first = subtree(start, split)
                more, others = family(parent, words[start], split, end)
                choices.append((goes_on + score + more, (first, *others)))
            return max(choices, key=lambda choice: choice[0])

        score, children = family(self.root, None, 0, len(words)) if words else (-math.inf, ())
        return score, drnn.Tree.node(self.root, *(children if score > -math.inf else words))

    def _family(self, parent: str, previous: str | None = None) -> Nonterminal:
        """The children of `parent` that are still to come."""
        return Nonterminal(f"{parent} > {previous if self.siblings else previous is not None}")
