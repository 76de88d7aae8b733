"""The label cells of a table, as people type them. What could mean two things is refused, with its place."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from keras_resnets.errors import UsageError, some

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# What programs write for a value that is missing. Each could also be a name.
_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NaT", "NULL", "null", "#VALUE!", "#REF!", "#DIV/0!")
_FLAGS = dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "true", "yes", "y", "x"), 1)
_FLAGS |= dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "no", "n", ""), 0)
_SPACES = " \u00a0\u202f'"


@dataclass(frozen=True)
class Cells:
    """Stripped text, by column. The index numbers the rows as their author sees them."""

    frame: "DataFrame"
    source: str
    separator: str | None = None  # between the names in one cell. By default, spaces.
    has_decimal_point: bool = True  # unless the numbers themselves show otherwise

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def of(self, columns: list[str]) -> "Cells":
        return replace(self, frame=self.frame[columns])

    def refuse(self, wrong: "Series", column: str, cause: str) -> None:
        """`wrong` has a flag for some or all of the rows, by their numbers."""
        if len(rows := wrong.index[wrong.to_numpy(bool)].unique()):
            others = f" So do rows {some(rows[1:], 5)}." if len(rows) > 1 else ""
            value = self.frame[column].loc[rows[0]]
            found = f"has {value!r}" if value else "is empty"
            raise UsageError(f"Row {rows[0]} of {self.source} {found} under {column!r}.{others} {cause}")

    def text(self, column: str, may_be_empty: bool = False) -> "Series":
        cells = self.frame[column]
        if not may_be_empty:
            self.refuse(cells == "", column, "Fill it in, or remove the row.")
        self.refuse(cells.isin(_MISSING), column, "That stands for a missing value. Fill it in, or rename the class.")
        return cells

    def names(self, column: str, may_be_empty: bool = False) -> "Series":
        """macOS stores an accent apart from its letter, and other systems store them as one character."""
        return self.text(column, may_be_empty).str.normalize("NFC")

    def are_flags(self, column: str) -> bool:
        return all(value.lower() in _FLAGS for value in self.frame[column].unique())

    def flags(self, column: str) -> np.ndarray:
        flags = self.frame[column].str.lower().map(_FLAGS)
        self.refuse(flags.isna(), column, "With several columns, each holds 1 for a label, and 0 or nothing for none.")
        return flags.to_numpy(np.uint8)

    def are_numbers(self, column: str) -> bool:
        return all(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", value, re.I) for value in self.frame[column].unique())

    def numbers(self, column: str) -> np.ndarray:
        """With a decimal point or a decimal comma, whichever all the cells allow."""
        cells = self.text(column).str.replace("\u2212", "-")
        fits = {mark: cells.str.fullmatch(_number(mark)) for mark in ".,"}
        readings = {mark: _floats(cells, mark) for mark, fit in fits.items() if fit.all()}
        if not readings:
            self.refuse(~max(fits.values(), key=np.sum), column, "That is not a number, written as the others are.")
        first, *other = readings.values()
        if other and not (self.has_decimal_point and not cells.str.contains(",").any()):
            self.refuse(
                first != other[0], column, "The mark could set off decimals or thousands. Write 1234 or 1.2340."
            )
        self.refuse(~(first.abs() < 1e30), column, "That is too large.")
        return first.to_numpy(float)


def _number(decimal: str) -> str:
    thousands = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


def _floats(cells: "Series", decimal: str) -> "Series":
    return cells.str.replace(f"[^-+0-9eE{decimal}]", "", regex=True).str.replace(",", ".").astype(float)


def check_spellings(names: list[str], source: str) -> None:
    """`Rust` beside `rust` is a slip of the hand or another class. `A` beside `a` is a letter."""
    seen: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().split()
        if len(name) > 1 and (first := seen.setdefault(" ".join(plain).strip(". \0"), name)) != name:
            raise UsageError(f"{source} has both {first!r} and {name!r}. Spell them alike, or more apart.")
