"""Images a second from JPEG files to batches, by the first paper's augmentation, beside tf.data and torchvision.

Each contender draws a shorter side from 256 to 480 and crops 224 pixels. Nothing is trained. Our first epoch includes
all that a new run does before its first step: each file's digest, and the estimate of the colours.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from commands import photos
from turns import publish

Epoch = Callable[[], Iterable[object]]
COUNTS = {"ImageNet": (2048, 64), "camera": (64, 4)}  # of images, and of those in a batch


def ours(paths: list[Path], batch_size: int, fits: bool) -> Epoch:
    import cv2  # noqa: F401
    from keras_resnets.data.ledger import Ledger
    from keras_resnets.data.shelf import Decoded, Shelf

    import keras_resnets as kr
    from keras_resnets._backend import hardware
    from keras_resnets.training import feeding
    from keras_resnets.training.batches import Colours, Sharding, TrainingBatches

    hardware.keep_freed_memory()
    data, recipe, view = (
        kr.load_data((paths, np.arange(len(paths)) % 2)),
        kr.recipes.PAPER_IMAGENET,
        kr.Transform((224, 224)),
    )
    readers, shelf, train = feeding.readers_for(view, 3, recipe), Shelf(), data.split("train")
    crop = readers[0].transform.crop
    shelf.room *= fits

    def epochs() -> Iterable[Iterable[object]]:
        feeding.meet(data, readers, shelf, Ledger(), has_begun=False)
        images, sharding = Decoded(train.images, readers[0], shelf, readers[0].use), Sharding(batch_size, 1, [0])
        batches = TrainingBatches(images, train.labels, recipe, crop, sharding, 0, Colours.of(images))
        for start in itertools.count(0, batches.per_epoch):
            yield batches.between(start, start + batches.per_epoch)

    return partial(next, epochs())


def tf_data(paths: list[Path], batch_size: int) -> Epoch:
    """It decodes only the crop."""
    import tensorflow as tf

    def read(path):
        content = tf.io.read_file(path)
        size = tf.cast(tf.image.extract_jpeg_shape(content)[:2], tf.float32)
        side = tf.reduce_min(size) * 224 / tf.random.uniform((), 256, 480)
        box = tf.concat([tf.random.uniform((2,)) * (size - side), [side, side]], 0)
        return tf.image.resize(tf.image.decode_and_crop_jpeg(content, tf.cast(box, tf.int32), 3), (224, 224))

    files = tf.data.Dataset.from_tensor_slices(list(map(str, paths))).shuffle(len(paths))
    dataset = files.map(read, tf.data.AUTOTUNE, deterministic=False).batch(batch_size).prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def data_loader(paths: list[Path], batch_size: int) -> Epoch:
    """With torchvision's own decoder, and a worker for each core if there are several."""
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms.v2.functional import resized_crop

    def read(batch):
        crops = []
        for image in (decode_image(str(path), "RGB") for path in batch):
            side = int(min(image.shape[1:]) * 224 / random.uniform(256, 480))
            top, left = (random.randint(0, length - side) for length in image.shape[1:])
            crops.append(resized_crop(image, top, left, side, side, [224, 224]))
        return torch.stack(crops)

    workers = cores if (cores := len(os.sched_getaffinity(0))) > 1 else 0
    torch.set_num_threads(1)
    loader = torch.utils.data.DataLoader(
        paths, batch_size, shuffle=True, num_workers=workers, collate_fn=read, persistent_workers=workers > 0
    )
    return lambda: loader


CONTENDERS = {
    "ours": partial(ours, fits=True),
    "ours, with no room in memory": partial(ours, fits=False),
    "tf.data": tf_data,
    "DataLoader": data_loader,
}


def linked(photos: Path, folder: Path, count: int) -> Path:
    """Each under many names, so that no contender can take two for the same file."""
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(sorted(photos.resolve().iterdir())), strict=False):
        (folder / f"{number}.jpg").symlink_to(photo)
    return folder


def speeds(name: str, kind: str, folder: str, cores: str) -> list[float]:
    """Of the first epoch and of the second, and the share of the first that was spent in the kernel."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    (count, batch_size), found, in_kernel = COUNTS[kind], [], []
    epoch = CONTENDERS[name](sorted(Path(folder).iterdir()), batch_size)
    for _ in range(2):
        started, system = time.perf_counter(), os.times().system
        assert sum(1 for _ in epoch()) == count // batch_size
        found.append(count / (seconds := time.perf_counter() - started))
        in_kernel.append((os.times().system - system) / seconds)
    return [*found, in_kernel[0]]


def table(kind: str, folder: Path, rounds: int) -> Iterable[dict]:
    turns: dict[tuple[str, int], list[list[float]]] = {}
    for _, name, cores in itertools.product(range(rounds), CONTENDERS, (1, 2)):
        command = [sys.executable, __file__, folder, "--contender", name, kind, str(cores)]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        turns.setdefault((name, cores), []).append(json.loads(printed))
    # A peer's epochs are all alike, so its better one counts.
    peer = np.max([turns[name, 1] for name in ("tf.data", "DataLoader")], axis=(0, 2))
    for name in CONTENDERS:
        (first, later, in_kernel), (on_two, *_) = np.transpose(turns[name, 1]), np.transpose(turns[name, 2])
        yield {
            "photos": kind,
            "contender": name,
            "first epoch": round(median(first)),
            "of it in the kernel (%)": round(100 * median(in_kernel)),
            "later": round(median(later)),
            "first over the faster peer": round(median(first / peer), 2),
            "later over it": round(median(later / peer), 2),
            "two cores over one": round(median(on_two / first), 2),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEGs from ImageNet")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        sys.exit(print(speeds(*options.contender[:2], options.folder, options.contender[2])))
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"ImageNet": options.folder, "camera": photos(Path(scratch), 2)}
        folders = {kind: linked(source, Path(scratch, kind), COUNTS[kind][0]) for kind, source in sources.items()}
        publish("feeding", [row for kind, folder in folders.items() for row in table(kind, folder, options.rounds)])
