"""A tensor of whichever backend Keras uses."""

from typing import Any

Tensor = Any
