"""One step of a decoder, as pure functions. It is all that a search needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, Int

from drnn_jax.decoder.topology import Topology
from drnn_jax.hardware import Tuning, select_tuning
from drnn_jax.trees.forest import Site

ANCESTRAL = 0
"""The cell that leads to a first child. Cell 1 leads to a next sibling, and cell 2 to a left child's."""


class NodeState(NamedTuple):
    """The two states of some nodes, one row for each."""

    ancestral: Float[Array, "nodes ..."]
    fraternal: Float[Array, "nodes ..."]


class Outcome(NamedTuple):
    """What some nodes decided."""

    label: Int[Array, "nodes"]
    choice: Int[Array, "nodes"]  # a row of `topology.choices`
    score: Float[Array, "nodes"]  # the log-probability of both


@dataclass(frozen=True)
class Stepper:
    """A model bound to its parameters and to a batch of inputs. Make it inside the function that you `jit`.

    Attributes:
        topology: `topology.choices` lists the settings of a node's bits.
        root: The state of each tree's root.
        advance: `advance(cell, state, site)` gives the states of the nodes at `site`, from those of their parents
            (cell 0) or previous siblings (cell 1, or 2 on the left). Equations 1 and 2.
        outcomes: `outcomes(state, site)` gives log-probabilities of shape `[nodes, choices, labels]`.
            Equations 3 to 7.
        likeliest: A quicker way to each node's best outcome, if the model has one.
    """

    topology: Topology
    root: Any
    advance: Callable[[int, Any, Site], Any]
    outcomes: Callable[[Any, Site], Float[Array, "nodes choices labels"]]
    likeliest: Callable[[Any, Site], Outcome] | None = None
    tuning: Tuning = field(default_factory=select_tuning)

    @property
    def trees(self) -> int:
        return len(jax.tree.leaves(self.root)[0])

    @property
    def cells(self) -> int:
        return 1 + self.topology.sides
