"""Check the values that a search found, and choose the one to answer with, if any.

The search follows the training layout alone. A narrowing schema, and any keyword such as `maximum`, is a check on the
model's best value, and no reason to give another: "volume 150" must not become 0 because 0 is allowed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from drnn_jax.data.tree import Tree
from drnn_jax.formats.json_values import MAX_DEPTH, canonical, is_too_deep
from drnn_jax.formats.quoting import to_json
from drnn_jax.schema.decoding import Decoded
from drnn_jax.schema.json_schema import Schema
from drnn_jax.schema.spans import position_of, spans_of

# How far a value may rank below the best one, as a log-probability.
NEARLY_AS_LIKELY = math.log(4)
_PLAUSIBLE = math.log(20)

_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Candidate:
    """One of the values that a search found for a request.

    Attributes:
        tree: The tree that the model wrote.
        ranking_score: The number by which the search sorted its trees.
        decoded: The tree's value.
        schemas: The schemas that an answer must satisfy.
        flaw: Why the search's result is not the model's own choice, if it is not.
        in_words: The value before a list made any of its strings into other JSON, or None if no list applies.
        corrected: What was typed, by its JSON pointer, wherever a listed value is spelled otherwise.
    """

    tree: Tree
    ranking_score: float
    decoded: Decoded
    schemas: Sequence[Schema]
    flaw: str | None = None
    in_words: object = None
    corrected: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def errors(self) -> tuple[str, ...]:
        """Why this value cannot be given. It is empty if it can."""
        if self.flaw:
            return (self.flaw,)
        if is_too_deep(self.decoded.value):  # A recursive schema lets a barely trained model nest without end.
            return (f"the value is nested over {MAX_DEPTH} levels deep",)
        faults = self.decoded.gaps or [error for schema in self.schemas for error in self._errors_under(schema)]
        if not faults:
            return ()
        understood = to_json(self.decoded.value)
        if len(understood) > _LONGEST_QUOTE:
            understood = understood[:_LONGEST_QUOTE] + "..."
        return (*dict.fromkeys(faults), f"the request was understood as {understood}")

    def _errors_under(self, schema: Schema) -> list[str]:
        """Check the value. Where a list gives an id for a name, a schema may describe either."""
        errors = schema.errors(self.decoded.value)
        has_ids = errors and self.in_words is not None and self.in_words != self.decoded.value
        return [] if has_ids and not schema.errors(self.in_words) else errors


def distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Keep the first candidate for each value. For example, equal words at two positions give the same value."""
    first: dict[object, Candidate] = {}
    for candidate in candidates:
        value = candidate.decoded.value
        text = None if is_too_deep(value) else canonical(value)
        first.setdefault((text, bool(candidate.decoded.gaps), candidate.flaw), candidate)
    return list(first.values())


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """Return the candidate that decides the answer. If it has errors, there is no answer."""
    best = candidates[0]
    plausible = [candidate for candidate in candidates if _lead(best, candidate) <= _PLAUSIBLE]

    def may_stand_in(candidate: Candidate) -> bool:
        if candidate is best:
            return True
        return _lead(best, candidate) <= NEARLY_AS_LIKELY and _differ_only_in_bounds(best, candidate)

    chosen = next((candidate for candidate in plausible if may_stand_in(candidate) and not candidate.errors), best)
    if chosen.errors:
        return chosen
    # A number unlike those of training confuses the model, which may then pass over it. Do not give such a value if
    # it is plausible that the number was meant, and is not allowed.
    uses_more_numbers = (candidate for candidate in plausible if candidate.decoded.numbers > chosen.decoded.numbers)
    return next((candidate for candidate in uses_more_numbers if candidate.errors), chosen)


def _lead(best: Candidate, other: Candidate) -> float:
    return best.ranking_score - other.ranking_score


def _differ_only_in_bounds(first: Candidate, second: Candidate) -> bool:
    """Return whether two trees have the same shape and labels, and each span of one overlaps that of the other."""

    def labels(tree: Tree) -> list[str]:
        return [label if position_of(label) is None else "" for label in tree.labels]

    if first.tree.parents != second.tree.parents or labels(first.tree) != labels(second.tree):
        return False
    pairs = zip(spans_of(first.tree), spans_of(second.tree), strict=True)
    return all(max(span.first, other.first) <= min(span.last, other.last) for span, other in pairs)
