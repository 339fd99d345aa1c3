"""Tokenised text: one sentence on each line, with spaces between its words. Two such files make a parallel corpus."""

import sys
import unicodedata
from collections.abc import Iterator, Sequence

from drnn_jax.errors import InputError
from drnn_jax.formats import conllu
from drnn_jax.formats.text import File, FileWarnings, display_name, read_lines, zip_records
from drnn_jax.text.tokens import split_words

_SAMPLE = 200  # This many sentences decide whether a file is tokenised.
_LONG_WORD = 10  # A line that is one word of this many characters is probably a sentence with no spaces.


def read_tokenised(path: File) -> Iterator[list[str]]:
    """Yield the words of each line. Warn if the text seems not to be tokenised."""
    warnings = FileWarnings(display_name(path))
    sentences, raw_lines = 0, list[int]()
    for number, line in read_lines(path):
        if conllu.FIRST_ROW.match(line):
            message = "this is a row of CoNLL-U. Give one sentence on each line, or read parses with `format='conllu'`."
            raise InputError(message, warnings.file, number)
        if "\t" in line.strip():
            warnings.warn("a tab is read as a space. If this is a table, cut out its column of sentences.", number)
        words = list(map(sys.intern, split_words(line)))
        if words and sentences < _SAMPLE:
            sentences += 1
            raw_lines += [number] * _looks_raw(words)
            if sentences == _SAMPLE:
                _warn_if_raw(raw_lines, sentences, warnings)
        yield words
    _warn_if_raw(raw_lines, sentences, warnings)


def read_parallel(source: File, target: File) -> list[tuple[list[str], list[str]]]:
    r"""Read a parallel corpus, in which line N of one file translates line N of the other.

    Args:
        source: A file of tokenised text, which may be gzipped. `-` is standard input.
        target: Its translation. A different number of lines is refused.

    Returns:
        The source words and the target words of each line.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     german, english = pathlib.Path(folder, "de"), pathlib.Path(folder, "en")
    ...     _ = german.write_text("ja !\n"), english.write_text("yes !\n")
    ...     read_parallel(german, english)
    [(['ja', '!'], ['yes', '!'])]
    """
    if display_name(source) == display_name(target):
        raise InputError("this is given as both the source and the target. Give two files.", display_name(source))
    return list(zip_records(read_tokenised(source), read_tokenised(target), source, target))


def _looks_raw(words: Sequence[str]) -> bool:
    """Return whether a sentence has no spaces, or ends in a word with punctuation attached to it."""
    last = words[-1]
    if len(words) == 1 and len(last) >= _LONG_WORD:
        return True
    return len(last) > 2 and unicodedata.category(last[-1]) == "Po" and last[-2].isalnum()


def _warn_if_raw(raw_lines: Sequence[int], sentences: int, warnings: FileWarnings) -> None:
    if 3 * len(raw_lines) > sentences:
        remedy = "Put spaces between all its words and punctuation marks, or the results will be poor."
        warnings.warn(f"the text seems not to be tokenised. {remedy}", raw_lines[0])
