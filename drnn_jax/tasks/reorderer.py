"""A reordering model with its parameters and features: parses in, orders out."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from drnn_jax.arrays import resolve_capacity, round_up
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.reordering.config import ReorderConfig
from drnn_jax.reordering.features import Features, Words
from drnn_jax.reordering.model import ReorderModel
from drnn_jax.reordering.models import make_model
from drnn_jax.reordering.search import Orders, beam_orders
from drnn_jax.reordering.sentences import Sentences, pack_sentences, sizes
from drnn_jax.tasks.export import export_for_all_platforms
from drnn_jax.tasks.search_plan import SEARCH_WINDOW
from drnn_jax.text.vocabulary import UNKNOWN
from drnn_jax.training import devices
from drnn_jax.trees.parse import Parse

log = logging.getLogger(__name__)


class Reorderer:
    """Puts parsed sentences in the target language's order. `train_reorderer` and `load` give one.

    Attributes:
        module: The Flax module. `module.apply(params, sentences, orders)` gives each step's log-probability, and
            `module.scorer(params, sentences)` is what the searches take.
        params: Its parameters.
        features: What it knows of words.
    """

    def __init__(self, config: ReorderConfig, features: Features, params: PyTree) -> None:
        self.module, self.features, self.params = make_model(config, features), features, params
        self._unwarned = ["tag", "relation"]

    @classmethod
    def from_saved(cls, description: Mapping[str, Any], params: PyTree) -> "Reorderer":
        """The model that a folder's description and parameters hold."""
        return cls(ReorderConfig(**description["config"]), Features.from_json(description["features"]), params)

    def pack(
        self, parses: Sequence[Parse], *, capacity: Mapping[str, int] | None = None, tuning: Tuning | None = None
    ) -> Sentences:
        """`parses` as arrays for `module`.

        The shapes just fit them, unless `capacity` gives more `examples`, `rows`, `choices` or `longest`. A sentence of
        L words takes L + 1 rows and L (L + 1) / 2 choices. Batches of equal capacity stack, and compile only once.
        """
        words = self.features.words(parses)
        needed = {name: size.sum() for name, size in sizes(words.length).items()}
        needed |= {"examples": len(parses), "longest": words.length.max(initial=0)}
        return self._pack(
            words, np.arange(len(parses)), tuning or select_tuning(), **resolve_capacity(needed, capacity)
        )

    def reorder(self, parses: Iterable[Parse], beam: int = 4) -> Iterator[list[int]]:
        """The best order that beam search finds for each parse, on all devices, lazily and in constant memory."""
        if isinstance(parses, str):
            raise TypeError("give parses, such as `read_parses(path)`, not a string")
        if beam < 1:
            raise InputError(f"`beam` is {beam}. It must be at least 1.")
        return (order for words in self._windows(iter(parses)) for order in self._search(words, beam))

    def export(self, sentences: Sentences, beam: int = 4) -> bytes:
        """Beam search, with the parameters inside, serialised by `jax.export` for CPUs, GPUs and TPUs.

        The function takes the arrays `jax.tree.leaves(batch)` of any batch with the capacity of `sentences`, and
        gives two: the orders and their log-probabilities, best first. Calling it needs JAX and flatbuffers.
        """
        leaves, structure = jax.tree.flatten(sentences)

        def search(tuning: Tuning, *arrays: jax.Array) -> tuple[jax.Array, ...]:
            return tuple(
                _beam(self.module.clone(tuning=tuning), beam, self.params, jax.tree.unflatten(structure, arrays))
            )

        return export_for_all_platforms(search, *leaves)

    def _pack(self, words: Words, indices: np.ndarray, tuning: Tuning, **capacity: int) -> Sentences:
        return pack_sentences(words, indices, model=self.module.config.model, tile=tuning.order_tile, **capacity)

    def _windows(self, parses: Iterator[Parse]) -> Iterator[Words]:
        while window := list(islice(parses, SEARCH_WINDOW)):
            words = self.features.words(window)
            for column in self._unwarned.copy():
                if (share := np.sum(getattr(words, column) == UNKNOWN) / max(words.length.sum(), 1)) > 0.5:
                    self._unwarned.remove(column)
                    known = ", ".join(self.features.vocabularies[column].entries[:5])
                    remedy = "Parse the input with the same scheme as the training data, or the orders will be poor."
                    cause = f"{share:.0%} of the {column}s are unknown to the model, which was trained on {known}, ..."
                    log.warning("%s %s", cause, remedy)
            yield words

    def _search(self, words: Words, beam: int) -> list[list[int]]:
        orders: list[list[int]] = [[] for _ in words.length]
        tuning = select_tuning()
        by_length = np.argsort(words.length, kind="stable")
        widths = np.array([_padded_length(length) for length in words.length[by_length].tolist()])
        for longest in np.unique(widths).tolist():
            members = by_length[widths == longest]
            # Words in all lanes of a batch. Wide batches are faster, but a few sentences should not pay for them.
            room = 2**11 if len(members) < 64 or len(orders) < 512 else tuning.search_words
            examples = max(room // (longest * max(beam, 4)), 1)
            groups = np.split(members, range(examples, len(members), examples))
            capacity = {"examples": examples, "longest": longest, "rows": examples * (longest + 1), "choices": 0}
            batches = (self._pack(words, group, tuning, **capacity) for group in groups)
            for group, found in zip(
                groups, _spread_beam(self.module.clone(tuning=tuning), beam)(self.params, batches), strict=True
            ):
                for index, order in zip(group, found.order[:, 0].tolist(), strict=False):
                    orders[index] = order[: words.length[index]]
        return orders


def _padded_length(length: int) -> int:
    """One of 16, 32, 48, 64, 96, 128, 192 and so on, so that few shapes are compiled."""
    grain = round_up(length, least=64) // 4
    return -(-max(length, 1) // grain) * grain


def _beam(module: ReorderModel, width: int, params: PyTree, sentences: Sentences) -> Orders:
    return beam_orders(module.scorer(params, sentences), width, tuning=module.tuning)


@cache
def _spread_beam(module: ReorderModel, width: int) -> devices.DataParallel:
    return devices.DataParallel(partial(_beam, module, width))
