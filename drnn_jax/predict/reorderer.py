"""A trained reordering model, which takes parses and returns their orders."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from math import inf
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from drnn_jax.data.arrays import resolve_capacity
from drnn_jax.data.batching import needed_capacity, padded_length
from drnn_jax.data.parse import Parse
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.engines.interface import Params
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.options import check_type, from_saved
from drnn_jax.predict.engines import EngineName, OrderEngines
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.predict.predictions import ScoredOrder
from drnn_jax.predict.streams import check_warm_up, windows
from drnn_jax.predict.word_features import Features
from drnn_jax.store.folder import Description, save_model

if TYPE_CHECKING:
    from drnn_jax.nn.reordering.model import ReorderModel
    from drnn_jax.nn.reordering.packing import PackedParses

_FEW_VALUES = 2  # A short sentence in the right scheme may consist of this many tags that training lacked.


class Reorderer:
    """Puts sentences in the target language's order. `train_reorderer` and `load` return one.

    Several threads may call it at once.

    Attributes:
        module: The Flax module. `module.apply(params, sentences, orders)` returns each step's log-probability, and
            `module.scorer(params, sentences)` is what the searches take.
        params: The parameters of `module`.
        features: The vocabularies and the word features.

    Example:
        >>> from drnn_jax import load
        >>> load("reorderer").module.config.model
        'gru'
    """

    def __init__(self, config: ReorderConfig, features: Features, params: Params) -> None:
        self.config = config
        self.features = features
        self.params = params

    @property
    def params(self) -> Params:
        return self._engines.params

    @params.setter
    def params(self, params: Params) -> None:
        self._engines = OrderEngines(self.features.spec(self.config), params)

    @property
    def module(self) -> "ReorderModel":
        return self._engines.jax.module

    @classmethod
    def from_saved(
        cls, description: Mapping[str, Any], params: Params, folder: Path, engine: EngineName | None
    ) -> "Reorderer":
        """Rebuild a model from a folder's description and parameters. Its one engine is JAX."""
        if engine == "native":
            raise InputError("the native engine does not cover the reordering models. Leave `engine` out.", folder)
        front_end = FrontEnd.from_saved(description.get("pretrained"), folder)
        features = Features.from_json(description["features"], front_end)
        return cls(from_saved(ReorderConfig, description["config"]), features, params)

    def describe(self) -> Description:
        """Return what a model folder needs in order to make this model again, apart from the parameters."""
        entries = {"family": "reordering", "config": asdict(self.config), "features": self.features.to_json()}
        front_end = self.features.front_end
        if not front_end:
            return Description(entries)
        return Description(entries | {"pretrained": front_end.to_json()}, front_end.files)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write this model to a folder, which `load` and the command line open.

        Args:
            folder: A new or empty folder.

        Example:
            >>> from drnn_jax import load
            >>> load("reorderer").save("copy")
            >>> load("copy").module.config.model
            'gru'
        """
        check_can_be_saved(self.config)
        save_model(folder, self.describe(), self.params)

    def pack(
        self, parses: Sequence[Parse], *, capacity: Mapping[str, int] | None = None, tuning: Tuning | None = None
    ) -> "PackedParses":
        """Turn parses into the arrays that `module` reads.

        Args:
            parses: The sentences.
            capacity: Room for more `examples`, `rows`, `choices` or `longest` than the parses need. A sentence of L
                words takes L + 1 rows and L (L + 1) / 2 choices. Batches of equal capacity stack, and compile once.
            tuning: The settings for the kind of device, or None for the selected ones.

        Returns:
            One batch.

        Example:
            >>> from drnn_jax import load
            >>> parse = Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])
            >>> load("reorderer").pack([parse], capacity={"examples": 2}).length.tolist()
            [2, 0]
        """
        from drnn_jax.nn.reordering.packing import pack_parses, sentence_sizes

        words = self.features.words(parses)
        everything = np.arange(len(parses))
        capacity = resolve_capacity(needed_capacity(everything, *sentence_sizes(words)), capacity)
        tile = (tuning or select_tuning()).order_tile
        return pack_parses(words, everything, model=self.config.model, tile=tile, **capacity)

    def reorder(self, parses: Iterable[Parse], beam: int = 4) -> Iterator[list[int]]:
        """Find the best order of each parse by beam search, on all devices, lazily and in constant memory.

        Args:
            parses: The sentences, parsed as the training data was. For a model of text, use `Parse.of_words`.
            beam: The number of hypotheses that the search keeps. 1 is greedy.

        Returns:
            For each parse, its positions in their new order.

        Example:
            >>> from drnn_jax import load
            >>> parse = Parse(["Ada", "bread", "eats"], ["NOUN", "NOUN", "VERB"], ["nsubj", "obj", "root"], [2, 2, -1])
            >>> list(load("reorderer").reorder([parse]))
            [[0, 2, 1]]
        """
        return (best.order for (best,) in self.search(parses, beam))

    def search(self, parses: Iterable[Parse], beam: int = 4, n_best: int = 1) -> Iterator[list[ScoredOrder]]:
        """Like `reorder`, but give several orders of each sentence, with their log-probabilities.

        Args:
            parses: As for `reorder`.
            beam: As for `reorder`. It is raised to `n_best` if it is less.
            n_best: How many orders to give. A very short sentence has fewer.

        Returns:
            For each parse, its different orders, best first.

        Example:
            >>> from drnn_jax import load
            >>> parse = Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])
            >>> [found.order for found in next(load("reorderer").search([parse], n_best=3))]
            [[0, 1], [1, 0]]
        """
        if isinstance(parses, str):
            raise TypeError("give parses, such as `read_parses(path)`, not a string")
        return chain.from_iterable(self.search_windows(windows(parses), beam, n_best))

    def reorder_windows(self, parse_lists: Iterable[Sequence[Parse]], beam: int = 4) -> Iterator[list[list[int]]]:
        """Like `reorder`, but answer each list of parses before reading the next.

        Args:
            parse_lists: Lists of sentences, such as those that have arrived on a pipe so far.
            beam: As for `reorder`.

        Returns:
            For each list, the order of each of its parses.

        Example:
            >>> from drnn_jax import load
            >>> parse = Parse(["Ada", "bread", "eats"], ["NOUN", "NOUN", "VERB"], ["nsubj", "obj", "root"], [2, 2, -1])
            >>> list(load("reorderer").reorder_windows([[parse], []]))
            [[[0, 2, 1]], []]
        """
        return ([best.order for (best,) in window] for window in self.search_windows(parse_lists, beam))

    def search_windows(
        self, parse_lists: Iterable[Sequence[Parse]], beam: int = 4, n_best: int = 1
    ) -> Iterator[list[list[ScoredOrder]]]:
        """Like `search`, but answer each list of parses before reading the next.

        Args:
            parse_lists: As for `reorder_windows`.
            beam: As for `search`.
            n_best: As for `search`.

        Returns:
            For each list, the best orders of each of its parses.

        Example:
            >>> from drnn_jax import load
            >>> list(load("reorderer").search_windows([[Parse(["Stop"], ["VERB"], ["root"], [-1])]]))
            [[[ScoredOrder(order=[0], score=0.0)]]]
        """
        self._check_beam(beam)
        self._check_beam(n_best, "n_best")
        beam = max(beam, n_best)
        return (self.best_orders(self._checked(parses), beam, n_best) for parses in parse_lists)

    def best_orders(self, parses: Sequence[Parse], beam: int, n_best: int) -> list[list[ScoredOrder]]:
        """Search one list of parses, of which nothing is checked."""
        found = self._engines.jax.search(self.features.words(parses, self.params), beam, n_best)
        by_rank = found.order.T.tolist()  # Each has one order of every sentence, end to end.
        orders = []
        start = 0
        for parse, scores in zip(parses, found.score.tolist(), strict=True):
            end = start + len(parse)
            ranks = zip(by_rank, scores, strict=True)
            orders.append([ScoredOrder(positions[start:end], score) for positions, score in ranks if score != -inf])
            start = end
        return orders

    def warm_up(self, length: int, sentences: int = 1, beam: int = 4) -> None:
        """Compile the searches that later calls will need, so that no request waits for the compiler.

        Args:
            length: The most words that a sentence will have.
            sentences: The most sentences that one call will have.
            beam: The beam that the calls will have.

        Example:
            >>> from drnn_jax import load
            >>> load("reorderer").warm_up(length=16)
        """
        check_warm_up(length, sentences)
        self._check_beam(beam)
        example = self.features.words([Parse(["a"], ["a"], ["a"], [NO_PARENT])], self.params)
        self._engines.jax.warm_up(example, length, sentences, beam)

    def export(self, sentences: "PackedParses", beam: int = 4) -> bytes:
        """Serialise the beam search and the parameters with `jax.export`, for CPU, CUDA and TPU.

        Args:
            sentences: A batch with the capacity that the calls will have.
            beam: The number of hypotheses that the search keeps.

        Returns:
            Bytes for `jax.export.deserialize`, which needs only JAX and flatbuffers. The function takes the arrays
            `jax.tree.leaves(batch)`, and returns the orders and their log-probabilities, best first.

        Example:
            >>> import jax
            >>> from drnn_jax import load
            >>> reorderer = load("reorderer")
            >>> sentences = reorderer.pack([Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])])
            >>> search = jax.export.deserialize(bytearray(reorderer.export(sentences, beam=2)))
            >>> search.call(*jax.tree.leaves(sentences))[0].tolist()
            [[[0, 1], [1, 0]]]
        """
        self._check_beam(beam)
        return self._engines.jax.export(sentences, beam)

    def _check_beam(self, width: int, name: str = "beam") -> None:
        """Refuse a width that is no positive whole number, or that is too wide for even the shortest sentence."""
        check_type(name, width, int)
        if width < 1:
            raise InputError(f"`{name}` is {width}. It must be at least 1.")
        self._engines.jax.check_size(width, 1, padded_length(1))

    def _checked(self, parses: Sequence[Parse]) -> Sequence[Parse]:
        if not all(isinstance(parse, Parse) for parse in parses):
            raise TypeError("give parses. `Parse.of_words` makes one from a list of words, for a model of text")
        if self.config.format != "text":
            check_scheme(self.features, parses, "sentences")
        return parses


def check_scheme(features: Features, parses: Sequence[Parse], role: str) -> None:
    """Refuse parses whose tags or relations are mostly unknown, because they are missing or of another scheme."""
    for column in ("tag", "relation"):
        vocabulary = features.vocabularies[column]
        counts = Counter(chain.from_iterable(getattr(parse, f"{column}s") for parse in parses))
        unknown = [value for value, _ in counts.most_common() if value not in vocabulary]
        share = sum(counts[value] for value in unknown) / max(counts.total(), 1)
        if share > 0.5 and (len(unknown) > _FEW_VALUES or "_" in unknown):
            raise InputError(
                f"{share:.0%} of the {column}s in these {role} are unknown to the model, such as "
                f"{', '.join(map(repr, unknown[:3]))}. It was trained on such {column}s as "
                f"{', '.join(map(repr, vocabulary.entries[:5]))}. Parse the {role} with the same scheme."
            )


def check_can_be_saved(config: ReorderConfig) -> None:
    """Refuse a config that names a class, which JSON cannot hold."""
    if not isinstance(config.encoder, str | None):
        raise InputError("a model folder cannot name an encoder of your own. Train without `folder`, or call `fit`.")
