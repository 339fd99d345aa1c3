"""The CRF baseline for tool calls, with what such a system usually has beside it.

A first tagger finds the values. A classifier reads the other words, and chooses the function and the arguments that are
not copied. A second tagger, which knows the function, then finds the values again. All three also train on copies with
swapped and garbled names. Numbers may be spelled out, and a match in a list of names is a feature.
"""

import json
from collections.abc import Sequence
from itertools import groupby
from random import Random

from unicode_rbnf import RbnfEngine

from train.crf import PENALTIES, Crf, Example, sentence_features, word_features
from train.tool_calls import Guess, Labelled, Lists, Phrase, call_of, copied_strings, label, number_of, words_of

_LONGEST_NAME = 6
_ABSTAINED_SHARE = 0.01  # of the right answers on dev data, which sets the threshold


class SlotFiller:
    """Trained on flat calls. The lists of names may change after training."""

    def __init__(self, examples: Sequence[Example], language: str, penalty: float) -> None:
        self._names = copied_strings(examples)
        speller = RbnfEngine.for_language(language)
        self._digits = {speller.format_number(number).text: str(number) for number in range(2, 201)}
        self.threshold = 0.0

        rng = Random(0)
        originals = [label(example, self._names) for example in examples]
        labelled = originals + [self._renamed(rng, example) for example in originals for _ in range(2)]
        untold = []
        told = []
        classified = []
        for example in labelled:
            words, tags = _tagged(example.phrases)
            # The lists lack some names, so that the taggers work with and without them.
            own = {phrase.key: [phrase.text] for phrase in example.phrases if phrase.key in self._names}
            listed = _by_words(self._names) | (_by_words(own) if rng.random() < 0.5 else {})
            untold.append((_token_features(words, "", listed), tags))
            told.append((_token_features(words, json.loads(example.frame)[0], listed), tags))
            classified.append(([_request_features(words, tags)], [example.frame]))
        self._first_tagger = Crf(untold, penalty)
        self._classifier = Crf(classified, penalty)
        self._second_tagger = Crf(told, penalty)

    @classmethod
    def tuned(cls, examples: Sequence[Example], dev: Sequence[Example], language: str) -> "SlotFiller":
        """Return the model whose L2 penalty is best on dev data, with a threshold below which it abstains."""

        def right_confidences(model: SlotFiller) -> list[float]:
            guesses = ((model.guess(example["source"]), example["target"]) for example in dev)
            return sorted(guess.confidence for guess, target in guesses if guess.target == target)

        models = (cls(examples, language, penalty) for penalty in PENALTIES)
        best = max(models, key=lambda model: len(right_confidences(model)))
        confidences = right_confidences(best) or [0.0]
        best.threshold = confidences[int(_ABSTAINED_SHARE * len(confidences))]
        return best

    def guess(self, text: str, lists: Lists | None = None) -> Guess:
        """Return the call for a request, with the product of the classifier's and the tagger's probabilities."""
        words = [self._digits.get(word.lower(), word) for word in words_of(text)]
        listed = _by_words(self._names) | _by_words(lists or {})
        first_tags = self._first_tagger.tag(_token_features(words, "", listed))
        (frame,) = self._classifier.tag([_request_features(words, first_tags)])
        tags = self._second_tagger.tag(_token_features(words, json.loads(frame)[0], listed))
        confidence = self._classifier.probability([frame]) * self._second_tagger.probability(tags)

        copied = {}
        for key, run in groupby(zip(tags, words, strict=True), key=lambda pair: pair[0][1:]):
            value = " ".join(word for _, word in run)
            if key:
                copied[key] = value if key in self._names else number_of(value.split()[0])
        return Guess(call_of(frame, copied) if confidence >= self.threshold else None, confidence)

    def _renamed(self, rng: Random, example: Labelled) -> Labelled:
        def renamed(text: str, key: str) -> str:
            words = rng.choice([text, rng.choice(self._names[key])]).split()
            words += rng.choice([[], [], [], [rng.choice(self._names[key]).split()[0]], [str(rng.randint(1, 9))]])
            garbled = [word[0] + "".join(rng.sample(word[1:], len(word) - 1)) for word in words]
            return " ".join(garbled if rng.random() < 0.7 else words)

        phrases = [
            Phrase(renamed(text, key), key) if key in self._names else Phrase(text, key)
            for text, key in example.phrases
        ]
        return Labelled(phrases, example.frame)


def _tagged(phrases: Sequence[Phrase]) -> tuple[list[str], list[str]]:
    words: list[str] = []
    tags: list[str] = []
    for text, key in phrases:
        own = words_of(text)
        words += own
        tags += [f"B{key}"] + [f"I{key}"] * (len(own) - 1) if key else ["O"]
    return words, tags


def _by_words(lists: Lists) -> dict[tuple[str, ...], str]:
    return {tuple(words_of(name.lower())): key for key, names in lists.items() for name in names}


def _plain(words: Sequence[str]) -> list[str]:
    return ["0" if word[0].isdigit() else word for word in words]


def _token_features(words: Sequence[str], function: str, listed: dict[tuple[str, ...], str]) -> list[list[str]]:
    features = word_features(_plain(words), function)
    lower = tuple(map(str.lower, words))
    start = 0
    while start < len(words):  # The longest match wins.
        ends = range(min(start + _LONGEST_NAME, len(words)), start, -1)
        end = next((end for end in ends if lower[start:end] in listed), start)
        for position in range(start, end):
            features[position].append(f"listed {listed[lower[start:end]]} {position == start}")
        start = max(end, start + 1)
    for own, word in zip(features, lower, strict=True):
        own += _letter_groups(word)
    return features


def _request_features(words: Sequence[str], tags: Sequence[str]) -> list[str]:
    outline = [word if tag == "O" else tag for word, tag in zip(words, tags, strict=True) if not tag.startswith("I")]
    groups = [group for word in _plain(words) for group in _letter_groups(word.lower())]
    return [*sentence_features([*outline, "<end>"]), *groups]


def _letter_groups(word: str) -> list[str]:
    marked = f"<{word}>"
    return [f"letters {marked[start : start + 4]}" for start in range(len(marked) - 3)]
