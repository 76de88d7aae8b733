import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from helpers import outputs, pictures, python, scramble
from PIL import Image

import keras_resnets as kr
from keras_resnets.images.reading import read


@pytest.mark.heavy
@pytest.mark.parametrize("depth", [20, pytest.param(56, marks=pytest.mark.slow)])
def test_cifar_nets_trained_in_pytorch_give_its_logits_and_error(real_data, cifar_test, depth):
    expected = json.loads((real_data / "cifar10-weights/expected.json").read_text())[f"resnet{depth}"]
    model = kr.ResNetV1(depth, weights=real_data / f"cifar10-weights/cifar10-resnet{depth}.safetensors")
    images = np.stack([read(cifar_test / name, 3) for name in expected["logits"]])
    np.testing.assert_allclose(kr.predictor(model)(images), list(expected["logits"].values()), atol=1e-3)
    result = kr.evaluate(model, cifar_test)
    assert (result.images, round(100 * (1 - result.accuracy), 2)) == (10_000, expected["test_error_percent"])


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "most"), [("resnet20", 9.25), ("resnet56", 6.97), ("resnetv2_110", 6.67)])
def test_the_cifar10_weights_score_their_stated_accuracy_offline(name, most, cifar_test, tmp_path):
    code = """
import sys, keras_resnets as kr
result = kr.evaluate(sys.argv[2], sys.argv[1], weights="cifar10")
print(result.images, round(100 * result.accuracy, 2))
"""
    (stated,) = (model["accuracy"] for model in kr.models() if model["name"] == name)
    no_hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert python(code, cifar_test, name, **no_hub).split() == ["10000", str(stated)]
    assert stated >= 100 - most


@pytest.mark.heavy
def test_the_cifar10_weights_name_their_classes_and_fit_only_their_net():
    for name, images in {"resnet20": 50_000, "resnet56": 49_746, "resnetv2_110": 50_000}.items():
        model = kr.load_model(name, weights="cifar10")
        assert (model.class_names[0], model.class_names[9], model.licence) == ("airplane", "truck", "mit")
        assert len(model.card.seen.digests["train"]) == images
        assert model.card.seen.unrecorded is None  # or evaluate would say that they kept no record
        assert "class_names" not in model.card.given  # or a user's ten numbered classes would become CIFAR's
    with pytest.raises(kr.UsageError, match=r"resnet44 has no cifar10 weights.*resnet20"):
        kr.ResNetV1(44, weights="cifar10")
    with pytest.raises(kr.UsageError, match="belong to a net with shortcut='identity'"):
        kr.ResNetV1(20, weights="cifar10", shortcut="scaled")


def test_the_name_of_published_weights_is_enough_to_fine_tune_them(noise, short_runs):
    run = kr.train(noise, weights="cifar10")
    assert (run.record["model"], run.record["settings"]["recipe"]["name"]) == ("resnet20", "finetune")


def test_loading_is_strict(real_data):
    tensors = safetensors.numpy.load_file(real_data / "cifar10-weights/cifar10-resnet20.safetensors")
    tensors["extra.weight"] = tensors.pop("layer2.1.conv1.weight")
    safetensors.numpy.save_file(tensors, "odd.safetensors")
    with pytest.raises(kr.UsageError, match=r"Missing.*layer2\.1\.conv1\.weight\n.*Unused.*extra\.weight"):
        kr.ResNetV1(20, weights="odd.safetensors")


@pytest.mark.download
@pytest.mark.parametrize("depth", [18, 50])
def test_imagenet_weights_give_timms_logits_from_the_jpeg_files(real_data, depth):
    model, reference = kr.ResNetV1(depth, weights="imagenet"), np.load(real_data / "imagenet-sample/logits.npz")
    paths = [real_data / "imagenet-sample/images" / name for name in reference["files"]]
    images = np.stack([model.transform(np.asarray(Image.open(path).convert("RGB"))) for path in paths])
    np.testing.assert_allclose(kr.predictor(model)(images), reference[f"resnet{depth}.a1_in1k"], atol=1e-3)
    assert (model.licence, model.class_names[207]) == ("apache-2.0", "golden retriever")


@pytest.mark.download
def test_a_transformers_repository_loads_and_matches_wordnet_folders(real_data, tmp_path):
    for path in sorted((real_data / "imagenet-sample/images").iterdir())[:12]:
        (folder := tmp_path / path.name.split("_")[0]).mkdir()
        shutil.copy(path, folder)
    assert kr.evaluate("hf://microsoft/resnet-50", tmp_path).top5_accuracy > 0.9


@pytest.mark.heavy
@pytest.mark.download
def test_downloaded_weights_work_offline_and_others_say_why_not():
    assert kr.ResNetV1(18, weights="imagenet", classes=3).class_names is None
    code = """
import sys, keras_resnets as kr
print(kr.ResNetV1(18, weights="imagenet").transform.crop_fraction, "torch" in sys.modules)
try:
    kr.from_pretrained("hf://nobody/nothing")
except kr.UsageError as error:
    print(error)
"""
    assert python(code, HF_HUB_OFFLINE="1").startswith("0.95 False\nCould not download")


def test_a_pickle_is_refused_with_the_line_that_converts_it(tmp_path):
    (tmp_path / "net.pth").write_bytes(b"\x80\x02")
    with pytest.raises(kr.UsageError, match=r"pickle(.|\n)*save_file"):
        kr.ResNetV1(20, weights="net.pth")


@pytest.mark.parametrize(("channels", "mix"), [(1, [0, 0, 0]), (6, None), (13, None)])
def test_the_stem_adapts_to_other_channels(channels, mix):
    """Away from the borders, where padding differs, the stem sees what the RGB stem would."""
    colour = scramble(kr.ResNetV1(8, include_top=False))
    colour.save_weights("colour.weights.h5")
    other = kr.ResNetV1(8, include_top=False, input_shape=(None, None, channels), weights="colour.weights.h5")
    rgb = pictures(1, 64, 64, 3)[..., mix or [0, 1, 2]]
    expected, found = outputs(colour, rgb), outputs(other, rgb[..., np.arange(channels) % 3])
    np.testing.assert_allclose(found[:, 5:-5, 5:-5], expected[:, 5:-5, 5:-5], atol=1e-4 * expected.max())
