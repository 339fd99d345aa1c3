"""One step of a decoder, as pure functions. A search needs nothing else of a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from drnn_jax.data.topology import Topology
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.forest import Site

ANCESTRAL = 0
"""The cell that leads to a first child. Cell 1 leads to a next sibling, and cell 2 to a left child's next sibling."""


def cell_of(site: Site) -> Int[Array, "nodes"]:
    """Return the cell that computes the state of the node at each site."""
    return jnp.where(site.rank == 0, ANCESTRAL, 1 + site.left)


class NodeState(NamedTuple):
    """The two states of some nodes, with one row for each node."""

    ancestral: Float[Array, "nodes state"]
    fraternal: Float[Array, "nodes state"]


class Factors(NamedTuple):
    """The distribution of some nodes' outcomes as P(label) times P(bits | label), for a model that has this form.

    Attributes:
        label: The probability of each label.
        features: What else the bits depend on, as arrays with a row for each node.
        bit_logits: `bit_logits(features, labels)` returns a list with each bit's logits, given some labels of each
            node, or every label if `labels` is None.
    """

    label: Float[Array, "nodes labels"]
    features: PyTree
    bit_logits: Callable[[PyTree, Array | None], list[Float[Array, "nodes given"]]]


@dataclass(frozen=True)
class WithFastPath:
    """One of a stepper's functions, together with a faster way for the searches to get the same results.

    A fast path is attached to the function that it specialises, so replacing the function also removes it.
    For `advance`, it is `fast(state, site, needed)`, which steps each needed node with that node's own cell.
    For `outcomes`, it is `fast(state, site)`, which returns `Factors`.
    """

    plain: Callable[..., Any]
    fast: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.plain(*arguments, **keywords)


@dataclass(frozen=True)
class Stepper:
    """A model bound to its parameters and to a batch of inputs. Make it inside the function that you `jit`.

    Args:
        topology: How trees are written. `topology.choices` lists the settings of a node's bits.
        root: The state of each tree's root.
        advance: `advance(cell, state, site)` returns the states of the nodes at `site`, from those of their parents
            (cell 0) or their previous siblings (cell 1, or 2 on the left). These are equations 1 and 2.
        outcomes: `outcomes(state, site)` returns log-probabilities of shape `[nodes, choices, labels]`. These are
            equations 3 to 7.
        tuning: The settings for the kind of device, which the searches follow.
        real_trees: How many trees to search for, if the last rows of the batch are only padding. They get no nodes.
        tags: For a model with a tagger, the log-probability of each tag at each position. The searches ignore it.
        reads_bits: Whether `advance` reads `site.bits`. If not, a beam's hypotheses share nodes that differ only there.
        attributes: `attributes(state, site, label, index)` returns `[nodes, width]` for nodes that have just been
            labelled. Their successors find that in `site.attributes`. It is None if the nodes have no attributes.
        attribute_size: The width of those attributes.
        node_limits: A limit for each tree, which holds where it is below a search's `max_nodes`.

    Example:
        >>> import dataclasses
        >>> from drnn_jax import greedy_trees, load
        >>> parser = load("model")
        >>> def sharpened_search(params, sentences):
        ...     stepper = parser.module.stepper(params, sentences)
        ...     sharper = dataclasses.replace(stepper, outcomes=lambda state, site: 2 * stepper.outcomes(state, site))
        ...     return greedy_trees(sharper, max_nodes=8)
        >>> jax.eval_shape(sharpened_search, parser.params, parser.codec.pack_sentences(["call Bob"])).score.shape
        (1,)
    """

    topology: Topology
    root: PyTree
    advance: Callable[[int, PyTree, Site], PyTree]
    outcomes: Callable[[PyTree, Site], Float[Array, "nodes choices labels"]]
    tuning: Tuning = field(default_factory=select_tuning)
    real_trees: Int[Array, ""] | None = None
    tags: Float[Array, "trees length tags"] | None = None
    reads_bits: bool = False
    attributes: Callable[[PyTree, Site, Array, Array], Float[Array, "nodes width"]] | None = None
    attribute_size: int = 0
    node_limits: Int[BatchArray, "trees"] | None = None

    @property
    def trees(self) -> int:
        """The number of trees in the batch."""
        return len(jax.tree.leaves(self.root)[0])

    @property
    def cells(self) -> int:
        """The number of cells, which is also the number of edges that can lead on from a node."""
        return 1 + self.topology.sides
