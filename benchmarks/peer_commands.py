"""The whole jobs of `commands.py`, as users of fastai, timm, Transformers and PyTorch write them."""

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

    torch.multiprocessing.set_start_method("fork")  # by Python's default, each worker would import PyTorch again
    net = timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    images = timm.data.ImageDataset(folder, transform=transform)
    workers = 2 if len(list(Path(folder).iterdir())) > 1 else 0
    with torch.inference_mode():
        for batch, _ in torch.utils.data.DataLoader(images, 16, num_workers=workers):
            print(net(batch).softmax(1).topk(5))


def dinov2(folder: str, size: str) -> None:
    """A logistic regression on its class token and its mean patch, at the nearest size that its patches fit."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from torchvision import datasets, transforms
    from transformers import AutoModel

    net, side = AutoModel.from_pretrained("facebook/dinov2-small"), 14 * round(int(size) / 14)
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = transforms.Compose([transforms.Resize((side, side)), transforms.ToTensor(), normalize])

    @torch.inference_mode()
    def features(split):
        images = datasets.ImageFolder(f"{folder}/{split}", transform)
        tokens = (net(batch).last_hidden_state for batch, _ in torch.utils.data.DataLoader(images, 32))
        return torch.cat([torch.cat([one[:, 0], one[:, 1:].mean(1)], 1) for one in tokens]), images.targets

    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000)).fit(*features("train"))
    print(f"test accuracy {probe.score(*features('test')):.2%}")


def one_cycle(folder: str, epochs: str) -> None:
    """ResNet-20 on CIFAR-10, with the usual settings of a short run."""
    import numpy as np
    import torch
    from peers import torch_batches, torch_resnet
    from torchvision.datasets import ImageFolder
    from turns import DTYPES

    def read(split):
        images, labels = zip(*ImageFolder(f"{folder}/{split}", np.asarray), strict=True)
        return np.stack(images), torch.tensor(labels)

    torch.manual_seed(0)
    (images, labels), net = read("train"), torch_resnet("resnet20")
    batch, steps = torch_batches(images, 2), len(labels) // 128
    optimizer = torch.optim.SGD(net.parameters(), 0.2, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
    cycle = {"total_steps": steps * int(epochs), "pct_start": 0.2, "anneal_strategy": "linear", "cycle_momentum": False}
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, **cycle)
    for _ in range(int(epochs)):
        for chosen in torch.randperm(len(labels)).split(128)[:steps]:
            with torch.autocast("cpu", torch.bfloat16, enabled="bfloat16" in DTYPES):
                loss = torch.nn.functional.cross_entropy(net(batch(chosen)), labels[chosen], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    images, labels = read("test")
    with torch.inference_mode():
        parts = torch.from_numpy(images).permute(0, 3, 1, 2).split(250)
        guesses = torch.cat([net.eval()(part / 64 - 2).argmax(1) for part in parts])
    print(f"test accuracy {(guesses == labels).float().mean():.2%}")


if __name__ == "__main__":
    {"fastai": fastai, "timm": timm, "dinov2": dinov2, "one-cycle": one_cycle}[sys.argv[1]](*sys.argv[2:])
