"""The format's number, and a model's card as each format has stored it."""

import json
from typing import Any

import numpy as np

from keras_resnets.errors import UsageError
from keras_resnets.metadata import Card

FORMAT = 3


def check_format(what: object, found: Any) -> None:
    """Refuse something stored in a format that this release does not know."""
    if found not in range(1, FORMAT + 1):
        raise UsageError(
            f"{what} has format version {found}, and this release reads versions up to {FORMAT}. "
            "Upgrade keras-resnets to open it."
        )


def stored_card(card: Card) -> dict[str, Any]:
    return {"format": FORMAT} | card.to_json()


def card_from(fields: dict[str, Any]) -> Card:
    """Cards state their format from 3 on. That of format 2 has only digests, and that of format 1 no images."""
    if "format" in fields:
        check_format("The model", fields["format"])
        return Card.from_json(fields)
    is_recorded = "task" in fields or "memory" in fields  # format 1 has neither
    return Card.from_json(fields | {"seen": {"digests": fields.get("memory", {}), "is_recorded": is_recorded}})


def save_card(card: Card, store: Any) -> None:
    """Into the store of a layer's variables."""
    store["card"] = np.frombuffer(json.dumps(stored_card(card)).encode(), np.uint8)


def load_card(store: Any) -> Card | None:
    return card_from(json.loads(np.asarray(store["card"]).tobytes())) if "card" in store else None
