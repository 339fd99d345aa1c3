"""The subwords of a whole data set, as a pretrained encoder's tokenizer gives them.

A window is a run of subwords that attend to each other. A sentence is one window, unless it has more subwords than
the transformer has positions. Then it is several full windows, which overlap.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drnn_jax.data.arrays import segment_positions, segment_starts
from drnn_jax.data.batching import needed_capacity
from drnn_jax.errors import InputError

NO_WORD = -1
"""The word of a special token, of white space, of padding, and of a subword that is only context in its window."""

PADDING = -1
"""The entry past the end of a sentence or a window, in any array that has one of them to a row."""


@dataclass(frozen=True)
class SubwordArrays:
    """Any number of sentences, with their windows end to end."""

    token: np.ndarray
    word: np.ndarray  # counted within the sentence
    sizes: np.ndarray  # each sentence's subwords, over all its windows
    lengths: np.ndarray  # each sentence's words
    positions: int  # the size of a full window
    embeddings: Mapping[str, np.ndarray] | None = None  # the tables in which packing looks the subwords up

    @cached_property
    def starts(self) -> np.ndarray:
        """The first subword of each sentence."""
        return segment_starts(self.sizes)

    @cached_property
    def totals(self) -> dict[str, np.ndarray]:
        """Each sentence's sizes that add up over a batch. The capacity `examples` pays for its first window."""
        return {"subwords": self.sizes, "extra_windows": (self.sizes - 1) // self.positions}

    @cached_property
    def longest(self) -> dict[str, np.ndarray]:
        """Each sentence's sizes that are padded to the largest in a batch."""
        return {"window_length": np.minimum(self.sizes, self.positions)}

    def needed(self, indices: np.ndarray) -> dict[str, int]:
        """Return the least capacity that holds the sentences at `indices`."""
        totals = {"words": self.lengths} | self.totals
        longest = {"length": self.lengths} | self.longest
        return needed_capacity(indices, totals, longest)

    def rows(self, width: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the token ids and word indices for `subwords_from_rows`, as `[sentences, width]` padded with -1."""
        needed = int(self.sizes.max(initial=1))
        if width is not None and width < needed:
            number = self.sizes.argmax() + 1
            raise InputError(f"sentence {number} has {needed} subwords, but a row holds {width}. Use wider rows.")
        token, word = np.full((2, len(self.sizes), width or needed), PADDING, np.int32)
        cells = segment_positions(self.sizes)
        token[cells] = self.token
        word[cells] = self.word
        return token, word
