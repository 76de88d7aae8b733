"""The published weights that a name such as `"imagenet"` stands for. The first of each kind is its default."""

import csv
from pathlib import Path
from typing import NamedTuple


class Published(NamedTuple):
    source: str  # a repository on the hub, or a file beside this one
    revision: str | None  # the repository's commit that has been checked here
    licence: str
    accuracy: float | None  # top-1 at the size of training, in percent
    measured_by: str | None

    @property
    def place(self) -> str | Path:
        if not self.source.startswith("hf://"):
            return Path(__file__).with_name(self.source)
        return f"{self.source}@{self.revision}" if self.revision else self.source


def _read() -> dict[str, dict[str, Published]]:
    tables: dict[str, dict[str, Published]] = {}
    with Path(__file__).with_name("catalogue.csv").open(encoding="utf-8") as file:
        for weights, name, source, revision, licence, accuracy, measurer in list(csv.reader(file))[1:]:
            row = Published(source, revision or None, licence, float(accuracy) if accuracy else None, measurer or None)
            tables.setdefault(weights, {})[name] = row
    return tables


CATALOGUE = _read()
