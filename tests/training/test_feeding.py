import io
import os
import shutil
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from helpers import assert_same_weights, photo_folder
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image

import keras_resnets as kr
from keras_resnets._backend import cropping, resources
from keras_resnets.data import dataset
from keras_resnets.images import formats, identity, reading
from keras_resnets.images.reading import Reader
from keras_resnets.training import batches, loop
from keras_resnets.training.engines.tensorflow import TensorFlowEngine

RECIPE = kr.Recipe(epochs=3, batch_size=8, learning_rate=0.01, zoom=(1.0, 1.3))


def train(out="run", **changes):
    return kr.train("photos", "resnet8", recipe=RECIPE.replace(**changes), precision="float32", out=out)


@pytest.fixture(autouse=True)
def photos(monkeypatch):
    monkeypatch.setenv("KERAS_HOME", "home")
    photo_folder(Path("photos/train"))
    photo_folder(Path("photos/test"), dict.fromkeys(("red", "green", "blue"), 3), seed=1)


@pytest.fixture
def decoded(monkeypatch):
    """The name of a file, for each time that it is decoded."""
    names, decode = [], formats.decode
    monkeypatch.setattr(formats, "decode", lambda file, *rest: names.append(file.name) or decode(file, *rest))
    return names


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(dataset, "MEMORY_SHARE", 0)


@contextmanager
def after_the_first_epoch(action):
    close = loop.Loop._close_epoch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Loop, "_close_epoch", lambda own, n, at: (close(own, n, at), n == 1 and action()))
        yield


def stop_after_the_first_epoch():
    with after_the_first_epoch(lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        train()


@pytest.mark.heavy
@pytest.mark.parametrize("zoom", [None, (1.0, 1.3)])
def test_each_file_is_decoded_once_and_too_little_memory_changes_no_result(zoom, decoded, monkeypatch):
    held = train("held", zoom=zoom)
    assert len(set(decoded[:33])) == 33
    assert len(decoded[33:]) == len(set(decoded[33:])) == (24 if zoom else 0)  # without the zoom, for the detector
    monkeypatch.setattr(resources, "memory", lambda: 10 * 20 * 16 * 3 / dataset.MEMORY_SHARE)
    decoded.clear()
    shutil.rmtree("home")
    assert_same_weights(train("streamed", zoom=zoom).model, held.model, 0)
    assert 5 <= sum(decoded.count(name) == 1 for name in decoded) <= 10  # the zoom makes them larger


def test_evaluate_decodes_once_although_it_must_first_tell_what_the_model_learned(decoded, monkeypatch):
    model = kr.train("photos", "resnet8", epochs=1, image_size=12).model
    decoded.clear()
    shutil.rmtree("home")
    once = kr.evaluate(model, "photos")
    assert len(decoded) == once.images == 9
    monkeypatch.setattr(dataset, "MEMORY_SHARE", 0)
    assert list(kr.evaluate(model, "photos").rows()) == list(once.rows())
    assert len(decoded) == 18


def test_a_continued_run_decodes_only_its_batches(decoded, streaming):
    stop_after_the_first_epoch()
    decoded.clear()
    train()
    assert len(decoded) == 5 * 8 + 2 * 9 + 24  # the steps that were left, the test images twice, and the detector's


def test_a_file_that_is_swapped_behind_the_same_size_and_date_is_noticed():
    Image.new("RGB", (20, 16), "red").save(path := Path("photos/train/red/plain.bmp"))
    stop_after_the_first_epoch()
    before = path.stat()
    Image.new("RGB", (20, 16), "pink").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(kr.UsageError, match="other images, labels or splits"):
        train()


@pytest.mark.heavy
@pytest.mark.parametrize("content", [b"", b"PK\3\4 and no more", b"text"])
def test_a_damaged_manifest_costs_only_time(content):
    stop_after_the_first_epoch()
    for path in (Path("run/.manifest.npz"), *Path("home").rglob("*.npz")):
        path.write_bytes(content)
    assert len(train().history) == 3


def test_float_bands_train_and_a_file_with_others_is_named_before_the_first_step():
    for number, bands in enumerate(np.random.default_rng(0).uniform(0, 9000, (12, 8, 8, 6)).astype("float32")):
        (folder := Path("bands", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number}.tif", bands, photometric="minisblack", planarconfig="contig")
    assert kr.train("bands", "resnet8", epochs=1).model.transform.pixel_range[1] > 8000
    Image.new("RGB", (8, 8)).save("bands/a/odd.png")
    with pytest.raises(kr.UsageError, match=r"Fix or remove:\n.*odd.png: it has 3 channels"):
        kr.train("bands", "resnet8", epochs=1, out="other")


def spoil_two():
    for name in ("train/red/0.png", "test/blue/1.png"):
        Path("photos", name).write_bytes(b"")


def test_files_that_go_bad_during_a_run_are_named_once_and_left_out(streaming, capsys):
    with after_the_first_epoch(spoil_two):
        run = train(views="ten_crop")
    assert capsys.readouterr().err.count("Cannot read") == 2
    Path("photos/test/blue/1.png").unlink()
    rest = kr.evaluate(run.model, "photos")
    assert run.record["results"]["test"]["images"] == rest.images == 8
    assert run.record["results"]["test"]["loss"] == pytest.approx(rest.loss, rel=1e-4)


def test_a_run_continues_although_files_went_bad_while_it_was_stopped(capsys):
    stop_after_the_first_epoch()
    spoil_two()
    assert train().record["results"]["test"]["images"] == 8
    assert "Continuing from step" in capsys.readouterr().err


@pytest.mark.heavy
@pytest.mark.parametrize("is_split", [True, False])
def test_a_run_continues_without_deleted_files_as_it_does_without_spoiled_ones(is_split, capsys):
    if not is_split:
        shutil.rmtree("photos/test")
    stop_after_the_first_epoch()
    shutil.copytree("run", "twin")
    for path in (lost := sorted(Path("photos").rglob("*.png"))[::8]):
        path.write_bytes(b"")
    expected = train("twin")
    for path in lost:
        path.unlink()
    assert_same_weights((run := train()).model, expected.model, 0)
    assert run.record["results"] == expected.record["results"]
    assert capsys.readouterr().err.count("deleted since the run began") == 2 * len(lost)


@pytest.mark.parametrize("other", ["many deleted", "one moved", "one added", "finished"])
def test_other_data_is_not_taken_for_a_runs_own_with_a_file_deleted(other):
    train() if other == "finished" else stop_after_the_first_epoch()
    for path in sorted(Path("photos/train").rglob("*.png"))[::2][: 11 if other == "many deleted" else 2]:
        path.unlink()
    if other == "one moved":
        Path("photos/train/red/0.png").rename("photos/train/green/moved.png")
    if other == "one added":
        Image.new("RGB", (20, 16), "red").save("photos/train/red/new.png")
    with pytest.raises(kr.UsageError, match="other images, labels or splits"):
        train()


@pytest.mark.parametrize(("split", "step"), [("train", 3), ("test", 6)])
def test_a_run_whose_disk_is_gone_keeps_every_step(split, step, streaming, capsys):
    with (
        after_the_first_epoch(lambda: Path("photos", split).rename("away")),
        pytest.raises(kr.UsageError, match="run the same command again"),
    ):
        train()
    Path("away").rename(Path("photos", split))
    run, unbroken = train(), train("unbroken")
    assert f"Continuing from step {step} of 9" in capsys.readouterr().err
    assert_same_weights(run.model, unbroken.model, 0)
    assert [row["loss"] for row in run.history] == [row["loss"] for row in unbroken.history]


def test_files_are_decoded_on_as_many_threads_as_there_are_cores(streaming, monkeypatch):
    monkeypatch.setattr(resources, "CORES", 12)
    all_there, at = threading.Barrier(12, timeout=60), batches.TrainingBatches.at
    monkeypatch.setattr(batches.TrainingBatches, "at", lambda *arguments: (all_there.wait(), at(*arguments))[1])
    assert train(epochs=1, batch_size=2).history[0]["step"] == 12


def test_each_shard_is_put_on_its_own_device_ahead_of_its_step(monkeypatch):
    placed, place = [], TensorFlowEngine.place

    def spy(engine, shards):
        parts = engine.strategy.experimental_local_results(batch := place(engine, shards))
        placed.append((threading.current_thread(), [part[0]["images"].device[-5:] for part in parts]))
        return batch

    monkeypatch.setattr(TensorFlowEngine, "place", spy)
    kr.train("photos", "resnet8", epochs=1, strategy=tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
    assert {tuple(devices) for _, devices in placed} == {("CPU:0", "CPU:1")}
    assert threading.main_thread() not in {thread for thread, _ in placed}


def test_the_limits_of_a_container_or_a_job_count_as_the_memory_and_the_cores(monkeypatch):
    Path("groups/job/task").mkdir(parents=True)
    for name, text in {
        "own": "0::/job/task",
        "groups/job/memory.max": "5000",
        "groups/job/task/memory.max": "max",
        "groups/job/cpu.max": "max 100000",
        "groups/job/task/cpu.max": "250000 100000",
    }.items():
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_GROUPS", Path("groups"))
    monkeypatch.setattr(resources, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert (resources.memory(), resources.cores()) == (5000, 3)
    Path("groups/cpu").mkdir()
    Path("groups/cpu/cpu.cfs_quota_us").write_text("50000\n")
    Path("groups/cpu/cpu.cfs_period_us").write_text("100000\n")
    assert resources.cores() == 1
    monkeypatch.setattr(resources, "_OWN_GROUPS", Path("not on this system"))
    assert resources.memory() > 10**9


@given(side=st.integers(20, 2100), at_least=st.integers(16, 700))
@example(side=1023, at_least=512)
@example(side=1024, at_least=514)
@example(side=400, at_least=200)
def test_a_scans_pixels_stand_for_a_file_only_if_the_reader_would_decode_the_same(side, at_least):
    Image.new("RGB", (side + 9, side)).save(file := io.BytesIO(), "JPEG")
    source = reading.Record(lambda number: file.getvalue(), 0)
    digested = reading.load(source, at_least=reading.SCAN_SIZE)
    if (reader := Reader(kr.Transform((at_least // 2,) * 2), 3)).decodes_the_same(digested):
        assert reading.load(source, 3, reader.at_least).shape == digested.shape


@given(
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from([1, 3, 6]),
    st.floats(1, 2.2),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_the_crop_of_tf_data_shows_what_pillows_does(height, width, channels, zoom, top, left):
    slope = np.add.outer(np.arange(height), 2 * np.arange(width) // 3)
    image, transform = np.dstack([slope + 20 * n for n in range(channels)]).astype(np.uint8), kr.Transform((24, 20))
    boxes = transform.boxes(np.array([[height, width]]), np.array([zoom]), np.array([[top, left]]))
    (quick,) = cropping.crop([image], np.array([[height, width]]), boxes, (24, 20, channels))
    np.testing.assert_allclose(quick.astype(int), transform.crop(image, boxes[0]).astype(int), atol=3)


@pytest.mark.parametrize("side", [52, 60, 150, 400])
def test_a_streamed_jpeg_is_cropped_at_a_reduced_scale_as_pillow_crops_all_of_it(side):
    Image.fromarray(load_sample_image("flower.jpg")).save(path := Path("flower.jpg"))
    transform, photo = kr.Transform((side, side)), reading.read(path, 3)
    sizes = np.array([photo.shape[:2]] * 2)
    boxes = transform.boxes(sizes, np.array([1.0, 1.7]), np.array([[0, 1], [0.3, 0.6]]))
    for crop, box in zip(cropping.crop([path, path.read_bytes()], sizes, boxes, (side, side, 3)), boxes, strict=True):
        assert np.abs(crop.astype(int) - transform.crop(photo, box)).mean() < 6  # a box is to the nearest pixel


@pytest.mark.heavy
def test_jpegs_that_exceed_the_memory_stream_resume_exactly_and_may_go_bad(decoded, monkeypatch, capsys):
    for path in list(Path("photos/train").rglob("*.png")):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 3 if path.stem == "1" else 1
        Image.open(path).save(path.with_suffix(".jpg"), exif=exif)
        path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "MEMORY_SHARE", 0)
        unbroken = train("unbroken")
        assert unbroken.record["streams"]
        # For the scan, the colours and the detector.
        assert decoded.count("photos/train/red/0.jpg") == 3 < decoded.count("photos/train/red/1.jpg")
        stop_after_the_first_epoch()
        with after_the_first_epoch(lambda: Path("photos/train/red/2.jpg").write_bytes(b"")):
            content = Path("photos/train/red/2.jpg").read_bytes()
            assert len(train("spoiled").history) == 3
        assert capsys.readouterr().err.count("Cannot read photos/train/red/2.jpg") == 1
    Path("photos/train/red/2.jpg").write_bytes(content)
    assert_same_weights(train().model, unbroken.model, 0)  # with room in memory


@pytest.mark.heavy
def test_a_second_run_and_a_table_of_the_same_files_need_no_scan(monkeypatch):
    train("first", epochs=1)
    monkeypatch.setattr(identity, "digest", None)
    files = sorted(Path("photos/train").rglob("*.png"))
    assert train("second", epochs=2).history
    assert kr.train((files, [file.parent.name for file in files]), "resnet8", epochs=1).history


@given(st.lists(st.integers(1, 12), max_size=30), st.integers(0, 3000))
def test_the_cache_gives_back_what_it_took_until_it_is_full(sides, room):
    pictures = [np.random.default_rng(n).integers(0, 256, (side, 9, 3), "uint8") for n, side in enumerate(sides)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "_SLAB", 250)
        (cache := dataset.Cache()).room = room
        for number, picture in [*enumerate(pictures)] * 2:
            cache.put("reader", number, picture[::-1])
    for number, total in enumerate(np.cumsum([picture.size for picture in pictures])):
        np.testing.assert_array_equal(cache.of("reader").get(number), pictures[number][::-1] if total <= room else None)
