import json
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import outputs, photo_folder, pictures, python, scramble
from PIL import Image

import keras_resnets as kr


def test_embeddings_are_the_pooled_features_and_a_bad_file_costs_only_itself(command):
    model, photos = scramble(kr.ResNetV2(8, input_shape=(16, 20, 3), classes=3)), photo_folder(Path("photos"))
    model.save("model.keras")
    (photos / "blue/bad.png").write_text("no image")
    for _ in range(2):
        status, _, errors = command("embed", "model.keras", photos, "--out", "features.npz")
        assert (status, "bad.png" in errors) == (1, True)
    found = np.load("features.npz")
    images = np.stack([np.asarray(Image.open(name)) for name in found["files"]]).astype("float32")
    expected = outputs(keras.Model(model.input, model.get_layer("pool").output), images)
    assert expected.shape == (24, 64)
    np.testing.assert_allclose(found["embeddings"], expected, rtol=1e-3, atol=1e-3)
    backbone = kr.ResNetV2(8, weights="model.keras", include_top=False, input_shape=(16, 20, 3))
    own = keras.Sequential([backbone, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)])
    for other in (backbone, own):
        np.testing.assert_allclose(kr.embed(other, images).embeddings, expected, rtol=1e-3, atol=1e-3)
    np.savez("mine.npz", files=["a"], embeddings=[[1]])
    assert command("embed", "model.keras", photos, "--out", "mine.npz")[0] == 2


@pytest.mark.heavy
@pytest.mark.needs("timm")
@pytest.mark.parametrize(("name", "channels"), [("resnet10t", 3), ("resnetv2_18", 1), ("seresnet18", 3)])
def test_timm_gives_the_same_probabilities_and_the_model_comes_back(name, channels, command):
    import timm
    import torch

    keywords = kr.zoo.loading.keywords_of(name) | {"input_shape": (40, 64, channels), "classes": 3}
    model = scramble(kr.load_model(keywords | ({"stages": (1, 2, 1, 1), "depth": None} if "se" in name[:2] else {})))
    model.normalize_with([0.3, 0.4, 0.5][:channels], [0.2, 0.3, 0.25][:channels])
    model.adopt(model.card.naming(["ash", "elm", "oak"]).transforming(mode="squash", crop_fraction=1.0))
    model.chain.classifier.kernel.assign(model.chain.classifier.kernel / 20)
    model.save("model.keras")
    photo = Image.fromarray(pictures(1, 90, 70, 3)[0].astype(np.uint8)).convert("RGB" if channels == 3 else "L")
    for _ in range(2):
        assert command("export", "model.keras", "folder", "--format", "timm")[0] == 0
    theirs = timm.create_model("local-dir:folder", pretrained=True).eval()
    with torch.no_grad():
        found = theirs(timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(photo)[None]).softmax(
            1
        )
    (ours,), (back,) = (kr.predict(one, photo) for one in (model, kr.from_pretrained("folder")))
    assert 0.34 < ours["probabilities"][0] < 0.999
    assert found[0].sort(descending=True).values.tolist() == pytest.approx(ours["probabilities"], abs=1e-3)
    assert back == ours | {"probabilities": pytest.approx(ours["probabilities"], abs=1e-5)}
    assert theirs.pretrained_cfg["label_names"] == ["ash", "elm", "oak"]
    assert "library_name: timm" in Path("folder/README.md").read_text()


def test_a_net_that_timm_cannot_build_is_refused(digits_run):
    users = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    for model, message in ((digits_run.model, "timm cannot build this resnet20"), (users, "made by ResNetV1")):
        with pytest.raises(kr.UsageError, match=message):
            kr.export(model, "folder", format="timm")
    assert not list(Path().iterdir())


@pytest.mark.needs("openvino")
def test_openvino_runs_an_onnx_file_without_reporting_to_its_maker(digits_run):
    kr.export(digits_run.model, "digits.onnx")
    Path("digits.onnx.json").unlink()
    code = """
import json, sys, keras_resnets as kr
result = kr.evaluate("digits.onnx", "digits", precision="auto")
print(json.dumps([result.accuracy, [name in sys.modules for name in ("openvino", "openvino_telemetry", "keras")]]))
"""
    assert json.loads(python(code)) == [pytest.approx(digits_run.accuracy, abs=0.01), [True, False, False]]
