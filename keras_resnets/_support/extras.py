"""The optional packages."""

import importlib.util

from keras_resnets.errors import UsageError


def require_extra(purpose: str, extra: str | None, modules: tuple[str, ...]) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise UsageError(
            f'{purpose} needs the {extra} extra. In a checkout of keras-resnets, run: pip install ".[{extra}]"'
        )
