"""Choose the two additions to the default tree model that depend on the data: bit context and anchors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from drnn_jax.decoder.codec import Pair
from drnn_jax.decoder.config import TreeConfig
from drnn_jax.tasks.parser import FAMILY
from drnn_jax.training.cluster import broadcast_from_main_process, choose_main_process
from drnn_jax.training.folder import Description, earlier_description, newest_step

_ADDITIONS = "bit_context", "anchors"
_AMBIGUOUS_SHARE = 0.02  # Logical forms have none at all, and dependency trees about 0.08.


def helpful_additions(pairs: Sequence[Pair], config: TreeConfig) -> list[str]:
    """Return the names of the additions that gain enough on this kind of tree to be worth their time."""
    as_inner = Counter(tree.labels[node] for _, tree in pairs for node in set(tree.parents[1:]))
    everywhere = Counter(label for _, tree in pairs for label in tree.labels)
    # A node's bits tell its next sibling something new only if its label does not say whether it has children.
    is_ambiguous = (as_inner & (everywhere - as_inner)).total() > _AMBIGUOUS_SHARE * everywhere.total()
    is_helpful = {
        "bit_context": is_ambiguous and config.topology in ("bits", "left-right"),
        "anchors": config.attention and all(tree.positions is not None for _, tree in pairs),
    }
    return [name for name in _ADDITIONS if is_helpful[name]]


def predates_additions(folder: Path | None, data: Mapping[str, str]) -> bool:
    """Return whether the folder holds a run on this data by a version without additions. It resumes without them."""
    earlier = earlier_description(folder)
    is_same = earlier.get("family") == FAMILY and earlier.get("data", {}).get("training") == data["training"]
    is_older = is_same and not all(name in earlier["config"] for name in _ADDITIONS)
    # Where the hosts share no disk, only one of them has the run.
    return bool(broadcast_from_main_process(is_older, choose_main_process(newest_step(folder) if folder else 0)))


def as_older_run(description: Description) -> Description:
    """Leave out the additions that are off, so that an older run still looks like one when it next resumes."""
    config = {name: value for name, value in description["config"].items() if value or name not in _ADDITIONS}
    return Description({**description, "config": config}, description.files)
