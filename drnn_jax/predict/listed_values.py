"""Replace the strings that a value copied by the listed values that they name."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from drnn_jax.data.tokens import Tokens
from drnn_jax.formats.json_values import is_too_deep, shorten
from drnn_jax.predict.candidates import Candidate
from drnn_jax.predict.value_lists import Mention, fold

_MOST_QUOTED = 5


def with_listed_values(candidate: Candidate, tokens: Tokens, mentions: Sequence[Mention]) -> Candidate:
    """Return a candidate in which each string that is a mention, apart from punctuation, has the mention's value."""
    decoded = candidate.decoded
    if not mentions or is_too_deep(decoded.value):
        return candidate
    by_place = {(mention.key, mention.first, mention.last): mention for mention in mentions}
    words = [position for position, token in enumerate(tokens) if fold(token)]
    value = in_words = decoded.value
    gaps = list(decoded.gaps)
    corrected = {}
    for pointer, (start, end) in decoded.offsets.items():
        path, typed = _follow(pointer, decoded.value)
        key = next((step for step in reversed(path) if isinstance(step, str)), "")
        inside = [position for position in words if start <= tokens.offsets[position][0] < end]
        mention = by_place.get((key, inside[0], inside[-1])) if inside and isinstance(typed, str) else None
        if not mention:
            continue
        if len(mention.values) > 1:
            choices = " or ".join(map(shorten, mention.values[:_MOST_QUOTED]))
            gaps.append(f"at {pointer or 'the top'}, {shorten(typed)} may be {choices}")
            continue
        (listed,) = mention.values
        value = _replaced(value, path, deepcopy(listed))
        in_words = _replaced(in_words, path, listed if isinstance(listed, str) else typed)
        if mention.is_corrected:
            corrected[pointer] = typed
    return replace(candidate, decoded=decoded._replace(value=value, gaps=gaps), in_words=in_words, corrected=corrected)


def _follow(pointer: str, value: Any) -> tuple[list[str | int], Any]:
    """Return the keys and indices of a JSON pointer, and what stands there."""
    path: list[str | int] = []
    for step in pointer.split("/")[1:]:
        path.append(int(step) if isinstance(value, list) else step.replace("~1", "/").replace("~0", "~"))
        value = value[path[-1]]
    return path, value


def _replaced(value: Any, path: Sequence[str | int], new: object) -> object:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    return copy
