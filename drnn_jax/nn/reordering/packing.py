"""A batch of parsed sentences as arrays. Nothing in it depends on an order, so it can score any order."""

from collections.abc import Sequence
from itertools import zip_longest

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, PyTree

from drnn_jax.data.arrays import padded, segment_positions
from drnn_jax.data.numbered import Words
from drnn_jax.data.parse import check_order
from drnn_jax.data.tree import NO_PARENT
from drnn_jax.nn.arrays import BatchArray
from drnn_jax.nn.packing.sentences import SentenceArrays, Sentences
from drnn_jax.nn.recurrence.chains import both_directions
from drnn_jax.nn.recurrence.dropout import dropout_ids
from drnn_jax.nn.recurrence.schedule import Schedule
from drnn_jax.nn.reordering.paths import Fragments, count_ups, plan_fragments

_FRAGMENT_TILE_FACTOR = 8  # Fragments are many and short, so their tiles can be this many times wider.


class PackedParses(struct.PyTreeNode):
    """A batch of parses as arrays, which `Reorderer.pack` returns and the reordering models read.

    The sentences lie end to end. Each has a row for its virtual root, which is the head of the parse's roots, and
    then a row for each word. Padding sentences have no words, and padding rows and choices come last.

    Attributes:
        length: The number of words in each sentence.
        start: The row of each sentence's virtual root.
        sentence: The sentence of each row.
        position: The row's position in its sentence. It is `NO_PARENT` for a virtual root and for padding.
        head: The position of the row's head, or `NO_PARENT` if that is the virtual root.
        tag: The number of the row's tag.
        relation: The number of the row's relation.
        features: The numbers of the row's features.
        dropout_id: The number that decides the row's dropout mask.
        choices: Step t of an order chooses among the words that the order emits at steps t and later. Each column
            is one such choice: the sentence, t and the later step. In padding, t is `longest`.
        forward: The schedule of a recurrence from left to right.
        backward: For the context model, the schedule of a recurrence from right to left.
        ups: For the context model, the number of upward arcs on the path between each two rows of a sentence.
        fragments: For the fragment model, the paths between all rows.
        longest: The width of an array of orders.
        text: For a model with a sentence encoder, that encoder's input.

    Example:
        >>> from drnn_jax import Parse, load
        >>> sentences = load("reorderer").pack([Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])])
        >>> sentences.longest, sentences.mask.tolist(), sentences.position.tolist()
        (2, [[True, True]], [-1, 0, 1])
    """

    length: Int[BatchArray, "sentences"]
    start: Int[BatchArray, "sentences"]
    sentence: Int[BatchArray, "rows"]
    position: Int[BatchArray, "rows"]
    head: Int[BatchArray, "rows"]
    tag: Int[BatchArray, "rows"]
    relation: Int[BatchArray, "rows"]
    features: Int[BatchArray, "rows templates"]
    dropout_id: Int[BatchArray, "rows"]
    choices: Int[BatchArray, "3 choices"]
    forward: Schedule
    backward: Schedule | None
    ups: Int[BatchArray, "sentences longest+1 longest+1"] | None
    fragments: Fragments | None
    longest: int = struct.field(pytree_node=False)
    text: Sentences | None = None

    @property
    def mask(self) -> Bool[Array, "sentences longest"]:
        """Which positions hold a word."""
        return jnp.arange(self.longest)[None] < self.length[:, None]

    def row(self, sentence: BatchArray, position: BatchArray) -> Int[Array, "..."]:
        """Return the row of each word. A position past the sentence's end gives an arbitrary row."""
        return jnp.minimum(self.start[sentence] + 1 + position, len(self.head) - 1)

    def slice(self, first: Int[Array, ""], count: int) -> "PackedParses":
        """Select `count` sentences for a search, under `jit`. They keep their rows, so an encoding stays valid."""

        def select(array: PyTree) -> PyTree:
            return None if array is None else jax.lax.dynamic_slice_in_dim(array, first, count)

        fragments = self.fragments and self.fragments._replace(start=select(self.fragments.start))
        return self.replace(
            length=select(self.length), start=select(self.start), ups=select(self.ups), fragments=fragments
        )


def sentence_sizes(words: Words) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return how much of each capacity of `pack_parses` each sentence takes: those that add up, and the others."""
    length = words.length.astype(np.int64)
    totals = {"choices": length * (length + 1) // 2, "rows": length + 1}
    longest = {"longest": words.length}
    if words.text is None or words.text.subwords is None:
        return totals, longest
    return totals | words.text.subwords.totals, longest | words.text.subwords.longest


def pack_parses(
    words: Words,
    indices: Int[np.ndarray, "chosen"],
    *,
    model: str,
    tile: int | None,
    examples: int,
    choices: int,
    rows: int,
    longest: int,
    **subword_capacity: int,
) -> PackedParses:
    """Pack the sentences at `indices` with what `model` needs, into shapes that depend only on the capacities.

    A search needs no `choices`. `tile` is the width of the recurrences' tiles.
    """
    length = words.length[indices]
    sentence, place = segment_positions(length + 1)
    source = words.start[indices][sentence] + place  # each row's place in the data set

    forward, backward = both_directions(length + 1, rows=rows, longest=longest + 1, width=tile)
    parent = np.zeros((examples, longest + 1), np.int32)
    parent[sentence, place] = words.head[source] + 1
    # A sentence's row t stands for step t, which chooses among the words that are emitted then or later.
    step, ahead = segment_positions((length[sentence] - place) * (choices > 0))
    now = padded(place[step], choices, longest)
    later = padded(place[step] + ahead, choices)
    fragments = None
    if model == "fragment":
        paths = 2 * choices + rows if choices else rows * (longest + 1)
        width = tile and tile * _FRAGMENT_TILE_FACTOR
        fragments = plan_fragments(parent, padded(length + 1, examples), paths=paths, width=width)
    text_capacity = {"examples": examples, "words": rows, "length": longest, **subword_capacity}
    return PackedParses(
        length=padded(length, examples),
        start=padded(np.flatnonzero(place == 0), examples),
        sentence=padded(sentence, rows),
        position=padded(place - 1, rows, NO_PARENT),
        head=padded(words.head[source], rows),
        tag=padded(words.tag[source], rows),
        relation=padded(words.relation[source], rows),
        features=padded(words.features[source], rows),
        dropout_id=padded(dropout_ids(indices[sentence], place), rows),
        choices=np.stack([padded(sentence[step], choices), now, later]),
        forward=forward,
        backward=backward if model == "context" else None,
        ups=padded(count_ups(parent[: len(length)]), examples) if model == "context" else None,
        fragments=fragments,
        longest=longest,
        text=None if words.text is None else SentenceArrays(words.text).pack(indices, text_capacity, tile),
    )


def pack_orders(orders: Sequence[Sequence[int]], sentences: PackedParses) -> Int[np.ndarray, "sentences longest"]:
    """Put orders into one array, after checking that each is a permutation of its sentence.

    Args:
        orders: For each sentence, its positions in the order wanted.
        sentences: The packed sentences.

    Returns:
        A row for each sentence. Past a sentence's end, each position stays where it is.

    Example:
        >>> from drnn_jax import Parse, load
        >>> parse = Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])
        >>> pack_orders([[1, 0]], load("reorderer").pack([parse], capacity={"longest": 4})).tolist()
        [[1, 0, 2, 3]]
    """
    packed = np.tile(np.arange(sentences.longest, dtype=np.int32), (len(sentences.length), 1))
    for index, (length, order) in enumerate(zip_longest(sentences.length.tolist(), orders, fillvalue=())):
        check_order(order, length or 0, f"order {index}")
        packed[index : index + 1, : len(order)] = order
    return packed


def unpack_orders(orders: Int[BatchArray, "sentences *lanes longest"], sentences: PackedParses) -> list[list]:
    """Turn an array of orders into lists without padding.

    Args:
        orders: One order for each sentence, or several, as a beam search returns them.
        sentences: The packed sentences.

    Returns:
        Each sentence's order, or its list of orders. The orders of a padding sentence are empty.

    Example:
        >>> from drnn_jax import Parse, load
        >>> parse = Parse(["Ada", "eats"], ["NOUN", "VERB"], ["nsubj", "root"], [1, -1])
        >>> unpack_orders(np.array([[1, 0, 2, 3]]), load("reorderer").pack([parse], capacity={"longest": 4}))
        [[1, 0]]
    """
    lengths = sentences.length.tolist()
    return [order[..., :length].tolist() for order, length in zip(np.asarray(orders), lengths, strict=True)]
