"""A score is of images that the weights never trained on, nor on their like."""

import json
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import scenes, split_of, static, write_folder
from PIL import Image, ImageEnhance

import keras_resnets as kr
from keras_resnets.metadata import Seen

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
    learned = kr.load_data((IMAGES, LABELS)).hold_out("test", 0.2).only("train")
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
    with pytest.raises(kr.UsageError, match="other images, labels or splits"):
        kr.train("photos", "resnet8", epochs=1, out="run")


def tiny(outputs=2):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(outputs, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers])


def scored(model, data, **options):
    kr.evaluate(model, data, csv="scored.csv", **options)
    return sorted(Path(file).stem for file in pd.read_csv("scored.csv").file)


COPIES = {
    "saved again": lambda photo: photo,
    "shrunk": lambda photo: photo.reduce(2),
    "brightened": lambda photo: ImageEnhance.Brightness(photo).enhance(1.25),
    "grey": lambda photo: photo.convert("L"),
}


def test_copies_of_learned_photos_are_not_scored_in_any_file_of_the_model():
    photos, labels = scenes(30, 160), np.arange(30) % 2
    run = kr.train(write_folder("photos", photos, labels), tiny(), epochs=1)
    held_out = scored(run.folder, "photos")
    assert len(held_out) == 6
    for name, change in COPIES.items():
        copies = [np.asarray(change(Image.fromarray(photo))) for photo in photos]
        assert scored(run.folder, write_folder(name, copies, labels, "jpg")) == held_out
    further = kr.train((scenes(10, seed=1), labels[:10]), run.folder, epochs=1, out="further")
    for model in (further.model, *(kr.export(run.folder, name).path for name in ("a.onnx", "a.keras"))):
        assert scored(model, "shrunk") == held_out
    assert kr.evaluate(run.model, (photos.astype("uint16") * 9 + 700, labels)).images == 6


def test_a_shipped_file_holds_no_trace_of_the_images_and_says_so_without_its_json(run, photos, capsys):
    for name in ("a.onnx", "a.keras"):
        export = kr.export(run.model, name)
        digests = json.loads(export.card.read_text())["seen"]["digests"]["train"]
        assert digests[:40].encode() not in export.path.read_bytes()
        export.card.unlink()
        assert kr.evaluate(name, photos).images == len(IMAGES)
        assert "kept no record" in capsys.readouterr().err


@pytest.fixture
def plants():
    """Four photos of each of 15 plants, and a fifth of each from next week."""
    write_folder("photos", static(75), ["all"] * 75)
    plant = np.r_[np.arange(60) // 4, np.arange(15)]
    return pd.DataFrame({"image": [f"photos/all/{n}.png" for n in range(75)], "label": plant % 2, "Plant_ID": plant})


@pytest.mark.heavy
def test_a_model_remembers_its_groups_and_their_column(plants, capsys):
    run = kr.train(plants[:60], "resnet8", group="plant id", epochs=1, out="run")
    held_out = {int(name) // 4 for name in scored("run", plants[:60])}
    expected = sorted(str(60 + plant) for plant in held_out)
    new, renamed = plants[60:], plants[60:].rename(columns={"Plant_ID": "pot"})
    backbone = kr.from_pretrained("run", include_top=False, pooling="avg")
    for model, data, options in (
        ("run", new, {}),
        ("run", new.astype({"Plant_ID": float}), {}),
        ("run", kr.load_data(new), {}),
        ("run", renamed, {"group": "pot"}),
        (run.model, (new.image, new.label), {"group": new.Plant_ID}),
        (keras.Sequential([backbone, keras.layers.Dense(2)]), new, {}),
        (kr.train((static(20, seed=1), np.arange(20) % 2), "run", epochs=1, out="later").folder, new, {}),
    ):
        assert scored(model, data, **options) == expected
    assert scored(kr.train(new, "run", epochs=1, out="next").folder, new)[0] in expected
    capsys.readouterr()
    assert len(scored("run", renamed)) == 15
    assert "learned groups, and these images have none" in capsys.readouterr().err


def test_the_groups_of_another_column_are_other_groups(plants):
    kr.train(plants[:60], tiny(), group="Plant_ID", epochs=1, out="run")
    sites = plants[60:].assign(site=np.arange(15) % 4).drop(columns="Plant_ID")
    assert kr.train(sites, "run", group="site", epochs=1, out="sites").record["results"]


def test_a_given_split_is_scored_as_given_and_its_groups_do_not_train(plants, capsys):
    table = plants.assign(split=["train"] * 72 + ["test"] * 3)
    run = kr.train(table, tiny(), group="Plant_ID", epochs=1)
    assert run.record["settings"]["data"]["images"] == {"train": 60, "test": 3}
    assert (
        "12 training images are copies or look-alikes of held-out ones, or of their groups" in capsys.readouterr().err
    )
    assert kr.evaluate(run.model, table).images == 3


def test_a_run_starts_by_saying_what_it_found(capsys):
    photos = scenes(24)
    write_folder("photos", photos, ["ash"] * 18 + ["elm"] * 6)
    write_folder("photos", photos[:1], ["elm"], "jpg", prefix="twin")
    kr.train("photos", tiny(), epochs=1)
    said = capsys.readouterr().err
    assert re.search(r"Found 25 images: \d+ in train, \d in test", said)
    assert "smallest classes are elm (" in said
    assert "2 images are copies or look-alikes" in said
    assert "photos/ash/0.png, photos/elm/twin0.jpg" in said
    assert "from scratch" in said


def test_a_score_says_when_its_images_chose_the_model(capsys):
    data = IMAGES[:40], LABELS[:40]
    run = kr.train(data, tiny(4), epochs=2, callbacks=[keras.callbacks.EarlyStopping(restore_best_weights=True)])
    assert run.record["results"]["val"]["chose_the_model"]
    assert "may be optimistic" in capsys.readouterr().err
    kr.evaluate(run.folder, data)
    assert "chose this model by these images" in capsys.readouterr().err
    assert kr.train(data, run.folder, epochs=1, out="later").record["results"]["val"]["chose_the_model"]


def test_a_report_on_the_training_split_says_so_under_each_of_its_names(run, photos):
    kr.evaluate(run.model, photos, split="training", report="report.html")
    assert "may have trained on" in Path("report.html").read_text()


def test_a_users_model_remembers_its_images_inside_another_and_under_a_new_head():
    data, model = (IMAGES[:40], np.arange(40) % 2), tiny()
    model.add(keras.layers.Dense(2, "softmax"))
    kr.train(data, model, epochs=1)
    (wrapper := keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Identity(), model])).save("wrapper.keras")
    reheaded = keras.Sequential([keras.Input((8, 8, 3)), *model.layers[:-1], keras.layers.Dense(2)])
    assert [kr.evaluate(other, data).images for other in (wrapper, "wrapper.keras", reheaded)] == [8] * 3


def test_named_groups_are_known_in_any_column_and_by_either_of_two_models(plants):
    plants = plants.assign(Plant_ID="plant " + plants.Plant_ID.astype(str))
    kr.train(plants[:60], tiny(), group="Plant_ID", epochs=1, out="grouped")
    kr.train((static(20, seed=1), np.arange(20) % 2), tiny(), epochs=1, out="plain")
    expected = scored("grouped", plants[60:])
    assert scored("plain", plants[60:], against="grouped", label="label") == expected
    renamed = plants[60:].rename(columns={"Plant_ID": "pot"})
    assert set(scored(kr.train(renamed, "grouped", group="pot", epochs=1, out="next").folder, renamed)) <= set(expected)


def test_a_run_on_a_video_does_not_blunt_later_runs_on_other_photos():
    video = Seen({"train": np.ones(1, np.uint64)}, threshold=10)
    manifest = split_of(kr.load_data((scenes(20), np.arange(20) % 2)), seen=video)
    assert manifest.seen().including(video).threshold == Seen().threshold
