"""Plain Keras: ResNetV2-110 with `compile` and `fit`. The model normalises its input and uses the fused BN."""

import argparse

import keras

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--depth", type=int, default=110)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--steps-per-epoch", type=int, help="by default, all the images")
args = parser.parse_args()

(x_train, y_train), (x_test, y_test) = keras.datasets.cifar10.load_data()  # uint8, from 0 to 255

model = kr.ResNetV2(depth=args.depth)
for weight in model.trainable_weights:
    if weight.name == "kernel":
        weight.regularizer = keras.regularizers.L2(5e-5)  # the papers' weight decay of 1e-4

steps = args.epochs * (args.steps_per_epoch or len(x_train) // 128)
rate = keras.optimizers.schedules.CosineDecay(0.01, steps, warmup_target=0.1, warmup_steps=steps // 20)
model.compile(keras.optimizers.SGD(rate, momentum=0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, batch_size=128, epochs=args.epochs, steps_per_epoch=args.steps_per_epoch)
print(model.evaluate(x_test, y_test, return_dict=True))
model.save(f"resnetv2_{args.depth}.keras")
