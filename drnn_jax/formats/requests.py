"""Read the raw requests that a JSON model answers. Nothing in them is changed, not even their white space."""

from collections.abc import Iterator

from drnn_jax.data.raw import tokenize
from drnn_jax.formats.limits import WORDS
from drnn_jax.formats.tables import Column
from drnn_jax.formats.text import File, display_name, read_lines
from drnn_jax.formats.texts import read_texts


def read_requests(path: File, column: Column | None = None, default_column: Column | None = None) -> Iterator[str]:
    """Yield each line of a file, or the "source" of each of its JSON records, or the cells of a table's column."""
    file = display_name(path)
    most_words = WORDS.maximum
    for line, text in read_texts(read_lines(path), file, column, default_column, may_have_trees=False):
        if len(text) > most_words:
            WORDS.check(len(tokenize(text)), file, line)
        yield text
