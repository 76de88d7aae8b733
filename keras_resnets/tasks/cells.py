"""The label cells of a table, as people type them. What could mean two things is refused, with its place."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from keras_resnets.errors import UsageError, some

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# What programs write for a value that is missing. Each could also be a name.
_MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NaT", "NULL", "null", "#VALUE!", "#REF!", "#DIV/0!")
_FLAGS = dict.fromkeys(("1", "1.", "1.0", "1,0", "1.00", "1,00", "true", "yes", "y", "x"), 1)
_FLAGS |= dict.fromkeys(("0", "0.", "0.0", "0,0", "0.00", "0,00", "false", "no", "n", ""), 0)
UNKNOWN = -1  # among the flags. It counts in neither the loss nor a score
_MINUS_ONE = ("-1", "-1.0", "-1,0", "-1.00", "-1,00")
_FLAGS |= dict.fromkeys((*_MINUS_ONE, "?", "unknown", "uncertain", "na", "n/a", "nan", "null"), UNKNOWN)
_LIST = r"\[.*\]|\(['\"].*\)|\(\)|\{['\"].*\}|set\(\)"  # as Python, NumPy and JSON write one
_ITEM = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|([^\s,'"()\[\]{}]+)(?![\w.]*\()""")
_SPACES = " \u00a0\u202f'"


@dataclass(frozen=True)
class Cells:
    """Stripped text, by column. The index numbers the rows as their author sees them."""

    frame: "DataFrame"
    source: str
    separator: str | None = None  # between the names in one cell. By default, spaces.
    has_decimal_point: bool = True  # unless the numbers themselves show otherwise
    images: Mapping[str, "Series"] = field(default_factory=dict)  # the columns that hold the images themselves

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
        is_missing = cells.isin(_MISSING)
        if is_missing.any() and cells.str.fullmatch("[A-Z]{2,3}").all():  # NA beside EU is North America
            return cells
        self.refuse(is_missing, column, "That stands for a missing value. Fill it in, or rename the class.")
        return cells

    def names(self, column: str, may_be_empty: bool = False) -> "Series":
        """macOS stores an accent apart from its letter, and other systems store them as one character."""
        return self.text(column, may_be_empty).str.normalize("NFC")

    def are_flags(self, column: str) -> bool:
        return all(value.lower() in _FLAGS for value in self.frame[column].unique())

    def flags(self) -> np.ndarray:
        """Of all the columns. -1 means no where nothing else does, and otherwise that the answer is uncertain."""
        words = self.frame.apply(lambda column: column.str.lower())
        flags = words.apply(lambda column: column.map(_FLAGS))
        for column in self.columns:
            cause = "With several columns, each holds 1 for a label, 0 or nothing for none, and ? if unknown."
            self.refuse(flags[column].isna(), column, cause)
        if not ((flags == 0) & (words != "")).any(axis=None):
            flags = flags.mask(words.isin(_MINUS_ONE), 0)
        return flags.to_numpy(np.int8)

    def unpacked(self) -> "Cells":
        """A column of lists as names between separators or, if all are as many numbers, as a column for each."""
        column, *others = self.columns
        text = self.frame[column]
        if others or not text[text != ""].str.fullmatch(_LIST, flags=re.DOTALL).all() or (text == "").all():
            return self
        kinds, distinct = text.factorize()
        lists = [_items(cell) for cell in distinct]
        numbers = {item for items in lists for item in items}
        is_even = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
        are_flags = all(re.fullmatch(r"-?[01](\.0?)?|true|false", item.lower()) for item in numbers)
        if is_even and (are_flags or any(re.fullmatch(r"-?\d*\.\d+(e.*)?", item) for item in numbers)):
            frame = type(self.frame)(np.array(lists)[kinds], text.index, list(map(str, range(len(lists[0])))))
            return replace(self, frame=frame)
        joined = np.array(["\n".join(items) for items in lists], object)[kinds]
        return replace(self, frame=self.frame.assign(**{column: joined}), separator="\n")

    def check_one_label(self) -> None:
        """Ask, rather than make a class of each combination, if the parts of some cells are labels of their own."""
        column = self.columns[0]
        cells = set(self.frame[column].unique())
        for pattern in (r"\s*[|;,+]\s*", r"\s+") if len(self.columns) == 1 and not self.are_numbers(column) else ():
            parts = {cell: own for cell in cells if len(own := set(re.split(pattern, cell))) > 1}
            counts = Counter(part for own in parts.values() for part in own)
            extended = {frozenset(own - {part}) for own in parts.values() for part in own if len(own) > 2}
            has_subsets = sum(frozenset(own) in extended for own in parts.values()) > len(cells) / 5
            are_many = len(parts) > 2 * len(counts) or has_subsets or all(map(str.isdecimal, counts))
            enough = all if pattern == r"\s+" else any
            several = [cell for cell, own in parts.items() if are_many or enough(part in cells for part in own)]
            self.refuse(
                self.frame[column].isin(several),
                column,
                "Are those several labels? Then pass --task multilabel, with --separator unless spaces part them. "
                "If each is one class, pass --task classification.",
            )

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


def _items(cell: str) -> list[str]:
    if "," in cell and not re.search("['\"(]", cell):
        return [item.strip() for item in cell[1:-1].split(",") if item.strip()]
    found = _ITEM.findall(cell)
    return [single or bare or json.loads(f'"{double}"') for single, double, bare in found]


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
            raise UsageError(f"{source} has both {first!r} and {name!r}. Use one spelling, or rename one of them.")
