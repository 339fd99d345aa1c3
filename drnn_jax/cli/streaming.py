"""Group input records for a search, so that a pipe is answered at once and a large file at full speed."""

import os
import sys
from collections.abc import Iterator
from queue import Empty, Queue
from threading import Thread
from typing import Any, TypeVar

from drnn_jax.predict.streams import SEARCH_WINDOW, windows

T = TypeVar("T")

# A list ends when no record has come for this many seconds. A writer that has just sent many gets more time.
_SHORT_PAUSE, _LONG_PAUSE, _MANY_RECORDS = 0.001, 0.05, 16


def arrived(records: Iterator[T], *paths: str) -> Iterator[list[T]]:
    """Yield lists of the records that are read from `paths`. A list from a pipe holds whatever has arrived."""
    if all(os.path.isfile("/dev/stdin" if path == "-" else path) or os.path.isdir(path) for path in paths):
        yield from windows(records)
        return
    queue: Queue[Any] = Queue(SEARCH_WINDOW)
    Thread(target=_read_into, args=(queue, records, sys.stdin), daemon=True).start()
    window: list[T] = []
    while True:
        try:
            pause = _SHORT_PAUSE if len(window) < _MANY_RECORDS else _LONG_PAUSE
            item = queue.get(timeout=pause if window else None)
        except Empty:
            yield window
            window = []
            continue
        if isinstance(item, BaseException):
            yield from [window] * bool(window)
            if isinstance(item, StopIteration):
                return
            raise item
        window.append(item)
        if len(window) == SEARCH_WINDOW:
            yield window
            window = []


def _read_into(queue: Queue[Any], records: Iterator[Any], stdin: object) -> None:
    """Put each record on the queue, and then the exception that ended them, which is usually StopIteration.

    Holding `stdin` keeps Python from closing it at exit, which would abort the process if this is still reading.
    """
    try:
        while True:
            queue.put(next(records))
    except BaseException as ending:
        queue.put(ending)
