"""Images a second from JPEG files to batches, by the first paper's augmentation, beside tf.data and torchvision.

Each contender draws a shorter side from 256 to 480 and crops 224 pixels. Nothing is trained. Our first epoch includes
all that a new run does before its first step: the scan, and the estimate of the colours. With py-spy installed, it also
measures how long an image holds Python's lock.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from commands import photos
from turns import publish

Epoch = Callable[[], Iterable[object]]
COUNTS = {"ImageNet": (2048, 64), "camera": (64, 4)}  # of images, and of those in a batch


def ours(paths: list[Path], batch_size: int, fits: bool) -> Epoch:
    import keras_resnets as kr
    from keras_resnets._backend import cropping, hardware
    from keras_resnets.data.dataset import Cache, Dataset
    from keras_resnets.training.batches import Colours, TrainingBatches
    from keras_resnets.training.preparation import readers_for
    from keras_resnets.training.sharding import Sharding

    hardware.keep_freed_memory()
    data, recipe = kr.load_data((paths, np.arange(len(paths)) % 2)), kr.recipes.PAPER_IMAGENET
    reader, cache = readers_for(kr.Transform((224, 224)), 3, recipe)["train"], Cache()
    cache.room *= fits
    cropping.crop(
        [np.zeros((1, 1, 3), np.uint8)], np.ones((1, 2)), np.array([[0.0, 0, 1, 1]]), (224, 224, 3)
    )  # traced, as the peer's is

    def epochs() -> Iterable[Iterable[object]]:
        manifest = data.scanned(lambda split, digest, pixels: cache.offer(reader, digest, pixels))
        images = Dataset(manifest, reader, cache, streams=not fits)
        batches = TrainingBatches(images, images.labels, recipe, Sharding(batch_size, 1, [0]), 0, Colours.of(images))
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
    torch.multiprocessing.set_start_method("fork", force=True)  # so that the workers can be given a local function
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


def varied(photos: Path, folder: Path, count: int) -> Path:
    """Copies that each have another first quantisation step, so that no contender can take two for the same image."""
    folder.mkdir()
    originals = [path.read_bytes() for path in sorted(photos.iterdir())]
    for number in range(count):
        turn, which = divmod(number, len(originals))
        content = bytearray(originals[which])
        content[content.rindex(b"\xff\xdb\x00") + 5] = 1 + turn
        (folder / f"{number}.jpg").write_bytes(content)
    return folder


def speeds(name: str, kind: str, folder: str, cores: str) -> list[float]:
    """Of the first epoch, and of the better of the next two."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    (count, batch_size), found = COUNTS[kind], []
    epoch = CONTENDERS[name](sorted(Path(folder).iterdir()), batch_size)
    for _ in range(3):
        started = time.perf_counter()
        assert sum(1 for _ in epoch()) == count // batch_size
        found.append(count / (time.perf_counter() - started))
    return [found[0], max(found[1:])]


def locked(name: str, folder: Path, seconds: int = 8, rate: int = 500) -> float:
    """The milliseconds for which an image of a later epoch holds Python's lock, by py-spy's samples."""
    epoch = CONTENDERS[name](sorted(folder.iterdir()), COUNTS["ImageNet"][1])
    list(map(bool, epoch()))
    with tempfile.NamedTemporaryFile("r") as samples:
        options = ["--gil", "--nonblocking", "--format", "raw", "--rate", str(rate), "--duration", str(seconds)]
        command = [shutil.which("py-spy"), "record", *options, "--pid", str(os.getpid()), "--output", samples.name]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
            started, batches = time.perf_counter(), 0
            while spy.poll() is None:
                batches += sum(1 for _ in epoch())
        images_a_second = batches * COUNTS["ImageNet"][1] / (time.perf_counter() - started)
        share = sum(int(line.split()[-1]) for line in Path(samples.name).read_text().splitlines()) / (rate * seconds)
    return 1000 * share / images_a_second


def in_a_process(command: list) -> Any:
    with tempfile.TemporaryDirectory() as home:  # which knows no earlier scan
        done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"KERAS_HOME": home})
    return json.loads(done.stdout)


def table(kind: str, folder: Path, rounds: int) -> Iterable[dict]:
    turns: dict[tuple[str, int], list[list[float]]] = {}
    for _, name, cores in itertools.product(range(rounds), CONTENDERS, (1, 2)):
        command = [sys.executable, __file__, folder, "--contender", name, kind, str(cores)]
        turns.setdefault((name, cores), []).append(in_a_process(command))
    # A peer's epochs are all alike, so its better one counts.
    peer = np.max([turns[name, 1] for name in ("tf.data", "DataLoader")], axis=(0, 2))
    for name in CONTENDERS:
        (first, later), (_, on_two) = np.transpose(turns[name, 1]), np.transpose(turns[name, 2])
        spies = kind == "ImageNet" and name.startswith("ours") and shutil.which("py-spy")
        lock = in_a_process([sys.executable, __file__, folder, "--contender", name, "lock", "2"]) if spies else None
        yield {
            "photos": kind,
            "contender": name,
            "first epoch": round(median(first)),
            "later": round(median(later)),
            "first over the faster peer": round(median(first / peer), 2),
            "later over it": round(median(later / peer), 2),
            "two cores over one": round(median(on_two / later), 2),
            "lock (ms an image)": lock and round(lock, 3),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEGs from ImageNet")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender and options.contender[1] == "lock":
        sys.exit(print(locked(options.contender[0], options.folder)))
    if options.contender:
        sys.exit(print(speeds(*options.contender[:2], options.folder, options.contender[2])))
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"ImageNet": options.folder, "camera": photos(Path(scratch), 2)}
        folders = {kind: varied(source, Path(scratch, kind), COUNTS[kind][0]) for kind, source in sources.items()}
        publish("feeding", [row for kind, folder in folders.items() for row in table(kind, folder, options.rounds)])
