"""Search one batch of sentences for their trees, as a pure function."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from drnn_jax.data.topology import NO_TREE
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.data.tree_config import Search
from drnn_jax.engines.rows import FoundRows
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.decoder.constraint import Constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.model import TreeModel
from drnn_jax.nn.decoder.search.beam import beam_trees
from drnn_jax.nn.decoder.search.greedy import greedy_trees
from drnn_jax.nn.decoder.search.nodes import Decoded
from drnn_jax.nn.decoder.search.sampling import sample_trees
from drnn_jax.nn.packing.sentences import Sentences


def search_batch(
    module: TreeModel,
    search: Search,
    constraint: Constraint | None,
    max_nodes: int,
    params: PyTree,
    inputs: tuple[Sentences, BatchArray],
    grammar: Grammar | None = None,
    node_limits: BatchArray | None = None,
) -> FoundRows:
    """Return the trees of one batch, best first. `inputs` holds the sentences and their record numbers, or -1."""
    sentences, record = inputs
    stepper = replace(module.stepper(params, sentences), real_trees=(record >= 0).sum(), node_limits=node_limits)
    limits: dict[str, Any] = {"max_nodes": max_nodes, "max_depth": search.max_depth, "constraint": constraint}
    if grammar:
        if len(grammar.label_class) != module.labels:
            raise InputError("the grammar was compiled for other labels. Compile it with this model's `codec.labels`.")
        limits["grammar"] = grammar if sentences.kinds is None else grammar.with_kinds(sentences.kinds)

    if search.beam > 1:
        by_rank = beam_trees(stepper, search.beam, n_best=search.n_best, length_reward=search.length_reward, **limits)
    elif search.samples:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(search.seed), record)
        by_rank = [sample_trees(stepper, keys, temperature=search.temperature, best_of=search.samples, **limits)]
    else:
        by_rank = [greedy_trees(stepper, **limits)]
    rows = jax.tree.map(lambda *ranks: jnp.stack(ranks, axis=1), *map(_rows_of, by_rank))
    return FoundRows(**rows)._replace(tags=stepper.tags)  # type: ignore[arg-type]


def _rows_of(decoded: Decoded) -> dict[str, BatchArray]:
    """Return the arrays of one rank. A searched forest has one tree to a row already, but counts parents over all."""
    forest = decoded.forest
    shape = forest.trees, len(forest.label) // forest.trees
    parent = jnp.where(forest.parent == NO_PARENT, NO_PARENT, forest.parent % shape[1])
    return {
        "label": forest.label.reshape(shape),
        "parent": parent.reshape(shape).astype(jnp.int32),
        "left": forest.left.reshape(shape),
        "size": (forest.tree != NO_TREE).reshape(shape).sum(1, dtype=jnp.int32),
        "score": decoded.score,
        "ranking_score": decoded.ranking_score,
        "cut": decoded.cut,
        "blocked": decoded.blocked,
    }
