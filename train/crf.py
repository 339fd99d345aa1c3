"""The usual baseline for flat calls: a linear classifier for the function, and a CRF tagger for its arguments.

It cannot nest, so it learns only from the calls that do not. The others would teach it to miss arguments.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pycrfsuite

import drnn_jax as drnn

Example = Mapping[str, Any]
PENALTIES = (0.003, 0.03, 0.3)


class CrfCaller:
    """Trained on examples whose targets are `{"function": name, "arguments": {key: string or list of strings}}`."""

    def __init__(self, examples: Sequence[Example], penalty: float) -> None:
        calls = [(drnn.tokenize(example["source"]), example["target"]) for example in examples]
        calls = [(words, call) for words, call in calls if not _nests(call)] or calls
        arguments = [(call["function"], *entry) for _, call in calls for entry in call["arguments"].items()]
        self._is_list = {(function, key): isinstance(value, list) for function, key, value in arguments}
        self._classifier = Crf((([sentence_features(words)], [call["function"]]) for words, call in calls), penalty)
        self._tagger = Crf(((word_features(w, call["function"]), _tags(w, call)) for w, call in calls), penalty)

    @classmethod
    def tuned(cls, examples: Sequence[Example], dev: Sequence[Example]) -> "CrfCaller":
        """Return the model whose L2 penalty is best on dev data."""
        models = (cls(examples, penalty) for penalty in PENALTIES)
        return max(models, key=lambda model: sum(model.predict(one["source"]) == one["target"] for one in dev))

    def predict(self, text: str) -> dict[str, Any]:
        """Return the call for a request. An argument that the function never had is dropped."""
        words = drnn.tokenize(text)
        (function,) = self._classifier.tag([sentence_features(words)])
        spans: list[list[Any]] = []
        tags = self._tagger.tag(word_features(words, function))
        for tag, previous, (start, end) in zip(tags, ["O", *tags], words.offsets, strict=False):
            if tag.startswith("I") and tag[1:] == previous[1:]:
                spans[-1][2] = end
            elif tag != "O":
                spans.append([tag[1:], start, end])
        arguments: dict[str, Any] = {}
        for key, start, end in spans:
            if self._is_list.get((function, key)):
                arguments.setdefault(key, []).append(text[start:end])
            elif (function, key) in self._is_list:
                arguments.setdefault(key, text[start:end])
        return {"function": function, "arguments": arguments}


class Crf:
    """A linear-chain CRF. On sequences of one item it is a logistic regression."""

    def __init__(self, sequences: Iterable[tuple[list[list[str]], list[str]]], penalty: float) -> None:
        options = {"c2": penalty, "max_iterations": 80, "feature.possible_transitions": True}
        trainer = pycrfsuite.Trainer(params=options, verbose=False)
        for features, labels in sequences:
            trainer.append(features, labels)
        with TemporaryDirectory() as folder:
            path = str(Path(folder, "crf"))
            trainer.train(path)
            self._saved = Path(path).read_bytes()  # The tagger reads these bytes in place, so they must stay alive.
        self._tagger = pycrfsuite.Tagger()
        self._tagger.open_inmemory(self._saved)
        self.tag = self._tagger.tag
        self.probability = self._tagger.probability  # of some labels, for the sequence that was tagged last


def _nests(call: Mapping[str, Any]) -> bool:
    lists = (values if isinstance(values, list) else [values] for values in call["arguments"].values())
    return any(isinstance(value, dict) for values in lists for value in values)


def sentence_features(words: Sequence[str]) -> list[str]:
    lower = ["<start>", *map(str.lower, words)]
    return [*lower, *map(" ".join, pairwise(lower))]


def word_features(words: Sequence[str], function: str) -> list[list[str]]:
    lower = ["<edge>"] * 2 + [word.lower() for word in words] + ["<edge>"] * 2
    shapes = ["", *("0" if word.isdigit() else "A" if word[0].isupper() else "a" for word in words), ""]
    return [
        [
            f"function {function}",
            f"function {function} {word.lower()}",
            f"prefix {word[:3].lower()}",
            f"suffix {word[-3:].lower()}",
            *(f"word{offset} {lower[index + offset]}" for offset in range(5)),
            *(f"pair{offset} {lower[index + offset]} {lower[index + offset + 1]}" for offset in (1, 2)),
            *(f"shape{offset} {shapes[index + offset]}" for offset in range(3)),
        ]
        for index, word in enumerate(words)
    ]


def _tags(words: Sequence[str], call: Mapping[str, Any]) -> list[str]:
    """Tag the first free occurrence of each string among the arguments."""
    tags = ["O"] * len(words)
    for key, values in call["arguments"].items():
        for value in values if isinstance(values, list) else [values]:
            wanted = tuple(drnn.tokenize(value)) if isinstance(value, str) else ()
            for start in range(len(words)) if wanted else ():
                span = slice(start, start + len(wanted))
                if tuple(words[span]) == wanted and set(tags[span]) == {"O"}:
                    tags[span] = [f"B{key}"] + [f"I{key}"] * (len(wanted) - 1)
                    break
    return tags
