"""Settings as plain values, which can be compared, stored as JSON and read again."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def plain(value: Any) -> Any:
    """The value with Python's numbers for NumPy's, tuples for lists and arrays, and dicts for dataclasses."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def make_plain(settings: Any) -> None:
    """Make the fields of a frozen dataclass plain, as it is made."""
    for name, value in plain(settings).items():
        object.__setattr__(settings, name, value)
