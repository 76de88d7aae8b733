import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import outputs, photo_folder, scramble, static, write_folder
from PIL import Image
from scipy.special import softmax
from sklearn import metrics

import keras_resnets as kr
from keras_resnets._backend import tracing
from keras_resnets.images import formats
from keras_resnets.nets import folding


def as_folder(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).convert("RGB").save(root / str(label) / f"{number}.png")
    return root


def test_scores_match_scikit_learn(digits, tmp_path):
    images, labels = digits
    model = scramble(kr.ResNetV1(8, input_shape=(8, 8, 1)))
    probabilities = outputs(model, images)
    result = kr.evaluate(model, digits, confusion="confusion.png")
    assert result.accuracy == metrics.accuracy_score(labels, probabilities.argmax(axis=1))
    assert result.top5_accuracy == metrics.top_k_accuracy_score(labels, probabilities, k=5)
    assert result.loss == pytest.approx(-np.log(probabilities[np.arange(len(labels)), labels]).mean(), rel=1e-4)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(labels, probabilities.argmax(axis=1)))
    assert Image.open(tmp_path / "confusion.png").width > 400


def test_a_folder_with_some_classes_missing_is_matched_by_name(digits_run, digits, tmp_path):
    images, labels = digits
    folder = as_folder(tmp_path / "some", images[labels > 6], labels[labels > 6])
    result = kr.evaluate(digits_run.folder, folder)
    assert (list(result.per_class), result.images) == (["7", "8", "9"], (labels > 6).sum())
    assert result.accuracy > 0.9
    (folder / "7").rename(folder / "seven")
    with pytest.raises(kr.UsageError, match="does not know the classes seven"):
        kr.evaluate(digits_run.folder, folder)


def test_a_model_without_names_needs_all_its_classes(tmp_path):
    with pytest.raises(kr.UsageError, match="10 outputs without names"):
        kr.evaluate(kr.ResNetV1(8), photo_folder(tmp_path))


@pytest.mark.parametrize("views", ["ten_crop", "multi_scale"])
def test_the_papers_views_average_their_probabilities(views):
    model = scramble(kr.ResNetV1(8, input_shape=(None, None, 3)))
    model.adopt(type(model.card)(kr.Transform((14, 14))))
    image = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
    if views == "ten_crop":
        seen = [image[top : top + 14, left : left + 14] for top, left in ((0, 0), (0, 10), (2, 0), (2, 10), (1, 5))]
    else:
        seen = [np.asarray(Image.fromarray(image).resize((side * 3 // 2, side))) for side in (14, 16, 24, 30, 40)]
    mean = np.mean([outputs(model, np.stack([view, view[:, ::-1]])) for view in seen], axis=(0, 1))
    assert kr.evaluate(model, (image[None], [3]), views=views).loss == pytest.approx(-np.log(mean[3]), rel=1e-4)


def test_predictions_are_best_first_from_files_or_arrays(digits_run, digits, tmp_path):
    images, labels = digits[0][:1], digits[1][:1]
    (from_file,) = kr.predict(digits_run.model, as_folder(tmp_path, images, labels), top=3)
    (from_array,) = kr.predict(digits_run.model, images / 255, top=3)
    probabilities = outputs(digits_run.model, images)[0]
    assert from_file["classes"] == from_array["classes"] == [str(i) for i in np.argsort(-probabilities)[:3]]
    assert from_file["probabilities"] == pytest.approx(np.sort(probabilities)[:-4:-1], abs=1e-5)


def test_names_stay_text_in_a_spreadsheet_and_explanations_do_not_collide(tmp_path):
    model = kr.ResNetV1(8, classes=2)
    model.class_names = ["=1+1", "@猫"]
    photos = photo_folder(tmp_path / "photos", {"red": 1, "blue": 1})
    shutil.copy(photos / "red/0.png", "-2+3.png")
    kr.predict(model, ["-2+3.png", photos], csv="out.csv", explain="why")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert (row["file"], {row["class_1"], row["class_2"]}) == ("'-2+3.png", {"'=1+1", "'@猫"})
    assert len(list((tmp_path / "why").iterdir())) == 3


@pytest.mark.parametrize("activation", ["softmax", "sigmoid", "log_softmax", None])
def test_predict_and_evaluate_use_the_models_own_activation_on_arrays_that_fit(activation):
    model = scramble(kr.ResNetV1(8, stem="imagenet", input_shape=(32, 32, 3), classifier_activation=activation))
    assert model.transform.crop_fraction < 1
    said = outputs(model, images := static(3, 32))
    expected = said if activation in ("softmax", "sigmoid") else softmax(said, axis=1)
    assert [row["probabilities"][0] for row in kr.predict(model, images)] == pytest.approx(
        expected.max(axis=1), abs=1e-5
    )
    assert kr.evaluate(model, (images, [4] * 3)).loss == pytest.approx(-np.log(expected[:, 4]).mean(), abs=1e-4)


@pytest.mark.parametrize(
    ("names", "folders"),
    [
        (None, [str(n) for n in range(12)]),
        (None, [f"{n:02}" for n in range(12)]),
        (None, [str(n) for n in range(1, 13)]),
        (sorted(map(str, range(12))), [f"{int(n):03}" for n in sorted(map(str, range(12)))]),
        ([f"tree {n}" for n in "lkjihgfedcba"], [f"Tree_{n}" for n in "LKJIHGFEDCBA"]),
    ],
)
def test_classes_are_matched_by_meaning(names, folders):
    model, images = scramble(kr.ResNetV1(8, input_shape=(8, 8, 3), classes=12)), static(12)
    model.class_names = names
    expected = -np.log(outputs(model, images).diagonal()).mean()
    assert kr.evaluate(model, write_folder("photos", images, folders)).loss == pytest.approx(expected, rel=1e-4)


def test_images_come_as_pillow_images_arrays_and_generators_of_any_size():
    model, picture = scramble(kr.ResNetV1(8)), Image.fromarray(static(1, 40)[0]).quantize(8)
    picture.save("a.png")
    pixels = np.asarray(picture.convert("RGB"))
    forms = (picture, [picture], pixels, [pixels, pixels[:9]], Path().glob("*.png"), iter([pixels]), ["a.png", pixels])
    assert len({round(kr.predict(model, form)[0]["probabilities"][0], 5) for form in forms}) == 1


def test_an_unreadable_file_costs_only_its_own_row(command, digits_run, tmp_path):
    photo_folder(tmp_path, {"red": 3})
    Path("red/0.png").write_text("cut")
    for _ in range(2):
        code, out, err = command("predict", digits_run.folder, "red", "--json", "--csv", "out.csv", "--explain", "why")
        assert (code, "red/0.png" in err) == (1, True)
    keys = ["file", "classes", "probabilities", "unfamiliar"]
    assert [list(row) for row in json.loads(out)] == [["file", "error"], keys, keys]
    code, out, _ = command("predict", digits_run.folder, "red/0.png", "--json")
    assert (code, list(json.loads(out)[0])) == (1, ["file", "error"])


def test_the_result_grows_with_the_images_and_not_with_the_square_of_the_classes():
    result = kr.evaluate(kr.ResNetV1(8, input_shape=(8, 8, 3), classes=3000), (static(3000), np.arange(3000)))
    assert len(json.dumps(result.to_json())) < 200 * 3000
    assert result.confusion_cells[:, 2].sum() == 3000
    assert result.plot().axes[0].images[0].get_array().size <= 10**6


def test_a_predictor_traces_twice_for_any_number_of_sizes(monkeypatch):
    model, traces, function = (
        scramble(kr.ResNetV1(8, input_shape=(None, None, 3), classifier_activation=None)),
        [],
        tf.function,
    )
    forward = kr.predictor(model)
    monkeypatch.setattr(tf, "function", lambda *a, **k: traces.extend(a) or function(*a, **k))
    for size in range(8, 14):
        np.testing.assert_allclose(forward(images := static(2, size)), outputs(model, images), atol=1e-3)
    assert len(traces) == 2


@pytest.mark.parametrize("on_host", [True, False], ids=["cpu", "as on a gpu"])
def test_a_model_keeps_its_compiled_function_until_it_changes(on_host, monkeypatch):
    monkeypatch.setattr(tracing, "_is_on_host", lambda tensor: on_host)
    model, images, folds, fold = scramble(kr.ResNetV1(8)), static(1, 32), [], folding.fold
    monkeypatch.setattr(folding, "fold", lambda *arguments: folds.append(1) or fold(*arguments))
    kernel = model.get_layer("stage2_unit1_conv1").kernel
    for change, count in (
        (lambda: None, 1),
        (lambda: model(images), 1),
        (lambda: kernel.assign(kernel * 2), 2),
        (lambda: kernel.value.assign_sub(kernel.value / 3), 3),
        (lambda: setattr(model.get_layer("stem_relu"), "negative_slope", 0.5), 4),
        (lambda: model.save("model.keras"), 4),
    ):
        change()
        assert kr.predict(model, images)[0]["probabilities"][0] == pytest.approx(outputs(model, images).max(), abs=1e-5)
        assert len(folds) == count


def test_a_large_jpeg_is_decoded_once_at_a_scale_that_keeps_twice_the_size(monkeypatch):
    Image.fromarray(static(1, 6)[0]).resize((400, 300)).save("large.jpg")
    model, decoded, from_pillow = scramble(kr.ResNetV1(8)), [], formats.from_pillow
    whole = kr.predict(model, Image.open("large.jpg"))[0]["probabilities"]
    monkeypatch.setattr(formats, "from_pillow", lambda image: decoded.append(image.size) or from_pillow(image))
    assert kr.predict(model, "large.jpg", explain="why")[0]["probabilities"] == pytest.approx(whole, abs=0.01)
    assert decoded == [(100, 75)]
