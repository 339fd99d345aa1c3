"""Group input records for a search, so that a pipe is answered at once and a large file at full speed."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Queue
from threading import Thread
from typing import TypeVar

from drnn_jax.predict.streams import SEARCH_WINDOW, windows

T = TypeVar("T")

# A list ends when no record has come for this many seconds. A writer that has just sent many gets more time.
_SHORT_PAUSE = 0.001
_LONG_PAUSE = 0.05
_MANY_RECORDS = 16


def arrived(records: Iterator[T], *paths: str) -> Iterator[list[T]]:
    """Yield lists of the records that are read from `paths`. A list from a pipe holds whatever has arrived."""
    if all(os.path.isfile("/dev/stdin" if path == "-" else path) or os.path.isdir(path) for path in paths):
        yield from windows(records)
        return
    queue: Queue[T | BaseException] = Queue(SEARCH_WINDOW)
    Thread(target=_read_into, args=(queue, records, sys.stdin), daemon=True).start()
    while True:
        window: list[T] = []
        with suppress(Empty):
            while len(window) < SEARCH_WINDOW:
                pause = _SHORT_PAUSE if len(window) < _MANY_RECORDS else _LONG_PAUSE
                item = queue.get(timeout=pause if window else None)
                if isinstance(item, BaseException):
                    if window:
                        yield window
                    if isinstance(item, StopIteration):
                        return
                    raise item
                window.append(item)
        yield window


def _read_into(queue: Queue[T | BaseException], records: Iterator[T], stdin: object) -> None:
    """Put each record on the queue, and then the exception that ended them, which is usually StopIteration.

    Holding `stdin` keeps Python from closing it at exit, which would abort the process if this is still reading.
    """
    try:
        while True:
            queue.put(next(records))
    except BaseException as ending:
        queue.put(ending)
