"""The classes of ImageNet."""

from functools import cache
from importlib.resources import files


@cache
def imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The WordNet ids of the 1,000 ILSVRC-2012 classes, and a distinct WordNet name for each."""
    rows = files(__package__).joinpath("imagenet_classes.tsv").read_text("utf-8").splitlines()
    synsets, names = zip(*(row.split("\t") for row in rows), strict=True)
    return synsets, names
