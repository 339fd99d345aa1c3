"""What the baselines for tool calls share. A target is `{"name": ..., "arguments": {key: string or number}}`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import regex

from train.crf import Example

Lists = Mapping[str, Sequence[str]]
_WORD = regex.compile(r"\d+(?:[.,]\d+)?|\p{L}+(?:-\p{L}+)*|[%°]")


class Guess(NamedTuple):
    """A system's answer. The target is None if it abstains."""

    target: Any
    confidence: float


class Phrase(NamedTuple):
    """One word of a request, or all the words of a value that is copied under `key`."""

    text: str
    key: str | None = None


class Labelled(NamedTuple):
    """An example, cut into phrases."""

    phrases: Sequence[Phrase]
    frame: str  # as JSON, the function and the arguments that are not copied


def words_of(text: str) -> list[str]:
    """Split a request, and drop its punctuation."""
    return _WORD.findall(text)


def number_of(word: str) -> float | None:
    return float(word.replace(",", ".")) if word[0].isdigit() else None


def call_of(frame: str, copied: Mapping[str, Any]) -> dict[str, Any]:
    name, arguments = json.loads(frame)
    return {"name": name, "arguments": arguments | dict(copied)}


def copied_strings(examples: Sequence[Example]) -> dict[str, list[str]]:
    """Return the values of each key whose strings are nearly always in the request."""
    found = defaultdict(list)
    for example in examples:
        for key, value in example["target"]["arguments"].items():
            if isinstance(value, str):
                found[key].append((value, value in example["source"]))
    copied = (key for key, pairs in found.items() if fmean(is_there for _, is_there in pairs) > 0.9)
    return {key: sorted({value for value, _ in found[key]}) for key in copied}


def label(example: Example, string_keys: Lists) -> Labelled:
    """Find the first free place of each copied value, starting with the longest."""
    phrases = list(map(Phrase, words_of(example["source"])))
    fixed = dict(example["target"]["arguments"])
    for key, value in sorted(fixed.items(), key=lambda item: -len(str(item[1]))):
        wanted = list(map(Phrase, words_of(value))) if key in string_keys else []
        for start, phrase in enumerate(phrases):
            if wanted and phrases[start : start + len(wanted)] == wanted:
                phrases[start : start + len(wanted)] = [Phrase(value, key)]
            elif phrase.key is None and number_of(phrase.text) == value:
                phrases[start] = Phrase(phrase.text, key)
            else:
                continue
            del fixed[key]
            break
    return Labelled(phrases, json.dumps([example["target"]["name"], fixed], sort_keys=True))
