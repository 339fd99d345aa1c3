"""Tiny models with their data, each of which runs on the default devices and as a float32 reference on the CPU."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import PyTree

from drnn_jax.data.reorder_config import ReorderConfig
from drnn_jax.data.synthetic_parses import synthetic_parses
from drnn_jax.data.tree import Tree
from drnn_jax.data.tree_config import TreeConfig
from drnn_jax.diagnostics.data import atis_like_pairs
from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.diagnostics.transformer import tiny_front_end
from drnn_jax.engines.jax.devices import fetch
from drnn_jax.hardware import CPU
from drnn_jax.nn.reordering.packing import pack_orders
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.counts import Counts
from drnn_jax.predict.parser import Parser
from drnn_jax.predict.reorderer import Reorderer
from drnn_jax.predict.word_features import Features
from drnn_jax.training.batches import Batches
from drnn_jax.training.recipes.train_reorderer import order_batches, training_loss
from drnn_jax.training.recipes.tree_batches import tree_batches
from drnn_jax.training.step import Loss

EXAMPLES = 16
MAX_NODES = 48
LONGEST = 16
_TRAINING_STEPS = 300
_LARGE_BATCH = 1024  # A sum in bfloat16 stops growing after about 256 equal terms.

# The paper's model compiles twice as fast as the default one, so it carries the other topologies and options.
_TREE_MODELS = {
    "bits": TreeConfig(),
    "width-token": TreeConfig.paper(topology="width-token"),
    "tokens": TreeConfig.paper(topology="tokens", label_first=True),
    "left-right": TreeConfig.paper(
        topology="left-right", label_first=True, parent_context=True, attention=True, anchors=True, bit_context=True
    ),
    "sequence": TreeConfig.paper(topology="sequence", cell="gru", encoder_cell="gru"),
    "pretrained": TreeConfig.paper(encoder="tiny", word_shapes=True),
}


class Run(NamedTuple):
    """What the real training step gives."""

    first_gradient: PyTree
    trained: PyTree  # the parameters after many steps


class Specimen(ABC):
    """A model without dropout, and a few examples that it can learn by heart. Each result is computed only once."""

    params: PyTree  # random ones. None is left at zero, where a wrong term could hide.
    loss: Loss  # on the default devices, under the selected tuning
    _reference_loss: Loss  # under the CPU tuning

    def __init__(self, examples: list[Any]) -> None:
        # Over many examples, rounding errors average out and badly accumulated sums show.
        self.large_batch = examples[:_LARGE_BATCH]
        self.pairs = examples[:EXAMPLES]
        self.inputs = [source for source, _ in self.pairs]
        self.gold = [output for _, output in self.pairs]

    @abstractmethod
    def batches(self, pairs: Sequence[Any]) -> Batches:
        """Plan one training batch that holds all of `pairs`, under the selected tuning."""

    @abstractmethod
    def reference_scores(self, outputs: Sequence[Any]) -> np.ndarray:
        """Return the log-probability of an output for each example, under the trained parameters."""

    @abstractmethod
    def _pack(self, pairs: Sequence[Any]) -> PyTree:
        """Pack a batch for the reference."""

    def reference_gradient(self, pairs: Sequence[Any]) -> PyTree:
        """Return the gradient of the mean loss of `pairs` at `params`."""

        def mean_loss(params: PyTree, batch: PyTree) -> jax.Array:
            total, count = self._reference_loss(params, batch, jax.random.key(0))
            return total / count

        return _on_reference_device(jax.grad(mean_loss))(self.params, self._pack(pairs))

    @cached_property
    def gold_scores(self) -> np.ndarray:
        return self.reference_scores(self.gold)

    @cached_property
    def float32_run(self) -> Run:
        steps, batch = self._start("float32", self.pairs)
        steps.run(batch)
        gradient = fetch(steps.state.optimizer[0])
        for _ in range(_TRAINING_STEPS):
            steps.run(batch)
        return Run(gradient, fetch(steps.state.params))

    def large_batch_gradient(self, precision: str) -> PyTree:
        """Return the real training step's gradient. Copies keep each device's share large, and the mean unchanged."""
        steps, batch = self._start(precision, self.large_batch * jax.device_count())
        steps.run(batch)
        return fetch(steps.state.optimizer[0])

    def _start(self, precision: str, pairs: Sequence[Any]) -> tuple[TrainingSteps, list[Any]]:
        # The first transformation keeps the latest gradient as its state, where it can be read after a step.
        record = optax.GradientTransformation(optax.tree.zeros_like, lambda gradient, *_: (gradient, gradient))
        optimizer = optax.chain(record, optax.adam(0.02, b2=0.99))
        steps = TrainingSteps(self.params, self.loss, optimizer, devices=jax.devices(), precision=precision)
        return steps, list(steps.transfers(self.batches(pairs)))


class TreeSpecimen(Specimen):
    """A tree model with one of the topologies, or with a pretrained encoder."""

    def __init__(self, model: str) -> None:
        short = [(words, tree) for words, tree in atis_like_pairs(2500) if len(tree) < 16 and len(words) < 12]
        if model == "left-right":
            short = [(words, _with_sides(tree)) for words, tree in short]
        super().__init__(short)
        sizes: dict[str, Any] = {"state_size": 32, "word_size": 16, "label_size": 16}
        config = replace(_TREE_MODELS[model], dropout=0.0, word_dropout=0.0, smoothing=0.0, **sizes)
        front_end = tiny_front_end() if model == "pretrained" else None
        self.codec = TreeCodec.from_counts(Counts.of(self.large_batch, config), config, front_end)
        self.loss = self.codec.model().loss
        # JAX's own differentiation makes the reference independent of the recurrence's hand-written gradient.
        reference: Any = replace(self.codec, config=replace(config, autodiff=True)).model().clone(tuning=CPU)
        self._reference_loss = reference.loss
        self._scores = _on_reference_device(lambda params, batch: reference.apply(params, *batch).tree)
        self.params = _random_params(reference, self._pack(self.pairs))

    @cached_property
    def parser(self) -> Parser:
        return Parser(self.codec, self.float32_run.trained, MAX_NODES, engine="jax")

    def batches(self, pairs: Sequence[Any]) -> Batches:
        return tree_batches(self.codec, pairs, size=len(pairs))

    def reference_scores(self, outputs: Sequence[Tree]) -> np.ndarray:
        pairs = list(zip(self.inputs, outputs, strict=True))
        # One capacity holds the results of every search, so the reference compiles only once.
        capacity = {name: EXAMPLES * MAX_NODES for name in ("nodes", "inner", "elder")}
        capacity |= {"blocks": 4 * EXAMPLES, "depth": MAX_NODES, "width": MAX_NODES, "lead": MAX_NODES}
        return self._scores(self.float32_run.trained, self._pack(pairs, capacity))

    def _pack(self, pairs: Sequence[Any], capacity: dict[str, int] | None = None) -> PyTree:
        return self.codec.pack(pairs, capacity=capacity, tile=CPU.tree_tile(len(pairs)))


class OrderSpecimen(Specimen):
    """One of the reordering models."""

    def __init__(self, model: Any) -> None:
        super().__init__([(parse, order) for parse, order in synthetic_parses(1500) if len(parse) <= LONGEST])
        self._config = ReorderConfig(model=model, state_size=16, layers=1, min_count=1, dropout=0.0)
        self.untrained = Reorderer(self._config, Features.of(self.inputs, self._config), None)
        self.loss = training_loss(self.untrained.module)
        reference: Any = self.untrained.module.clone(tuning=CPU)
        self._reference_loss = training_loss(reference)
        self._scores = _on_reference_device(lambda params, batch: reference.apply(params, *batch).sum(1))
        self.params = _random_params(reference, self._pack(self.pairs))

    @cached_property
    def reorderer(self) -> Reorderer:
        return Reorderer(self._config, self.untrained.features, self.float32_run.trained)

    def batches(self, pairs: Sequence[Any]) -> Batches:
        return order_batches(self.untrained, pairs, size=len(pairs))

    def reference_scores(self, outputs: Sequence[Sequence[int]]) -> np.ndarray:
        return self._scores(self.float32_run.trained, self._pack(list(zip(self.inputs, outputs, strict=True))))

    def _pack(self, pairs: Sequence[Any]) -> PyTree:
        sentences = self.untrained.pack([parse for parse, _ in pairs], tuning=CPU)
        return sentences, pack_orders([order for _, order in pairs], sentences)


def _on_reference_device(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Compile `function` for the CPU, in full float32. It takes and returns NumPy arrays."""
    # Without LLVM's optimisations this compiles faster, and shares less with the code that it is compared with.
    compiled = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})

    def call(*arguments: PyTree) -> PyTree:
        cpu = jax.local_devices(backend="cpu")[0]
        with jax.default_device(cpu), jax.default_matmul_precision("highest"):
            return jax.device_get(compiled(*jax.device_put(arguments, cpu)))

    return call


def _random_params(module: nn.Module, batch: PyTree) -> PyTree:
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *batch)
    return jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)


def _with_sides(tree: Tree) -> Tree:
    """Make a dependency tree, in which the variables and their types precede their heads."""
    return Tree.from_sides(tree.labels, tree.parents, [label in ("$0", "e") for label in tree.labels])
