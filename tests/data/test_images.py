from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import outputs, python, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_resnets as kr
from keras_resnets.data.arrays import as_images
from keras_resnets.images import formats, identity, reading
from keras_resnets.images.pixels import choose_range
from keras_resnets.images.reading import read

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
    monkeypatch.setattr(formats, "MAX_PIXELS", 1000)
    Image.fromarray(UPRIGHT).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:60])  # only the header is left
    with pytest.raises(kr.UsageError, match=r"a\.png: 48 x 32 is past the limit"):
        list(reading.each(lambda source: read(source, 3), [path], ""))


sides = st.integers(1, 90)


@given(sides, sides, sides, sides, st.sampled_from([1, 3, 4]), st.sampled_from([0.875, 0.95, 1.0]), st.floats(0, 1))
def test_any_image_becomes_the_models_size(height, width, tall, wide, channels, fraction, position):
    transform = kr.Transform((tall, wide), fraction)
    image = np.broadcast_to(np.arange(channels, dtype=np.uint8)[::-1] * 60, (height, width, channels)).copy()
    (box,) = transform.boxes(
        np.array([[height, width]]), np.array([1 + position]), np.array([[position, 1 - position]])
    )
    for result in (transform(image), transform.crop(image, box)):
        assert result.shape == (tall, wide, channels)
        assert (result == image[0, 0]).all()


GREY = np.arange(256).reshape(16, 16)
BANDS = np.random.default_rng(0).integers(1, 255, (12, 14, 5), dtype=np.uint8)


def test_a_files_own_bit_depth_counts():
    tifffile.imwrite("12.tif", np.rint(GREY * 4095 / 255).astype("uint16"), bitspersample=12)
    Path("10.pgm").write_bytes(b"P5 16 16 1023\n" + np.rint(GREY * 1023 / 255).astype(">u2").tobytes())
    for name in ("12.tif", "10.pgm"):
        np.testing.assert_array_equal(read(Path(name), 1)[..., 0], GREY)


DEEP = {
    "grey.png": lambda name, x: Image.fromarray(x[..., 0]).save(name),
    "colour.png": lambda name, x: Path(name).write_bytes(imagecodecs.png_encode(x)),
    "colour.tif": lambda name, x: tifffile.imwrite(name, x, compression="lzw"),
    "signed.tif": lambda name, x: tifffile.imwrite(name, x[..., 0].astype("int16") - 2000),
    "float.tif": lambda name, x: tifffile.imwrite(name, x[..., 0] / 7),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_files_of_a_narrow_range_keep_every_level(name):
    DEEP[name](name, np.dstack([1000 + GREY] * 3).astype("uint16"))
    pixel_range = choose_range([reading.load(Path(name))])
    np.testing.assert_array_equal(read(Path(name), 3, pixel_range=pixel_range), np.dstack([GREY] * 3))


def test_a_hot_pixel_does_not_flatten_the_others_and_wide_images_keep_their_scale():
    scans = np.random.default_rng(0).integers(1000, 1080, (20, 16, 16), dtype=np.uint16)
    scans[3, 0, 0] = 65535
    low, high = choose_range(as_images(scans))
    assert (low, high < 1200) == (1000, True)
    for wide in (scans / 65535 + GREY / 300, (GREY[None] * 200).astype("uint16"), GREY[None] // 16 / 255):
        assert choose_range(as_images(wide.clip(0, 65535 if wide.max() > 2 else 1))) is None


def test_the_range_travels_with_the_model_and_is_not_chosen_again():
    scans = np.random.default_rng(0).integers(1000, 1020, (24, 8, 8), dtype=np.uint16)
    kr.train(write_folder("scans", scans, np.arange(24) % 2), "resnet8", epochs=1, out="run")
    model, dark = kr.load_model("run"), np.full((8, 8), 1005, np.uint16)
    assert model.transform.pixel_range == (1000, 1019)
    expected = outputs(model, np.full((1, 8, 8, 1), round(5 * 255 / 19))).max()
    for image in (write_folder("new", [dark], [0]), dark, dark.astype(float), model.transform(dark[..., None])):
        assert kr.predict(model, image)[0]["probabilities"][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("count", "write"),
    [
        (4, lambda x: Image.fromarray(x).save("a.tif")),  # which declares the fourth as alpha
        (4, lambda x: tifffile.imwrite("a.tif", x, photometric="rgb", extrasamples=[0])),
        (4, lambda x: tifffile.imwrite("a.tif", x.transpose(2, 0, 1), photometric="minisblack")),
        (5, lambda x: tifffile.imwrite("a.tif", x, photometric="minisblack", planarconfig="contig")),
        (2, lambda x: tifffile.imwrite("a.tif", x.transpose(2, 0, 1), planarconfig="separate")),
    ],
)
def test_bands_are_kept_or_the_file_is_refused_by_name(count, write):
    write(BANDS[..., :count])
    np.testing.assert_array_equal(read(Path("a.tif"), count), BANDS[..., :count])
    assert reading.measure(Path("a.tif")).channels == count
    with pytest.raises(kr.UsageError, match=f"a.tif: it has {count} channels, but the model takes 3"):
        list(reading.each(lambda source: read(source, 3), [Path("a.tif")], ""))


@pytest.mark.parametrize("orientation", STORED)
def test_a_deep_tiff_is_read_upright(orientation):
    tifffile.imwrite("a.tif", STORED[orientation](UPRIGHT) * np.uint16(257), extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(read(Path("a.tif"), 3), UPRIGHT)


def test_an_image_has_one_digest_in_every_lossless_form():
    for pixels in (UPRIGHT, np.dstack([GREY] * 3).astype("uint8")):
        picture = Image.fromarray(pixels)
        for name in ("a.png", "a.bmp", "a.tif"):
            picture.save(name)
        picture.convert("RGBA").save("alpha.tif")
        forms = [*map(Path, ("a.png", "a.bmp", "a.tif", "alpha.tif")), picture, *as_images([pixels / 255])]
        assert set(map(digest, forms)) == {digest(pixels)}
    assert digest(pixels[..., :1]) == digest(pixels) != digest(pixels[::-1])


def digest(source):
    return identity.digest(reading.load(source))


def test_without_the_codecs_extra_a_file_that_needs_it_says_so():
    imagecodecs.imwrite("deep.png", values := np.dstack([GREY, GREY, 9 * GREY]).astype("uint16"))
    tifffile.imwrite("lzw.tif", values, compression="lzw", photometric="rgb")
    tifffile.imwrite("zip.tif", values, compression="zlib", photometric="rgb")
    code = """
import sys, pathlib
sys.modules["imagecodecs"] = None
from keras_resnets.images import reading
for result in reading.attempts(reading.load, list(map(pathlib.Path, sys.argv[1:])), ""):
    print('pip install ".[codecs]"' in str(result), result[0] if isinstance(result[0], str) else result.shape)
"""
    lines = python(code, "deep.png", "lzw.tif", "zip.tif").splitlines()
    assert lines == ["True deep.png", "True lzw.tif", f"False {values.shape}"]


def test_white_is_zero_is_no_negative_and_keeps_the_digest_that_models_hold():
    tifffile.imwrite("white.tif", stored := (65535 - GREY * 257).astype("uint16"), photometric="miniswhite")
    np.testing.assert_array_equal(read(Path("white.tif"), 1)[..., 0], GREY)
    assert kr.load_data((["white.tif"], [0])).scanned().digests.tolist() == [digest(as_images([stored])[0])]


def test_a_colour_profile_counts_and_a_broken_one_does_not():
    primaries = (0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1)  # Display P3
    profile = imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329, 1), primaries=primaries, gamma=2.2)
    picture = Image.new("RGB", (8, 8), (200, 90, 60))
    expected = imagecodecs.cms_transform(
        np.asarray(picture), profile, imagecodecs.cms_profile("srgb"), colorspace="rgb", outcolorspace="rgb"
    )
    assert np.abs(expected.astype(int) - picture).max() > 10
    for name, stated, shown in (
        ("a.png", profile, expected),
        ("a.jpg", profile, expected),
        ("b.png", b"junk", picture),
    ):
        picture.save(name, icc_profile=stated)
        np.testing.assert_allclose(read(Path(name), 3).astype(int), np.asarray(shown), atol=3)
    assert not reading.measure(Path("a.jpg")).is_plain_jpeg


@pytest.mark.parametrize(
    ("stored", "tags"),
    [
        (GREY * 257, {}),
        (65535 - GREY * 257, {"PhotometricInterpretation": "MONOCHROME1"}),
        (GREY * 2 + 1000, {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 231.5, "WindowWidth": 511}),
    ],
)
def test_a_dicom_file_is_read_as_a_viewer_shows_it(stored, tags):
    import pydicom

    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(stored.astype("uint16"), "MONOCHROME2", 16)
    scan.update(tags)
    scan.save_as("scan", enforce_file_format=True)
    np.testing.assert_allclose(read(Path("scan"), 1)[..., 0].astype(int), GREY, atol=1)
