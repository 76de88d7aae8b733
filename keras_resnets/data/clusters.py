"""Which images must stay on one side of a split: copies, look-alikes and groups."""

from dataclasses import replace

import numpy as np

from keras_resnets.data.manifest import Manifest
from keras_resnets.data.splits import strata_of
from keras_resnets.images import identity

_FEW = 20  # so many images may be one burst, however small the set is
_BURST = 0.05  # and more than this share of a set is none
_STEP = 8  # bits by which the threshold falls


def with_look_alikes(manifest: Manifest, most: int = identity.THRESHOLD) -> Manifest:
    """With its `clusters`. If look-alikes would chain most images together, only closer ones count.

    The shots of a burst vary more than copies do, so one also takes in images of its label that are a little further.
    """
    first, second, distances = identity.near_pairs(manifest.signatures)
    _, distinct, kinds = np.unique(manifest.digests, return_index=True, return_inverse=True)
    strata = strata_of(manifest.labels)[distinct]

    def joined_by(links: np.ndarray) -> np.ndarray:
        """For each distinct image."""
        return least_connected(manifest.digests[distinct], *(manifest.digests[end[links]] for end in (first, second)))

    for threshold in (*range(most, 0, -_STEP), 0):
        clusters = joined_by(distances < threshold)
        if _share_in_chains(clusters, strata) <= (0.5 if threshold == most else 0):
            break
    if threshold == identity.THRESHOLD:
        _, numbers, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
        in_burst = (sizes[numbers] > 1)[kinds]
        is_same = (manifest.labels[first] == manifest.labels[second]).all(axis=tuple(range(1, manifest.labels.ndim)))
        wider = joined_by((distances < threshold) | (is_same & (in_burst[first] | in_burst[second])))
        if _largest(wider) <= max(int(sizes.max()), _BURST * len(clusters)):
            clusters = wider
    return replace(manifest, clusters=clusters[kinds], threshold=threshold)


def units_of(manifest: Manifest) -> np.ndarray:
    """64 bits that an image shares with all that stay on its side. They are as good as random, and follow from content.

    Look-alikes join their groups, unless they are blank or would so chain a third of the images together.
    """
    has_group = manifest.groups != 0
    own = np.where(has_group, manifest.groups, manifest.clusters)
    joins = np.flatnonzero(has_group & (manifest.scans["is_blank"] == 0))
    if not len(joins):
        return own
    joined = least_connected(own, manifest.groups[joins], manifest.clusters[joins])
    return own if _largest(joined) > max(_largest(own), _FEW, len(own) / 3) else joined


def least_connected(keys: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each key, the least of the keys that the links from `first` to `second` lead to."""
    if (first == second).all():
        return keys
    from scipy import sparse

    nodes, numbers = np.unique(np.concatenate([keys, first, second]), return_inverse=True)
    own, *ends = np.split(numbers, [len(keys), len(keys) + len(first)])
    links = sparse.coo_array((np.ones(len(first), bool), ends), (len(nodes), len(nodes)))
    count, parts = sparse.csgraph.connected_components(links, directed=False)
    least = np.full(count, np.iinfo(np.uint64).max)
    np.minimum.at(least, parts[own], keys)
    return least[parts[own]]


def _share_in_chains(clusters: np.ndarray, strata: np.ndarray) -> float:
    """Of the images in a cluster that holds half of the set or nearly all of a class, so that neither can be split."""
    _, numbers, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    _, pairs, in_class = np.unique(strata * len(sizes) + numbers, return_inverse=True, return_counts=True)
    is_most = (sizes[numbers] > len(clusters) / 2) | (in_class[pairs] > 0.8 * np.bincount(strata)[strata])
    return float(np.mean(is_most & (in_class[pairs] > 1) & (sizes[numbers] > _FEW)))


def _largest(keys: np.ndarray) -> int:
    return int(np.unique(keys, return_counts=True)[1].max())
