"""A batch of parsed sentences as arrays. Nothing in it depends on an order, so it serves to score any."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int

from drnn_jax.arrays import BatchArray, padded, segment_positions
from drnn_jax.recurrence.dropout import dropout_ids
from drnn_jax.recurrence.schedule import ZEROS, Schedule, schedule
from drnn_jax.reordering.features import Words
from drnn_jax.reordering.paths import Fragments, count_ups, plan_fragments
from drnn_jax.trees.parse import check_order
from drnn_jax.trees.tree import NO_PARENT

_FRAGMENT_TILES = 8  # fragments are many and short, so their tiles can be this many times wider


class Sentences(struct.PyTreeNode):
    """Sentences laid end to end: for each, a row for the virtual root and then one for each word.

    Padding sentences have no words, and padding rows and choices come last.
    """

    length: Int[BatchArray, "sentences"]
    start: Int[BatchArray, "sentences"]  # the row of the virtual root

    sentence: Int[BatchArray, "rows"]
    position: Int[BatchArray, "rows"]  # NO_PARENT at a virtual root, and in padding
    head: Int[BatchArray, "rows"]  # a position, or NO_PARENT, which is the virtual root's
    tag: Int[BatchArray, "rows"]
    relation: Int[BatchArray, "rows"]
    features: Int[BatchArray, "rows templates"]
    dropout_id: Int[BatchArray, "rows"]  # keys the row's dropout

    # Step t of an order chooses among the words that it emits at steps t and later: (sentence, t, later step).
    choices: Int[BatchArray, "3 choices"]  # padding has the step `longest`
    forward: Schedule  # each row after the row before it

    backward: Schedule | None  # for the context model
    ups: Int[BatchArray, "sentences longest+1 longest+1"] | None  # for the context model: see `count_ups`
    fragments: Fragments | None  # for the fragment model

    longest: int = struct.field(pytree_node=False)  # the width of an order

    @property
    def mask(self) -> Bool[Array, "sentences longest"]:
        """Which positions hold a word."""
        return jnp.arange(self.longest)[None] < self.length[:, None]

    def row(self, sentence: BatchArray, position: BatchArray) -> Int[Array, "..."]:
        """The row of each word. A position past the sentence's end gives a row that means nothing."""
        return jnp.minimum(self.start[sentence] + 1 + position, len(self.head) - 1)


def sizes(length: Int[np.ndarray, "sentences"]) -> dict[str, np.ndarray]:
    """What sentences of these lengths take of each capacity of `pack_sentences`."""
    length = length.astype(np.int64)
    return {"choices": length * (length + 1) // 2, "rows": length + 1}


def pack_sentences(
    words: Words,
    indices: Int[np.ndarray, "chosen"],
    *,
    model: str,
    tile: int | None,
    examples: int,
    choices: int,
    rows: int,
    longest: int,
) -> Sentences:
    """The sentences `indices` of `words`, with what `model` needs of them, in shapes that the capacities decide.

    Search needs no `choices`. `tile` is the width of the recurrences' tiles.
    """
    length = words.length[indices]
    sentence, place = segment_positions(length + 1)
    row, source = np.arange(len(place)), words.start[indices][sentence] + place

    def chain(depends_on: np.ndarray) -> Schedule:
        stepped = np.arange(rows) < len(row)
        return schedule(padded(depends_on, rows), stepped, width=tile, items=rows, longest=longest + 1)

    parent = np.zeros((examples, longest + 1), np.int32)
    parent[sentence, place] = words.head[source] + 1
    step, ahead = segment_positions((length[sentence] - place) * (choices > 0))
    fragments = None
    if model == "fragment":
        paths = 2 * choices + rows if choices else rows * (longest + 1)
        fragments = plan_fragments(
            parent, padded(length + 1, examples), paths=paths, width=tile and tile * _FRAGMENT_TILES
        )
    return Sentences(
        length=padded(length, examples),
        start=padded(row[place == 0], examples),
        sentence=padded(sentence, rows),
        position=padded(place - 1, rows, NO_PARENT),
        head=padded(words.head[source], rows),
        tag=padded(words.tag[source], rows),
        relation=padded(words.relation[source], rows),
        features=padded(words.features[source], rows),
        dropout_id=padded(dropout_ids(indices[sentence], place), rows),
        choices=np.stack(
            [
                padded(sentence[step], choices),
                padded(place[step], choices, longest),
                padded(place[step] + ahead, choices),
            ]
        ),
        forward=chain(np.where(place > 0, row - 1, ZEROS)),
        backward=chain(np.where(place < length[sentence], row + 1, ZEROS)) if model == "context" else None,
        ups=count_ups(parent) if model == "context" else None,
        fragments=fragments,
        longest=longest,
    )


def pack_orders(orders: Sequence[Sequence[int]], sentences: Sentences) -> Int[np.ndarray, "sentences longest"]:
    """Orders as one array. Past a sentence's end, each position stays where it is."""
    packed = np.tile(np.arange(sentences.longest, dtype=np.int32), (len(sentences.length), 1))
    for index, (length, order) in enumerate(zip_longest(sentences.length.tolist(), orders, fillvalue=())):
        check_order(order, length or 0, f"order {index}")
        packed[index : index + 1, : len(order)] = order
    return packed


def unpack_orders(orders: Int[BatchArray, "sentences *lanes longest"], sentences: Sentences) -> list[list[Any]]:
    """Each sentence's order, or a beam's several, as lists of its length. A padding sentence's are empty."""
    return [
        own[..., :length].tolist() for own, length in zip(np.asarray(orders), sentences.length.tolist(), strict=True)
    ]
