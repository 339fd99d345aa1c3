"""Split sentences into a pretrained model's subwords, and find the word that each subword belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from drnn_jax.data.tokens import as_tokens
from drnn_jax.errors import InputError
from drnn_jax.extras import import_extra
from drnn_jax.nn.pretrained.subwords import NO_WORD, SubwordArrays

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
        typed = list(map(as_tokens, sentences))
        texts, offsets, lengths = [one.text for one in typed], [one.offsets for one in typed], list(map(len, typed))
        tokens, words = [], []
        for start in range(0, len(texts), _SENTENCES_AT_ONCE):
            part = slice(start, start + _SENTENCES_AT_ONCE)
            valid = [_SURROGATE.sub("\ufffd", text) for text in texts[part]]  # The library refuses half a character.
            encodings = self._library.encode_batch(valid, add_special_tokens=False)
            for encoding, own in zip(encodings, offsets[part], strict=True):
                token, word = self._windows(encoding.ids, _first_overlaps(encoding.offsets, own))
                tokens.append(np.array(token, np.int32))
                words.append(np.array(word, np.int32))
        sizes, empty = np.array([len(token) for token in tokens], np.int32), np.zeros(0, np.int32)
        token_ids, word_indices = np.concatenate([empty, *tokens]), np.concatenate([empty, *words])
        return SubwordArrays(token_ids, word_indices, sizes, np.array(lengths, np.int32), self.positions)

    def check(self, vocabulary_size: int) -> None:
        """Refuse a tokenizer that cannot be read, or that does not suit a model with this many subwords."""
        remedy = "Use the tokenizer.json that was saved with the model."
        if (size := self._library.get_vocab_size()) > vocabulary_size:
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
        borders = [0, *((start + size + later) // 2 for start, later in pairwise(starts)), len(tokens)]
        all_tokens, all_words = list[int](), list[int]()
        for start, (first, end) in zip(starts, pairwise(borders), strict=True):
            all_tokens += opening + tokens[start : start + size] + closing
            before, after = len(opening) + first - start, start + size - end + len(closing)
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
        first, count = is_text.index(True) if any(is_text) else 1, sum(is_text)
        return probe.ids[:first], probe.ids[first + count :]


def _first_overlaps(subwords: Offsets, words: Offsets) -> list[int]:
    """Return the first word that shares a character with each subword, or `NO_WORD`. Both lists are in text order."""
    found, word = [], 0
    for start, end in subwords:
        while word < len(words) and words[word][1] <= max(start, words[word][0]):
            word += 1
        found.append(word if word < len(words) and max(start, words[word][0]) < end else NO_WORD)
    return found
