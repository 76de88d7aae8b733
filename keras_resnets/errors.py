"""The errors that the command line reports without a traceback."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple


class UsageError(ValueError):
    """A mistake in what the caller passed. The message names the cause."""


class DownloadError(UsageError):
    """The hub did not give some weights."""


class UnlabelledError(UsageError):
    """A table has images, but not the labels."""


class DivergedError(RuntimeError):
    """The loss stopped being finite. The run folder holds the last good state."""


class Failure(NamedTuple):
    """Why an image could not be read."""

    image: str
    cause: str

    def __str__(self) -> str:
        return f"{self.image}: {self.cause}"


class UnreadableError(UsageError):
    def __init__(self, failures: Sequence[Failure], advice: str = "Fix or remove") -> None:
        lines = [f"Cannot read {len(failures)} of the images. {advice}:", *map(str, failures)]
        super().__init__("\n  ".join(lines))
        self.failures = failures


def check_choice(name: str, value: Any, valid: Collection[Any]) -> None:
    if value not in list(valid):
        raise UsageError(f"Unknown {name} {value!r}. Choose from: {', '.join(map(str, valid))}.")


def check_count(name: str, value: Any, low: int = 1, high: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        bounds = f"of at least {low}" if high is None else f"from {low} to {high:,}"
        raise UsageError(f"{name} must be a whole number {bounds}, not {value!r}.")


def some(items: Iterable[object], limit: int = 12) -> str:
    """The first few items for a message, and how many follow."""
    names = list(map(str, items))
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
