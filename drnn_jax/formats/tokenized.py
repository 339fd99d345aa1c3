"""Tokenized text: one sentence on each line, with spaces between its words. Two such files make a parallel corpus."""

import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence

from drnn_jax.data.tokens import split_words
from drnn_jax.errors import InputError
from drnn_jax.formats import conllu, json_rows, lookalikes
from drnn_jax.formats.lines import File, display_name, read_lines, suffix, zip_records

_SAMPLE = 200  # This many sentences decide whether a file is tokenized.
# Ten characters in a row of Thai, Lao, Burmese, Khmer, Japanese or Chinese are probably a sentence, and not a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u4e00-\u9fff\uff01-\uff1f]{10}")


def read_tokenized(path: File) -> Iterator[list[str]]:
    """Yield the words of each line. Refuse a table, and text that is not tokenized."""
    file = display_name(path)
    sentences = 0
    raw_lines: list[int] = []
    for number, line in read_lines(path):
        if conllu.FIRST_ROW.match(line):
            message = "this is a row of CoNLL-U. Give one sentence on each line, or read parses with `format='conllu'`."
            raise InputError(message, file, number)
        words = list(map(sys.intern, split_words(line)))
        if words and not sentences:
            is_csv = suffix(file) == ".csv" or lookalikes.looks_like_csv(line)
            if is_csv or json_rows.starts_json(line, file):
                cause = f"this looks like {'CSV' if is_csv else 'JSON'}"
                raise InputError(f"{cause}. Give one tokenized sentence on each line.", file, number)
        if "\t" in line.strip():
            remedy = "If this is a table, cut out its column of sentences. Otherwise write a space."
            raise InputError(f"this line has a tab. {remedy}", file, number)
        if words and sentences < _SAMPLE:
            sentences += 1
            raw_lines += [number] * _looks_raw(words)
            if sentences == _SAMPLE:
                _refuse_if_raw(raw_lines, sentences, file)
        yield words
    _refuse_if_raw(raw_lines, sentences, file)


def read_parallel(source: File, target: File) -> list[tuple[list[str], list[str]]]:
    r"""Read a parallel corpus, in which line N of one file translates line N of the other.

    Args:
        source: A file of tokenized text, which may be gzipped. `-` is standard input.
        target: Its translation. A different number of lines is refused.

    Returns:
        The source words and the target words of each line.

    >>> from pathlib import Path
    >>> _ = Path("example.de").write_text("ja !\n"), Path("example.en").write_text("yes !\n")
    >>> read_parallel("example.de", "example.en")
    [(['ja', '!'], ['yes', '!'])]
    """
    if display_name(source) == display_name(target):
        raise InputError("this is given as both the source and the target. Give two files.", display_name(source))
    return list(zip_records(read_tokenized(source), read_tokenized(target), source, target))


def _looks_raw(words: Sequence[str]) -> bool:
    """Return whether a sentence has no spaces, or ends in a word with punctuation attached to it."""
    last = words[-1]
    if len(words) == 1 and _UNSPACED.search(last):
        return True
    is_abbreviation = "." in last[:-1]
    return len(last) > 2 and unicodedata.category(last[-1]) == "Po" and last[-2].isalnum() and not is_abbreviation


def _refuse_if_raw(raw_lines: Sequence[int], sentences: int, file: str) -> None:
    if 3 * len(raw_lines) > sentences:
        remedy = "Put spaces between all its words and punctuation marks, because each is moved on its own."
        raise InputError(f"the text seems not to be tokenized. {remedy}", file, raw_lines[0])
