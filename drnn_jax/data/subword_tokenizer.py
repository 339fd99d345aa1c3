"""Split sentences into a pretrained model's subwords, and find the word that each subword belongs to."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from drnn_jax.data.subwords import NO_WORD, SubwordArrays
from drnn_jax.data.tokens import as_tokens
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra

Offsets = Sequence[tuple[int, int]]
"""Where each word starts and ends in its sentence's text, counted in characters."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_SENTENCES_AT_ONCE = 4096  # The library's results are large, so only this many are held.


@dataclass(frozen=True)
class SubwordTokenizer:
    """A model's tokenizer.

    Attributes:
        definition: The text of its `tokenizer.json`.
        positions: The most subwords in one window, including the special ones at both ends.
    """

    definition: str = field(repr=False)
    positions: int

    def __call__(self, sentences: Sequence[Sequence[str]]) -> SubwordArrays:
        """Tokenize a data set. `Tokens` are read as they were typed, and other words with a space between them."""
        token, word, sizes, lengths = (array("i") for _ in range(4))
        for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
            typed = list(map(as_tokens, sentences[start : start + _SENTENCES_AT_ONCE]))
            texts = [_SURROGATE.sub("\ufffd", words.text) for words in typed]  # The library refuses half a character.
            encodings = self._library.encode_batch(texts, add_special_tokens=False)
            for encoding, words in zip(encodings, typed, strict=True):
                ids, owners = self._windows(encoding.ids, _first_overlaps(encoding.offsets, words.offsets))
                token.extend(ids)
                word.extend(owners)
                sizes.append(len(ids))
                lengths.append(len(words))
        return SubwordArrays(
            np.asarray(token), np.asarray(word), np.asarray(sizes), np.asarray(lengths), self.positions
        )

    def check(self, vocabulary_size: int) -> None:
        """Refuse a tokenizer that cannot be read, or that does not suit a model with this many subwords."""
        remedy = "Use the tokenizer.json that was saved with the model."
        size = self._library.get_vocab_size()
        if size > vocabulary_size:
            raise InputError(f"the tokenizer has {size} subwords, but the model has only {vocabulary_size}. {remedy}")
        opening, closing = self._special_tokens
        if not opening:
            raise InputError(f"the tokenizer puts no special token, such as [CLS], before a sentence. {remedy}")
        if self.positions <= len(opening) + len(closing):
            raise InputError(f"the model's {self.positions} positions leave no room for text. Choose another model.")

    def _windows(self, tokens: list[int], words: list[int]) -> tuple[list[int], list[int]]:
        """Lay a sentence's windows end to end, each between its special tokens.

        If there are several windows, all are full, and neighbours overlap by at least a quarter. A subword belongs
        to its word only in the window that gives it the most context.
        """
        opening, closing = self._special_tokens
        size = min(self.positions - len(opening) - len(closing), len(tokens))
        starts = [*range(0, len(tokens) - size, max(size * 3 // 4, 1)), len(tokens) - size]
        # Two neighbours divide their overlap in the middle.
        borders = [0, *((start + size + later) // 2 for start, later in pairwise(starts)), len(tokens)]
        all_tokens: list[int] = []
        all_words: list[int] = []
        for start, (first, end) in zip(starts, pairwise(borders), strict=True):
            all_tokens += opening + tokens[start : start + size] + closing
            before = len(opening) + first - start
            after = start + size - end + len(closing)
            all_words += [NO_WORD] * before + words[first:end] + [NO_WORD] * after
        return all_tokens, all_words

    @cached_property
    def _library(self) -> Any:
        tokenizers = import_extra("tokenizers")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self.definition)
        except Exception as error:  # The library raises no narrower class.
            remedy = "Download or save the model again, or upgrade tokenizers."
            raise InputError(f"the model's tokenizer.json cannot be read ({error}). {remedy}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """The tokens that stand before a sentence and after it."""
        probe = self._library.encode("a")
        is_text = [not special for special in probe.special_tokens_mask]
        first = is_text.index(True) if any(is_text) else 1
        return probe.ids[:first], probe.ids[first + sum(is_text) :]


def _first_overlaps(subwords: Offsets, words: Offsets) -> list[int]:
    """Return the first word that shares a character with each subword, or `NO_WORD`. Both lists are in text order."""
    found = []
    word = 0
    for start, end in subwords:
        # Pass over the words that end before this subword, and those that are empty.
        while word < len(words) and words[word][1] <= max(start, words[word][0]):
            word += 1
        found.append(word if word < len(words) and max(start, words[word][0]) < end else NO_WORD)
    return found
