"""How an image is recognised: exactly by its digest, and after saving, shrinking or brightening by its signature.

A signature is a perceptual hash of 256 bits. Two images are look-alikes if theirs differ in few enough.
"""

import hashlib
from typing import Any

import numpy as np
from PIL import Image

from keras_resnets.images.pixels import HighBitDepth, Pixels, eight_bits

SIGNATURE_BYTES = 32  # all zero for an image that has none
THRESHOLD = 66  # look-alikes differ in fewer bits. Copies mostly differ in under 30, and other photos in over 80
FURTHEST = 80  # and the shots of a burst in fewer than this
SMALLEST = 32  # pixels a side. Below that, a signature cannot tell a copy from another image

_SIDE = 64
_BLANK = 4  # grey levels between the darkest and the lightest part
_COSINES = np.cos(np.pi * np.arange(1, 17)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE).astype(np.float32)
_NEIGHBOURS = 16
_MOST_PAIRS = 1e9  # that are compared one by one, which takes about a second


def digest(image: Pixels) -> int:
    """64 bits that follow from the pixels alone, whatever the name, the format or the type of the numbers."""
    needs_floats = isinstance(image, HighBitDepth) and not image.is_eight_bit()
    pixels = image.values.astype("<f4") if isinstance(image, HighBitDepth) and needs_floats else eight_bits(image)
    if all((rows == rows[..., :1]).all() for rows in (pixels[len(pixels) // 2], pixels)):
        pixels = pixels[..., :1]  # grey, however it is stored
    content = hashlib.sha256(repr(pixels.shape).encode())
    content.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(content.digest()[:8])


def thumbnail(image: Pixels) -> np.ndarray:
    """Grey, in 8 bits and of one size. An image that is too small for a signature keeps its own."""
    if isinstance(image, HighBitDepth) and not image.is_eight_bit():
        values = _shrunk(
            Image.fromarray(np.nan_to_num(image.values.mean(axis=2, dtype=np.float32), posinf=0, neginf=0))
        )
        low, high = np.quantile(values, (0.002, 0.998))
        return np.rint(255 * (values - low) / (high - low or 1)).clip(0, 255).astype(np.uint8)
    pixels = eight_bits(image)
    if pixels.shape[2] != 3:
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels.mean(axis=2).astype(np.uint8)
    return _shrunk(Image.fromarray(pixels).convert("L"))


def _shrunk(grey: Image.Image) -> np.ndarray:
    if min(grey.size) < SMALLEST:
        return np.asarray(grey)
    return np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BOX))


def is_blank(thumbnail: np.ndarray) -> bool:
    return bool(thumbnail.max() - thumbnail.min() <= _BLANK)


def signature(thumbnail: np.ndarray) -> np.ndarray:
    """Whether each of the lowest frequencies is above their median.

    The grey levels are equalised first, which undoes a change of exposure. Their counts are clipped for that, or else
    the noise of a plain background would decide the bits.
    """
    if thumbnail.shape != (_SIDE, _SIDE) or is_blank(thumbnail):
        return np.zeros(SIGNATURE_BYTES, np.uint8)
    counts = np.minimum(np.bincount(thumbnail.ravel(), minlength=256), _SIDE).astype(np.float32)
    levels = (counts.cumsum() - counts / 2).take(thumbnail)
    frequencies = (_COSINES @ levels @ _COSINES.T).ravel()
    ordered = np.sort(frequencies)
    has_detail = ordered[192] - ordered[64] > counts.sum() / 16  # a ramp, stripes or a symmetric shape have none
    return np.packbits((frequencies > ordered[127]) & has_detail)


def near_pairs(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of two signatures and their distance, for enough pairs to connect all that are within `FURTHEST`."""
    numbers = np.flatnonzero(signatures.any(axis=1))
    _, firsts, kinds = np.unique(_as_values(signatures[numbers]), return_index=True, return_inverse=True)
    distinct = numbers[firsts]
    distances, neighbours = _nearest(signatures[distinct], signatures[distinct], _NEIGHBOURS)
    own, rank = np.nonzero(distances < FURTHEST)
    return (
        np.concatenate([numbers, distinct[own]]),
        np.concatenate([distinct[kinds], distinct[neighbours[own, rank]]]),
        np.concatenate([np.zeros(len(numbers), np.int32), distances[own, rank]]),
    )


def look_like(signatures: np.ndarray, others: np.ndarray, threshold: int) -> np.ndarray:
    """Whether each signature has a look-alike among the others."""
    found = np.asarray(signatures.any(axis=1) & (threshold > 0))
    found[found] = _nearest(signatures[found], others[others.any(axis=1)], 1)[0][:, 0] < threshold
    return found


def distinct(signatures: np.ndarray) -> np.ndarray:
    values = np.unique(_as_values(signatures[signatures.any(axis=1)]))
    return values.view(np.uint8).reshape(-1, SIGNATURE_BYTES)


def _as_values(signatures: np.ndarray) -> np.ndarray:
    """Each as one value, which sorts many times faster than a row."""
    return np.ascontiguousarray(signatures).view(f"V{SIGNATURE_BYTES}")[:, 0]


def _nearest(queries: np.ndarray, signatures: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances and numbers of each query's nearest signatures.

    Of very many, only those are compared that all but share one of twelve stretches of bits (Norouzi et al., 2012).
    That finds every pair within 23 bits, 98% of those at 32, and half of those at 48.
    """
    if not (len(queries) and len(signatures)):
        return np.full((len(queries), count), FURTHEST, np.int32), np.zeros((len(queries), count), int)
    import faiss

    index: Any = faiss.IndexBinaryFlat(8 * SIGNATURE_BYTES)
    if len(queries) * len(signatures) > _MOST_PAIRS:
        index = faiss.IndexBinaryMultiHash(8 * SIGNATURE_BYTES, 12, 21)
        index.nflip = 1
    index.add(signatures)
    return index.search(queries, count)
