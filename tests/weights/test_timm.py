"""Checkpoints that timm writes, with random weights, against timm's own counts and outputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import outputs, pictures, python
from PIL import Image

import keras_resnets as kr
from keras_resnets.images.reading import read
from keras_resnets.nets.names import REFUSED, TIMM

pytestmark = pytest.mark.needs("timm")

# One of each kind, cut down to one or two units a stage.
KINDS = [
    *("resnet18", "resnet26", "resnetv2_18", "resnetv2_50", "resnet18d", "resnet10t", "resnetv2_18d", "resnet50_gn"),
    *("resnetblur18", "resnetaa34d", "resnetrs50", "seresnext26t_32x4d", "ecaresnetlight", "senet154"),
]
SIZES = [(64, 64), (65, 65), (97, 131)]
WRITE = """
import json, sys, numpy as np, timm, torch
for name, options in json.loads(sys.argv[1]).items():
    torch.manual_seed(0)
    net = timm.create_model(name.split("+")[0], **options).eval()
    for key, tensor in net.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if key.endswith(("weight", "running_var")) else (-0.3, 0.3)))
    with torch.no_grad(), np.load("images.npz") as images:
        mean, std = (np.float32(net.pretrained_cfg[key]) for key in ("mean", "std"))
        inputs = [torch.from_numpy((images[key] / 255 - mean) / std).permute(0, 3, 1, 2) for key in images]
        for block in (module for module in net.modules() if hasattr(module, "downsample")):
            last = [getattr(block, key) for key in ("conv2", "conv3", "bn2", "bn3") if hasattr(block, key)][-1]
            last.weight.normal_(0, 0.01) if last.weight.ndim > 1 else last.weight.mul_(0.2)  # or deep nets overflow
        logits = [net(x).numpy() for x in (inputs[:1] if "aa" in name else inputs)]  # its mean needs even sizes
    timm.models._hub.save_for_hf(net, name, model_args=options, safe_serialization=True)
    np.savez(name + "/expected.npz", logits=logits, parameters=sum(p.numel() for p in net.parameters()))
"""


def write(folder, nets, sizes):
    np.savez(folder / "images.npz", *(pictures(2, *size, 3) for size in sizes))
    python(f"import os; os.chdir({str(folder)!r})\n{WRITE}", json.dumps(nets))
    return folder


def assert_is_timms(folder, sizes, fast=False):
    model = kr.from_pretrained(folder, input_shape=(None, None, 3), classifier_activation=None)
    expected = np.load(folder / "expected.npz")
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == expected["parameters"]
    for size, logits in zip(sizes, expected["logits"], strict=False):
        assert logits.std(axis=0).max() > 1e-3 * np.abs(logits).max() / 10  # the images matter
        np.testing.assert_allclose(
            outputs(model, pictures(2, *size, 3)), logits, atol=min(1e-3, 1e-4 * np.abs(logits).max()), rtol=1e-5
        )
    if fast:
        np.testing.assert_allclose(kr.predictor(model)(pictures(2, *size, 3)), logits, atol=1e-3)
    return model


SMALL = {name: {"layers": [1, 2, 1, 1], "num_classes": 7} for name in KINDS}
SMALL |= {f"{name}+dilated": SMALL[name] | {"output_stride": 8} for name in ("resnet18d", "resnetblur18")}
SMALL |= {"resnet18+silu": SMALL["resnet18"] | {"act_layer": "silu"}, "resnet18+bare": {"num_classes": 0}}
SMALL["resnetv2_50x1_bit"] = {"num_classes": 7}  # which timm cannot cut down


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write(tmp_path_factory.mktemp("timm"), SMALL, SIZES)


@pytest.mark.heavy
def test_one_small_net_of_each_kind_gives_timms_logits_at_even_and_odd_sizes(small):
    for name in SMALL:
        print(name)
        assert_is_timms(small / name, SIZES, fast="bare" not in name)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(8))
def test_every_net_of_timms_family_loads(tmp_path, part):
    names = list(TIMM)[part::8]
    write(tmp_path, {name: {} for name in names}, SIZES[:1])
    for name in names:
        print(name)
        assert assert_is_timms(tmp_path / name, SIZES).architecture.name == name
        shutil.rmtree(tmp_path / name)


@pytest.mark.heavy
def test_timms_names_sizes_weights_and_licences_are_those_listed():
    code = """
import json, timm, torch
found = {}
for name in timm.list_models(module="resnet") + timm.list_models(module="resnetv2"):
    config = timm.models.get_pretrained_cfg(name)
    count = sum(p.numel() for p in timm.create_model(name, device="meta").parameters()) if "pruned" not in name else 0
    found[name] = count, *((f"hf://{config.hf_hub_id}", config.license) if config.has_weights else (None, None))
print(json.dumps(found))
"""
    theirs, ours = json.loads(python(code)), {row["name"]: row for row in kr.models()}
    assert theirs.keys() == TIMM.keys() | REFUSED.keys()
    assert {n: [ours[n]["parameters"], ours[n].get("source"), ours[n].get("licence")] for n in TIMM} == {
        name: theirs[name] for name in TIMM
    }


def test_weights_are_refused_by_a_net_that_computes_something_else(small):
    stages = {"stages": (1, 2, 1, 1)}
    for folder, other in (
        ("resnetv2_50", {"unit": "bottleneck", "placement": "full_preact", "stride_on": "1x1"}),
        ("resnet18", {"placement": "relu_before_add"}),
        ("resnet18", {"activation": "gelu"}),
        ("resnet18", {"anti_alias": "blur"}),
        ("resnet18d", {"stem": "deep", "downsample": "projection"}),
    ):
        with pytest.raises(kr.UsageError, match=list(other)[-1]):
            kr.ResNetV1(**stages, **other, weights=small / folder)


@pytest.fixture
def edited(small):
    def edit(settings=None, **fields):
        shutil.copytree(small / "resnet18", "edited", dirs_exist_ok=True)
        config = json.loads((path := Path("edited/config.json")).read_text())
        path.write_text(json.dumps(config | fields | {"pretrained_cfg": config["pretrained_cfg"] | (settings or {})}))
        return "edited"

    return edit


@pytest.mark.heavy
def test_a_configs_names_test_size_and_oddities_are_read(edited):
    assert kr.from_pretrained(edited(label_names=list("abcdefg"))).class_names == list("abcdefg")
    assert kr.from_pretrained(edited(label_names={"1": "b", "0": "a"})).class_names == list("ab23456")
    larger = kr.from_pretrained(edited(), test_size=True)
    assert (larger.input_shape[1:3], larger.transform.crop_fraction) == ((288, 288), 1.0)
    images = (pictures(2, 300, 320, 3).astype("uint8"), [0, 1])
    assert kr.evaluate("edited", images, views="test_size").loss == pytest.approx(
        kr.evaluate(larger, images).loss, 1e-4
    )
    for fields, cause in (
        ({"architecture": "resnetv2_50d_evos"}, "EvoNorm"),
        ({"architecture": "vit_base_patch16_224"}, "not of timm's ResNet family"),
        ({"model_args": {"global_pool": "max"}}, "global_pool"),
    ):
        with pytest.raises(kr.UsageError, match=cause):
            kr.from_pretrained(edited(**fields))


@pytest.mark.heavy
def test_each_crop_mode_gives_timms_pixels(edited):
    code = """
import numpy as np, timm, PIL.Image
for mode in ("center", "squash", "border"):
    transform = timm.data.create_transform(64, crop_pct=0.95, crop_mode=mode, interpolation="bicubic", normalize=False)
    np.save(mode, [transform(PIL.Image.open(f"{n}.png")).permute(1, 2, 0).numpy() for n in range(3)])
"""
    for number, size in enumerate([(90, 131), (200, 77), (40, 41)]):
        Image.fromarray(pictures(1, *size, 3)[0].astype("uint8")).save(f"{number}.png")
    python(code)
    for mode in ("center", "squash", "border"):
        model = kr.from_pretrained(edited({"crop_mode": mode, "input_size": [3, 64, 64]}))
        found = [model.transform(read(Path(f"{number}.png"), 3)) for number in range(3)]
        np.testing.assert_array_equal(found, np.load(f"{mode}.npy"))


@pytest.mark.heavy
@pytest.mark.download
def test_resnext_gives_timms_logits_on_the_sample_photos(real_data):
    code = """
import sys, numpy as np, timm, torch, PIL.Image
net = timm.create_model("resnext50_32x4d.a1h_in1k", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
with torch.no_grad():
    np.save("logits.npy", net(torch.stack([transform(PIL.Image.open(path).convert("RGB")) for path in sys.argv[1:]])))
"""
    python(code, *(paths := sorted((real_data / "imagenet-sample/images").iterdir())))
    model = kr.load_model("resnext50_32x4d", "imagenet")
    images = np.stack([model.transform(np.asarray(Image.open(path).convert("RGB"))) for path in paths])
    np.testing.assert_allclose(kr.predictor(model)(images), np.load("logits.npy"), atol=1e-3)
