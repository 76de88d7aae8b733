"""Ways to quantise a graph, and which of its nodes each leaves in float."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

_ATTENTION = re.compile("_se_|_eca_")


class Scheme(NamedTuple):
    """Attributes:
    bits: Of the weights.
    float_share: The share of the convs that stay float. They are the first ones, which are the most sensitive.
    """

    bits: int
    float_share: float

    @property
    def largest(self) -> int:
        """The steps of a filter's largest weight."""
        return min(2 ** (self.bits - 1), 127)

    def __str__(self) -> str:
        floats = f", and the first {self.float_share:.0%} of the convs in float" if self.float_share else ""
        return f"{self.bits}-bit weights{floats}"


def schemes_of(bits: int) -> tuple[Scheme, ...]:
    """From the fastest to the most exact."""
    return tuple(Scheme(bits, share) for share in (0, 1 / 4, 1 / 2))


class Node(NamedTuple):
    name: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    is_heavy: bool  # a conv, or a large dense layer


def float_nodes(nodes: Sequence[Node], scheme: Scheme) -> list[str]:
    """Of nodes in the order in which they run. The head and attention cost nothing, and rounding them makes ties."""
    heavy = [place for place, node in enumerate(nodes) if node.is_heavy]
    first = heavy[int(scheme.float_share * len(heavy))] if heavy else len(nodes)
    needed: set[Hashable] = set()
    floats = []
    for place, node in reversed(list(enumerate(nodes))):
        is_in_body = node.is_heavy or not needed.isdisjoint(node.outputs)
        if is_in_body:
            needed.update(node.inputs)
        is_relu_of_body = "relu" in node.name.lower()  # a conv that gives its negative values too has half the steps
        if place < first or not (is_in_body or is_relu_of_body) or _ATTENTION.search(node.name):
            floats.append(node.name)
    return floats
