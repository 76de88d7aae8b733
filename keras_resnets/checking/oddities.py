"""Files that are unlike the photos around them."""

import numpy as np

from keras_resnets.data.manifest import Manifest


def is_two_toned(pixels: np.ndarray) -> bool:
    """Whether nearly all pixels have one of two values."""
    counts = np.bincount(pixels[::2, ::2].max(axis=2).ravel() // 4, minlength=2)
    return bool(np.sort(counts)[-2:].sum() > 0.92 * counts.sum() and np.ptp(pixels) > 100)


def oddities(manifest: Manifest, two_toned: np.ndarray) -> dict[int, str]:
    """The first cause that holds for each image. What holds for more than a share of the set is its way."""
    heights, widths, channels = manifest.scans["shape"].T.astype(float)
    sides, ratios = np.minimum(heights, widths), np.maximum(heights / widths, widths / heights)
    causes = {
        "It is blank.": (manifest.scans["is_blank"] > 0, 1.0),
        "It has only two tones, as a mask has.": (two_toned, 0.7),
        "It is far smaller than the others.": (sides < np.median(sides) / 5, 0.1),
        "It is a thin strip.": (ratios > 4 * np.median(ratios), 0.1),
        "It has another number of channels than the others.": (channels != np.median(channels), 0.1),
    }
    found: dict[int, str] = {}
    for cause, (holds, most) in causes.items():
        for number in np.flatnonzero(holds).tolist() if holds.mean() <= most else ():
            found.setdefault(number, cause)
    return found
