"""A model's input as a picture to look at."""

import numpy as np
from PIL import Image


def picture(image: np.ndarray, heat: np.ndarray | None = None) -> Image.Image:
    """The image, shaded by a heat map if there is one, and large enough to look at."""
    colours = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2)
    if heat is not None:
        from matplotlib import colormaps

        colours = 0.55 * colours + 0.45 * 255 * colormaps["turbo"](heat)[..., :3]
    shown = Image.fromarray(colours.astype(np.uint8))
    scale = max(1, 224 // min(shown.size))
    return shown.resize((shown.width * scale, shown.height * scale), Image.Resampling.BICUBIC)
