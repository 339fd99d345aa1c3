"""Run host work ahead of its consumer, in background threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


def prefetch(items: Iterator[T], depth: int = 4) -> Iterator[T]:
    """Yield the items, while a background thread produces up to `depth` of them in advance."""
    with ThreadPoolExecutor(1) as thread:
        waiting = deque(thread.submit(next, items, None) for _ in range(depth))
        while True:
            item = waiting.popleft().result()
            if item is None:
                return
            waiting.append(thread.submit(next, items, None))
            yield item


def map_in_threads(function: Callable[[Item], T], items: Iterable[Item], threads: int) -> Iterator[T]:
    """Like `map`, but with up to `threads` calls running at once. A single item starts no thread.

    NumPy and XLA release the interpreter's lock while they work, so the calls can use several cores.
    """
    items = iter(items)
    first_two = list(islice(items, 2))
    if threads == 1 or len(first_two) < 2:
        yield from map(function, chain(first_two, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        running = deque[Future[T]]()
        for item in chain(first_two, items):
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
