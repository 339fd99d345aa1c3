"""Answer a stream of any length one list at a time, for either model family."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import TypeVar

from drnn_jax.errors import InputError

T = TypeVar("T")

SEARCH_WINDOW = 4096
"""A search holds this many records at once, so that a stream of any length takes constant memory."""


def windows(records: Iterable[T]) -> Iterator[list[T]]:
    """Return the records in lists of `SEARCH_WINDOW`."""
    if isinstance(records, str):
        raise TypeError("give a list of sentences, not one string")
    records = iter(records)
    return iter(lambda: list(islice(records, SEARCH_WINDOW)), [])


def with_first_records(record_lists: Iterable[Sequence[T]]) -> Iterator[tuple[Sequence[T], int]]:
    """Yield each list with the number of the records that came before it."""
    first_record = 0
    for records in record_lists:
        yield records, first_record
        first_record += len(records)


def check_warm_up(length: int, sentences: int) -> None:
    """Refuse arguments of `warm_up` that are not counts, such as the sentences themselves."""
    for name, count in {"length": length, "sentences": sentences}.items():
        if not isinstance(count, Integral):
            raise InputError(f"`{name}` is a {type(count).__name__}. `warm_up` takes whole numbers, and no text.")
        if count < 1:
            raise InputError(f"`{name}` is {count}. `warm_up` takes whole numbers from 1 up.")
