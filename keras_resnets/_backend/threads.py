"""Working ahead of a caller, in threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from keras_resnets._backend.resources import CORES


def ahead[T, R](function: Callable[[T], R], items: Iterable[T], threads: int = CORES) -> Iterator[R]:
    """`map`, in threads that keep a few results ready. `Executor.map` would compute them all at once."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
