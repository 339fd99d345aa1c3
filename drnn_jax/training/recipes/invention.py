"""Invent words, names and unrelated requests from the words of the training data, in whatever language those are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

import regex

from drnn_jax.training.recipes.templates import Template

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_DIGIT = regex.compile(r"[1-9]")
_SHORT = 3  # Words of up to so many letters are mostly articles and the like, which any request may have.
_NUMBER = "#"  # stands for any number among a request's words


class Inventor:
    """Makes up text that a model has not seen."""

    def __init__(self, templates: Sequence[Template]) -> None:
        counts = Counter(word.lower() for template in templates for word in WORD.findall(template.text))
        self._words = [word for word in counts if len(word) > _SHORT] or list(counts) or ["abcdef"]
        self._short_words = [word for word in counts.elements() if len(word) <= _SHORT] or self._words
        self._letters = "".join(self._words)

        # A frame is the set of a request's words outside its values. Each is filed under its rarest word.
        self._frames: dict[str, set[frozenset[str]]] = defaultdict(set)
        for frame in filter(None, map(_frame_of, templates)):
            self._frames[min(frame, key=lambda word: (word == _NUMBER, counts[word], word))].add(frame)

    def word(self, rng: Random, like: str = "") -> str:
        """Return a new word, in the case of `like`. Its start and its end are each a known word's, or random."""
        start, end = (rng.choice(self._words) if rng.random() < 0.6 else self._random_letters(rng) for _ in range(2))
        word = start[: rng.randint(2, 5)] + end[-rng.randint(2, 6) :]
        return word.capitalize() if like[:1].isupper() else word

    def name(self, rng: Random, value: str) -> str:
        """Return a string that could stand where `value` does."""
        words = [word for word in WORD.finditer(value) if len(word[0]) > _SHORT or not word[0].islower()]
        value = _DIGIT.sub(lambda _: str(rng.randint(1, 9)), value)
        if not words:
            return value
        # Replace one of the longer words for certain, and each of the others at times.
        chosen = rng.choice(words)
        for word in reversed(words):
            if word is chosen or rng.random() < 0.4:
                new = self._phrase(rng, word[0]) if word is chosen else self._relative(rng, word[0])
                value = value[: word.start()] + new + value[word.end() :]
        return value

    def unrelated(self, rng: Random, template: Template) -> str:
        """Return a request for none of the functions: one that has lost the words that say what to do."""
        for _ in range(5):
            changed = self._jumble(rng) if rng.random() < 0.25 else self._emptied(rng, template)
            words = _frame_of(changed)
            if not any(frame <= words for word in words for frame in self._frames.get(word, ())):
                return changed.text
        return " ".join(self.word(rng) for _ in range(rng.randint(2, 5)))

    def _emptied(self, rng: Random, template: Template) -> Template:
        """Replace most of the longer words outside a request's values, and some of its short ones."""
        kept_short = rng.uniform(0.5, 1)
        kept_long = rng.uniform(0, 0.4)

        def replacement(word: regex.Match[str]) -> str:
            if rng.random() < (kept_long if len(word[0]) > _SHORT else kept_short):
                return word[0]
            is_still_short = len(word[0]) <= _SHORT and rng.random() < 0.5
            return rng.choice(self._short_words) if is_still_short else self.word(rng, word[0])

        changed = template.copy()
        changed.gaps = [WORD.sub(replacement, gap) for gap in template.gaps]
        before, after = ("".join(WORD.findall(" ".join(gaps))) for gaps in (template.gaps, changed.gaps))
        kept = _frame_of(template) & _frame_of(changed)
        # With most of its letters left, it would be the same request in other words.
        return changed if before != after and sum(map(len, kept)) <= 0.6 * len(before) else self._jumble(rng)

    def _jumble(self, rng: Random) -> Template:
        words = [self.word(rng, rng.choice("aA")) for _ in range(rng.randint(1, 4))]
        words += rng.choices(self._short_words, k=rng.randint(0, len(words) + 1))
        rng.shuffle(words)
        return Template([" ".join(words)], [], [], [])

    def _phrase(self, rng: Random, word: str) -> str:
        """Return what may replace one word of a name: a word, two, a hyphenated pair, or one with a number."""
        first = self._relative(rng, word)
        if rng.random() < 0.55:
            return first
        if rng.random() < 0.2:
            first = word
        second = self.word(rng, rng.choice([word, word, "a"]))
        forms = [
            f"{first} {second}",
            f"{second} {first}",
            f"{first}-{second}",
            f"{first} {rng.randint(1, rng.choice([9, 30]))}",
            f"{first} {rng.choice([rng.choice(self._short_words), self._random_letters(rng)[:3]])} {second}",
        ]
        return rng.choices(forms, weights=[3, 2, 2, 2, 1.5])[0]

    def _relative(self, rng: Random, word: str) -> str:
        """Return a new word, which may be an abbreviation, or a compound that starts or ends as `word` does."""
        new = self.word(rng, word)
        part = rng.randint(3, 7)
        forms = [new, new + word[-part:].lower(), word[:part] + new.lower(), new[: rng.randint(2, 3)].upper(), new[:3]]
        return rng.choices(forms, weights=[12, 5, 1.5, 0.7, 0.7])[0]

    def _random_letters(self, rng: Random) -> str:
        return "".join(rng.choices(self._letters, k=4))


def _frame_of(template: Template) -> frozenset[str]:
    words = WORD.findall(" ".join(template.gaps).lower())
    return frozenset(words + [_NUMBER for value in template.values if value.number])
