"""Keep what belongs to one training example out of the answers to other requests.

Under a key whose values are copied, such as a contact's name, an example may hold a value that its text lacks. If the
model learned that as a label, it could write it for anyone. A value that many examples hold, such as "current" for
"here", is part of the application, and is learned.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.schema.encoding import Encoded
from drnn_jax.schema.layout import LITERAL, Addition, Layout, with_additions
from drnn_jax.schema.spans import spans_of

FEWEST_REQUESTS = 3
"""So many different requests must have a value before it is learned under a key whose values are copied."""

_IDENTIFYING_DIGITS = 4  # A PIN or an account has this many significant digits. 5, 100 and 3600 identify nobody.


def with_public_values(layout: Layout, texts: Sequence[str], encoded: Sequence[Encoded]) -> Layout:
    """Return the layout that can write these examples, apart from their private values."""
    requests: dict[str, set[str]] = defaultdict(set)
    for text, example in zip(texts, encoded, strict=True):
        for literal in example.literals:
            requests[literal.text].add(text)
    literals = {literal for example in encoded for literal in example.literals}
    keys = {key for example in encoded for key in example.keys}
    copied_keys = {span.key for example in encoded for span in spans_of(example.tree)}

    def is_rare(literal: str) -> bool:
        return len(requests[literal]) < FEWEST_REQUESTS

    private = set(_private_literals(layout.extended(literals, keys), copied_keys, is_rare))
    return layout.extended(literals - private, keys)


def with_private_values_withheld(layout: Layout, labels: Vocabulary, tags: Vocabulary | None) -> Layout:
    """Find the private values of a model that was trained without looking for them, from its vocabularies."""
    if layout.withheld is not None:
        return layout
    rare = rare_labels(labels)
    if tags:
        copied_keys = {tag.removeprefix("B") for tag in tags.entries if tag.startswith("B")}
    else:
        copied_keys = {place.key for place in layout.shared_places(layout)}
    private = _private_literals(layout, copied_keys, lambda literal: LITERAL + literal in rare)
    return replace(layout, withheld=with_additions({}, private))


def rare_labels(labels: Vocabulary) -> set[str]:
    """Return the labels that training saw least, which is once or never."""
    # Labels are sorted by falling count and then by spelling, so these are in the last ascending run.
    entries = labels.entries
    first_rare = max((index for index in range(1, len(entries)) if entries[index] < entries[index - 1]), default=0)
    return set(entries[first_rare:])


def _private_literals(
    layout: Layout, copied_keys: Container[str], is_rare: Callable[[str], bool]
) -> Iterator[Addition]:
    for place, _, key in layout.shared_places(layout):
        if key in copied_keys:
            for literal in layout.literals.get(place.name, ()):
                if is_rare(literal) and _may_identify(literal):
                    yield Addition(place.name, literal)


def _may_identify(literal: str) -> bool:
    if literal.startswith('"'):
        return bool(json.loads(literal))
    return len(Decimal(literal).normalize().as_tuple().digits) >= _IDENTIFYING_DIGITS
