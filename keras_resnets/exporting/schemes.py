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
        return {7: 64, 8: 127}[self.bits]

    def __str__(self) -> str:
        return f"{self.bits}-bit weights" + f", and the first {self.float_share:.0%} of the convs in float" * bool(
            self.float_share
        )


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
