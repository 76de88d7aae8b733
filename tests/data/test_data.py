import os
import shutil
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from helpers import photo_folder, python

import keras_resnets as kr
from keras_resnets.data import Split, tfds
from keras_resnets.images.reading import read


def contents(split):
    """The images and labels, in an order that does not depend on the source."""
    return sorted(
        (read(image, 3).tobytes(), int(label)) for image, label in zip(split.images, split.labels, strict=True)
    )


def test_clutter_is_neither_image_nor_class(tmp_path, capsys):
    root = photo_folder(tmp_path / "photos", {"red": 2, unicodedata.normalize("NFD", "café 猫"): 2})
    for clutter in (".DS_Store", "red/._0.png", "red/Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/red/a.png"):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_text("junk")
    (root / "red/notes.txt").write_text("not an image")
    (root / "red/June").mkdir()
    shutil.copy(root / "red/0.png", root / "red/June/A B.PNG")
    shutil.copy(root / "red/0.png", root / "red/no suffix")
    data = kr.load_data(root)
    assert data.classes == ("café 猫", "red")
    assert np.bincount(data.split().labels).tolist() == [2, 4]
    assert "notes.txt" in capsys.readouterr().err


def test_pipes_loops_and_our_own_outputs_are_not_images(tmp_path):
    root = photo_folder(tmp_path / "photos", {"red": 6, "blue": 6})
    run = kr.train(root, "resnet8", epochs=1, out=root / "runs/first")
    kr.predict(run.model, root / "red", explain=root / "why")
    for name in ("red/pipe", "red/pipe.png"):
        os.mkfifo(root / name)
    for link, target in (("red/again", "red"), ("red/up", "."), ("itself", ".")):
        (root / link).symlink_to(root / target)
    data = kr.load_data(root)
    assert (data.classes, len(data.split())) == (("blue", "red"), 12)
    with pytest.raises(kr.UsageError, match="pipe"):
        kr.predict(run.model, root / "red/pipe.png")


def test_runs_beside_a_lone_train_folder_are_no_class(tmp_path):
    photo_folder(tmp_path / "train")
    kr.train(".", "resnet8", epochs=1)
    assert kr.load_data(".").classes == ("blue", "green", "red")


@pytest.mark.parametrize("name", ["val", "Valid", "VALIDATION"])
def test_split_folders_in_any_case_share_their_labels(tmp_path, name):
    photo_folder(tmp_path / "Train")
    photo_folder(tmp_path / name, {"red": 2})
    data = kr.load_data(tmp_path)
    assert [data.classes[label] for label in data.split("val").labels] == ["red", "red"]


def test_a_class_may_be_called_train(tmp_path):
    assert kr.load_data(photo_folder(tmp_path, {"bus": 2, "train": 2})).classes == ("bus", "train")


def test_two_validation_folders_are_ambiguous(tmp_path):
    for name in ("train", "val", "valid"):
        photo_folder(tmp_path / name, {"red": 1})
    with pytest.raises(kr.UsageError, match="same split"):
        kr.load_data(tmp_path)


def test_all_unreadable_files_are_named_before_training(tmp_path):
    for split in ("train", "test"):
        photo_folder(tmp_path / "photos" / split)
    broken = [tmp_path / "photos" / name for name in ("train/red/0.png", "train/blue/1.png", "test/red/2.png")]
    for path, content in zip(broken, (b"", b"<html>", broken[2].read_bytes()[:200]), strict=True):
        path.write_bytes(content)
    with pytest.raises(kr.UsageError) as error:
        kr.train(tmp_path / "photos", "resnet8", out="run")
    assert all(str(path) in str(error.value) for path in broken)
    assert not (tmp_path / "run/run.json").exists()


FORMS = {
    "floats to 1": lambda x, y: (x / 255, y),
    "floats to 255": lambda x, y: (x.astype("float32"), y.astype("float32")),
    "one-hot": lambda x, y: (x, np.eye(3)[y]),
    "column": lambda x, y: (x, y[:, None]),
    "names": lambda x, y: (x, np.array(["a", "b", "c"])[y]),
    "dataset": lambda x, y: tf.data.Dataset.from_tensor_slices((x, y)),
    "batched dataset": lambda x, y: tf.data.Dataset.from_tensor_slices((x / 255, np.eye(3)[y])).shuffle(9).batch(5),
    "dataset of dicts": lambda x, y: tf.data.Dataset.from_tensor_slices({"image": x, "label": y}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_arrays_reads_the_same(noise, form):
    assert contents(kr.load_data(FORMS[form](*noise[0])).split()) == contents(Split(*noise[0]))


def test_npz(noise):
    np.savez("a.npz", X_train=noise[0][0], y_train=noise[0][1], x_valid=noise[1][0], y_valid=noise[1][1])
    data = kr.load_data("a.npz")
    assert [contents(data.split(name)) for name in ("train", "val")] == [contents(Split(*pair)) for pair in noise]
    np.savez("b.npz", x_train=np.array([{}]), y_train=[0])
    with pytest.raises(kr.UsageError, match="pickles are never read"):
        kr.load_data("b.npz")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x / 127.5 - 1, y), "not normalised"),
        (lambda x, y: (x * np.nan, y), "range from nan"),
        (lambda x, y: (x.transpose(0, 3, 1, 2), y), "channels first"),
        (lambda x, y: (x.reshape(48, -1), y), "shape"),
        (lambda x, y: (x, y[:5]), "48 images"),
        (lambda x, y: (x, y - 1), "whole numbers"),
        (lambda x, y: (x, y / 2), "whole numbers"),
        (lambda x, y: (x, np.ones((48, 3))), "one-hot"),
        (lambda x, y: (x, np.where(y, y, np.nan)), "whole numbers"),
        (lambda x, y: (x, np.array(["a", None, "b"], object)[y]), "no label: 1, 4"),
        (lambda x, y: (x, ["a", float("nan")] * 24), "no label: 1, 3"),
        (lambda x, y: (x, np.array(["a", "b", " "])[y]), "no label: 2, 5"),
        (lambda x, y: tf.data.Dataset.from_tensor_slices((x, y)).repeat(), "never ends"),
        (lambda x, y: tf.data.Dataset.from_tensor_slices(x), "pairs"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(noise, spoil, message):
    with pytest.raises(kr.UsageError, match=message):
        kr.load_data(spoil(*noise[0]))


PREPARE = """
import numpy as np, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True

class Shades(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        image, label = tfds.features.Image(shape=(8, 8, 3)), tfds.features.ClassLabel(names=["light", "dark"])
        features = tfds.features.FeaturesDict({"image": image, "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("image", "label"))

    def _split_generators(self, manager):
        return {"train": self._generate_examples(40), "validation": self._generate_examples(10),
                "test": self._generate_examples(50, secret=True)}

    def _generate_examples(self, count, secret=False):
        for i in range(count):
            yield i, {"image": np.full((8, 8, 3), (200, 20)[i % 2] + i, np.uint8), "label": -1 if secret else i % 2}

class ShadesInArrays(Shades):
    pass

Shades().download_and_prepare()
ShadesInArrays(file_format="array_record").download_and_prepare()
"""


@pytest.mark.heavy
def test_tfds_sets_prepared_by_tfds_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    (tmp_path / "prepare.py").write_text(PREPARE)
    python("import runpy; runpy.run_path('prepare.py', run_name='__main__')")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    expected = sorted((bytes([(200, 20)[i % 2] + i]) * 192, i % 2) for i in range(10))
    read, feature = [], tfds._Records.feature
    monkeypatch.setattr(tfds._Records, "feature", lambda *arguments: read.append(1) or feature(*arguments))
    for name, scanned in [("shades", 50), ("shades_in_arrays", 50), ("shades", 0), ("shades_in_arrays", 0)]:
        read.clear()
        data = kr.load_data(name)
        assert len(read) == scanned
        assert (data.classes, contents(data.split("val"))) == (("light", "dark"), expected)
        assert list(data.splits) == ["train", "val"]
    next(tmp_path.glob("shades/*/*validation*")).touch()
    read.clear()
    assert len(kr.load_data("shades").split("val")) == len(read) == 10
    other = replace(data, splits={"val": Split(data.split("train").images[:10], data.split("val").labels)})
    assert other.scanned().fingerprint(data.classes) != data.only("val").scanned().fingerprint(data.classes)
    assert kr.train("shades", "resnet8", batch_size=8, epochs=8).accuracy == 1
    with pytest.raises(kr.UsageError, match="nor a TensorFlow Datasets name"):
        kr.load_data("no_such_set")


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    from tensorflow_datasets import download

    def offline(*arguments, **options):
        raise ConnectionError("no route to host")

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(download.DownloadManager, "download_and_extract", offline)
    with pytest.raises(kr.UsageError, match=r"TFDS_DATA_DIR.*no route to host"):
        kr.load_data("cifar10")


def test_under_jax_tensorflow_is_kept_off_the_gpus_before_tfds_runs(monkeypatch):
    hidden = []
    monkeypatch.setattr(tfds.startup, "backend", lambda: "jax")
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *arguments: hidden.append(arguments))
    with pytest.raises(kr.UsageError):
        kr.load_data("no_such_set")
    assert hidden == [([], "GPU")]
