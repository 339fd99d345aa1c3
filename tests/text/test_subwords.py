import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drnn_jax.data.numbered import NumberedSentences
from drnn_jax.data.subword_tokenizer import SubwordTokenizer
from drnn_jax.data.tokens import Tokens
from drnn_jax.errors import InputError
from drnn_jax.nn.packing.sentences import SentenceArrays
from drnn_jax.nn.pretrained.subwords import pack_subwords
from drnn_jax.training.batches import Batches
from tests.text.tiny import make_tokenizer

KINDS = ["wordpiece", "bpe", "unigram"]
WORDS = st.sampled_from(
    ["call", "the", "dentist's", "5:30pm", "\u200b", "", "日本", "😀", "a\u00a0b", "\ud800", "x" * 30]
)
SENTENCES = st.lists(st.lists(WORDS, max_size=8), min_size=1, max_size=5)


@cache
def tokenizer_of(kind, positions=64):
    return SubwordTokenizer(make_tokenizer(kind).to_str(), positions)


def packed(arrays):
    everything = np.arange(len(arrays.sizes))
    return pack_subwords(arrays, everything, arrays.needed(everything))


def pieces_of_words(kind, text):
    """The subwords that make each word's state, where words are runs of letters, runs of digits and other marks."""
    found = list(re.finditer(r"[a-zA-Z]+|\d+|\S", text))
    arrays = tokenizer_of(kind)([Tokens.cut(text, [word.span() for word in found])])
    subwords, library = packed(arrays), make_tokenizer(kind)
    assert subwords.token.tolist() == library.encode(text).ids
    rows = [np.flatnonzero(subwords.word == word).tolist() or [subwords.borrowed[word]] for word in range(len(found))]
    return ["|".join(library.id_to_token(subwords.token[row]) for row in own) for own in rows]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("wordpiece", "dentist's at 5:30pm", ["dentist", "'", "s", "at", "5", ":", "30", "##pm"]),
        ("wordpiece", "\u200b Me \u200b 日", ["<s>", "M|##e", "##e", "<unk>"]),
        ("bpe", "Al's  at 5pm", ["A|l", "'s", "'s", "Ġat", "5", "pm"]),
        ("bpe", "é!", ["Ã|©", "!"]),
        ("unigram", "me at 5:30", ["▁me", "▁at", "5", ":30", ":30"]),
    ],
)
def test_the_text_is_read_as_typed_and_subwords_go_to_the_words_that_they_overlap(kind, text, expected):
    assert pieces_of_words(kind, text) == expected


@given(st.sampled_from(KINDS), st.sampled_from([3, 4, 9, 64]), SENTENCES)
def test_windows_lose_nothing_and_a_word_reads_only_its_own_sentence(kind, positions, sentences):
    arrays, whole = tokenizer_of(kind, positions)(sentences), tokenizer_of(kind, 10_000)(sentences)
    for field in ("token", "word"):
        assert getattr(arrays, field)[arrays.word >= 0].tolist() == getattr(whole, field)[whole.word >= 0].tolist()
    subwords, numbers = packed(arrays), np.arange(len(sentences))
    of_subword, of_word = np.repeat(numbers, arrays.sizes), np.repeat(numbers, [len(words) for words in sentences])
    assert of_subword[subwords.borrowed].tolist() == of_word.tolist()
    assert of_subword[subwords.word >= 0].tolist() == of_word[subwords.word[subwords.word >= 0]].tolist()
    assert subwords.window_subwords.ravel()[subwords.cell].tolist() == list(range(len(subwords.token)))
    for window in subwords.window_subwords:
        rows = window[window >= 0]
        assert len(rows) <= positions and len(set(of_subword[rows])) == 1
        assert subwords.token[rows[[0, -1]]].tolist() == [0, 2]
        assert subwords.position[rows].tolist() == list(range(len(rows)))


def test_the_planner_packs_one_shape_whose_words_line_up_with_the_sentences():
    lengths = np.random.default_rng(0).integers(0, 14, 60)
    arrays = tokenizer_of("wordpiece", 12)([["stopme"] * length for length in lengths])
    zeros = np.zeros(lengths.sum(), np.int32)
    sentences = SentenceArrays(NumberedSentences(zeros, zeros, lengths, first_rare=1))

    def pack(indices, **capacity):
        return sentences.pack(indices, capacity, None), pack_subwords(arrays, indices, capacity)

    totals, longest = {"words": lengths, **arrays.totals}, {"length": lengths, **arrays.longest}
    batches = Batches(pack, totals=totals, longest=longest, size=4, epochs=1)
    parts = [part for _, own in batches.packed(parts=8) for part in own]
    assert any((words.token < 0).all() for words, _ in parts), "some device should get no sentence"
    assert len({(subwords.token.shape, subwords.window_subwords.shape) for _, subwords in parts}) == 1
    for words, subwords in parts:
        np.testing.assert_array_equal(subwords.sentence_words, words.token)
        assert subwords.borrowed.shape == words.word.shape


def test_truncation_and_padding_in_the_definition_are_ignored():
    library = make_tokenizer()
    library.enable_truncation(4)
    library.enable_padding(length=20)
    assert SubwordTokenizer(library.to_str(), 64)([["call"] * 9, []]).sizes.tolist() == [11, 2]


def test_narrow_rows_are_refused():
    tokenizer = tokenizer_of("wordpiece")
    with pytest.raises(InputError, match="sentence 2 has 5 subwords, but a row holds 4"):
        tokenizer([["a"], ["a", "b", "c"]]).rows(4)
