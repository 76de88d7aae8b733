"""Progress bars and notes. Both go to standard error, which leaves standard output to the results."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm


def note(text: str) -> None:
    tqdm.write(text, sys.stderr)


def bar(description: str, total: int | None, done: int = 0, items: Iterable[Any] | None = None) -> tqdm:
    """It shows in a terminal or a notebook, and goes when it is closed. As text, it needs no widgets."""
    is_watched = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
    return tqdm(items, description, total, leave=False, initial=done, mininterval=0.5, unit="", disable=not is_watched)


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with bar(description, total, items=items) as shown:
        yield from shown
