"""Start a new model from a trained one, although their vocabularies differ."""

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from drnn_jax.data.vocabulary import Vocabulary
from drnn_jax.errors import InputError
from drnn_jax.predict.codec import TreeCodec

# For each parameter that has a vocabulary along some axes, those vocabularies. Axes count from the end, because an
# ensemble's parameters have one more at the front.
_VOCABULARY_AXES = {
    "word_vectors": {-2: "words"},
    "feature_vectors": {-2: "features"},
    "label_vectors": {-2: "labels"},
    "to_labels": {-1: "labels"},
    "label_bias": {-1: "labels"},
    "label_to_bits": {-2: "labels"},
    "label_bit_bias": {-2: "labels"},
    "label_shifts": {-1: "labels"},
    "lexicon_labels": {-1: "labels"},
    "to_tags": {-1: "tags"},
    "from_tags": {-2: "tags"},
}
_LEXICON = ("params", "decoder", "readout", "lexicon")
_LEXICON_LABELS = ("params", "decoder", "readout", "lexicon_labels")


def transfer(trained: PyTree, old: TreeCodec, fresh: PyTree, new: TreeCodec) -> PyTree:
    """Return the `fresh` parameters with the `trained` ones written over them. `new` has all that `old` has."""
    known = flatten_dict(jax.device_get(trained))
    params = flatten_dict(jax.tree.map(np.array, fresh))
    if _LEXICON in known and _LEXICON_LABELS in params and _LEXICON_LABELS not in known:
        known[_LEXICON], known[_LEXICON_LABELS] = _factored(known[_LEXICON], rank=params[_LEXICON].shape[-1])
    for path in known.keys() ^ params.keys():
        raise _other_model(path)
    for path, values in known.items():
        axes = next((_VOCABULARY_AXES[name] for name in path if name in _VOCABULARY_AXES), {})
        if path == _LEXICON:
            axes = {-2: "words"} if _LEXICON_LABELS in params else {-2: "words", -1: "labels"}
        # Along a vocabulary's axis, each row moves to its entry's new number.
        index = [np.arange(size) for size in values.shape]
        shape = list(values.shape)
        for axis, name in axes.items():
            index[axis] = _new_numbers(getattr(old, name), getattr(new, name))
            shape[axis] = len(getattr(new, name))
        if tuple(shape) != params[path].shape:
            raise _other_model(path)
        params[path][np.ix_(*index)] = values
    return unflatten_dict(params)


def _new_numbers(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    return np.array([*range(old.reserved), *new.numbers(old.entries)])


def _factored(lexicon: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the best factors of a lexicon that has outgrown being stored whole."""
    spare = [(0, 0)] * (lexicon.ndim - 2) + [(0, max(rank - size, 0)) for size in lexicon.shape[-2:]]
    left, scales, right = np.linalg.svd(np.pad(lexicon, spare), full_matrices=False)
    words, labels = lexicon.shape[-2:]
    return (left * scales[..., None, :])[..., :words, :rank], right[..., :rank, :labels]


def _other_model(path: tuple[str, ...]) -> InputError:
    cause = f"these options make another kind or size of model than that of `init`, as {'/'.join(path[1:])} shows"
    return InputError(f"{cause}. Leave them out, and they are taken from that model.")
