"""The one place where a model gets its engines. Each is imported and built when it is first needed."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from drnn_jax.engines.interface import OrderModelSpec, Params, TreeEngine, TreeModelSpec, TreeQuery
from drnn_jax.engines.native.engine import NativeTreeEngine, why_not_model, why_not_query
from drnn_jax.engines.native.library import is_usable
from drnn_jax.hardware import ACCELERATOR, has_accelerator
from drnn_jax.runtime import jax_would_hang

if TYPE_CHECKING:
    from drnn_jax.engines.jax.order_search import JaxOrderEngine
    from drnn_jax.engines.jax.tree_engine import JaxTreeEngine

EngineName = Literal["native", "jax"]


@dataclass(frozen=True, eq=False)
class TreeEngines:
    """The engines of one tree model. `wanted` is the user's choice, if they made one."""

    spec: TreeModelSpec
    params: Params
    wanted: EngineName | None = None

    def for_search(self, query: TreeQuery, sentences: int) -> TreeEngine:
        """Choose the engine that answers this query for so many sentences."""
        if self.wanted:
            return self.native if self.wanted == "native" else self.jax
        if not self._native_covers_model or why_not_query(query) or not is_usable():
            return self.jax
        fills_accelerator = sentences >= ACCELERATOR.search_sentences and not jax_would_hang() and has_accelerator()
        return self.jax if fills_accelerator else self.native

    def warm_up_calls(self, engine: TreeEngine, length: int, sentences: int) -> Iterable[list[int]]:
        """Return the calls that prepare one of the engines, together with an encoder that runs in JAX."""
        encodes_in_jax = self.spec.pretrained or self.spec.config.reads_trees
        return (self.jax if encodes_in_jax else engine).warm_up_calls(length, sentences)

    @cached_property
    def native(self) -> NativeTreeEngine:
        """The engine for greedy and beam search on a CPU. Where it cannot serve, it raises an error that says why."""
        encode = self.jax.encode if self.spec.config.reads_trees else None
        return NativeTreeEngine(self.spec, self.params, encode=encode)

    @cached_property
    def jax(self) -> "JaxTreeEngine":
        """The engine that serves every search, and the only one that scores known trees and exports."""
        from drnn_jax.engines.jax.tree_engine import JaxTreeEngine

        return JaxTreeEngine(self.spec, self.params)

    @cached_property
    def _native_covers_model(self) -> bool:
        return why_not_model(self.spec) is None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leave the engines out of a pickle or a copy, because they point into this process's memory."""
        return TreeEngines, (self.spec, self.params, self.wanted)


@dataclass(frozen=True, eq=False)
class OrderEngines:
    """The engines of one reordering model."""

    spec: OrderModelSpec
    params: Params

    @cached_property
    def jax(self) -> "JaxOrderEngine":
        from drnn_jax.engines.jax.order_search import JaxOrderEngine

        return JaxOrderEngine(self.spec, self.params)
