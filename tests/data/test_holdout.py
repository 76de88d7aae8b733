"""A score is of images that the weights never trained on."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import static, write_folder
from hypothesis import given
from hypothesis import strategies as st

import keras_resnets as kr
from keras_resnets.data import holdout
from keras_resnets.data.memory import Memory

BY_HEART = kr.recipes.FAST.replace(epochs=30, batch_size=32, shift=0, flip=False, label_smoothing=0.0)
IMAGES, LABELS = static(160), np.array(list("wxyz") * 40)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A net that knows its training images by heart, and is at chance, 25%, on all others."""
    root = tmp_path_factory.mktemp("static")
    run = kr.train(write_folder(root / "photos", IMAGES, LABELS), "resnet8", recipe=BY_HEART, out=root / "run")
    assert run.history[-1]["accuracy"] > 0.9
    return run


@pytest.fixture
def photos(run):
    return shutil.copytree(run.folder.parent / "photos", Path("photos"))


def sides(data):
    """The side of each image, by its bytes. No image may have two."""
    found = {(image.tobytes(), name == "train") for name, split in data.splits.items() for image in split.images}
    assert len(found) == len(dict(found))
    return dict(found)


@given(st.integers(0, 2**32), st.integers(2, 4), st.lists(st.sampled_from(["add", "rename", "copy"]), max_size=5))
def test_no_image_is_on_both_sides_or_moves_as_photos_are_added_renamed_and_copied(seed, classes, events):
    random = np.random.default_rng(seed)
    images, labels = static(25 * classes, 2, seed), np.arange(25 * classes) % classes
    known = {}
    for event in ["rename", *events]:
        if event == "rename":  # a name decides only the place in the listing
            order = random.permutation(len(labels))
            images, labels = images[order], labels[order]
        else:  # a copy may even be put into another class
            more = static(9, 2, random) if event == "add" else images[random.choice(len(images), 9)]
            images, labels = np.concatenate([more, images]), np.concatenate([random.choice(classes, 9), labels])
        data = kr.load_data((images, labels))
        for splits in (*(holdout.for_training(data, Memory(), share) for share in (0, 0.1)), holdout.for_search(data)):
            assert sum(map(len, splits.splits.values())) == len(labels)
            assert all(known.setdefault(image, side) == side for image, side in sides(splits).items())


@given(st.integers(0, 2**32), st.lists(st.integers(1, 4), min_size=2, max_size=5).filter(lambda sizes: max(sizes) > 1))
def test_a_tiny_set_keeps_each_class_and_holds_something_out(seed, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    data = kr.load_data((np.tile(static(len(labels), 2, seed), (2, 1, 1, 1)), np.tile(labels, 2)))
    splits = holdout.for_training(data, Memory(), 0)
    assert set(splits.split("train").labels) == set(labels)
    assert set(sides(splits).values()) == {True, False}


def test_about_a_fifth_is_held_out():
    data = holdout.for_training(kr.load_data((static(5000, 2), np.arange(5000) % 2)), Memory(), 0)
    assert len(data.split("test")) == pytest.approx(1000, abs=90)


def test_evaluate_gives_the_runs_own_score_on_every_form_of_the_data_and_the_model(run, photos):
    own = run.record["results"]["test"]
    shutil.copy(run.folder / "model.keras", "copy.keras")
    keras.saving.load_model("copy.keras").save_weights("copy.weights.h5")
    for model, data, split in (
        (run.folder, photos, None),
        (run.model, photos, "test"),
        ("copy.keras", write_folder("renamed", IMAGES[::-1], LABELS[::-1], "bmp"), None),
        (kr.ResNetV1(8, weights="copy.weights.h5"), (IMAGES / 255, LABELS), None),
        (run.model, {"test": (IMAGES, LABELS)}, None),
    ):
        result = kr.evaluate(model, data, split=split)
        assert result.images == own["images"]
        assert result.accuracy == own["accuracy"]
        assert result.accuracy < 0.5
    assert len(kr.analysis.sample(run.model, photos)[1]) == own["images"]
    assert kr.analyze(run.model, photos, budget=1).numbers["single_deletions"]["resnet8"]["intact"] > 40


def test_the_training_images_are_scored_only_on_request(run, photos):
    assert kr.evaluate(run.model, photos, split="train").accuracy > 0.7
    learned = holdout.for_training(kr.load_data((IMAGES, LABELS)), Memory(), 0).only("train")
    with pytest.raises(kr.UsageError, match=r"trained on all.*--split train"):
        kr.evaluate(run.model, learned)


def test_later_runs_remember_what_earlier_ones_learned(run, photos):
    other = kr.train((static(40, seed=1), LABELS[:40]), run.folder, epochs=1, out="other")
    given = {"train": (static(40, seed=2), LABELS[:40]), "test": (IMAGES, LABELS)}
    last = kr.train(given, "resnet8", weights=other.folder, epochs=1, out="last")
    assert last.record["results"]["test"]["images"] == run.record["results"]["test"]["images"]
    assert kr.evaluate(last.folder, photos).images == run.record["results"]["test"]["images"]


def test_a_given_split_is_scored_whole_and_its_copies_do_not_train():
    data = (IMAGES[:60], LABELS[:60]), (IMAGES[40:70], LABELS[40:70])
    run = kr.train(data, "resnet8", epochs=1)
    assert run.record["settings"]["data"]["images"] == {"train": 40, "test": 30}
    assert kr.evaluate(run.model, data).images == 30


def test_a_searchs_winner_is_scored_on_images_that_neither_trained_nor_ranked_it(run, photos):
    result = kr.search(photos, "resnet8", space="placement", max_trials=1, epochs=1)
    ranked, fair = (kr.evaluate(result.folder, photos, split=split).images for split in ("val", None))
    assert min(ranked, fair) > 0
    assert ranked + fair == run.record["results"]["test"]["images"]


def test_a_run_knows_renamed_photos_and_notices_an_edit_that_keeps_the_size():
    write_folder("photos", IMAGES[:24], LABELS[:24], "bmp")
    first = kr.train("photos", "resnet8", epochs=1, out="run")
    Path("photos/w/0.bmp").rename("photos/w/zzz.bmp")
    assert kr.train("photos", "resnet8", epochs=1, out="run").record == first.record
    write_folder("photos", [IMAGES[1] // 2], ["x"], "bmp", prefix="0")
    Path("photos/x/00.bmp").replace("photos/x/1.bmp")
    with pytest.raises(kr.UsageError, match="fingerprint"):
        kr.train("photos", "resnet8", epochs=1, out="run")
