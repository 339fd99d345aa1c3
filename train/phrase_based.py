"""A phrase-based translation system: models counted from an aligned corpus, and the Thot toolkit's stack decoder."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import thot.alignment
import thot.translation

Words = Sequence[str]
Links = Sequence[tuple[int, int]]
Phrase = tuple[str, ...]

FEATURES = "word penalty", "language model", "target length", "jump", "source length", "p(t|s)", "p(s|t)"

_LONGEST_PHRASE = 7
_TRANSLATIONS = 20
_LEXICON_SWEEPS = 5
_STACK = 10
# The language model gives each order of n-gram this weight, and leaves the rest to the lower orders. The three columns
# are for histories that were seen under 10 times, under 20 times, and more often.
_INTERPOLATION = [(0.9, 0.9, 0.99), (0.4, 0.6, 0.85), (0.35, 0.55, 0.75), (0.3, 0.5, 0.6)]
# Thot reads each of these from a file: the share of the phrase table in the smoothed probabilities, and the models of
# phrase lengths and of jumps.
_SETTINGS = {"lambda": "0.7 0.7", "srcsegmlentable": "Uniform", "trgsegmlentable": "Geometric", "trgcutstable": "0.999"}


class Translation(NamedTuple):
    """A translation, with the value of each feature. Its score is their weighted sum."""

    words: Phrase
    features: tuple[float, ...]


class Decoder:
    """Translates with one phrase table."""

    def __init__(self, model: thot.translation.SmtModel) -> None:
        self._model = model

    def translate(self, sentences: Sequence[Words], weights: Sequence[float], jump: int) -> list[list[Translation]]:
        """Return the translations in each sentence's last stack, best first.

        `weights` has one number for each of `FEATURES`. With a `jump` of 0, phrases keep the order of the source.
        """
        self._model.weights = [*weights, 0.0]
        self._model.non_monotonicity = jump
        decoder = thot.translation.SmtDecoder(self._model)
        decoder.s = _STACK
        decoder.is_breadth_first = True
        found = decoder.translate_n_batch([" ".join(_encode(words)) for words in sentences], 2 * _STACK)
        return [
            [Translation(_decode(one.target), tuple(one.score_components[: len(FEATURES)])) for one in own]
            for own in found
        ]


class SharedModels:
    """The language model and the lexicons of a corpus, which do not depend on the order of the source's words."""

    def __init__(self, sources: Sequence[Words], targets: Sequence[Words]) -> None:
        self._temporary = TemporaryDirectory()  # It is deleted with this object.
        self._folder = Path(self._temporary.name)
        self._targets = list(map(_encode, targets))
        sources = list(map(_encode, sources))
        _write_language_model(self._folder / "lm", self._targets)
        _write_lexicon(self._folder / "tm_invswm", sources, self._targets)
        _write_lexicon(self._folder / "tm_swm", self._targets, sources)
        for suffix, text in _SETTINGS.items():
            (self._folder / f"tm.{suffix}").write_text(text)

    def decoder(self, sources: Sequence[Words], links: Sequence[Links], inputs: Iterable[Words]) -> Decoder:
        """Learn phrases from the corpus with its sources in any order, and keep those that `inputs` can use."""
        rows = zip(map(_encode, sources), self._targets, links, strict=True)
        _write_phrase_table(self._folder / "tm.ttable", rows, map(_encode, inputs))
        model = thot.translation.SmtModel(thot.alignment.AlignmentModelType.IBM1)
        prefix = str(self._folder)
        if not (model.load_translation_model(f"{prefix}/tm") and model.load_language_model(f"{prefix}/lm")):
            raise RuntimeError("Thot could not load the models that it was given")
        # Try ten translations of a phrase, let the two sides differ in length, and estimate the cost of future jumps.
        model.w = 10
        model.a = _LONGEST_PHRASE
        model.e = _LONGEST_PHRASE
        model.heuristic = 6
        return Decoder(model)


def phrase_pairs(source: Phrase, target: Phrase, links: Links) -> Iterator[tuple[Phrase, Phrase]]:
    """Yield each pair of spans that has a link inside and none that leaves it (Koehn, Och and Marcu, 2003).

    >>> sorted(phrase_pairs(("a", "b"), ("B", "A"), [(0, 1), (1, 0)]))
    [(('a',), ('A',)), (('a', 'b'), ('B', 'A')), (('b',), ('B',))]
    """
    targets_of = [[two for one, two in links if one == position] for position in range(len(source))]
    sources_of = [[one for one, two in links if two == position] for position in range(len(target))]
    for start, end in _spans(len(source)):
        linked = [target for targets in targets_of[start:end] for target in targets]
        if not linked:
            continue
        first = min(linked)
        last = max(linked)
        if not all(start <= one < end for own in sources_of[first : last + 1] for one in own):
            continue
        # The target phrase may also take in the unaligned words on either side.
        for left in range(first, max(last - _LONGEST_PHRASE, -1), -1):
            if left < first and sources_of[left]:
                break
            for right in range(last, min(left + _LONGEST_PHRASE, len(target))):
                if right > last and sources_of[right]:
                    break
                yield source[start:end], target[left : right + 1]


def _spans(length: int) -> Iterator[tuple[int, int]]:
    return (
        (start, end) for start in range(length) for end in range(start + 1, min(start + _LONGEST_PHRASE, length) + 1)
    )


def _encode(words: Words) -> Phrase:
    """Write words in hexadecimal, because Thot gives a meaning to tokens such as `|||` and `<s>`."""
    return tuple(word.encode().hex() for word in words)


def _decode(words: Words) -> Phrase:
    return tuple(bytes.fromhex(word).decode() for word in words)


def _write_language_model(path: Path, sentences: Sequence[Phrase]) -> None:
    """Write the counts and weights of a Jelinek-Mercer model. A word's first occurrence stands for unknown words."""
    counts = Counter[Phrase]()
    seen: set[str] = set()
    order = len(_INTERPOLATION)
    for words in sentences:
        padded = ("<s>", *(word if word in seen else "<unk>" for word in words), "</s>")
        seen.update(words)
        counts[()] += len(padded)
        counts.update(padded[end - n : end] for n in range(1, order + 1) for end in range(n, len(padded) + 1))
    ngrams = sorted(filter(None, counts), key=len)
    path.write_text("".join(f"{' '.join(ngram)} {counts[ngram[:-1]]} {counts[ngram]}\n" for ngram in ngrams))
    weights = " ".join(str(weight) for row in _INTERPOLATION for weight in row)
    path.with_suffix(".weights").write_text(f"{order} 3 10 {weights}\n")
    path.with_suffix(".wp").touch()  # the text for word prediction, which is not used


def _write_lexicon(prefix: Path, sources: Sequence[Words], targets: Sequence[Words]) -> None:
    """Write IBM Model 1, which smooths the probabilities of phrases."""
    model = thot.alignment.Ibm1AlignmentModel()
    for source, target in zip(sources, targets, strict=True):
        model.add_sentence_pair(source, target)
    model.start_training()
    for _ in range(_LEXICON_SWEEPS):
        model.train()
    model.end_training()
    model.print(str(prefix))


def _write_phrase_table(path: Path, rows: Iterable[tuple[Phrase, Phrase, Links]], inputs: Iterable[Phrase]) -> None:
    """Write the commonest translations of each phrase that occurs in `inputs`."""
    needed = {words[start:end] for words in inputs for start, end in _spans(len(words))}
    target_counts = Counter[Phrase]()
    translations = defaultdict[Phrase, Counter[Phrase]](Counter)
    for row in rows:
        for source, target in phrase_pairs(*row):
            target_counts[target] += 1
            if source in needed:
                translations[source][target] += 1
    with path.open("w") as file:
        for source, own in translations.items():
            for target, count in own.most_common(_TRANSLATIONS):
                file.write(f"{' '.join(target)} ||| {' '.join(source)} ||| {target_counts[target]} {count}\n")
