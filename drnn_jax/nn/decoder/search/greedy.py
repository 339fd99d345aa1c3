"""Greedy decoding."""

from drnn_jax.nn.decoder.constraint import Constraint, Rescore, as_constraint
from drnn_jax.nn.decoder.grammar import Grammar
from drnn_jax.nn.decoder.search.budget import GreedyBudget
from drnn_jax.nn.decoder.search.gradient import without_gradient
from drnn_jax.nn.decoder.search.nodes import Decoded, Limits, Node
from drnn_jax.nn.decoder.search.scoring import Outcome, State
from drnn_jax.nn.decoder.search.under_grammar import constrain
from drnn_jax.nn.decoder.search.wavefront import Wavefront
from drnn_jax.nn.decoder.stepper import Stepper


def greedy_trees(
    stepper: Stepper,
    *,
    max_nodes: int,
    max_depth: int | None = None,
    rescore: Rescore | None = None,
    tile: int | None = None,
    constraint: Constraint | None = None,
    grammar: Grammar | None = None,
) -> Decoded:
    """Give each node its likeliest label and bits.

    Args:
        stepper: The result of `model.stepper(params, inputs)`.
        max_nodes: A tree that reaches this size is closed off, and flagged as `cut`.
        max_depth: Generate only this many levels, as in the paper's table 2. The last level keeps its own bits.
        rescore: `rescore(site, label)` is added to that label's log-probability. `-inf` forbids the label.
        tile: How many nodes are labelled at once. By default this follows the tuning.
        constraint: A constraint with state, in place of `rescore`.
        grammar: Only the trees of this grammar are written, even at `max_nodes`, but `max_depth` may break it.

    Returns:
        One tree for each input.

    Example:
        >>> import jax
        >>> from drnn_jax import load
        >>> parser = load("model")
        >>> def decode(params, sentences):
        ...     return greedy_trees(parser.module.stepper(params, sentences), max_nodes=8)
        >>> jax.eval_shape(decode, parser.params, parser.codec.pack_sentences(["call Bob"])).score.shape
        (1,)
    """
    limits = Limits.of(max_nodes, max_depth, stepper.node_limits)
    model = constrain(stepper, as_constraint(constraint, rescore), grammar, max_nodes)

    def likeliest(state: State, node: Node) -> Outcome:
        return model.best(state, node.site)

    def search() -> list[Decoded]:
        return [Wavefront(model, likeliest, limits, tile, GreedyBudget).run().decoded(model.topology)]

    return without_gradient(search)[0]
