"""A search of shortcuts and placements with keras-tuner's own API, on the embedded digits."""

import argparse

import keras_tuner
from sklearn.datasets import load_digits

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--trials", type=int, default=10)
args = parser.parse_args()

digits = load_digits()
images = digits.images[..., None] * 255 / 16

hypermodel = kr.search.ResNetHyperModel("resnet8", "both", learning_rates=[0.03, 0.1], input_shape=(8, 8, 1))
tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=args.trials, seed=1, directory="searches")
tuner.search(images, digits.target, validation_split=0.2, epochs=args.epochs, verbose=0)

print(tuner.get_best_hyperparameters()[0].values)
