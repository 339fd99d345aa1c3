"""The distribution from which `sample_trees` draws, evaluated on known trees.

The trees are written again with the sampler's own states and masks. Step t of a scan visits node t of every tree, in
the order of the search's queue, on which a grammar's node limit depends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from drnn_jax.data.topology import NO_TREE
from drnn_jax.errors import InputError
from drnn_jax.nn.arrays import FORBIDDEN, gather, take_rows
from drnn_jax.nn.decoder.constraint import Constraint, Rescore, as_constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.nodes import Limits, sum_of_earlier_edges
from drnn_jax.nn.decoder.search.sampling import sampling_ranks, temper
from drnn_jax.nn.decoder.search.scoring import ConstrainedStepper, State
from drnn_jax.nn.decoder.search.under_grammar import constrain
from drnn_jax.nn.decoder.stepper import Stepper
from drnn_jax.nn.packing.forest import Forest, Site

_NO_NODE = -1


class NodeDistributions(struct.PyTreeNode):
    """What a sampler would draw at each node of a forest, given the nodes before it. All of it is differentiable.

    Attributes:
        tree: Each tree's log-probability. It is `-inf` if the sampler cannot draw the tree, and 0 for padding.
        node: The log-probability of each node's own label and bits, and 0 for padding.
        outcomes: The log-probability of every choice of bits with every label. It is `-inf` for an outcome that is
            never drawn, and throughout for padding and for a node beyond the limits.

    Example:
        >>> from drnn_jax import Tree, load
        >>> parser = load("model")
        >>> sentences, forest = parser.codec.pack([("call Ada", Tree.node("call", "Ada"))])
        >>> def entropy(params):
        ...     return node_distributions(parser.module.stepper(params, sentences), forest, max_nodes=4).entropy()
        >>> jax.eval_shape(entropy, parser.params).shape
        (2,)
    """

    tree: Float[Array, "trees"]
    node: Float[Array, "nodes"]
    outcomes: Float[Array, "nodes choices labels"]

    def entropy(self) -> Float[Array, "nodes"]:
        """Compute the entropy of each node's label and bits.

        Returns:
            One number for each node, in nats. Over sampled trees, the mean of each tree's sum is the sampler's entropy.

        Example:
            >>> coin = NodeDistributions(jnp.zeros(1), jnp.zeros(1), jnp.log(jnp.array([[[0.5, 0.5, 0]]])))
            >>> round(coin.entropy().item(), 3)
            0.693
        """
        return -(jnp.exp(self.outcomes) * _finite(self.outcomes)).sum((1, 2))

    def kl_divergence(self, other: "NodeDistributions") -> Float[Array, "nodes"]:
        """Compute KL(self || other) at each node.

        Args:
            other: The distributions of a second model on the same forest. It must have the same labels.

        Returns:
            One number for each node, in nats. It is `inf` where `other` forbids an outcome that is possible here.

        Example:
            >>> coin = NodeDistributions(jnp.zeros(1), jnp.zeros(1), jnp.log(jnp.array([[[0.5, 0.5, 0]]])))
            >>> coin.kl_divergence(coin).tolist()
            [0.0]
        """
        if other.outcomes.shape != self.outcomes.shape:
            raise InputError(
                f"these distributions have the shape {self.outcomes.shape}, but `other` has {other.outcomes.shape}. "
                "Compute both on the same forest, with models that share a codec."
            )
        terms = jnp.exp(self.outcomes) * (_finite(self.outcomes) - _finite(other.outcomes))
        is_infinite = (jnp.isneginf(other.outcomes) & ~jnp.isneginf(self.outcomes)).any((1, 2))
        return jnp.where(is_infinite, jnp.inf, terms.sum((1, 2)))


def tree_log_probability(
    stepper: Stepper,
    forest: Forest,
    *,
    max_nodes: int,
    temperature: float | Float[Array, ""] = 1.0,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
) -> Float[Array, "trees"]:
    """Compute the log-probability that `sample_trees` draws each tree of a forest. It is differentiable.

    Unlike `model.apply`, this renormalises each node over what the sampler may draw there, as a policy gradient needs.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        forest: One tree for each input, either packed or from a search.
        max_nodes: As for `sample_trees`.
        temperature: As for `sample_trees`.
        max_depth: As for `sample_trees`.
        rescore: As for `sample_trees`.
        constraint: As for `sample_trees`.
        grammar: As for `sample_trees`.

    Returns:
        One number for each tree. It is `-inf` if the sampler cannot draw the tree, and 0 for padding.

    Example:
        >>> from drnn_jax import Tree, load
        >>> parser = load("model")
        >>> sentences, forest = parser.codec.pack([("call Ada", Tree.node("call", "Ada"))])
        >>> def score(params):
        ...     return tree_log_probability(parser.module.stepper(params, sentences), forest, max_nodes=4)
        >>> jax.eval_shape(score, parser.params).shape
        (1,)
    """
    return node_distributions(
        stepper,
        forest,
        max_nodes=max_nodes,
        temperature=temperature,
        max_depth=max_depth,
        rescore=rescore,
        constraint=constraint,
        grammar=grammar,
    ).tree


def node_distributions(
    stepper: Stepper,
    forest: Forest,
    *,
    max_nodes: int,
    temperature: float | Float[Array, ""] = 1.0,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
) -> NodeDistributions:
    """Compute the distribution from which `sample_trees` draws at each node of a forest.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        forest: One tree for each input, either packed or from a search.
        max_nodes: As for `sample_trees`.
        temperature: As for `sample_trees`.
        max_depth: As for `sample_trees`.
        rescore: As for `sample_trees`.
        constraint: As for `sample_trees`.
        grammar: As for `sample_trees`.

    Returns:
        The trees' log-probabilities, and each node's distribution with its entropy and its KL divergence.

    Example:
        >>> from drnn_jax import Tree, load
        >>> parser = load("model")
        >>> sentences, forest = parser.codec.pack([("call Ada", Tree.node("call", "Ada"))])
        >>> def terms(params):
        ...     return node_distributions(parser.module.stepper(params, sentences), forest, max_nodes=4).node
        >>> jax.eval_shape(terms, parser.params).shape
        (2,)
    """
    if forest.trees != stepper.trees:
        raise InputError(
            f"the stepper has {stepper.trees} inputs, but the forest has room for {forest.trees} trees. "
            "Pack one tree for each input, with the same capacity."
        )
    limits = Limits.of(max_nodes, max_depth, stepper.node_limits)
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)
    forest = jax.tree.map(jnp.asarray, forest)
    queue = _queue_of(forest, limits, model.edges)
    own, outcomes = _replay(model, forest, queue, limits, temperature)

    # Put the steps' results into the forest's order. A node that no step reached cannot be drawn.
    nodes = len(forest.label)
    row = jnp.where(queue.node == _NO_NODE, nodes, queue.node)
    node = jnp.where(forest.tree == NO_TREE, 0, jnp.full(nodes, -jnp.inf, own.dtype).at[row].set(own, mode="drop"))
    outcomes = jnp.full((nodes, *outcomes.shape[2:]), -jnp.inf, outcomes.dtype).at[row].set(outcomes, mode="drop")
    tree = forest.sum_by_tree(node)
    return NodeDistributions(jnp.where(queue.lacks_node | jnp.isneginf(tree), -jnp.inf, tree), node, outcomes)


class _Queue(NamedTuple):
    """Each tree's nodes in the order in which a search labels them."""

    node: Int[Array, "steps trees"]  # the index in the forest, or `_NO_NODE`
    predecessor: Int[Array, "steps trees"]  # the step that labels the previous sibling or, failing that, the parent
    size: Int[Array, "trees"]
    lacks_node: Bool[Array, "trees"]  # A bit promises a node that the limits allow, but the forest does not have.


def _queue_of(forest: Forest, limits: Limits, edges: int) -> _Queue:
    nodes = len(forest.label)
    steps = min(limits.nodes, nodes)
    site = forest.sites()
    tree = jnp.arange(forest.trees)[:, None]

    # Find the node across each edge of each node.
    predecessor = jnp.where(forest.previous_sibling < 0, forest.parent, forest.previous_sibling)
    predecessor = jnp.where((predecessor < 0) | (forest.tree == NO_TREE), nodes, predecessor)
    successors = jnp.full((nodes, edges), _NO_NODE, int).at[predecessor, site.edge].set(jnp.arange(nodes), mode="drop")
    is_wanted = limits.within_depth(site, jnp.asarray(forest.has_edge)[:, :edges])

    def append_successors(queue: _Queue, step: Array) -> tuple[_Queue, None]:
        node = queue.node[step]
        wanted = gather(is_wanted, node) & (node != _NO_NODE)[:, None]
        index = queue.size[:, None] + sum_of_earlier_edges(wanted)
        is_made = wanted & (index < limits.nodes_of(tree))
        successor = gather(successors, node)
        place = jnp.where(is_made, index, steps), tree
        return _Queue(
            node=queue.node.at[place].set(successor, mode="drop"),
            predecessor=queue.predecessor.at[place].set(step, mode="drop"),
            size=queue.size + is_made.sum(1),
            lacks_node=queue.lacks_node | (is_made & (successor == _NO_NODE)).any(1),
        ), None

    empty = jnp.full((steps, forest.trees), _NO_NODE, int)
    start = _Queue(
        empty.at[0].set(forest.roots()), 0 * empty, jnp.ones(forest.trees, int), jnp.zeros(forest.trees, bool)
    )
    return lax.scan(append_successors, start, jnp.arange(steps))[0]


def _replay(
    model: ConstrainedStepper, forest: Forest, queue: _Queue, limits: Limits, temperature: float | Float[Array, ""]
) -> tuple[Float[Array, "steps trees"], Float[Array, "steps trees choices labels"]]:
    """Return the log-probability of each queued node's own outcome, and those of all its outcomes."""
    grammar = model.grammar
    steps, trees = queue.node.shape
    tree = jnp.arange(trees)
    sites = forest.sites()
    bits = jnp.asarray(forest.has_edge)[:, None, list(model.topology.bits)]
    choices = (bits == model.topology.choices[None]).all(-1).argmax(1)

    # The gradient computes each step again, so that only the states are kept, and not the attention or the logits.
    @jax.checkpoint
    def visit(before: State, node: Array, spare: Array | None) -> tuple[State, Array, Array]:
        site: Site = take_rows(sites, node).replace(tree=tree)
        state = model.advance(before, site, node != _NO_NODE)
        scores = model.scores(state._replace(spare=spare), site)
        outcomes = _normalise(sampling_ranks(model, scores), temperature)
        label = gather(forest.label, node)
        own = gather(outcomes, (tree, gather(choices, node), label))
        return state, jnp.where(label < outcomes.shape[2], own, -jnp.inf), outcomes

    def step(carry: tuple[State, Array | None], index: Array) -> tuple[tuple[State, Array | None], tuple[Array, Array]]:
        states, spare = carry
        node = queue.node[index]
        state, own, outcomes = visit(take_rows(states, (queue.predecessor[index], tree)), node, spare)
        states = jax.tree.map(lambda table, rows: table.at[index].set(rows.astype(table.dtype)), states, state)
        if grammar and spare is not None:
            extra = grammar.extra_nodes(state.grammar, tree, gather(forest.label, node), gather(forest.has_edge, node))
            spare -= jnp.clip(extra, 0, spare)
        return (states, spare), (own, outcomes)

    # Every row of the table starts with its root's state, which step 0 reads.
    states = jax.tree.map(lambda root: jnp.broadcast_to(root, (steps, *root.shape)), model.state_table(0))
    spare = None
    if grammar:
        spare = jnp.full(trees, jnp.maximum(limits.nodes_of(tree) - grammar.min_nodes[grammar.start], 0), jnp.int32)
    return lax.scan(step, (states, spare), jnp.arange(steps))[1]


def _normalise(rank: Float[Array, "nodes choices labels"], temperature: float | Float[Array, ""]) -> Array:
    """Turn a sampler's ranks into log-probabilities. No infinity meets any arithmetic, so no gradient is NaN."""
    best = lax.stop_gradient(rank.max((1, 2), keepdims=True))
    is_impossible = (rank < FORBIDDEN / 2) | (rank < best + FORBIDDEN / 8)
    stand_in = jnp.maximum(best, FORBIDDEN)
    logits = jnp.where(is_impossible, FORBIDDEN, temper(jnp.where(is_impossible, stand_in, rank), temperature))
    return jnp.where(is_impossible, -jnp.inf, jax.nn.log_softmax(logits, axis=(1, 2)))


def _finite(log_probabilities: Array) -> Array:
    return jnp.where(jnp.isneginf(log_probabilities), 0, log_probabilities)
