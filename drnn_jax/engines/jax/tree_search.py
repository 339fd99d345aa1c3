"""Search for the trees of many sentences, in batches of few shapes, on every device."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from drnn_jax.data.arrays import padded
from drnn_jax.data.batching import length_classes, search_batches
from drnn_jax.data.topology import NO_TREE, TOPOLOGIES
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.data.tree_config import Search
from drnn_jax.engines.jax.devices import DataParallel
from drnn_jax.errors import InputError
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.memory_limit import require_memory
from drnn_jax.nn.decoder.constraint import Constraint, StaticConstraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.model import TreeModel
from drnn_jax.nn.decoder.search.beam import beam_trees
from drnn_jax.nn.decoder.search.greedy import greedy_trees
from drnn_jax.nn.decoder.search.nodes import Decoded
from drnn_jax.nn.decoder.search.sampling import sample_trees
from drnn_jax.nn.packing.sentences import SentenceArrays, Sentences

# Sentences of up to this length share one compiled shape. Padding costs little, and compiling costs as much as
# searching 20,000 sentences.
_SHARED_LENGTH = 64
_SHORTEST_LENGTH = 32
_TYPICAL_WORDS = 14  # A batch of short sentences has room for this many words in each.
_MOST_NODES = 1 << 29  # in one search, which numbers them and their successors in 32 bits
FEW_SENTENCES, MANY_SENTENCES = 3, 128
"""Up to the first number, sentences are searched one at a time. Above the second, they get the widest batches."""


class Found(NamedTuple):
    """The results of a batch, with a row for each sentence. The first three have a column for each node."""

    label: Any
    parent: Any  # counted from the tree's own root
    left: Any
    size: Any
    score: Any
    cut: Any
    blocked: Any
    ranking_score: Any
    tags: Any = None  # With the best trees of a model that has a tagger: `Stepper.tags`.

    @classmethod
    def of(cls, decoded: Decoded) -> "Found":
        forest = decoded.forest
        label, parent, left, tree = (
            column.reshape(forest.trees, -1) for column in (forest.label, forest.parent, forest.left, forest.tree)
        )
        parent = jnp.where(parent == NO_PARENT, NO_PARENT, parent % parent.shape[1]).astype(jnp.int32)
        size = (tree != NO_TREE).sum(1, dtype=jnp.int32)
        return cls(label, parent, left, size, decoded.score, decoded.cut, decoded.blocked, decoded.ranking_score)


def default_node_limit(training_nodes: int, source_length: int) -> int:
    """Return a node limit 25% above the largest of the training trees' size, the source length and 64."""
    return max(training_nodes, source_length, _SHARED_LENGTH) * 5 // 4


def search_all(
    module: TreeModel,
    params: PyTree,
    sentences: SentenceArrays,
    search: Search,
    *,
    typical_nodes: int,
    largest_nodes: int,
    constraint: StaticConstraint | None = None,
    first_record: int = 0,
    grammar: Grammar | None = None,
) -> Iterator[tuple[np.ndarray, list[Found]]]:
    """Yield the indices of each batch's sentences, with its results for each rank.

    Search memory is proportional to the node limit. If the training data has a few very large trees, the search runs
    in two passes. The first uses a limit that fits `typical_nodes`, and the second repeats only the sentences that
    reached it. The best of several samples needs a single pass, because a small tree would beat those that were cut.
    A sentence's samples depend on its record number, which counts from `first_record`.
    """
    tuning = select_tuning()
    if grammar:
        typical_nodes, largest_nodes = (max(nodes, grammar.smallest_tree) for nodes in (typical_nodes, largest_nodes))
        grammar.check_node_limit(search.max_nodes or largest_nodes)
    for length, indices in length_classes(sentences.lengths, share_up_to=_SHARED_LENGTH):
        length = max(length, _SHORTEST_LENGTH)
        first_limit = default_node_limit(typical_nodes, length)
        limit = search.max_nodes or default_node_limit(largest_nodes, length)
        check_search_size(module, search, 1, length, limit)
        for max_nodes in (first_limit, limit) if limit > 2 * first_limit and search.samples < 2 else (limit,):
            capacity = _capacity(len(indices), length, max_nodes * search.beam, tuning)
            groups = search_batches(indices, sentences.lengths, capacity["examples"], capacity["words"])
            tile = tuning.tree_tile(capacity["examples"] // 2)
            batches = (
                (sentences.pack(group, capacity, tile), padded(first_record + group, capacity["examples"], -1))
                for group in groups
            )
            results = _compiled_search(module, tuning, search, max_nodes)((params, constraint, grammar), batches)
            reached_limit = [indices[:0]]
            for group, by_rank in zip(groups, results, strict=True):
                # A grammar's tree may be cut without filling its row.
                reached = np.array([found.cut if grammar else found.size == max_nodes for found in by_rank])
                reached_limit.append(group[reached[:, : len(group)].any(0)])
                yield group, by_rank
            if not len(indices := np.concatenate(reached_limit)):
                break


def search_batch(
    module: TreeModel,
    search: Search,
    constraint: Constraint | None,
    max_nodes: int,
    params: PyTree,
    inputs: tuple[Sentences, Any],
    grammar: Grammar | None = None,
) -> list[Found]:
    """Return the trees of one batch, best first. `inputs` holds the sentences and their record numbers, or -1."""
    sentences, record = inputs
    stepper = replace(module.stepper(params, sentences), real_trees=(record >= 0).sum())
    options: dict[str, Any] = {"max_nodes": max_nodes, "max_depth": search.max_depth, "constraint": constraint}
    if grammar:
        if len(grammar.label_class) != module.labels:
            raise InputError("the grammar was compiled for other labels. Compile it with this model's `codec.labels`.")
        options["grammar"] = grammar if sentences.kinds is None else grammar.with_kinds(sentences.kinds)
    if search.beam > 1:
        options |= {"n_best": search.n_best, "length_reward": search.length_reward}
        best, *others = beam_trees(stepper, search.beam, **options)
    elif search.samples:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(search.seed), record)
        options |= {"temperature": search.temperature, "best_of": search.samples}
        best, others = sample_trees(stepper, keys, **options), []
    else:
        best, others = greedy_trees(stepper, **options), []
    return [Found.of(best)._replace(tags=stepper.tags), *map(Found.of, others)]


def check_search_size(module: TreeModel, search: Search, sentences: int, length: int, max_nodes: int) -> None:
    """Refuse a search whose tables cannot fit on a device, or whose nodes cannot be numbered."""
    config, topology, remedy = module.config, TOPOLOGIES[module.config.topology], "Lower `beam` or `max_nodes`."
    nodes, candidates = sentences * search.beam * max_nodes, min(search.beam, module.labels + length)
    state_numbers = 4 * config.state_size * config.layers * config.ensemble
    candidate_numbers = candidates * (2 * len(topology.choices) + 4)
    job = f"a search for {sentences * search.beam:,} trees of up to {max_nodes:,} nodes"
    require_memory(4 * nodes * (state_numbers // (1 if search.beam > 1 else 2) + candidate_numbers), job, remedy)
    if nodes * candidates > _MOST_NODES:
        raise InputError(f"{job} has too many nodes to number. {remedy}")


@lru_cache(maxsize=32)
def _compiled_search(module: TreeModel, tuning: Tuning, search: Search, max_nodes: int) -> DataParallel:
    def run(module: TreeModel, shared: tuple[PyTree, StaticConstraint | None, Any], inputs: Any) -> list[Found]:
        params, static, grammar = shared
        return search_batch(module, search, static.constraint if static else None, max_nodes, params, inputs, grammar)

    return DataParallel(partial(run, module.clone(tuning=tuning)))


def _capacity(sentences: int, length: int, nodes: int, tuning: Tuning) -> dict[str, int]:
    """Return room for enough sentences to fill the tiles, but few enough that `nodes` states for each stay small."""
    widest = tuning.search_sentences  # A few sentences should not pay for a wide batch.
    examples = 1 if sentences <= FEW_SENTENCES else widest // 8 if sentences <= MANY_SENTENCES else widest
    examples = min(examples, max(tuning.search_nodes // nodes, 1))
    words_each = _TYPICAL_WORDS if length <= _SHARED_LENGTH else length * 7 // 8
    return {"examples": examples, "words": max(examples * words_each, length), "length": length}
