"""Translation systems that differ only in the order of their source words, and in how freely they search."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import drnn_jax as drnn
from train.bleu_tuning import tune
from train.phrase_based import Decoder, Links, SharedModels, Translation, Words
from train.runs import write_at_once

ORIGINAL = "original"

# Every system's tuning starts here. There is a weight for each of `FEATURES`, and one for the order's log-probability.
_START = -2.0, 1.0, -0.3, 0.02, 0.5, 0.8, 0.8, 0.5


@dataclass(frozen=True)
class Corpus:
    """A parallel corpus. Each mapping has the splits `train`, `dev` and `test`."""

    sources: Mapping[str, Sequence[drnn.Parse]]
    targets: Mapping[str, Sequence[Words]]
    links: Mapping[str, Sequence[Links]] | None = None  # None if the corpus is still to be aligned


@dataclass(frozen=True)
class Decoding:
    """How freely a system searches."""

    jump: int = 0  # The most source words that the decoder may jump over.
    orders: int = 1  # The decoder translates this many of the reordering model's orders, and takes the best result.


class Pipeline:
    """The steps that the systems of one corpus and seed share. Each is done when a system first needs it.

    The links and the reordering models are kept in `folder`, where a later process finds them.
    """

    def __init__(self, corpus: Corpus, seed: int, folder: Path, options: Mapping[str, int]) -> None:
        self.corpus = corpus
        self._seed = seed
        self._folder = folder
        self._options = options
        folder.mkdir(parents=True, exist_ok=True)
        self.reorderer = cache(self._reorderer)
        self.decoder = cache(self._decoder)

    @cached_property
    def links(self) -> Mapping[str, Sequence[Links]]:
        """The word alignments of each split."""
        return self.corpus.links or self._saved("links", self._align)

    def references(self, split: str) -> list[tuple[drnn.Parse, list[int]]]:
        """Each source sentence with the order that its links give."""
        rows = zip(self.corpus.sources[split], self.links[split], strict=True)
        return [(parse, drnn.reference_order(len(parse), links)) for parse, links in rows]

    def orders(self, model: str, split: str, count: int = 1) -> list[list[drnn.ScoredOrder]]:
        """The `count` best orders of each source sentence under a reordering model."""
        parses = self.corpus.sources[split]
        if model == ORIGINAL:
            return [[drnn.ScoredOrder(list(range(len(parse))), 0.0)] for parse in parses]
        return list(self.reorderer(model).search(parses, n_best=count))

    def inputs(self, model: str, split: str, count: int = 1) -> list[list[tuple[Words, float]]]:
        """Like `orders`, but with the words that a decoder reads."""
        rows = zip(self.corpus.sources[split], self.orders(model, split, count), strict=True)
        return [[(_lower([parse.forms[word] for word in order]), score) for order, score in own] for parse, own in rows]

    def _saved(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self._folder / f"{name}.json"
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_at_once(path, json.dumps(compute()))
        return json.loads(path.read_bytes())

    def _align(self) -> dict[str, Sequence[Links]]:
        pairs = {
            split: list(zip((parse.forms for parse in parses), self.corpus.targets[split], strict=True))
            for split, parses in self.corpus.sources.items()
        }
        aligner = drnn.Aligner(pairs["train"], seed=self._seed)
        return {"train": aligner.links, "dev": aligner.align(pairs["dev"]), "test": aligner.align(pairs["test"])}

    @cached_property
    def _shared_models(self) -> SharedModels:
        return SharedModels([words for ((words, _),) in self.inputs(ORIGINAL, "train")], self.corpus.targets["train"])

    def _reorderer(self, model: str) -> drnn.Reorderer:
        pairs = self.references("train")
        dev = self.references("dev")
        format = "conllu" if pairs[0][0].is_parsed else "text"
        options: dict[str, Any] = {"model": model, "format": format, "seed": self._seed, **self._options}
        with filelock.FileLock(self._folder / f"{model}.lock"):
            return drnn.train_reorderer(pairs, dev=dev, folder=self._folder / model, **options)

    def _decoder(self, model: str, count: int) -> Decoder:
        """Learn phrases from the training sentences in the model's order. The links move with their words."""
        sources = []
        links = []
        rows = zip(self.corpus.sources["train"], self.links["train"], self.orders(model, "train"), strict=True)
        for parse, own, ((order, _),) in rows:
            sources.append(_lower([parse.forms[word] for word in order]))
            links.append([(order.index(source), target) for source, target in own])
        inputs = chain(*self.inputs(model, "dev", count), *self.inputs(model, "test", count))
        return self._shared_models.decoder(sources, links, (words for words, _ in inputs))


class System:
    """A phrase-based system whose weights are tuned on the first `sentences` of the dev split."""

    def __init__(self, pipeline: Pipeline, model: str, search: Decoding, rounds: int, sentences: int) -> None:
        self.pipeline = pipeline
        self.model = model
        self._search = search
        self._decoder = pipeline.decoder(model, search.orders)
        inputs = pipeline.inputs(model, "dev", search.orders)[:sentences]
        references = pipeline.corpus.targets["dev"][:sentences]
        self.weights = tune(lambda weights: self._translate(inputs, weights), references, list(_START), rounds)

    def translate(self, split: str) -> tuple[list[Words], float]:
        """Return the translations of a split, and the seconds for reordering and decoding it."""
        start = time.perf_counter()
        found = self._translate(self.pipeline.inputs(self.model, split, self._search.orders), self.weights)
        return [own[0].words for own in found], time.perf_counter() - start

    def _translate(
        self, inputs: Sequence[Sequence[tuple[Words, float]]], weights: list[float]
    ) -> list[list[Translation]]:
        """Return the translations of all the orders of each sentence, best first."""
        found = iter(
            self._decoder.translate([words for own in inputs for words, _ in own], weights[:-1], self._search.jump)
        )
        pooled = (
            [
                Translation(one.words, (*one.features, score))
                for (_, score), translations in zip(own, islice(found, len(own)), strict=True)
                for one in translations
            ]
            for own in inputs
        )
        return [sorted(own, key=lambda one: -np.dot(one.features, weights)) for own in pooled]


def _lower(words: Words) -> list[str]:
    return [word.lower() for word in words]
