"""DICOM files, as a viewer first shows them."""

from typing import IO

import numpy as np

from keras_resnets._support.extras import require_extra
from keras_resnets.images.pixels import HighBitDepth, Pixels


def decode(file: IO[bytes], most_pixels: int) -> Pixels:
    """Through the file's first window, if it has one. Otherwise its bits, or its modality's units, give the scale."""
    require_extra("A DICOM file", "dicom", ("pydicom",))
    import pydicom
    from pydicom import pixels

    scan = pydicom.dcmread(file)
    if int(scan.get("NumberOfFrames") or 1) > 1 or scan.Rows * scan.Columns > most_pixels:
        raise ValueError(
            f"it holds {scan.get('NumberOfFrames', 1)} frames of {scan.Columns} x {scan.Rows}, not one image"
        )
    values, top = scan.pixel_array, 2**scan.BitsStored - 1
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)
        top = np.iinfo(values.dtype).max
    is_negative = scan.PhotometricInterpretation == "MONOCHROME1"
    units = np.atleast_3d(pixels.apply_modality_lut(values, scan)).astype(np.float32)
    if values.ndim == 2 and scan.get("WindowWidth"):
        centre, width = (float(np.ravel(value)[0]) for value in (scan.WindowCenter, scan.WindowWidth))
        shares = np.clip((units - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5, 0, 1)
    elif scan.PixelRepresentation or not np.array_equal(units, np.atleast_3d(values)):
        return HighBitDepth(
            units.min() + units.max() - units if is_negative else units, 65535
        )  # such as Hounsfield's, for a model's own range
    else:
        shares = units / top
    shares = 1 - shares if is_negative else shares
    if top == 255 or scan.get("WindowWidth"):
        return np.rint(255 * shares).astype(np.uint8)
    return HighBitDepth(np.rint(65535 * shares).astype(np.uint16), 65535)
