"""The comparisons that `drnn check` makes. Each returns its error, and the largest error that rounding explains."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from drnn_jax.data.tree import Tree
from drnn_jax.diagnostics.specimens import EXAMPLES, LONGEST, MAX_NODES, OrderSpecimen, Specimen, TreeSpecimen
from drnn_jax.nn.reordering.packing import unpack_orders
from drnn_jax.nn.reordering.search import Orders, greedy_orders, sample_orders
from drnn_jax.predict.load import load
from drnn_jax.predict.predictions import Prediction
from drnn_jax.schema.automaton import Automaton
from drnn_jax.training.config import Job
from drnn_jax.training.loop import fit
from drnn_jax.training.recipes.train_parser import train_parser
from drnn_jax.training.recipes.train_reorderer import order_batches

_BFLOAT16_LIMIT = 0.05
_ALONE = Job(cluster="none")  # The checks have a folder of their own, so they must not join other processes.
_CERTAIN = math.log(0.6)
_HOT = 3.0  # A temperature at which a model that knows its examples by heart still draws other outputs.


class Comparison(NamedTuple):
    """An error with its limit, and a note on where the error was largest."""

    error: float
    limit: float
    note: str = ""


class Mismatch(Exception):
    """A result that is wrong, whatever the rounding."""


def matrix_product() -> Comparison:
    """Compare a float32 product on the device with NumPy's float64. The limit allows TF32 and a TPU's bfloat16."""
    error = _product_error()
    return Comparison(error, 0.01, "full float32" if error < 1e-5 else "rounded operands, as in TF32 or on a TPU")


def float32_gradient(specimen: Specimen) -> Comparison:
    """Compare each parameter's gradient in the real training step with the reference."""
    expected = specimen.reference_gradient(specimen.pairs)
    return _compare_gradients(specimen.float32_run.first_gradient, expected, _float32_limit())


def bfloat16_gradient(specimen: Specimen) -> Comparison:
    """Compare each parameter's gradient on a large batch, in the real bfloat16 training step, with the reference."""
    expected = specimen.reference_gradient(specimen.large_batch)
    return _compare_gradients(specimen.large_batch_gradient("bfloat16"), expected, _BFLOAT16_LIMIT)


def tree_likelihood(specimen: TreeSpecimen) -> Comparison:
    """Compare the log-probabilities of trees that are paired with the wrong sentences, and so are far from zero."""
    trees = specimen.gold[::-1]
    terms = specimen.parser.likelihood(list(zip(specimen.inputs, trees, strict=True)))
    scores = [sum(node.of_label + node.of_topology for node in nodes) for nodes in terms]
    return _compare_scores(specimen, trees, scores)


def tree_search(specimen: TreeSpecimen, beam: int = 1, with_grammar: bool = False) -> Comparison:
    """Check the best trees of a greedy or beam search, and the scores of the last trees in the beam."""
    grammar = Automaton.from_trees(specimen.gold) if with_grammar else None
    found = list(specimen.parser.search(specimen.inputs, beam=beam, n_best=beam, max_nodes=MAX_NODES, grammar=grammar))
    if grammar and not all(grammar.accepts(ranked[-1].tree) for ranked in found):
        raise Mismatch("a tree breaks the grammar")
    _require_certain_outputs(specimen, [ranked[0].tree for ranked in found])
    # An uncertain output may have unbalanced brackets or stop tokens, and then it has no tree of the same score.
    is_exact = (specimen.gold_scores > _CERTAIN) | (specimen.codec.config.topology == "bits")
    return _compare_predictions(specimen, [ranked[-1] for ranked in found], is_exact)


def native_search(specimen: TreeSpecimen, beam: int = 1, with_grammar: bool = False) -> Comparison:
    """Compare the native engine's best trees with the JAX engine's, and all its scores with the reference's."""
    grammar = Automaton.from_trees(specimen.gold) if with_grammar else None
    options: dict[str, Any] = {"beam": beam, "n_best": beam, "max_nodes": MAX_NODES, "grammar": grammar}
    expected = [ranked[0] for ranked in specimen.parser.search(specimen.inputs, **options)]
    found = list(replace(specimen.parser, engine="native").search(specimen.inputs, **options))
    _require_certain_outputs(specimen, [ranked[0].tree for ranked in found])
    # Rounding may break a tie either way, but only where the model is unsure.
    pairs = list(zip(expected, (ranked[0] for ranked in found), strict=True))
    if any(theirs.tree != ours.tree and theirs.score > _CERTAIN for theirs, ours in pairs):
        raise Mismatch("the native engine missed a tree that the JAX engine is certain of")
    same = sum(theirs.tree == ours.tree for theirs, ours in pairs)
    by_rank = [_compare_predictions(specimen, [ranked[rank] for ranked in found]) for rank in {0, -1}]
    return max(by_rank)._replace(note=f"{same} of {len(pairs)} trees equal the JAX engine's")


def tree_samples(specimen: TreeSpecimen) -> Comparison:
    """Check that samples vary, and that each has the score that the reference gives it."""
    found = specimen.parser.search(specimen.inputs, samples=1, temperature=_HOT, max_nodes=MAX_NODES)
    samples = [sample for (sample,) in found]
    _require_variety(specimen, [sample.tree for sample in samples])
    return _compare_predictions(specimen, samples)


def tree_export(specimen: TreeSpecimen) -> Comparison:
    """Serialise the greedy search, read it back, and check what it finds."""
    parser = specimen.parser
    search = jax.export.deserialize(bytearray(parser.export(sentences=EXAMPLES, length=LONGEST, max_nodes=MAX_NODES)))
    found = jax.device_get(search.call(*parser.export_inputs(specimen.inputs, sentences=EXAMPLES, length=LONGEST)))
    vocabulary = [specimen.codec.labels.string(label) for label in range(len(specimen.codec.labels))]
    trees = []
    for row, words in enumerate(specimen.inputs):
        names = [*vocabulary, *words]
        size = found["size"][row]
        trees.append(Tree([names[label] for label in found["label"][row, :size]], found["parent"][row, :size].tolist()))
    _require_certain_outputs(specimen, trees)
    return _compare_scores(specimen, trees, found["score"], ~found["cut"])


def tree_saving(specimen: TreeSpecimen) -> Comparison:
    """Train the paper's model, with dropout, and load it from its folder. It must come back bit for bit."""
    options: dict[str, Any] = {"state_size": 8, "word_size": 8, "label_size": 8, "dropout": 0.2}
    with TemporaryDirectory() as folder:
        parser = train_parser(specimen.pairs, folder=folder, preset="paper", epochs=2, job=_ALONE, **options)
        loaded = load(folder)
    if loaded.codec.to_json() != parser.codec.to_json():
        raise Mismatch("the loaded vocabularies differ from the saved ones")
    return Comparison(_relative_error(_flatten(loaded.params), _flatten(parser.params)), 0.0)


def order_beam(specimen: OrderSpecimen) -> Comparison:
    """Check the orders of `Reorderer.reorder`. It gives no scores, so a wrong order is the only error."""
    certain = _require_certain_outputs(specimen, list(specimen.reorderer.reorder(specimen.inputs)))
    return Comparison(0.0, 0.0, f"found all {certain} orders that the reference is certain of")


def order_greedy(specimen: OrderSpecimen) -> Comparison:
    """Check the orders of the greedy search, and their scores."""
    orders, scores = _search_orders(specimen, greedy_orders)
    _require_certain_outputs(specimen, orders)
    return _compare_scores(specimen, orders, scores)


def order_samples(specimen: OrderSpecimen) -> Comparison:
    """Check that samples vary, and that each has the score that the reference gives it."""
    orders, scores = _search_orders(specimen, lambda scorer: sample_orders(scorer, jax.random.key(0), _HOT))
    _require_variety(specimen, orders)
    return _compare_scores(specimen, orders, scores)


def order_export(specimen: OrderSpecimen) -> Comparison:
    """Serialise the beam search and read it back. Check its best orders, and the scores of its last ones."""
    sentences = specimen.reorderer.pack(specimen.inputs)
    search = jax.export.deserialize(bytearray(specimen.reorderer.export(sentences)))
    orders, scores = jax.device_get(search.call(*jax.tree.leaves(sentences)))
    _require_certain_outputs(specimen, unpack_orders(orders[:, 0], sentences))
    return _compare_scores(specimen, unpack_orders(orders[:, -1], sentences), scores[:, -1])


def order_resuming(specimen: OrderSpecimen) -> Comparison:
    """Compare a run that stops after an epoch and resumes from its folder with one that never stops."""

    def train(start: PyTree, epochs: int, folder: str | None) -> np.ndarray:
        batches = order_batches(specimen.untrained, specimen.pairs, size=4, epochs=epochs)
        return _flatten(fit(start, specimen.loss, batches, optax.adam(0.01), folder=folder, job=_ALONE))

    # A run that resumes ignores the initial parameters. One that started again from these would end far away.
    decoy = jax.tree.map(np.negative, specimen.params)
    with TemporaryDirectory() as folder:
        halfway = train(specimen.params, 1, folder)
        resumed = train(decoy, 2, folder)
    unbroken = train(specimen.params, 2, None)
    # A GPU's sums are not repeatable, and Adam magnifies the differences where a gradient is nearly zero.
    return Comparison(_relative_error(resumed - halfway, unbroken - halfway), _BFLOAT16_LIMIT)


@cache
def _product_error() -> float:
    left, right = np.random.default_rng(0).normal(size=(2, 256, 256)).astype(np.float32)
    return _relative_error(np.asarray(jax.numpy.matmul(left, right)), left.astype(float) @ right.astype(float))


def _float32_limit() -> float:
    """Return a limit that follows the device's own rounding: 0.001 in full float32, and about 0.015 with TF32."""
    return float(np.clip(50 * _product_error(), 0.001, _BFLOAT16_LIMIT))


def _compare_gradients(found: PyTree, expected: PyTree, limit: float) -> Comparison:
    # A gradient that should cancel to zero, such as that of a bias before a softmax, holds only rounding errors.
    floor = 0.001 * float(np.linalg.norm(_flatten(expected)))
    errors = jax.tree.leaves_with_path(jax.tree.map(lambda a, b: _relative_error(a, b, floor), found, expected))
    path, worst = errors[np.argmax([error for _, error in errors])]  # NumPy ranks NaN highest.
    return Comparison(worst, limit, jax.tree_util.keystr(path[1:], simple=True, separator="/"))


def _compare_predictions(specimen: Specimen, found: Sequence[Prediction], judged: ArrayLike = True) -> Comparison:
    is_whole = [not prediction.cut for prediction in found]
    trees = [prediction.tree for prediction in found]
    scores = [prediction.score for prediction in found]
    return _compare_scores(specimen, trees, scores, np.logical_and(is_whole, judged))


def _compare_scores(
    specimen: Specimen, outputs: Sequence[Any], scores: ArrayLike, judged: ArrayLike = True
) -> Comparison:
    """Compare the reported scores with the reference's scores of the same outputs, so that ties are harmless."""
    judged = np.broadcast_to(judged, len(outputs))
    if not judged.any():
        raise Mismatch("every output was cut short")
    outputs = [output if used else gold for output, used, gold in zip(outputs, judged, specimen.gold, strict=True)]
    expected = specimen.reference_scores(outputs)
    errors = np.abs(np.asarray(scores) - expected) / np.maximum(np.abs(expected), 1)
    return Comparison(float(errors[judged].max()), _float32_limit(), f"{judged.sum()} scores")


def _require_certain_outputs(specimen: Specimen, outputs: Sequence[Any]) -> int:
    """Require each gold output to which the reference gives a probability above 0.6, and return their number.

    Every prefix of such an output beats all its rivals by a wide margin, so no rounding can make a search miss it.
    """
    certain = np.flatnonzero(specimen.gold_scores > _CERTAIN).tolist()
    if len(certain) < EXAMPLES // 4:
        raise Mismatch(f"training on the device learned only {len(certain)} of {EXAMPLES} examples")
    missed = sum(outputs[index] != specimen.gold[index] for index in certain)
    if missed:
        raise Mismatch(f"the search missed {missed} of {len(certain)} outputs that the reference is certain of")
    return len(certain)


def _require_variety(specimen: Specimen, outputs: Sequence[Any]) -> None:
    if list(outputs) == specimen.gold:
        raise Mismatch(f"every sample at temperature {_HOT} is the likeliest output")


def _search_orders(specimen: OrderSpecimen, search: Callable[..., Orders]) -> tuple[list[list[int]], np.ndarray]:
    reorderer = specimen.reorderer
    sentences = reorderer.pack(specimen.inputs)
    compiled = jax.jit(lambda params, sentences: search(reorderer.module.scorer(params, sentences)))
    orders, scores = jax.device_get(compiled(reorderer.params, sentences))
    return unpack_orders(orders, sentences), scores


def _flatten(params: PyTree) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


def _relative_error(found: np.ndarray, expected: np.ndarray, floor: float = 0.0) -> float:
    return float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), floor))
