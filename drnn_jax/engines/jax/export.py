"""Serialise a search with `jax.export`, for every platform."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.topology import NO_LABEL
from drnn_jax.hardware import ACCELERATOR, CPU
from drnn_jax.nn.packing.sentences import Sentences, sentences_from_rows
from drnn_jax.nn.packing.structure import structure_from_rows
from drnn_jax.nn.pretrained.encoder import PretrainedEncoder
from drnn_jax.nn.pretrained.subwords import subwords_from_rows
from drnn_jax.runtime import refuse_forked_process

PLATFORMS = ("cpu", "cuda", "tpu")


def export_for_all_platforms(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Serialise `function(tuning, *arguments)`, so that each platform runs the code of its own tuning."""
    refuse_forked_process()

    def on_this_platform(*arrays: Array) -> Any:
        return jax.lax.platform_dependent(*arrays, cpu=partial(function, CPU), default=partial(function, ACCELERATOR))

    return bytes(jax.export.export(jax.jit(on_this_platform), platforms=PLATFORMS)(*arguments).serialize())


def sentences_from_inputs(inputs: Mapping[str, Array], pretrained: Architecture | None, weights: PyTree) -> Sentences:
    """Pack the arguments of an exported tree search, and run a pretrained encoder with these weights on them."""
    sentences = sentences_from_rows(inputs["words"], inputs["copy_labels"])
    if "features" in inputs:
        features = inputs["features"].reshape(len(sentences.word), -1)
        sentences = sentences.replace(features=features, rare_features=jnp.zeros(features.shape, bool))
    if "kind" in inputs:
        sentences = sentences.replace(kind=inputs["kind"].ravel())
    if "parents" in inputs:
        is_real = inputs["copy_labels"] != NO_LABEL
        sentences = sentences.replace(structure=structure_from_rows(inputs["parents"], is_real))
    if pretrained:
        length = inputs["words"].shape[1]
        subwords = subwords_from_rows(inputs["token_ids"], inputs["token_words"], length, pretrained.positions)
        variables = {"params": jax.tree.map(jnp.asarray, weights)}
        sentences = sentences.replace(vectors=PretrainedEncoder(pretrained).apply(variables, subwords))
    return sentences
