"""An application's lists of values, indexed once, and the places where a request mentions one.

Names are compared in a folded form, which has no case, accents, spaces or punctuation. The folded names are sorted, so
a binary search tells whether some name starts with the words that have been read so far.
"""

import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import regex

from drnn_jax.data.raw import tokenize
from drnn_jax.data.tokens import Tokens
from drnn_jax.errors import InputError
from drnn_jax.formats.json_values import canonical, shorten, tree_of

_ACCENTS = regex.compile(r"[\u0300-\u036f]")
_PUNCTUATION = regex.compile(r"(?![#&%@*])[\p{P}\p{Cf}\s]")  # Those five stand for words, as in C#.

# Short names differ by a single letter, as Tim and Tom do, and longer ones by their endings, as Daniel and Daniela do.
_SHORTEST_CORRECTED = 5
_SHORTEST_WITH_ANY_SLIP = 8

_ITEM = 'Give a string, or {"value": ..., "synonyms": ["...", ...]}.'


class Entry(NamedTuple):
    """One way to name a value under a key."""

    key: str
    spelling: str
    value: Any


class Mention(NamedTuple):
    """Some tokens of a request that name a listed value."""

    key: str
    first: int
    last: int
    values: Sequence[Any]  # several if the name is ambiguous
    is_corrected: bool  # whether its letters differ from the listed ones

    @property
    def positions(self) -> range:
        return range(self.first, self.last + 1)

    def holds(self, first: int, last: int) -> bool:
        """Return whether these tokens lie within the mention."""
        return self.first <= first and last <= self.last


def read_entries(lists: object) -> list[Entry]:
    """Check a user's lists, and return an entry for each value and each synonym."""
    if not isinstance(lists, Mapping):
        raise InputError('the values are no object. Give a list for each key, as in {"room": ["Kitchen", "Hall"]}.')
    entries = []
    for key, items in lists.items():
        if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
            raise InputError(f"the values of {key!r} are no list. Put them in one.")
        for number, item in enumerate(items, 1):
            try:
                entries += _entries_of(key, item)
            except InputError as error:
                raise InputError(f"in item {number} of {key!r}, {error.message}") from None
    return entries


def _entries_of(key: str, item: object) -> list[Entry]:
    if isinstance(item, str):
        return [Entry(key, item, item)]
    if not isinstance(item, Mapping) or "value" not in item or item.keys() - {"value", "synonyms"}:
        raise InputError(f"this is no string, and no object with just a value and its synonyms. {_ITEM}")
    value = item["value"]
    synonyms = item.get("synonyms") or []
    if not isinstance(synonyms, list | tuple) or not all(isinstance(synonym, str) for synonym in synonyms):
        raise InputError(f"the synonyms are no list of strings. {_ITEM}")
    if isinstance(value, str):
        return [Entry(key, spelling, value) for spelling in (value, *synonyms)]
    tree_of(value)  # This refuses what is not JSON.
    if not synonyms:
        raise InputError(f"no request can name {shorten(value)}, which is no string. Give it a synonym.")
    return [Entry(key, spelling, value) for spelling in synonyms]


class ValueIndex:
    """Finds the entries that a request mentions, in a time that hardly depends on how many there are."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)  # by their folded names
        self._words: set[str] = set()
        for entry in entries:
            words = list(map(fold, tokenize(entry.spelling)))
            self._entries["".join(words)].append(entry)
            self._words.update(words)
        self._names = sorted(self._entries)
        self._letters: dict[str, set[str]] = defaultdict(set)  # those of all the words with each first letter
        for word in self._words:
            self._letters[word[:1]].update(word)

    def mentions(self, tokens: Tokens, known: Container[str]) -> list[Mention]:
        """Return every mention, even those that overlap. A word that is `known` is never taken for a misspelling."""
        words = list(map(fold, tokens))
        exact = dict(self._matches([[word] for word in words]))
        named = {position for positions in exact for position in positions}
        readings = [
            [word] if position in named or token.lower() in known else self._corrections(word) or [word]
            for position, (token, word) in enumerate(zip(tokens, words, strict=True))
        ]
        matches = exact.items() if readings == [[word] for word in words] else self._matches(readings)

        by_place: dict[tuple[str, range], list[Entry]] = defaultdict(list)
        for positions, name in matches:
            has_comma = "," in tokens[positions.start : positions.stop]  # "Anna, Maria" is not Anna Maria.
            for entry in self._entries[name]:
                if not has_comma or "," in entry.spelling:
                    by_place[entry.key, positions].append(entry)
        return [_mention(tokens, positions, entries) for (_, positions), entries in by_place.items()]

    def _matches(self, readings: Sequence[Sequence[str]]) -> Iterator[tuple[range, str]]:
        """Yield each run of tokens that spells a name, with that name. Each token has some folded readings."""
        for first, first_readings in enumerate(readings):
            if not first_readings[0]:
                continue
            prefixes = [""]
            for last in range(first, len(readings)):
                if not readings[last][0]:
                    continue
                longer = (prefix + word for prefix in prefixes for word in readings[last])
                prefixes = list(filter(self._starts_a_name, longer))
                if not prefixes:
                    break
                yield from ((range(first, last + 1), name) for name in prefixes if name in self._entries)

    def _starts_a_name(self, prefix: str) -> bool:
        index = bisect_left(self._names, prefix)
        return index < len(self._names) and self._names[index].startswith(prefix)

    def _corrections(self, word: str) -> list[str]:
        """Return the listed words from which one slip makes this one. The first letter must be right."""
        if len(word) < _SHORTEST_CORRECTED or not word.isalpha() or word in self._words:
            return []
        letters = self._letters.get(word[0], ())
        allows_any_slip = len(word) >= _SHORTEST_WITH_ANY_SLIP
        guesses = [word + letter for letter in letters] if allows_any_slip else []
        for index in range(1, len(word)):
            before = word[:index]
            rest = word[index:]
            guesses += [before + letter + rest for letter in letters]  # A letter was dropped.
            guesses.append(before + rest[1:2] + rest[0] + rest[2:])  # Two were swapped.
            if len(rest) > 1 or rest == before[-1] or len(before) >= _SHORTEST_WITH_ANY_SLIP:
                guesses.append(before + rest[1:])  # One was added.
            if allows_any_slip:
                guesses += [before + letter + rest[1:] for letter in letters]  # One was replaced.
        return sorted(guess for guess in self._words.intersection(guesses) if len(guess) >= _SHORTEST_CORRECTED)


@lru_cache(maxsize=1 << 14)
def fold(token: str) -> str:
    """Return a token without case, accents or punctuation. Digits get a space after them, so that 1.2 is not 12.

    >>> [fold(token) for token in ("Küche", "-", "STRASSE", "Straße", "12")]
    ['kuche', '', 'strasse', 'strasse', '12 ']
    """
    folded = _ACCENTS.sub("", _letters(token))
    return folded + " " if folded.isdigit() else folded


def _letters(text: str) -> str:
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKD", text).casefold())


def _mention(tokens: Tokens, positions: range, entries: Sequence[Entry]) -> Mention:
    """Keep the entries that are closest to what was typed, so that Müller and Muller stay apart."""
    typed = tokens.text[tokens.offsets[positions[0]][0] : tokens.offsets[positions[-1]][1]]
    closest = [entry for entry in entries if entry.spelling == typed]
    closest = closest or [entry for entry in entries if entry.spelling.casefold() == typed.casefold()]
    closest = closest or [entry for entry in entries if _letters(entry.spelling) == _letters(typed)]
    values = [entry.value for entry in closest or entries]
    if len(values) > 1:
        values = list({canonical(value): value for value in values}.values())
    return Mention(entries[0].key, positions[0], positions[-1], values, is_corrected=not closest)
