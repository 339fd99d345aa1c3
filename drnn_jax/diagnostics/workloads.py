"""What a benchmark needs from a model and its data, in the same terms for both model families."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jaxtyping import PyTree

from drnn_jax.diagnostics.steps import TrainingSteps
from drnn_jax.engines.jax.devices import fetch
from drnn_jax.hardware import select_tuning
from drnn_jax.predict.codec import Pair, TreeCodec
from drnn_jax.predict.counts import words_of
from drnn_jax.predict.parser import Parser
from drnn_jax.predict.reorderer import Reorderer
from drnn_jax.training.batches import Batches
from drnn_jax.training.config import Recipe
from drnn_jax.training.recipes import train_reorderer
from drnn_jax.training.recipes.tree_batches import tree_batches
from drnn_jax.training.recipes.tree_settings import parser_settings, writable_pairs
from drnn_jax.training.step import Loss

_BRIEF_STEPS = 400  # After this many steps a model writes trees of the usual size, so its searches take the usual time.
_LEAST_BATCHES = 16  # An epoch's last batch is partly empty, which would slow a shorter epoch noticeably.
_SEARCH_BATCHES = 4


@dataclass(frozen=True)
class Workload:
    """A model with its data."""

    unit: str  # what an example is called
    params: PyTree
    loss: Loss
    recipe: Recipe  # the default one for this data
    pairs: Sequence[Any]
    batches: Callable[..., Batches]  # `batches(pairs, size=...)` plans their training batches.
    inputs: Sequence[Any]  # what a search reads of each example: the words of a sentence, or a parse
    search: Callable[[Sequence[Any], int], list[Any]]  # `search(inputs, beam)` returns Python objects.
    beam: int  # the usual width

    def repeated_batches(self, size: int) -> Batches:
        """Plan an epoch of training, over as many copies of the data as make a good number of batches."""
        copies = math.ceil(_LEAST_BATCHES * size / len(self.pairs))
        return self.batches(list(self.pairs) * copies, size=size)


def workload_of(model: Parser | Reorderer, pairs: Sequence[Any]) -> Workload:
    """Describe a model of either family."""
    return tree_workload(model, pairs) if isinstance(model, Parser) else order_workload(model, pairs)


def search_sample(workload: Workload) -> list[Any]:
    """Take an even sample of large data, and repeat small data, so that every device gets several full batches."""
    inputs = [source for source in workload.inputs if len(source)]
    wanted = _SEARCH_BATCHES * select_tuning().search_sentences * jax.local_device_count()
    return [inputs[index * len(inputs) // wanted] for index in range(wanted)]


def tree_workload(parser: Parser, pairs: Sequence[Pair]) -> Workload:
    """Describe a tree model, with its trees in the form that training gives them."""
    pairs = writable_pairs([(parser.read(source), tree) for source, tree in pairs], parser.codec.config)
    return Workload(
        unit="trees",
        params=parser.params,
        loss=parser.module.loss,
        recipe=parser_settings(pairs, "default", {})[1],
        pairs=pairs,
        batches=partial(tree_batches, parser.codec),
        inputs=[words_of(sentence) for sentence, _ in pairs],
        search=lambda sentences, beam: parser.predict(sentences, beam=beam),
        beam=5,
    )


def order_workload(reorderer: Reorderer, pairs: train_reorderer.Pairs) -> Workload:
    """Describe a reordering model."""
    return Workload(
        unit="sentences",
        params=reorderer.params,
        loss=train_reorderer.training_loss(reorderer.module),
        recipe=train_reorderer.reorderer_settings(reorderer.module.config.model, len(pairs), {})[1],
        pairs=pairs,
        batches=partial(train_reorderer.order_batches, reorderer),
        inputs=[parse for parse, _ in pairs],
        search=lambda parses, beam: list(reorderer.reorder(parses, beam)),
        beam=4,
    )


def untrained_parser(pairs: Sequence[Pair], preset: str = "default", **options: Any) -> tuple[Parser, Recipe]:
    """Return a preset's model for this data, with its initial parameters, and the recipe that trains it."""
    config, recipe = parser_settings(pairs, preset, options)
    codec = TreeCodec.fit(pairs, config)
    params = jax.jit(codec.model().init)(jax.random.key(0, impl="unsafe_rbg"), *codec.pack(pairs[:1]))
    return Parser(codec, jax.device_get(params), max(len(tree) for _, tree in pairs)), recipe


def train_briefly(steps: TrainingSteps, batches: Batches) -> PyTree:
    """Return the parameters after a few hundred steps on `batches`."""
    work = steps.work(batches)
    while fetch(steps.state.step) < _BRIEF_STEPS:
        work()
    return fetch(steps.state.model)
