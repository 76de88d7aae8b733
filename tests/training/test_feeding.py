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
from PIL import Image
from sklearn.datasets import load_sample_image

import keras_resnets as kr
from keras_resnets._backend import allowance
from keras_resnets.data import formats, images, shelf
from keras_resnets.data.decoding import Reader
from keras_resnets.training import batches, loop
from keras_resnets.training.distort import QuickTransform
from keras_resnets.training.engines.tensorflow import TensorFlowEngine

RECIPE = kr.Recipe(epochs=3, batch_size=8, learning_rate=0.01, zoom=(1.0, 1.3))


def train(out="run", **changes):
    return kr.train("photos", "resnet8", recipe=RECIPE.replace(**changes), precision="float32", out=out)


@pytest.fixture(autouse=True)
def photos():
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
    monkeypatch.setattr(shelf, "MEMORY_SHARE", 0)


@contextmanager
def after_the_first_epoch(action):
    close = loop.Loop._close_epoch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Loop, "_close_epoch", lambda own, n, at: (close(own, n, at), n == 1 and action()))
        yield


def stop_after_the_first_epoch():
    with after_the_first_epoch(lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        train()


@pytest.mark.parametrize("zoom", [None, (1.0, 1.3)])
def test_each_file_is_decoded_once_and_too_little_memory_changes_no_result(zoom, decoded, monkeypatch):
    held = train("held", zoom=zoom)
    assert len(decoded) == len(set(decoded)) == 33
    monkeypatch.setattr(allowance, "memory", lambda: 10 * 20 * 16 * 3 / shelf.MEMORY_SHARE)
    decoded.clear()
    assert_same_weights(train("streamed", zoom=zoom).model, held.model, 0)
    assert 5 <= sum(decoded.count(name) == 1 for name in decoded) <= 10  # the zoom makes them larger


def test_evaluate_decodes_once_although_it_must_first_tell_what_the_model_learned(decoded, monkeypatch):
    model = kr.train("photos", "resnet8", epochs=1, image_size=12).model
    decoded.clear()
    once = kr.evaluate(model, "photos")
    assert len(decoded) == once.images == 9
    monkeypatch.setattr(shelf, "MEMORY_SHARE", 0)
    assert list(kr.evaluate(model, "photos").rows()) == list(once.rows())
    assert len(decoded) == 27


def test_a_continued_run_decodes_only_its_batches(decoded, streaming):
    stop_after_the_first_epoch()
    decoded.clear()
    train()
    assert len(decoded) == 5 * 8 + 2 * 9  # the steps that were left, and the test images twice


def test_a_file_that_is_swapped_behind_the_same_size_and_date_is_noticed():
    Image.new("RGB", (20, 16), "red").save(path := Path("photos/train/red/plain.bmp"))
    stop_after_the_first_epoch()
    before = path.stat()
    Image.new("RGB", (20, 16), "pink").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(kr.UsageError, match="fingerprint"):
        train()


@pytest.mark.parametrize("content", [b"", b"PK\3\4 and no more", b"text"])
def test_a_damaged_ledger_costs_only_time(content):
    stop_after_the_first_epoch()
    Path("run/.digests.npz").write_bytes(content)
    assert len(train().history) == 3


def test_deep_bands_train_and_a_file_with_others_is_named_before_the_first_step():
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
    assert capsys.readouterr().err.count("deleted since the run began") == len(lost)


@pytest.mark.parametrize("other", ["many deleted", "one moved", "one added", "finished"])
def test_other_data_is_not_taken_for_a_runs_own_with_a_file_deleted(other):
    train() if other == "finished" else stop_after_the_first_epoch()
    for path in sorted(Path("photos/train").rglob("*.png"))[::2][: 11 if other == "many deleted" else 2]:
        path.unlink()
    if other == "one moved":
        Path("photos/train/red/0.png").rename("photos/train/green/moved.png")
    if other == "one added":
        Image.new("RGB", (20, 16), "red").save("photos/train/red/new.png")
    with pytest.raises(kr.UsageError, match="fingerprint"):
        train()


@pytest.mark.parametrize(("split", "step"), [("train", 3), ("test", 6)])
def test_a_run_whose_disk_is_gone_keeps_every_step(split, step, streaming, capsys):
    with (
        after_the_first_epoch(lambda: Path("photos", split).rename("away")),
        pytest.raises(kr.UsageError, match="the same command continues"),
    ):
        train()
    Path("away").rename(Path("photos", split))
    run, unbroken = train(), train("unbroken")
    assert f"Continuing from step {step} of 9" in capsys.readouterr().err
    assert_same_weights(run.model, unbroken.model, 0)
    assert [row["loss"] for row in run.history] == [row["loss"] for row in unbroken.history]


def test_batches_are_made_on_as_many_threads_as_there_are_cores(monkeypatch):
    monkeypatch.setattr(allowance, "CORES", 12)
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


def test_the_limit_of_a_container_or_a_job_counts_as_the_memory(monkeypatch):
    Path("groups/job/task").mkdir(parents=True)
    for name, text in {
        "own": "0::/job/task",
        "groups/job/memory.max": "5000",
        "groups/job/task/memory.max": "max",
    }.items():
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(allowance, "_GROUPS", Path("groups"))
    monkeypatch.setattr(allowance, "_OWN_GROUPS", Path("own"))
    assert allowance.memory() == 5000
    monkeypatch.setattr(allowance, "_OWN_GROUPS", Path("not on this system"))
    assert allowance.memory() > 10**9


@given(side=st.integers(20, 2100), at_least=st.integers(16, 700))
@example(side=1023, at_least=512)
@example(side=1024, at_least=513)
@example(side=400, at_least=200)
def test_a_digests_pixels_stand_for_a_file_only_if_the_reader_would_decode_the_same(side, at_least):
    Image.new("RGB", (side + 9, side)).save(file := io.BytesIO(), "JPEG")
    source = images.Record(lambda number: file.getvalue(), 0)
    digested = images.load(source, at_least=images.DIGEST_SIZE)
    if Reader(kr.Transform((8, 8)), 3, at_least).decodes_the_same(digested):
        assert images.load(source, 3, at_least).shape == digested.shape


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 4), st.floats(1, 2.2), st.floats(0, 1), st.floats(0, 1))
def test_the_quick_crop_shows_what_pillows_does(height, width, channels, zoom, top, left):
    slope = np.add.outer(np.arange(height), 2 * np.arange(width) // 3)
    image, transform = np.dstack([slope + 20 * n for n in range(channels)]).astype(np.uint8), kr.Transform((24, 20))
    quick, exact = (t.crop(image, zoom, (top, left)) for t in (QuickTransform(transform.size), transform))
    np.testing.assert_allclose(quick.astype(int), exact.astype(int), atol=3)


@pytest.mark.parametrize("mode", ["crop", "squash", "pad"])
@pytest.mark.parametrize("size", [(40, 40), (100, 260), (240, 240)])
def test_the_quick_resize_of_a_photo_is_antialiased_as_pillows_is(size, mode):
    photo = load_sample_image("china.jpg")
    quick, exact = (kind(size, mode=mode).zoomed(photo, 1.15) for kind in (QuickTransform, kr.Transform))
    assert np.abs(quick.astype(int) - exact).mean() < 2.5  # without the blur it is 4.6 to 15


@given(st.lists(st.integers(1, 12), max_size=30), st.integers(0, 3000))
def test_a_shelf_gives_back_what_it_took_until_it_is_full(sides, room):
    pictures = [np.random.default_rng(n).integers(0, 256, (side, 9, 3), "uint8") for n, side in enumerate(sides)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shelf, "_SLAB", 250)
        (kept := shelf.Shelf()).room = room
        for picture in pictures:
            kept.put("whole", picture, picture[::-1])
    for picture, total in zip(pictures, np.cumsum([picture.size for picture in pictures]), strict=True):
        np.testing.assert_array_equal(kept.get("whole", picture), picture[::-1] if total <= room else None)
