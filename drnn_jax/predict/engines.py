"""The one place where a model gets its engines. Each is imported and built when it is first needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from drnn_jax.engines.interface import OrderModelSpec, Params, TreeEngine, TreeModelSpec, TreeQuery

if TYPE_CHECKING:
    from drnn_jax.engines.jax.order_search import JaxOrderEngine
    from drnn_jax.engines.jax.tree_engine import JaxTreeEngine


@dataclass(frozen=True, eq=False)
class TreeEngines:
    """The engines of one tree model."""

    spec: TreeModelSpec
    params: Params

    def for_search(self, query: TreeQuery, sentences: int) -> TreeEngine:
        """Choose the engine that answers this query for so many sentences."""
        return self.jax

    @cached_property
    def jax(self) -> "JaxTreeEngine":
        """The engine that serves every search, and the only one that scores known trees and exports."""
        from drnn_jax.engines.jax.tree_engine import JaxTreeEngine

        return JaxTreeEngine(self.spec, self.params)


@dataclass(frozen=True, eq=False)
class OrderEngines:
    """The engines of one reordering model."""

    spec: OrderModelSpec
    params: Params

    @cached_property
    def jax(self) -> "JaxOrderEngine":
        from drnn_jax.engines.jax.order_search import JaxOrderEngine

        return JaxOrderEngine(self.spec, self.params)
