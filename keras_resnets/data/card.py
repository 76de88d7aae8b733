"""What travels with a set of weights."""

import json
from dataclasses import dataclass, field
from typing import Any

from keras_resnets._support.values import plain
from keras_resnets.data.memory import Memory
from keras_resnets.data.transform import Transform


@dataclass(frozen=True)
class Card:
    """What a set of weights needs in order to be used rightly.

    Attributes:
        given: Which of `"mean"`, `"std"` and `"class_names"` were set, so that training must leave them.
    """

    transform: Transform
    class_names: tuple[str, ...] | None = None
    licence: str | None = None
    given: frozenset[str] = frozenset()
    memory: Memory = field(default_factory=Memory)

    def to_json(self) -> dict[str, Any]:
        """All but the memory, which is stored beside the weights."""
        own = {"transform": self.transform, "class_names": self.class_names, "licence": self.licence}
        return json.loads(json.dumps(plain(own | {"given": sorted(self.given)})))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Card":
        names, given = tuple(fields["class_names"] or ()) or None, frozenset(fields.get("given", ()))
        return cls(Transform(**fields["transform"]), names, fields["licence"], given)
