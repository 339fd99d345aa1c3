"""A trained reordering model, which takes parses and returns their orders."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.arrays import resolve_capacity
from drnn_jax.data.batching import padded_length
from drnn_jax.data.parse import Parse
from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.engines.jax.export import export_for_all_platforms
from drnn_jax.engines.jax.order_search import (
    ScoredOrder,
    batch_sizes,
    check_beam,
    check_search_size,
    search_all,
    search_batch,
    search_class,
)
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.reordering.models import make_model
from drnn_jax.nn.reordering.packing import PackedParses, pack_parses, sentence_sizes
from drnn_jax.options import check_type, from_saved
from drnn_jax.predict.front_end import FrontEnd
from drnn_jax.predict.streams import check_warm_up, windows
from drnn_jax.predict.word_features import Features, Words
from drnn_jax.store.folder import Description, save_model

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

    def __init__(self, config: ReorderConfig, features: Features, params: PyTree) -> None:
        self.module, self.features, self.params = make_model(config, features), features, params

    @classmethod
    def from_saved(cls, description: Mapping[str, Any], params: PyTree, folder: Path) -> "Reorderer":
        """Rebuild a model from a folder's description and parameters."""
        features = Features.from_json(
            description["features"], FrontEnd.from_saved(description.get("pretrained"), folder)
        )
        return cls(from_saved(ReorderConfig, description["config"]), features, params)

    def describe(self) -> Description:
        """Return what a model folder needs in order to make this model again, apart from the parameters."""
        front_end = self.features.front_end
        entries = {"family": "reordering", "config": asdict(self.module.config), "features": self.features.to_json()}
        return (
            Description(entries | {"pretrained": front_end.to_json()}, front_end.files)
            if front_end
            else Description(entries)
        )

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
        check_can_be_saved(self.module.config)
        save_model(folder, self.describe(), self.params)

    def pack(
        self, parses: Sequence[Parse], *, capacity: Mapping[str, int] | None = None, tuning: Tuning | None = None
    ) -> PackedParses:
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
        words, tile = self.features.words(parses), (tuning or select_tuning()).order_tile
        totals, longest = sentence_sizes(words)
        needed = {"examples": len(parses)} | {name: size.sum() for name, size in totals.items()}
        needed |= {name: size.max(initial=0) for name, size in longest.items()}
        capacity = resolve_capacity(needed, capacity)
        return pack_parses(words, np.arange(len(parses)), model=self.module.config.model, tile=tile, **capacity)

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
        check_type("beam", beam, int)
        check_type("n_best", n_best, int)
        check_beam(self.module, beam)
        if n_best < 1:
            raise InputError(f"`n_best` is {n_best}. It must be at least 1.")
        check_beam(self.module, beam := max(beam, n_best))
        return (search_all(self.module, self.params, self._words(parses), beam, n_best) for parses in parse_lists)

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
        check_beam(self.module, beam)
        check_search_size(self.module, beam, 1, length)
        words = self.features.words([Parse(["a"], ["a"], ["a"], [NO_PARENT])], self.params)
        for longest in sorted({padded_length(own) for own in range(1, length + 1)}):
            for examples in batch_sizes(sentences, longest, beam):
                list(search_class(self.module, self.params, words, np.arange(1), beam, examples, longest))

    def export(self, sentences: PackedParses, beam: int = 4) -> bytes:
        """Serialise the beam search and the parameters with `jax.export`, for CPU, CUDA and TPU.

        Args:
            sentences: A batch with the capacity that the calls will have.
            beam: The number of hypotheses that the search keeps.

        Returns:
            Bytes for `jax.export.deserialize`, which needs only JAX and flatbuffers. The function takes the arrays
            `jax.tree.leaves(batch)`, and returns the orders and their log-probabilities, best first.

        Example:
            >>> from drnn_jax import load
            >>> reorderer = load("reorderer")
            >>> sentences = reorderer.pack([Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])])
            >>> search = jax.export.deserialize(bytearray(reorderer.export(sentences, beam=2)))
            >>> search.call(*jax.tree.leaves(sentences))[0].tolist()
            [[[0, 1], [1, 0]]]
        """
        check_beam(self.module, beam)
        check_search_size(self.module, beam, len(sentences.length), sentences.longest)
        leaves, structure = jax.tree.flatten(sentences)

        def search(tuning: Tuning, *arrays: jax.Array) -> tuple[jax.Array, ...]:
            batch = jax.tree.unflatten(structure, arrays)
            return tuple(search_batch(self.module.clone(tuning=tuning), beam, self.params, batch))

        return export_for_all_platforms(search, *leaves)

    def _words(self, parses: Sequence[Parse]) -> Words:
        """Look up the words' features."""
        if not all(isinstance(parse, Parse) for parse in parses):
            raise TypeError("give parses. `Parse.of_words` makes one from a list of words, for a model of text")
        if self.module.config.format != "text":
            check_scheme(self.features, parses, "sentences")
        return self.features.words(parses, self.params)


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
