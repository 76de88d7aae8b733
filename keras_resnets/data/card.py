"""What travels with a set of weights."""

import base64
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_resnets._support.values import plain
from keras_resnets.data.memory import Memory
from keras_resnets.data.transform import Transform
from keras_resnets.tasks import CLASSIFICATION, task_named


@dataclass(frozen=True)
class Card:
    """What a set of weights needs in order to be used rightly.

    Attributes:
        given: Which of `"mean"`, `"std"` and `"class_names"` were set, so that training must leave them.
        test_transform: For published weights that score better on larger images than they were trained on.
        task: The name of what it was trained to do.
        label: The columns of the table that it was trained on, and `separator` what stood between names in them.
        temperature: What its logits were divided by after training. The last layer's weights include it.
    """

    transform: Transform
    class_names: tuple[str, ...] | None = None
    licence: str | None = None
    given: frozenset[str] = frozenset()
    test_transform: Transform | None = None
    memory: Memory = field(default_factory=Memory)
    task: str = CLASSIFICATION.name
    label: tuple[str, ...] = ()
    separator: str | None = None
    temperature: float = 1.0

    def classes_of(self, outputs: int) -> int:
        return task_named(self.task).classes_of(outputs)

    def rules_out(self, task: str) -> bool:
        """Only a head that we trained is known to do one task and no other."""
        return bool(self.memory and self.class_names) and self.task != task

    def headless(self) -> "Card":
        """Without all that belongs to the last layer."""
        return Card(self.transform, None, self.licence, self.given, self.test_transform, self.memory)

    def naming(self, names: Iterable[Any] | None) -> "Card":
        names = None if names is None else tuple(map(str, names))
        return replace(self, class_names=names, given=self.given | {"class_names"})

    def transforming(self, **changes: Any) -> "Card":
        return replace(self, transform=replace(self.transform, **changes))

    def fitting(self, input_shape: Sequence[Any], classes: int | None) -> "Card":
        """What fits a model: a fixed input shape decides the size, and names need a head to match."""
        size = tuple(own or other for own, other in zip(input_shape, self.transform.size, strict=False))
        names = self.class_names if classes and len(self.class_names or ()) == self.classes_of(classes) else None
        return replace(self.transforming(size=size), class_names=names)

    def to_json(self, with_memory: bool = False) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "memory"}
        if with_memory:
            digests = self.memory.digests.items()
            fields["memory"] = {part: base64.b64encode(d.astype("<u8").tobytes()).decode() for part, d in digests}
        return json.loads(json.dumps(plain(fields | {"given": sorted(self.given)})))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Card":
        digests = {
            part: np.frombuffer(base64.b64decode(text), "<u8") for part, text in fields.get("memory", {}).items()
        }
        return cls(
            Transform(**fields["transform"]),
            tuple(fields["class_names"] or ()) or None,
            fields["licence"],
            frozenset(fields.get("given", ())),
            Transform(**test) if (test := fields.get("test_transform")) else None,
            Memory(digests),
            fields.get("task", CLASSIFICATION.name),
            tuple(fields.get("label", ())),
            fields.get("separator"),
            fields.get("temperature", 1.0),
        )

    def write(self, store: Any) -> None:
        """Into the store of a layer's variables."""
        store["card"] = np.frombuffer(json.dumps(self.to_json(with_memory=True)).encode(), np.uint8)

    @classmethod
    def read(cls, store: Any) -> "Card | None":
        return cls.from_json(json.loads(np.asarray(store["card"]).tobytes())) if "card" in store else None
