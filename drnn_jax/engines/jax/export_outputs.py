"""The results of an exported tree search: a dictionary of plain arrays with one sentence to a row."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from drnn_jax.engines.jax.tree_search import Found
from drnn_jax.errors import InputError
from drnn_jax.predict.ranking import Ranking

_COLUMNS = ("label", "parent", "left", "size", "score", "cut", "blocked", "ranking_score")
_BEAM = "beam_"


def to_outputs(by_rank: Sequence[Found], ranking: Ranking) -> dict[str, Array]:
    """Name the arrays of the search's first tree, and all else that ranking needs. This works under `jit`."""
    first = by_rank[0]
    outputs = {name: getattr(first, name) for name in _COLUMNS}
    if len(by_rank) > 1:
        for name in _COLUMNS:
            outputs[_BEAM + name] = jnp.stack([getattr(found, name) for found in by_rank], axis=1)
    if first.tags is not None:
        outputs["tags"] = first.tags
    for name, value in ranking._asdict().items():
        outputs[name] = jnp.full(len(first.size), value)
    return outputs


def from_outputs(outputs: Mapping[str, ArrayLike], sentences: int) -> tuple[list[Found], Ranking]:
    """Undo `to_outputs`, for a call that was given this many sentences."""
    missing = [name for name in (*_COLUMNS, *Ranking._fields) if name not in outputs]
    if missing:
        raise InputError(f"these results have no {missing[0]!r}. Give all of them, or export the model again.")
    arrays = {name: np.asarray(array) for name, array in outputs.items()}
    if len(arrays["size"]) < sentences:
        raise InputError(f"these results have only {len(arrays['size'])} rows. Give the sentences of that one call.")
    if _BEAM + "size" in arrays:
        width = arrays[_BEAM + "size"].shape[1]
        by_rank = [Found(**{name: arrays[_BEAM + name][:, rank] for name in _COLUMNS}) for rank in range(width)]
    else:
        by_rank = [Found(**{name: arrays[name] for name in _COLUMNS})]
    by_rank[0] = by_rank[0]._replace(tags=arrays.get("tags"))
    return by_rank, Ranking(*(bool(arrays[name][0]) for name in Ranking._fields))
