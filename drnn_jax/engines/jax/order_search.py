"""Search for the orders of many sentences, in batches of few shapes, on every device."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.data.arrays import segment_positions, segment_starts
from drnn_jax.data.batching import length_classes, padded_lengths, search_batches
from drnn_jax.data.numbered import Words
from drnn_jax.engines.interface import FoundOrders, OrderModelSpec
from drnn_jax.engines.jax.devices import DataParallel, kept_on_device
from drnn_jax.engines.jax.export import export_for_all_platforms
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.memory_limit import require_memory
from drnn_jax.nn.reordering.compact_beam import compact_beam_orders
from drnn_jax.nn.reordering.context import ContextModel
from drnn_jax.nn.reordering.model import ReorderModel
from drnn_jax.nn.reordering.packing import PackedParses, pack_parses
from drnn_jax.nn.reordering.rnn_rm import BaseModel, FragmentModel
from drnn_jax.nn.reordering.search import Orders, beam_orders
from drnn_jax.runtime import refuse_forked_process

_MODELS = {"base": BaseModel, "gru": BaseModel, "fragment": FragmentModel, "context": ContextModel}

# Wide batches are faster, but a few sentences should not pay for them.
_FEW_SENTENCES = 3  # Up to this many sentences are searched one at a time.
_MANY_SENTENCES = 512  # From this many on, each length class that is not small gets the widest batches.
_SMALL_CLASS = 64  # sentences
_NARROW_BATCH_WORDS = 1 << 11  # over all the hypotheses of a batch


class JaxOrderEngine:
    """The `OrderEngine` that serves every reordering model. It also exports."""

    def __init__(self, spec: OrderModelSpec, params: PyTree) -> None:
        kind = _MODELS[spec.config.model]
        self.module: ReorderModel = kind(
            spec.config,
            spec.features,
            spec.tags,
            spec.relations,
            vocabulary_size=spec.words,
            pretrained=spec.pretrained,
        )
        self._params = params

    def search(self, words: Words, beam: int, n_best: int) -> FoundOrders:
        """Find the best orders of some sentences."""
        order = np.zeros((words.length.sum(), n_best), np.int32)
        score = np.full((len(words.length), n_best), -np.inf, np.float32)
        score[:, 0] = 0  # An empty sentence is in no length class, and has one order.
        first_word = segment_starts(words.length)
        for longest, indices in length_classes(words.length):
            examples = _batch_size(len(words.length), len(indices), longest, beam)
            for group, found in self._search_class(words, indices, beam, examples, longest):
                row, step = segment_positions(words.length[group])
                order[first_word[group][row] + step] = found.order[row, :n_best, step]
                score[group] = found.log_probability[: len(group), :n_best]
        return FoundOrders(order, score)

    def warm_up(self, example: Words, length: int, sentences: int, beam: int) -> None:
        """Compile each shape that `search` needs within these limits, by searching the first `example` in it."""
        self.check_size(beam, 1, length)
        counts = [count for count in (1, _FEW_SENTENCES + 1, _MANY_SENTENCES) if count <= sentences]
        for longest in padded_lengths(length):
            for examples in {_batch_size(count, count, longest, beam) for count in counts}:
                list(self._search_class(example, np.arange(1), beam, examples, longest))

    def export(self, sentences: PackedParses, beam: int) -> bytes:
        """Serialise the search for batches of this shape. The function takes a batch's leaves."""
        self.check_size(beam, len(sentences.length), sentences.longest)
        leaves, structure = jax.tree.flatten(sentences)

        def search(tuning: Tuning, *arrays: Array) -> tuple[Array, ...]:
            batch = jax.tree.unflatten(structure, arrays)
            return tuple(search_batch(self.module.clone(tuning=tuning), beam, self._params, batch))

        return export_for_all_platforms(search, *leaves)

    def check_size(self, beam: int, sentences: int, longest: int) -> None:
        """Refuse a search whose candidates cannot fit on a device."""
        hypotheses = sentences * int(beam)
        # Each candidate has a hidden vector, the terms that are summed into it, and about 16 scores and indices.
        needed = 4 * hypotheses * longest * (3 * self.module.config.state_size + 16)
        require_memory(needed, f"a search for {hypotheses:,} orders of {longest:,} words", "Lower `beam`.")

    def _search_class(
        self, words: Words, indices: np.ndarray, beam: int, examples: int, longest: int
    ) -> Iterator[tuple[np.ndarray, Orders]]:
        """Search the sentences at `indices` in batches of one shape, and yield each batch's indices and orders."""
        refuse_forked_process()
        self.check_size(beam, examples, longest)
        tuning = select_tuning()
        rows = examples * (longest + 1)
        if tuning.skip_padding and examples > 1:
            # The search skips absent sentences but the encoder pays for every row, so let the rows run out first.
            examples *= 2
        groups = search_batches(indices, words.length + 1, examples, rows)
        pack = partial(pack_parses, words, model=self.module.config.model, tile=tuning.order_tile)
        batches = (pack(group, examples=examples, longest=longest, rows=rows, choices=0) for group in groups)
        results = _compiled_search(self.module, tuning, beam)(self._device_params, batches)
        yield from zip(groups, results, strict=True)

    @cached_property
    def _device_params(self) -> PyTree:
        return kept_on_device(self._params)


def search_batch(module: ReorderModel, beam: int, params: PyTree, sentences: PackedParses) -> Orders:
    """Return the orders of one batch, best first."""
    if (module.tuning or select_tuning()).skip_padding:
        return compact_beam_orders(module, params, sentences, beam)
    return beam_orders(module.scorer(params, sentences), beam, tuning=module.tuning)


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
