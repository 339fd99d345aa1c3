"""Beam search for the built-in models on a CPU. It finds what `beam_orders` finds, and skips more of the padding.

The whole batch is encoded at once. Then each small group of sentences is searched by itself, so that its tables stay
in the cache and it ends with its own longest sentence. A hypothesis is always a whole permutation: the words that it
has emitted, and then the remaining words from left to right. The candidates of a step are therefore a slice of it.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from drnn_jax.nn.arrays import gather, write_rows
from drnn_jax.nn.reordering.model import Choice, ReorderModel
from drnn_jax.nn.reordering.packing import PackedParses
from drnn_jax.nn.reordering.search import Beam, Orders, best_extensions
from drnn_jax.nn.reordering.softmax import permutation_log_softmax

_GROUP_LANES = 256  # The hypotheses of all the sentences in one group, and also the candidates scored at once.
_WIDEST_BLOCK = 8  # candidates in each lane


def compact_beam_orders(module: ReorderModel, params: PyTree, sentences: PackedParses, width: int) -> Orders:
    """Return the `width` best orders of each sentence. This is fastest if the sentences are sorted by length."""
    params, sentences = jax.tree.map(jnp.asarray, (params, sentences))
    memory = module.bind(params).encode(sentences)
    count = len(sentences.length)
    size = min(max(_GROUP_LANES // width, 1), count)

    def search_group(index: Array, found: Orders) -> Orders:
        # If the last group is not full, both slices move back, so it repeats some sentences of the one before.
        group = sentences.slice(index * size, size)
        return write_rows(found, _search(module, params, group, memory, width), index * size)

    unsearched = Beam.start(None, sentences.mask, width).orders()
    used = jnp.max(jnp.where(sentences.length > 0, jnp.arange(count) + 1, 0))
    return lax.fori_loop(0, -(-used // size), search_group, unsearched)


def _search(module: ReorderModel, params: PyTree, sentences: PackedParses, memory: PyTree, width: int) -> Orders:
    memory = module.bind(params).prepare_search(sentences, memory)
    length = sentences.length[:, None, None]
    longest = sentences.length.max()
    block = min(max(_GROUP_LANES // (len(length) * width), 1), sentences.longest, _WIDEST_BLOCK)
    sentence = jnp.arange(len(length))[:, None]
    place = jnp.arange(sentences.longest)[None, None]

    def advance(step: Array, beam: Beam) -> Beam:
        state, query = module.bind(params).advance(sentences, memory, beam.state, beam.prefix)

        def score_block(index: Array, logits: Array) -> Array:
            first = step + index * block
            words = lax.dynamic_slice_in_dim(beam.order, first, block, axis=2)
            scores = module.bind(params).score(sentences, memory, beam.prefix, query, Choice.each_of(words))
            return lax.dynamic_update_slice_in_dim(logits, scores.reshape(words.shape).astype(jnp.float32), first, 2)

        logits = lax.fori_loop(0, -(-(longest - step) // block), score_block, jnp.zeros(beam.order.shape, jnp.float32))
        # A sentence that has ended emits its padding in order, at no cost.
        allowed = (place == step) | ((place > step) & (place < length))
        log_probabilities = permutation_log_softmax(logits, jnp.broadcast_to(allowed, logits.shape))
        lane, chosen = best_extensions(beam.total, log_probabilities)

        # Move the chosen hypotheses into their lanes, and emit their words.
        beam = jax.tree.map(lambda array: gather(array, (sentence, lane)), beam._replace(state=state))
        word = gather(beam.order, (sentence, jnp.arange(width)[None], chosen))
        total = beam.total + gather(log_probabilities, (sentence, lane, chosen))
        return Beam(beam.state, beam.prefix.then(word), _move_forward(beam.order, word, chosen, step), total)

    first = Beam.start(module.first_state(params, sentences), sentences.mask, width)
    return lax.fori_loop(0, longest - 1, advance, first).orders()  # The last word is no choice.


def _move_forward(
    order: Int[Array, "sentences lanes words"],
    word: Int[Array, "sentences lanes"],
    old_place: Int[Array, "sentences lanes"],
    new_place: Int[Array, ""],
) -> Int[Array, "sentences lanes words"]:
    """Move each lane's word to an earlier place, and shift the words that it passes one place to the right."""
    place = jnp.arange(order.shape[-1])[None, None]
    is_passed = (place > new_place) & (place <= old_place[..., None])
    return jnp.where(place == new_place, word[..., None], jnp.where(is_passed, jnp.roll(order, 1, axis=-1), order))
