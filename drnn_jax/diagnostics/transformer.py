"""A tiny transformer with random embeddings, so that `drnn check` needs neither a download nor an extra."""

import zlib
from collections.abc import Sequence

import numpy as np

from drnn_jax.data.architecture import Architecture
from drnn_jax.data.subword_tokenizer import SubwordTokenizer
from drnn_jax.data.subwords import NO_WORD, SubwordArrays
from drnn_jax.nn.pretrained.model import Pretrained
from drnn_jax.predict.front_end import FrontEnd

_SIZES = Architecture(vocabulary_size=512, positions=32, width=16, layers=1, heads=2, feed_forward_width=32)


class _HashingTokenizer(SubwordTokenizer):
    """Gives each word one subword, after a special token."""

    def __call__(self, sentences: Sequence[Sequence[str]]) -> SubwordArrays:
        token = [zlib.crc32(word.encode()) % _SIZES.vocabulary_size for words in sentences for word in ("", *words)]
        word = [index for words in sentences for index in (NO_WORD, *range(len(words)))]
        lengths = np.array([len(words) for words in sentences], np.int32)
        return SubwordArrays(np.array(token, np.int32), np.array(word, np.int32), lengths + 1, lengths, self.positions)


def tiny_front_end() -> FrontEnd:
    """Return an encoder to fine-tune. The model's own parameters hold all of it but the embeddings."""
    rng = np.random.default_rng(0)
    rows = {"subwords": _SIZES.vocabulary_size, "positions": _SIZES.positions}
    embeddings = {name: rng.normal(size=(count, _SIZES.width)).astype(np.float32) for name, count in rows.items()}
    tokenizer = _HashingTokenizer("", _SIZES.positions)
    return FrontEnd.of(Pretrained("tiny", "random", _SIZES, tokenizer, {"embeddings": embeddings}), frozen=False)
