"""Run a tree model on many sentences, in batches of few shapes, on every device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from drnn_jax.data.arrays import padded, segment_positions
from drnn_jax.data.batching import length_classes, padded_length, padded_lengths, search_batches
from drnn_jax.data.numbered import NumberedSentences, NumberedTrees
from drnn_jax.data.topology import TOPOLOGIES
from drnn_jax.data.tree_config import Search
from drnn_jax.engines.interface import Encoded, FoundTrees, TreeModelSpec, TreeQuery, default_node_limit
from drnn_jax.engines.jax import teacher_forcing
from drnn_jax.engines.jax.devices import DataParallel, kept_on_device
from drnn_jax.engines.jax.export import export_for_all_platforms, sentences_from_inputs
from drnn_jax.engines.jax.tree_search import search_batch
from drnn_jax.engines.rows import FoundRows, join_batches
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.memory_limit import require_memory
from drnn_jax.nn.decoder.constraint import StaticConstraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.model import Ensemble, TreeModel
from drnn_jax.nn.packing.examples import Examples
from drnn_jax.nn.packing.sentences import SentenceArrays, Sentences
from drnn_jax.runtime import refuse_forked_process
from drnn_jax.schema.tables import GrammarTables

# Sentences of up to this length share one compiled shape. Compiling costs as much as searching 10,000 sentences.
_SHARED_LENGTH = 64
_SHORTEST_LENGTH = 32
_RARE_LENGTH = 512  # Up to this length, the few sentences that would need shapes of their own share one.
_TYPICAL_WORDS = 14  # A batch of short sentences has room for this many words in each.
_FEW_SENTENCES = 3  # Up to this many sentences are searched one at a time.
_MANY_SENTENCES = 128  # More than this many get the widest batches.
_MOST_NODES = 1 << 29  # in one search, which numbers them and their successors in 32 bits


class _Shared(NamedTuple):
    """The arguments of a compiled search that are the same for all its batches."""

    params: PyTree
    constraint: StaticConstraint | None
    grammar: Grammar | None


class _Batch(NamedTuple):
    sentences: Sentences
    record: np.ndarray  # each sentence's number in its stream, or -1 for padding
    node_limits: np.ndarray | None


def tree_module(spec: TreeModelSpec) -> TreeModel:
    """Return the Flax module that a spec describes."""
    kind = Ensemble if spec.config.ensemble > 1 else TreeModel
    return kind(spec.labels, spec.words, spec.config, None, spec.features, spec.tags, spec.pretrained)


class JaxTreeEngine:
    """The `TreeEngine` that serves every model and search. It also scores known trees, and exports."""

    def __init__(self, spec: TreeModelSpec, params: PyTree) -> None:
        self.module = tree_module(spec)
        self._params = params
        self._latest_grammar: tuple[GrammarTables, Grammar] | None = None

    def search(self, sentences: NumberedSentences, query: TreeQuery) -> FoundTrees:
        """Find the best trees of some sentences."""
        refuse_forked_process()
        # The results get their memory before any batch is checked, so refuse here what no batch could hold.
        self._check_size(query.search, 1, _SHORTEST_LENGTH, query.node_limit(_SHORTEST_LENGTH))
        batches = self._search_batches(sentences, query)
        return join_batches(batches, sentences.lengths, query.search.n_best, self.module.tags)

    def warm_up_calls(self, length: int, sentences: int) -> Iterator[list[int]]:
        """Yield the sentences' lengths of one call for each shape that `search` compiles within these limits."""
        counts = [count for count in (1, _FEW_SENTENCES + 1, _MANY_SENTENCES + 1) if count <= sentences]
        for longest in padded_lengths(length):
            others = longest if longest > _SHARED_LENGTH else 1  # Short sentences take the shape of the longest.
            for count in counts:
                yield [longest] + [others] * (count - 1)

    def encode(self, sentences: NumberedSentences) -> Encoded:
        """Run the encoder alone, for an engine that lacks it. The batches have the shapes of a search's."""
        refuse_forked_process()
        tuning = select_tuning()
        config = self.module.config
        directions = 2 if config.bidirectional else 1
        width = config.state_size // directions * directions
        states = np.empty((len(sentences.word), width), np.float32)
        summary = np.zeros((len(sentences.lengths), width), np.float32)
        arrays = SentenceArrays(sentences)
        for length, indices in length_classes(sentences.lengths, share_up_to=_SHARED_LENGTH):
            length = max(length, _SHORTEST_LENGTH)
            capacity = _capacity(len(indices), length, length, tuning)
            groups = search_batches(indices, sentences.lengths, capacity["examples"], capacity["words"])
            batches = (arrays.pack(group, capacity, tuning.tree_tile(capacity["examples"] // 2)) for group in groups)
            results = _compiled_encoder(self.module, tuning)(self._device_params, batches)
            for group, encoded in zip(groups, results, strict=True):
                # A batch's tokens lie end to end, in the order of its sentences.
                row, position = segment_positions(sentences.lengths[group])
                states[sentences.starts[group][row] + position] = encoded.states[: len(row)]
                summary[group] = encoded.summary[: len(group)]
        return Encoded(states, summary)

    def likelihood(self, sentences: NumberedSentences, trees: NumberedTrees) -> list[teacher_forcing.NodeTerms]:
        """Return the terms of each tree's log-probability."""
        examples = Examples.of(sentences, trees, self.module.config)
        return teacher_forcing.likelihood(self.module, self._params, examples)

    def inspect(
        self, sentences: NumberedSentences, trees: NumberedTrees, alternatives: int
    ) -> list[teacher_forcing.NodeViews]:
        """Return what the model attends to and expects at the nodes of each tree."""
        examples = Examples.of(sentences, trees, self.module.config)
        return teacher_forcing.inspect(self.module, self._params, examples, alternatives)

    def export(
        self,
        query: TreeQuery,
        inputs: Mapping[str, np.ndarray],
        name_results: Callable[[FoundRows], Mapping[str, np.ndarray]],
        transformer: PyTree | None,
    ) -> bytes:
        """Serialise a search with its parameters.

        Args:
            query: How to search.
            inputs: An example of each argument, in order and by name. Each has one sentence to a row.
            name_results: Makes the function's results from the search's. It is traced.
            transformer: All the weights of the pretrained encoder, if the model has one.
        """
        refuse_forked_process()
        sentences, length = inputs["words"].shape
        max_nodes = query.node_limit(length)
        self._check_size(query.search, sentences, length, max_nodes)
        grammar = self._grammar(query)

        def exported(tuning: Tuning, *arrays: Array) -> Mapping[str, np.ndarray]:
            module = self.module.clone(tuning=tuning)
            packed = sentences_from_inputs(dict(zip(inputs, arrays, strict=True)), module.pretrained, transformer)
            batch = packed, np.arange(sentences)
            rows = search_batch(module, query.search, query.constraint, max_nodes, self._params, batch, grammar)
            return name_results(rows)

        return export_for_all_platforms(exported, *inputs.values())

    def _search_batches(self, sentences: NumberedSentences, query: TreeQuery) -> Iterator[tuple[np.ndarray, FoundRows]]:
        """Yield the indices of each batch's sentences, with its results. A second pass yields some sentences again."""
        arrays = SentenceArrays(sentences)
        constraint = StaticConstraint(query.constraint) if query.constraint else None
        shared = _Shared(self._device_params, constraint, self._grammar(query))
        rare: list[int] = []
        for length, indices in length_classes(sentences.lengths, share_up_to=_SHARED_LENGTH):
            length = max(length, _SHORTEST_LENGTH)
            self._check_size(query.search, 1, length, query.node_limit(length))
            for repeats, max_nodes in enumerate(_node_limits(query, length)):
                is_unusual = repeats or length > _SHARED_LENGTH
                if is_unusual and len(indices) <= _MANY_SENTENCES and length <= _RARE_LENGTH:
                    rare.extend(indices)
                    break
                reached_limit = []
                for group, rows in _search_pass(self.module, shared, arrays, query, indices, length, max_nodes):
                    yield group, rows
                    # A grammar's tree may be cut without filling its row.
                    reached = rows.cut if query.grammar else rows.size == max_nodes
                    reached_limit.append(group[reached[: len(group)].any(1)])
                indices = np.concatenate(reached_limit)
                if not len(indices):
                    break
        if rare:
            # One search, with room for the longest of these, costs less than compiling one for each length and limit.
            length = max(padded_length(int(sentences.lengths[rare].max())), _SHORTEST_LENGTH)
            max_nodes = query.node_limit(length)
            yield from _search_pass(
                self.module, shared, arrays, query, np.array(rare), length, max_nodes, is_mixed=True
            )

    @cached_property
    def _device_params(self) -> PyTree:
        return kept_on_device(self._params)

    def _grammar(self, query: TreeQuery) -> Grammar | None:
        """Return a query's grammar on a device. The latest is kept, since requests seldom differ in it."""
        if query.grammar is None:
            return None
        latest = self._latest_grammar
        if latest is None or latest[0] is not query.grammar:
            latest = query.grammar, jax.device_put(Grammar(**query.grammar._asdict()))
            self._latest_grammar = latest
        _, grammar = latest
        return grammar

    def _check_size(self, search: Search, sentences: int, length: int, max_nodes: int) -> None:
        """Refuse a search whose tables cannot fit on a device, or whose nodes cannot be numbered."""
        config = self.module.config
        nodes = sentences * search.beam * max_nodes
        candidates = min(search.beam, self.module.labels + length)
        state_numbers = (4 if search.beam > 1 else 2) * config.state_size * config.layers * config.ensemble
        candidate_numbers = candidates * (2 * len(TOPOLOGIES[config.topology].choices) + 4)
        job = f"a search for {sentences * search.beam:,} trees of up to {max_nodes:,} nodes"
        remedy = "Lower `beam` or `max_nodes`."
        require_memory(4 * nodes * (state_numbers + candidate_numbers), job, remedy)
        if nodes * candidates > _MOST_NODES:
            raise InputError(f"{job} has too many nodes to number. {remedy}")


def _search_pass(
    module: TreeModel,
    shared: _Shared,
    arrays: SentenceArrays,
    query: TreeQuery,
    indices: np.ndarray,
    length: int,
    max_nodes: int,
    is_mixed: bool = False,
) -> Iterator[tuple[np.ndarray, FoundRows]]:
    """Search some sentences in batches of one shape. If their lengths are mixed, each keeps its own node limit."""
    tuning = select_tuning()
    search = replace(query.search, rerank=None)  # Reranking changes nothing here, so it must not compile again.
    lengths = arrays.numbered.lengths
    sentences = min(len(indices), _MANY_SENTENCES) if is_mixed else len(indices)
    capacity = _capacity(sentences, length, max_nodes * search.beam, tuning)
    examples = capacity["examples"]

    def pack(group: np.ndarray) -> _Batch:
        limits = None
        if is_mixed and length > _SHARED_LENGTH:  # Up to that length, all sentences have the same limit.
            limits = padded(np.array([query.node_limit(int(own)) for own in lengths[group]]), examples, max_nodes)
        packed = arrays.pack(group, capacity, tuning.tree_tile(examples // 2))
        return _Batch(packed, padded(query.first_record + group, examples, -1), limits)

    groups = search_batches(indices, lengths, examples, capacity["words"])
    return zip(groups, _compiled_search(module, tuning, search, max_nodes)(shared, map(pack, groups)), strict=True)


def _node_limits(query: TreeQuery, length: int) -> list[int]:
    """Return the node limit of each pass.

    Search memory is proportional to the limit. So if the training data has a few very large trees, a first pass uses
    a limit that fits typical ones, and a second repeats only the sentences that reached it. The best of several
    samples needs a single pass, because a small tree would beat those that were cut.
    """
    smallest_tree = query.grammar.smallest_tree if query.grammar else 0
    first_limit = default_node_limit(max(query.typical_nodes, smallest_tree), length)
    limit = query.node_limit(length)
    return [first_limit, limit] if limit > 2 * first_limit and query.search.samples < 2 else [limit]


def _capacity(sentences: int, length: int, nodes: int, tuning: Tuning) -> dict[str, int]:
    """Return room for enough sentences to fill the tiles, but few enough that `nodes` states for each stay small."""
    if sentences <= _FEW_SENTENCES:
        examples = 1
    elif sentences <= _MANY_SENTENCES:
        examples = tuning.search_sentences // 8
    else:
        examples = tuning.search_sentences
    examples = min(examples, max(tuning.search_nodes // nodes, 1))
    words_each = _TYPICAL_WORDS if length <= _SHARED_LENGTH else length * 7 // 8
    return {"examples": examples, "words": max(examples * words_each, length), "length": length}


# Engines share their compiled searches, because training makes a new engine for each epoch's dev scores.
@lru_cache(maxsize=32)
def _compiled_search(module: TreeModel, tuning: Tuning, search: Search, max_nodes: int) -> DataParallel:
    tuned = module.clone(tuning=tuning)

    def run(shared: _Shared, batch: _Batch) -> FoundRows:
        constraint = shared.constraint.constraint if shared.constraint else None
        inputs = batch.sentences, batch.record
        return search_batch(
            tuned, search, constraint, max_nodes, shared.params, inputs, shared.grammar, batch.node_limits
        )

    return DataParallel(run)


@lru_cache(maxsize=32)
def _compiled_encoder(module: TreeModel, tuning: Tuning) -> DataParallel:
    def run(params: PyTree, sentences: Sentences) -> Encoded:
        encoding = module.clone(tuning=tuning).encode(params, sentences)
        return Encoded(encoding.memory, encoding.summary)  # type: ignore[arg-type]

    return DataParallel(run)
