"""Word alignment of a parallel corpus, by the port of eflomal in the Thot toolkit."""

import logging
import time
from collections.abc import Iterable, Sequence
from sys import intern
from typing import Any

import numpy as np

from drnn_jax.data.links import Link
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.options import check_type

log = logging.getLogger(__name__)

Pair = tuple[Sequence[str], Sequence[str]]

_LONGEST = 1024  # Thot aligns no sentence with more words than this.
_SECONDS_BETWEEN_LINES = 10


class Aligner:
    """Learns from a parallel corpus which words translate which. It needs the extra `align`.

    It trains eflomal in both directions, ignoring case, and symmetrises the links by grow-diag-final-and. A pair gets
    no links if either side is empty. A sentence of over 1,024 words is refused.

    Args:
        pairs: The source words and the target words of each sentence, such as `read_parallel` returns.
        seed: Decides the aligner's random choices.

    Attributes:
        links: For each of `pairs`, its `(source position, target position)` links, counted from 0.

    Example:
        >>> pairs = [(["the", "dog"], ["Hund"]), (["the", "cat"], ["Katze"]), ([], ["Ja"])]
        >>> aligner = Aligner(pairs * 50)
        >>> len(aligner.links), (1, 0) in aligner.links[0], aligner.links[2]
        (150, True, [])
    """

    def __init__(self, pairs: Iterable[Pair], *, seed: int = 0) -> None:
        thot = import_extra("thot.alignment", "align")
        check_type("seed", seed, int)
        if not 0 <= seed < 2**31:
            raise InputError(f"`seed` is {seed}. It must be at least 0 and below {2**31}.")
        pairs = list(pairs)
        usable = _usable(pairs)
        if not usable:
            raise InputError("no pair can be aligned. Give sentences that have words on both sides.")
        sources = [_for_thot(pairs[index][0]) for index in usable]
        targets = [_for_thot(pairs[index][1]) for index in usable]
        # The symmetrised model does not keep these two alive.
        self._directions = (
            _train(thot.EflomalAlignmentModel(), sources, targets, seed, "source to target"),
            _train(thot.EflomalAlignmentModel(), targets, sources, seed, "target to source"),
        )
        self._model = thot.SymmetrizedAlignmentModel(*self._directions)
        self._model.heuristic = thot.SymmetrizationHeuristic.GROW_DIAG_FINAL_AND
        self.links = _links(map(self._model.get_training_alignment, range(len(usable))), usable, len(pairs))

    def align(self, pairs: Iterable[Pair]) -> list[list[Link]]:
        """Align other pairs, such as dev and test data, without learning from them.

        Args:
            pairs: The source words and the target words of each sentence.

        Returns:
            The links of each pair.

        Example:
            >>> Aligner([(["yes"], ["ja"]), (["no"], ["nein"])] * 50).align([(["No"], ["Nein"])])
            [[(0, 0)]]
        """
        pairs = list(pairs)
        usable = _usable(pairs)
        found = (self._model.get_best_alignment(*map(_for_thot, pairs[index])) for index in usable)
        return _links(found, usable, len(pairs))


def _usable(pairs: Sequence[Pair]) -> list[int]:
    """Return the indices of the pairs that have words on both sides, and refuse one that is too long."""
    usable = []
    for index, (source, target) in enumerate(pairs):
        if isinstance(source, str) or isinstance(target, str):
            raise TypeError("give each sentence as a list of words, not as a string")
        longest = max(len(source), len(target))
        if longest > _LONGEST:
            cause = f"line {index + 1} has {longest:,} words, and the aligner takes at most {_LONGEST:,}"
            raise InputError(f"{cause}. Split that pair into sentences, or remove it from both sides.")
        if source and target:
            usable.append(index)
    return usable


def _for_thot(words: Sequence[str]) -> list[str]:
    """Put words in lower case, behind a mark. Thot would otherwise take `<unk>` and the like for its own symbols."""
    return [intern("w" + word.lower()) for word in words]


def _train(model: Any, sources: Sequence[list[str]], targets: Sequence[list[str]], seed: int, direction: str) -> Any:
    model.seed = seed
    model.deterministic = True
    model.emit_training_alignments = True
    for source, target in zip(sources, targets, strict=True):
        model.add_sentence_pair(source, target)
    model.start_training()
    sweeps = model.scheduled_iterations
    reported = time.monotonic()
    log.info("Aligning %s pairs from %s, in %d sweeps.", f"{len(sources):,}", direction, sweeps)
    for sweep in range(1, sweeps + 1):
        model.train()
        if time.monotonic() - reported > _SECONDS_BETWEEN_LINES:
            log.info("sweep %d/%d", sweep, sweeps)
            reported = time.monotonic()
    model.end_training()
    return model


def _links(found: Iterable[tuple[float, Any]], indices: Sequence[int], count: int) -> list[list[Link]]:
    """Return the links of `count` pairs, given Thot's score and matrix for those at `indices`."""
    links: list[list[Link]] = [[] for _ in range(count)]
    for index, (_, matrix) in zip(indices, found, strict=True):
        links[index] = [(source, target) for source, target in np.argwhere(matrix.to_numpy()).tolist()]
    return links
