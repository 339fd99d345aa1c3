"""Sentences as numbers, which is the form in which engines and training take them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class NumberedSentences:
    """Any number of sentences, with their tokens end to end. A sentence may be empty.

    Attributes:
        word: Each token's number in the word vocabulary.
        copy_labels: The label that copying each token gives. From the size of the label vocabulary upward, it is the
            position in its sentence of the first token that gives the same.
        lengths: The number of tokens in each sentence.
        first_rare: Training saw the words from this number on only once.
        columns: Whatever else the model reads of each token, by the names of the fields of `Sentences`: `features`,
            `rare_features`, `kind`, `tag` and a pretrained encoder's `vectors`.
        parents: If the inputs are trees, each token's parent, counted from its tree's first node.
    """

    word: np.ndarray
    copy_labels: np.ndarray
    lengths: np.ndarray
    first_rare: int
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    parents: np.ndarray | None = None
