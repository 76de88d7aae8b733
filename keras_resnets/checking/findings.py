"""What `check` found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from keras_resnets._support.values import plain

Row = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    """What `check` returns. A file is named by its path, or as `image N` if it is none.

    Attributes:
        images: How many can be read.
        classes: The images of each class. It is empty for numbers to predict.
        look_alikes: The files of each set of copies and look-alikes.
        conflicts: Those of the sets whose labels differ.
        suspects: The `file`, `label`, `suggested` label and `doubt` of each doubtful label, the worst first.
        outliers: The `file` and `label` of the images that are least like the others, the strangest first.
        odd: The `file`, `label` and `cause` of each that is unlike a photo of this set, such as a mask.
        unreadable: The `file` and the `cause`.
    """

    images: int
    classes: dict[str, int]
    look_alikes: list[list[str]] = field(repr=False)
    conflicts: list[list[str]] = field(repr=False)
    suspects: list[Row] = field(repr=False)
    outliers: list[Row] = field(repr=False)
    odd: list[Row] = field(repr=False)
    unreadable: list[Row] = field(repr=False)

    @property
    def agreeing(self) -> list[list[str]]:
        """The sets of look-alikes without a conflict."""
        conflicting = {file for files in self.conflicts for file in files}
        return [files for files in self.look_alikes if files[0] not in conflicting]

    def to_json(self) -> dict[str, Any]:
        return plain(vars(self))

    def rows(self, labels: dict[str, str]) -> Iterator[Row]:
        """One for each problem of each file, the surest problems first. `labels` are by file."""

        def row(file: str, problem: str, suggested: Any = "", detail: str = "") -> Row:
            return {
                "file": file,
                "problem": problem,
                "label": labels.get(file, ""),
                "suggested": suggested,
                "detail": detail,
            }

        yield from (row(found["file"], "unreadable", detail=found["cause"]) for found in self.unreadable)
        yield from (row(found["file"], "odd", detail=found["cause"]) for found in self.odd)
        for problem, sets in (("conflict", self.conflicts), ("look-alike", self.agreeing)):
            yield from (row(file, problem, detail=f"set {n}") for n, files in enumerate(sets, 1) for file in files)
        yield from (
            row(found["file"], "suspect", found["suggested"], f"doubt {found['doubt']}") for found in self.suspects
        )
        yield from (row(found["file"], "outlier") for found in self.outliers)

    def __str__(self) -> str:
        counts: dict[str, list[Any]] = {
            "unreadable files": self.unreadable,
            "odd files": self.odd,
            "sets of look-alikes": self.look_alikes,
            "of them with conflicting labels": self.conflicts,
            "doubtful labels": self.suspects,
        }
        return f"{self.images:,} images: " + ", ".join(f"{len(found):,} {name}" for name, found in counts.items())
