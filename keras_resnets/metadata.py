"""A model's metadata: its card, with all that must travel with the weights, and the images that they have seen."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_resnets._support.values import plain
from keras_resnets.images import identity
from keras_resnets.images.transform import Transform
from keras_resnets.tasks import CLASSIFICATION, task_named
from keras_resnets.unfamiliar import Detector

_NO_HASHES = np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Seen:
    """The images that a set of weights has seen.

    Attributes:
        digests: `"train"` has all that the weights ever learned, `"val"` and `"test"` what their last run drew as
            those splits, and `"ranked"` what a search or a callback chose them by.
        signatures: Those of the images that they learned.
        groups: The hashes of the groups that they learned, by their column if they are numbers, or else by `""`.
        threshold: Look-alikes differ in fewer bits than this.
        unrecorded: For trained weights that came without this record, the settings of the run or the search that they
            were found in, which are empty if there was none.
    """

    digests: Mapping[str, np.ndarray] = field(default_factory=dict)
    signatures: np.ndarray = field(default_factory=lambda: np.empty((0, identity.SIGNATURE_BYTES), np.uint8))
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)
    threshold: int = identity.THRESHOLD
    unrecorded: Mapping[str, Any] | None = None

    def __bool__(self) -> bool:
        return "train" in self.digests

    def holds(self, digests: np.ndarray, *parts: str) -> np.ndarray:
        """Whether each of these very images played one of these parts."""
        return np.isin(digests, np.concatenate([self.digests.get(part, _NO_HASHES) for part in parts]))

    def holds_groups(self, groups: np.ndarray, column: str) -> np.ndarray:
        """Plant 7 is not site 7, but a name, or a number without a column, is the same in any."""
        known = (hashes for name, hashes in self.groups.items() if name == column or not (name and column))
        return np.isin(groups, np.concatenate([_NO_HASHES, *known]))

    def including(self, earlier: "Seen") -> "Seen":
        """With all that other weights have learned, or were chosen by."""
        if not earlier or earlier is self:
            return self
        kept = {part: earlier.digests[part] for part in ("train", "ranked") if part in earlier.digests}
        digests = {part: np.union1d(self.digests.get(part, _NO_HASHES), own) for part, own in kept.items()}
        groups = {
            column: np.union1d(self.groups.get(column, _NO_HASHES), earlier.groups.get(column, _NO_HASHES))
            for column in {**earlier.groups, **self.groups}
        }
        signatures = identity.distinct(np.concatenate([self.signatures, earlier.signatures]))
        last = self or earlier
        return Seen({**last.digests, **digests}, signatures, groups, last.threshold, last.unrecorded)

    def taught_by(self, teacher: "Seen") -> "Seen":
        """With all that a teacher has learned, and with the images that either has held out."""
        both = self.including(teacher)
        parts = teacher.digests.keys() & {"val", "test"}
        held_out = {part: np.union1d(both.digests.get(part, _NO_HASHES), teacher.digests[part]) for part in parts}
        return replace(both, digests={**both.digests, **held_out})

    def withheld(self) -> "Seen":
        """For a file that gets shipped: that the weights have learned some images, and nothing of which."""
        return Seen({"train": _NO_HASHES}, unrecorded={}) if self else self

    def to_json(self) -> dict[str, Any]:
        return {
            "digests": {part: _encode(digests.astype("<u8")) for part, digests in self.digests.items()},
            "signatures": _encode(self.signatures),
            "groups": {column: _encode(hashes.astype("<u8")) for column, hashes in self.groups.items()},
            "threshold": self.threshold,
            "is_recorded": self.unrecorded is None,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Seen":
        return cls(
            {part: _decode(text, "<u8") for part, text in fields.get("digests", {}).items()},
            _decode(fields.get("signatures", ""), "u1").reshape(-1, identity.SIGNATURE_BYTES),
            {column: _decode(text, "<u8") for column, text in fields.get("groups", {}).items()},
            fields.get("threshold", identity.THRESHOLD),
            None if fields.get("is_recorded", True) else {},
        )


def _encode(values: np.ndarray) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _decode(text: str, dtype: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype)


@dataclass(frozen=True)
class Card:
    """What a set of weights needs in order to be used rightly.

    Attributes:
        given: Which of `"mean"`, `"std"` and `"class_names"` were set, so that training must leave them.
        test_transform: For published weights that score better on larger images than they were trained on.
        task: The name of what it was trained to do.
        label: The columns of the table that it was trained on, and `separator` what stood between names in them.
        temperature: What its logits were divided by after training. The last layer's weights include it.
        group: The column of that table whose rows stayed on one side of the split.
        detector: What tells an unfamiliar image.
    """

    transform: Transform
    class_names: tuple[str, ...] | None = None
    licence: str | None = None
    given: frozenset[str] = frozenset()
    test_transform: Transform | None = None
    seen: Seen = field(default_factory=Seen)
    task: str = CLASSIFICATION.name
    label: tuple[str, ...] = ()
    separator: str | None = None
    temperature: float = 1.0
    group: str = ""
    detector: Detector | None = None

    def classes_of(self, outputs: int) -> int:
        return task_named(self.task).classes_of(outputs)

    def rules_out(self, task: str) -> bool:
        """Only a head that we trained is known to do one task and no other."""
        return bool(self.seen and self.class_names) and self.task != task

    def headless(self) -> "Card":
        """Without all that belongs to the last layer."""
        return Card(self.transform, None, self.licence, self.given, self.test_transform, self.seen, group=self.group)

    def naming(self, names: Iterable[Any] | None) -> "Card":
        names = None if names is None else tuple(map(str, names))
        return replace(self, class_names=names, given=self.given | {"class_names"})

    def transforming(self, **fields: Any) -> "Card":
        return replace(self, transform=replace(self.transform, **fields))

    def fitting(self, input_shape: Sequence[Any], classes: int | None) -> "Card":
        """What fits a model: a fixed input shape decides the size, and names need a head to match."""
        size = tuple(own or other for own, other in zip(input_shape, self.transform.size, strict=False))
        names = self.class_names if classes and len(self.class_names or ()) == self.classes_of(classes) else None
        return replace(self.transforming(size=size), class_names=names)

    def shipped(self) -> "Card":
        """Without a trace of the training images."""
        return replace(self, seen=self.seen.withheld(), detector=None)

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"given": sorted(self.given), "seen": self.seen.to_json()}
        fields["detector"] = self.detector and self.detector.to_json()
        return json.loads(json.dumps(plain(fields)))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Card":
        return cls(
            Transform(**fields["transform"]),
            tuple(fields["class_names"] or ()) or None,
            fields["licence"],
            frozenset(fields.get("given", ())),
            Transform(**test) if (test := fields.get("test_transform")) else None,
            Seen.from_json(fields["seen"]),
            fields.get("task", CLASSIFICATION.name),
            tuple(fields.get("label", ())),
            fields.get("separator"),
            fields.get("temperature", 1.0),
            fields.get("group", ""),
            Detector.from_json(detector) if (detector := fields.get("detector")) else None,
        )
