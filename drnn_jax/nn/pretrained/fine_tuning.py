"""Move a transformer's weights into and out of the parameters of a model that fine-tunes it."""

from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

_SCOPE = "pretrained"  # the name of the fine-tuned part among a model's parameters


def fine_tuned_part(params: PyTree) -> PyTree:
    """Return the part of a model's parameters that belongs to its transformer. It has no embeddings."""
    return unflatten_dict({_in_encoder(path): leaf for path, leaf in flatten_dict(params).items() if _SCOPE in path})


def with_pretrained_part(params: PyTree, pretrained: PyTree) -> PyTree:
    """Return a model's parameters, with those of its transformer taken from `pretrained`."""
    weights = flatten_dict(pretrained)
    leaves = flatten_dict(params)
    return unflatten_dict(leaves | {path: weights[_in_encoder(path)] for path in leaves if _SCOPE in path})


def _in_encoder(path: tuple[str, ...]) -> tuple[str, ...]:
    return path[path.index(_SCOPE) + 1 :]
