"""hassil, Home Assistant's template matcher, with templates that are derived from the training examples.

Each example gives a template, with a slot for each copied value. Two examples that differ in one word and have the
same call show that the words are alternatives, or that the word is optional. Every template then allows that, unless
another such pair has different calls. In that case only the templates of the same call do.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import Any

from hassil import Intents, RecognizeResult, recognize_all

from train.crf import Example
from train.tool_calls import Guess, Labelled, Lists, call_of, copied_strings, label, words_of

_NO_WORD = ""


class TemplateCaller:
    """Matches the listed names or, with no lists, the names of training and then any words."""

    def __init__(self, examples: Sequence[Example], language: str, lists: Lists | None = None) -> None:
        names = copied_strings(examples)
        labelled = [label(example, names) for example in examples]
        sentences = {(example.frame, _pattern(example)) for example in labelled}
        templates, fillers = _templates(sentences)
        self._counts = Counter(example.frame for example in labelled)
        self._words = {(frame, word) for frame, pattern in sentences for word in pattern}

        intents = {frame: {"data": [{"sentences": sorted(own)}]} for frame, own in sorted(templates.items())}
        keys = {phrase.key for example in labelled for phrase in example.phrases if phrase.key}
        numbers = {key: {"range": {"from": 0, "to": 200, "fractions": "halves"}} for key in keys - names.keys()}
        listed: dict[str, Any] = {
            key: {"values": [*values, *(lists or {}).get(key, ())]} for key, values in names.items()
        }
        wildcards: dict[str, Any] = {key: {"wildcard": True} for key in names}
        self._passes = [
            Intents.from_dict(
                {"language": language, "intents": intents, "lists": numbers | strings, "skip_words": fillers}
            )
            for strings in ([listed] if lists else [listed, wildcards])
        ]
        in_names = {word for values in names.values() for value in values for word in words_of(value.lower())}
        self._never_in_names = {word for _, word in self._words} - in_names

    def guess(self, text: str) -> Guess:
        """Return the best match. A template matches or does not, so every answer counts as certain."""
        words = words_of(text.lower())

        def rank(result: RecognizeResult) -> tuple[int, int, int]:
            frame = result.intent.name
            wildcards = sum(len(entity.text.split()) for entity in result.entities_list if entity.is_wildcard)
            return wildcards, sum((frame, word) not in self._words for word in words), -self._counts[frame]

        for intents in self._passes:
            best = min(filter(self._is_sensible, recognize_all(text, intents)), key=rank, default=None)
            if best:
                copied = {
                    entity.name: entity.text.strip() if isinstance(entity.value, str) else entity.value
                    for entity in best.entities_list
                }
                return Guess(call_of(best.intent.name, copied), 1.0)
        return Guess(None, 0.0)

    def _is_sensible(self, result: RecognizeResult) -> bool:
        """Refuse a wildcard that is all of the request, or that holds only words of the templates."""
        names = [words_of(entity.text.lower()) for entity in result.entities_list if entity.is_wildcard]
        return not names or (result.text_chunks_matched > 0 and not any(map(self._never_in_names.issuperset, names)))


def _pattern(example: Labelled) -> tuple[str, ...]:
    return tuple(f"{{{phrase.key}}}" if phrase.key else phrase.text.lower() for phrase in example.phrases)


def _templates(sentences: set[tuple[str, tuple[str, ...]]]) -> tuple[dict[str, set[str]], list[str]]:
    """Return each frame's templates, in which a word stands with its alternatives, and the words that never matter."""
    # Find the pairs of sentences that differ in one word, or in whether they have it.
    fillings = defaultdict(set)
    for frame, pattern in sentences:
        for index in range(len(pattern) + 1):
            fillings[pattern[:index], pattern[index:]].add((_NO_WORD, frame))
        for index, word in enumerate(pattern):
            if not word.startswith("{"):
                fillings[pattern[:index], pattern[index + 1 :]].add((word, frame))
    alike: dict[str, set[str]] = defaultdict(set)
    alike_in_frame: dict[tuple[str, str], set[str]] = defaultdict(set)
    unlike: dict[str, set[str]] = defaultdict(set)
    for filled in fillings.values():
        for (word, frame), (other, other_frame) in permutations(filled, 2):
            (alike if frame == other_frame else unlike)[word].add(other)
            if frame == other_frame:
                alike_in_frame[word, frame].add(other)

    def choices(word: str, frame: str) -> str:
        words = {word} | alike_in_frame[word, frame] | (alike[word] - unlike[word])
        # The alternatives of a word's alternatives count too.
        for other in words - {_NO_WORD}:
            words |= alike_in_frame[other, frame]
        listed = "|".join(sorted(words - {_NO_WORD}))
        return f"[{listed}]" if _NO_WORD in words else f"({listed})" if len(words) > 1 else listed

    templates = defaultdict(set)
    for frame, pattern in sentences:
        templates[frame].add(" ".join(choices(word, frame) for word in pattern))
    return templates, sorted(alike[_NO_WORD] - unlike[_NO_WORD])
