"""The arguments and results of an exported tree search, which are plain arrays with one sentence to a row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from drnn_jax.data.arrays import padded, segment_positions
from drnn_jax.data.subwords import PADDING
from drnn_jax.data.topology import NO_LABEL
from drnn_jax.engines.interface import FoundTrees
from drnn_jax.engines.rows import FoundRows, join_batches
from drnn_jax.errors import InputError
from drnn_jax.predict.codec import TreeCodec
from drnn_jax.predict.numbering import number_sentences
from drnn_jax.predict.ranking import Ranking

_SUBWORDS_PER_WORD = 3
_TREE_ARRAYS = ("label", "parent", "left", "size", "score", "ranking_score", "cut", "blocked")
_BEAM = "beam_"


def make_inputs(codec: TreeCodec, texts: Sequence[Sequence[str]], sentences: int, length: int) -> dict[str, np.ndarray]:
    """Return the int32 arrays that this model's export takes for some normalised sentences, in order and by name."""
    if len(texts) > sentences or max(map(len, texts), default=0) > length:
        raise InputError(
            f"the export has room for {sentences} sentences of {length} words. Give fewer or shorter ones."
        )
    numbered = number_sentences(replace(codec, front_end=None), texts)  # The export runs the encoder itself.
    columns = {"words": numbered.word, "copy_labels": numbered.copy_labels}
    columns |= {name: numbered.columns[name] for name in ("features", "kind") if name in numbered.columns}
    if numbered.parents is not None:
        columns["parents"] = numbered.parents
    inputs = {}
    for name, column in columns.items():
        padding = NO_LABEL if name == "copy_labels" else 0
        inputs[name] = np.full((sentences, length, *column.shape[1:]), padding, np.int32)
        inputs[name][segment_positions(numbered.lengths)] = column
    if codec.front_end:
        token, word = codec.front_end.tokenizer(texts).rows(_SUBWORDS_PER_WORD * length)
        inputs["token_ids"] = padded(token, sentences, PADDING)
        inputs["token_words"] = padded(word, sentences, PADDING)
    return inputs


def name_results(rows: FoundRows, constants: Mapping[str, int], offers_first_tree: bool) -> dict[str, np.ndarray]:
    """Name the arrays of a search, and give each of the `constants` for every sentence. This works under `jit`."""
    sentences, n_best = rows.size.shape
    results = {name: np.full(sentences, value) for name, value in constants.items()}
    for name in _TREE_ARRAYS:
        if offers_first_tree:
            results[name] = getattr(rows, name)[:, 0]
        if n_best > 1 or not offers_first_tree:
            results[_BEAM + name] = getattr(rows, name)
    if rows.tags is not None:
        results["tags"] = rows.tags
    return results


def read_results(results: Mapping[str, ArrayLike], lengths: np.ndarray) -> tuple[FoundTrees, Ranking]:
    """Undo `name_results`, for a call that was given sentences of these lengths."""
    prefix = _BEAM if _BEAM + "size" in results else ""
    names = [prefix + name for name in _TREE_ARRAYS]
    for name in (*names, *Ranking._fields):
        if name not in results:
            raise InputError(f"these results have no {name!r}. Give all of them, or export the model again.")
    arrays = {name: np.asarray(array) for name, array in results.items()}
    count = len(arrays[prefix + "size"])
    if count < len(lengths):
        raise InputError(f"these results have only {count} rows. Give the sentences of that one call.")

    # An export searches every row, also that of an empty sentence.
    real = np.flatnonzero(lengths)
    columns = [arrays[name][real] if prefix else arrays[name][real, None] for name in names]
    tags = arrays["tags"][real] if "tags" in arrays else None
    rows = FoundRows._make([*columns, tags])
    found = join_batches([(real, rows)], lengths, rows.size.shape[1], 0 if tags is None else tags.shape[2])
    return found, Ranking(*(bool(arrays[name][0]) for name in Ranking._fields))
