"""The whole jobs of `commands.py`, as users of fastai and timm write them."""

import sys
from pathlib import Path


def fastai(folder: str, size: str, rate: str, seed: str) -> None:
    from fastai.vision import all as fv

    fv.set_seed(int(seed))
    transforms = {"item_tfms": fv.Resize(int(size), "squish"), "batch_tfms": fv.aug_transforms()}
    loaders = fv.ImageDataLoaders.from_folder(folder, train="train", valid="test", bs=32, **transforms)
    learner = fv.vision_learner(loaders, "resnet18.tv_in1k", metrics=fv.accuracy)
    test, loaders.valid = loaders.valid, loaders.valid.new(loaders.valid_ds.new_empty())  # scored once, at the end
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(5, float(rate))
        print(f"test accuracy {learner.validate(dl=test)[1]:.2%}")


def timm(folder: str) -> None:
    import timm
    import torch

    net = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    images = timm.data.ImageDataset(folder, transform=transform)
    workers = 2 if len(list(Path(folder).iterdir())) > 1 else 0
    with torch.inference_mode():
        for batch, _ in torch.utils.data.DataLoader(images, 16, num_workers=workers):
            print(net(batch).softmax(1).topk(5))


if __name__ == "__main__":
    {"fastai": fastai, "timm": timm}[sys.argv[1]](*sys.argv[2:])
