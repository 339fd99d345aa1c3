"""Vary a JSON model's examples, so that it learns where a value stands and not which values it has seen.

Nothing here knows a language. New values are drawn from the examples, or invented from their words.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from random import Random

from drnn_jax.data.raw import tokenize, word_features
from drnn_jax.predict.counts import Counts
from drnn_jax.schema.language import Language
from drnn_jax.schema.layout import LITERAL, NO_CALL
from drnn_jax.training.recipes.invention import WORD, Inventor
from drnn_jax.training.recipes.languages import readable_spellings
from drnn_jax.training.recipes.templates import Example, Template, Value

# How often each change is made: to an example,
_UNRELATED = 0.1
_LONGER_LIST = 0.4
_BARE_VALUE = 0.04
_EXTRA_WORD = 0.05
_TYPO = 0.12
_FINAL_MARK = 0.4
_COMMA = 0.05
_LOWER_CASE = 0.12
_FIRST_LETTER = 0.15
_UPPER_CASE = 0.01
# to a string,
_SWAPPED = 0.3
_INVENTED = 0.35
# and to a number.
_REDRAWN = 0.75
_SPELLED = 0.4  # of those that are redrawn
_DECIMALS = 0.08

_FINAL_MARKS = ".!?"
_MOST_ADDED_ITEMS = 5


class Variation:
    """Draws new versions of examples.

    Args:
        examples: The training examples, from which the new values and words come.
        language: If there is one, numbers are also spelled out in it.
        chooses: Whether the model chooses among functions. Some examples then become requests for none of them.
    """

    def __init__(self, examples: Sequence[Example], language: Language | None, chooses: bool) -> None:
        self._template_of = cache(lambda example: Template.of(example, language))
        self._spellings = readable_spellings(language) if language else None
        self._decimal_mark = "," if language and language.decimal_comma else "."
        self._chooses = chooses
        templates = [self._template_of(example) for example in examples if example.tree != NO_CALL]
        self._inventor = Inventor(list(filter(None, templates)))
        endings = {example.text.rstrip()[-1:] for example in examples}
        self._final_marks = _FINAL_MARKS + "".join(sorted(endings & set("。\uff01\uff1f।؟…")))

        self._strings: dict[object, list[str]] = defaultdict(list)  # by key, and by context
        self._largest: dict[str, float] = defaultdict(float)  # of the numbers under each key
        self._separators: dict[str, list[str]] = defaultdict(list)  # those before any item but a list's last
        for template in filter(None, templates):
            for value in template.values:
                if value.number:
                    self._largest[value.key] = max(self._largest[value.key], abs(value.number.value or 0))
                else:
                    self._strings[value.key].append(value.text)
                    self._strings[value.context].append(value.text)
            for last in template.lists():
                self._separators[template.values[last.values[0]].key] += last.separators[:-1]

    def draw(self, examples: Sequence[Example], seed: str) -> list[Example]:
        """Return a new version of each example. The seed alone decides them."""
        rng = Random(seed)
        return [self._varied(rng, example) or example for example in examples]

    def _varied(self, rng: Random, example: Example) -> Example | None:
        original = self._template_of(example)
        if not original:
            return None
        template = original.copy()
        if len(template.values) > 1 and rng.random() < _LONGER_LIST:
            self._lengthen_a_list(rng, template)
        for index, value in enumerate(template.values):
            text = self._number(rng, template, index) if value.number else self._string(rng, value)
            template.values[index] = value._replace(text=text)

        if self._chooses and example.tree != NO_CALL and rng.random() < _UNRELATED:
            template = Template([self._inventor.unrelated(rng, template)], [], [*NO_CALL.labels], [*NO_CALL.parents])
        elif self._may_stand_alone(template) and rng.random() < _BARE_VALUE:
            template.gaps = ["", ""]
        self._retype(rng, template)
        return template.example() if template.text.strip() else None

    def _may_stand_alone(self, template: Template) -> bool:
        """Return whether a request's one value says everything, as "Lima?" does to a model that extracts a city."""
        has_one_key = len(self._largest) + sum(isinstance(key, str) for key in self._strings) == 1
        is_all_copied = not any(label.startswith(LITERAL) for label in template.labels)
        return not self._chooses and has_one_key and len(template.values) == 1 and is_all_copied

    def _lengthen_a_list(self, rng: Random, template: Template) -> None:
        lists = list(template.lists())
        if not lists:
            return
        last = rng.choice(lists)
        separator = rng.choice(self._separators.get(template.values[last.values[0]].key) or last.separators)
        for _ in range(rng.randint(1, _MOST_ADDED_ITEMS)):
            last = template.repeat(last, separator)
            for index in last.values:
                value = template.values[index]
                if not value.number:
                    template.values[index] = value._replace(text=self._swapped(rng, value))

    def _string(self, rng: Random, value: Value) -> str:
        draw = rng.random()
        if draw < _SWAPPED:
            return self._swapped(rng, value)
        return self._inventor.name(rng, value.text) if draw < _SWAPPED + _INVENTED else value.text

    def _swapped(self, rng: Random, value: Value) -> str:
        # A value may imply others, as "front door" implies a lock, so most swaps keep to the same context.
        return rng.choice(self._strings.get(value.context if rng.random() < 0.75 else value.key) or [value.text])

    def _number(self, rng: Random, template: Template, index: int) -> str:
        value = template.values[index]
        number = value.number
        assert number
        # A word for 1 may be an article, which no other number could replace.
        is_fixed = number.phrase != (number.start, number.end) or (number.in_words and number.value == 1)
        if is_fixed or rng.random() > _REDRAWN:
            return value.text

        # Some numbers are larger than any seen, so that the model also understands a request that it must refuse.
        largest = max(round(self._largest.get(value.key, 0)), 10)
        drawn = rng.randint(0, rng.choice([largest, largest, 2 * largest, max(largest, 100)]))
        sign = "-" if (number.value or 0) < 0 else ""
        if isinstance(number.value, float) or rng.random() < _DECIMALS:
            fraction = drawn + rng.choice([5, rng.randint(1, 9)]) / 10
            return self._maybe_spelled(rng, template, index, f"{sign}{fraction:.1f}")
        return self._maybe_spelled(rng, template, index, f"{sign}{drawn}")

    def _maybe_spelled(self, rng: Random, template: Template, index: int, digits: str) -> str:
        before = template.gaps[index]
        after = template.gaps[index + 1]
        is_attached = before[-1:].strip() or (after == after.strip() and index + 1 < len(template.values))
        spellings = []
        if self._spellings and not is_attached and len(digits) < 8 and rng.random() < _SPELLED:
            spellings = self._spellings(float(digits) if "." in digits else int(digits))
        if not spellings:
            return digits.replace(".", self._decimal_mark)
        if after[:1].isalpha():
            template.gaps[index + 1] = " " + after
        return rng.choice(spellings)

    def _retype(self, rng: Random, template: Template) -> None:
        """Change what people do differently when they type or dictate: filler, spelling, punctuation and case."""
        gaps = template.gaps
        if rng.random() < _EXTRA_WORD:
            self._insert(rng, gaps, " " + self._inventor.word(rng))
        if rng.random() < _COMMA:
            self._insert(rng, gaps, ",")
        if rng.random() < _TYPO:
            _misspell(rng, gaps)
        if rng.random() < _FINAL_MARK:
            gaps[-1] = gaps[-1].rstrip().rstrip(self._final_marks) + rng.choice(["", *self._final_marks])

        draw = rng.random()
        if draw < _LOWER_CASE + _UPPER_CASE:
            recase: Callable[[str], str] = str.lower if draw < _LOWER_CASE else str.upper
            template.gaps = list(map(recase, gaps))
            template.values = [value._replace(text=recase(value.text)) for value in template.values]
        elif rng.random() < _FIRST_LETTER:
            gaps[0] = gaps[0][:1].swapcase() + gaps[0][1:]

    @staticmethod
    def _insert(rng: Random, gaps: list[str], text: str) -> None:
        """Put some text between two words, neither of which is in a value."""
        index = rng.randrange(len(gaps))
        ends = [word.end() for word in WORD.finditer(gaps[index])][:-1]
        if ends:
            end = rng.choice(ends)
            gaps[index] = gaps[index][:end] + text + gaps[index][end:]


def added_counts() -> Counts:
    """Return the marks and shapes that variation brings in, which need a place in the vocabularies."""
    tokens = tokenize("Aa aa-Aa AA-aa 0-AA a0, a. a! a?")
    marks = [token for token in tokens if not token.isalnum()]
    features = [feature for feature in word_features(tokens) if feature[0] in "=+" or feature[1:] in marks]
    return Counts(Counter(2 * marks), Counter(), Counter(2 * features), Counter(), lower=True, dependencies=True)


def _misspell(rng: Random, gaps: list[str]) -> None:
    """Drop, double or swap a letter of one word."""
    places = [
        (index, place)
        for index, gap in enumerate(gaps)
        for word in WORD.finditer(gap)
        if len(word[0]) > 2
        for place in range(word.start(), word.end() - 1)
    ]
    if places:
        index, place = rng.choice(places)
        first = gaps[index][place]
        second = gaps[index][place + 1]
        slip = rng.choice(
            [first, second, first + first + second, first + second + second, second + first, second + first]
        )
        gaps[index] = gaps[index][:place] + slip + gaps[index][place + 2 :]
