"""A segmentation head on the feature pyramid, which learns to find discs in made-up pictures."""

import argparse

import keras
import numpy as np
from keras import layers

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--images", type=int, default=256)
args = parser.parse_args()

backbone = kr.ResNetV1(18, weights="imagenet", include_top=False)
backbone.trainable = False
pyramid = kr.feature_pyramid(backbone)

# From the coarsest stage to the finest, as in a feature pyramid network.
x = None
for name in ("stage4", "stage3", "stage2", "stage1"):
    lateral = layers.Conv2D(32, 1)(pyramid.output[name])
    x = lateral if x is None else lateral + layers.UpSampling2D()(x)
x = layers.Conv2D(32, 3, padding="same", activation="relu")(x)
model = keras.Model(pyramid.input, layers.UpSampling2D(4, interpolation="bilinear")(layers.Conv2D(2, 1)(x)))

random = np.random.default_rng(0)
rows, columns = np.ogrid[:64, :64]
top, left, radius = random.uniform((16, 16, 6), (48, 48, 16), (args.images, 3)).T[..., None, None]
masks = (np.hypot(rows - top, columns - left) < radius).astype("int32")
images = random.uniform(0, 160, (args.images, 64, 64, 3)) + 90 * masks[..., None]

model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(images, masks, batch_size=16, epochs=args.epochs, validation_split=0.2)
