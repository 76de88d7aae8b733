import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_resnets as kr
from keras_resnets.data import decoding, images
from keras_resnets.data.images import read

UPRIGHT = np.zeros((32, 48, 3), np.uint8)
UPRIGHT[:16, :24], UPRIGHT[:16, 24:], UPRIGHT[16:, :24] = (200, 30, 30), (30, 200, 30), (30, 30, 200)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).transpose(1, 0, 2),
    8: lambda a: np.rot90(a, -1),
}


def assert_looks_like(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_read_upright(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation](UPRIGHT)).save(path := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert_looks_like(read(path, 3), UPRIGHT)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGB", "BMP"), ("RGB", "HEIF")],
)
def test_the_content_decides_and_not_the_suffix(tmp_path, mode, kind):
    picture = Image.fromarray(UPRIGHT)
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(path := tmp_path / "a.JPG", kind)
    assert_looks_like(read(path, 3), UPRIGHT)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(grey * 257).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read(path, 3), np.dstack([grey] * 3))


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_is_white(tmp_path, mode):
    Image.new(mode, (4, 4), 0).save(path := tmp_path / "a.png")
    assert (read(path, 3) == 255).all()


def test_a_huge_image_is_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    Image.fromarray(UPRIGHT).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:60])  # only the header is left
    with pytest.raises(kr.UsageError, match=r"a\.png: 48 x 32 is past the limit"):
        decoding.decode(([path], lambda source: read(source, 3)))


sides = st.integers(1, 90)


@given(sides, sides, sides, sides, st.sampled_from([1, 3, 4]), st.sampled_from([0.875, 0.95, 1.0]), st.floats(0, 1))
def test_any_image_becomes_the_models_size(height, width, tall, wide, channels, fraction, position):
    transform = kr.Transform((tall, wide), fraction)
    image = np.broadcast_to(np.arange(channels, dtype=np.uint8)[::-1] * 60, (height, width, channels)).copy()
    for result in (transform(image), transform.crop(image, 1 + position, (position, 1 - position))):
        assert result.shape == (tall, wide, channels)
        assert (result == image[0, 0]).all()
