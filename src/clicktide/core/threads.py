"""Iterators that compute their next items on other threads. Polars and the kernels release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_CORE_COUNT = 3
# One more than the cores, because a worker is blocked while Polars runs on its own threads.
_WORKER_COUNT = min(os.cpu_count() or 1, _MAX_CORE_COUNT) + 1


def run_ordered[T](tasks: Iterable[Callable[[], T]], depth: int = _WORKER_COUNT) -> Iterator[T]:
    """Run `tasks` in a thread pool, and yield their results in order. A task's exception is raised in its turn.

    At most `depth` further tasks are submitted while a result is in use, which bounds the memory of pending results.

    >>> list(run_ordered([lambda: "first", lambda: "second"]))
    ['first', 'second']
    """
    futures: deque[Future[T]] = deque()
    with ThreadPoolExecutor(_WORKER_COUNT) as executor:
        for task in tasks:
            futures.append(executor.submit(task))
            if len(futures) > depth:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def prefetch_iterator[T](items: Iterator[T]) -> Generator[T]:
    """Yield `items`, computing the next one on another thread while the caller uses the current one.

    An item that is None ends the iteration. An exception of `items` is raised in the caller's thread.

    >>> list(prefetch_iterator(iter("abc")))
    ['a', 'b', 'c']
    """
    with ThreadPoolExecutor(1) as executor:
        next_item = executor.submit(next, items, None)
        while (item := next_item.result()) is not None:
            next_item = executor.submit(next, items, None)
            yield item
