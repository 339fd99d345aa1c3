"""Search for the orders of many sentences, in batches of few shapes, on every device."""

from collections.abc import Iterator
from functools import lru_cache, partial
from math import inf
from numbers import Integral
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.batching import length_classes, padded_length, search_batches
from drnn_jax.engines.jax.devices import DataParallel
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.memory_limit import require_memory
from drnn_jax.nn.reordering.compact_beam import compact_beam_orders
from drnn_jax.nn.reordering.model import ReorderModel
from drnn_jax.nn.reordering.packing import PackedParses, pack_parses
from drnn_jax.nn.reordering.search import Orders, beam_orders
from drnn_jax.predict.word_features import Words

# Wide batches are faster, but a few sentences should not pay for them. Up to the first number, sentences are searched
# one at a time. From the second on, each length class that is not small gets the widest batches.
_FEW_SENTENCES, _MANY_SENTENCES = 3, 512
_SMALL_CLASS = 64  # sentences
_NARROW_BATCH_WORDS = 1 << 11  # over all the hypotheses of a batch


class ScoredOrder(NamedTuple):
    """One of a sentence's best orders.

    Attributes:
        order: The sentence's positions in their new order.
        score: The order's log-probability under the model.

    Example:
        >>> ScoredOrder([1, 0], -0.1).order
        [1, 0]
    """

    order: list[int]
    score: float


def search_all(module: ReorderModel, params: PyTree, words: Words, beam: int, n_best: int) -> list[list[ScoredOrder]]:
    """Return the `n_best` best orders of each sentence, or all its orders if it has fewer."""
    lengths = words.length.tolist()
    orders: list[list[ScoredOrder]] = [[] for _ in lengths]
    for longest, indices in length_classes(words.length):
        examples = _batch_size(len(lengths), len(indices), longest, beam)
        for group, found in search_class(module, params, words, indices, beam, examples, longest):
            lanes, scores = (np.asarray(array)[: len(group), :n_best].tolist() for array in found)
            for index, own_lanes, own_scores in zip(group.tolist(), lanes, scores, strict=True):
                scored = zip(own_lanes, own_scores, strict=True)
                orders[index] = [ScoredOrder(lane[: lengths[index]], score) for lane, score in scored if score != -inf]
    # The search takes a sentence of no words for padding.
    return [own or [ScoredOrder([], 0.0)] for own in orders]


def search_class(
    module: ReorderModel, params: PyTree, words: Words, indices: np.ndarray, beam: int, examples: int, longest: int
) -> Iterator[tuple[np.ndarray, Orders]]:
    """Search the sentences at `indices` in batches of one shape, and yield each batch's indices and orders."""
    check_search_size(module, beam, examples, longest)
    tuning, rows = select_tuning(), examples * (longest + 1)
    if tuning.skip_padding and examples > 1:
        # The search skips absent sentences but the encoder pays for every row, so let the rows run out first.
        examples *= 2
    groups = search_batches(indices, words.length + 1, examples, rows)
    capacity = {"examples": examples, "longest": longest, "rows": rows, "choices": 0}
    batches = (
        pack_parses(words, group, model=module.config.model, tile=tuning.order_tile, **capacity) for group in groups
    )
    yield from zip(groups, _compiled_search(module, tuning, beam)(params, batches), strict=True)


def search_batch(module: ReorderModel, beam: int, params: PyTree, sentences: PackedParses) -> Orders:
    """Return the orders of one batch, best first."""
    if (module.tuning or select_tuning()).skip_padding:
        return compact_beam_orders(module, params, sentences, beam)
    return beam_orders(module.scorer(params, sentences), beam, tuning=module.tuning)


def batch_sizes(sentences: int, longest: int, beam: int) -> set[int]:
    """Return every batch size that a call with up to this many sentences may use for one length class."""
    counts = [count for count in (1, _FEW_SENTENCES + 1, _MANY_SENTENCES) if count <= sentences]
    return {_batch_size(count, count, longest, beam) for count in counts}


def check_beam(module: ReorderModel, beam: int) -> None:
    """Refuse a beam that is no positive whole number, or that is too wide for even the shortest sentence."""
    if not isinstance(beam, Integral) or beam < 1:
        raise InputError(f"`beam` is {beam}. It must be at least 1, and a whole number.")
    check_search_size(module, beam, 1, padded_length(1))


def check_search_size(module: ReorderModel, beam: int, sentences: int, longest: int) -> None:
    """Refuse a search whose candidates cannot fit on a device."""
    hypotheses = sentences * int(beam)
    # Each candidate has a hidden vector, the terms that are summed into it, and about 16 scores and indices.
    needed = 4 * hypotheses * longest * (3 * module.config.state_size + 16)
    require_memory(needed, f"a search for {hypotheses:,} orders of {longest:,} words", "Lower `beam`.")


def _batch_size(sentences: int, in_class: int, longest: int, beam: int) -> int:
    """Return how many sentences of `longest` words fill a batch, for a class with `in_class` of a call's sentences."""
    if sentences <= _FEW_SENTENCES:
        return 1
    is_narrow = in_class < _SMALL_CLASS or sentences < _MANY_SENTENCES
    words = _NARROW_BATCH_WORDS if is_narrow else select_tuning().search_words
    return max(words // (longest * max(beam, 4)), 1)


@lru_cache(maxsize=32)
def _compiled_search(module: ReorderModel, tuning: Tuning, beam: int) -> DataParallel:
    return DataParallel(partial(search_batch, module.clone(tuning=tuning), beam))
