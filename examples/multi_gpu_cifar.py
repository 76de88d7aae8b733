"""ResNet-110 on CIFAR-10 by the paper's recipe, on every local GPU. Run it again to continue after a stop."""

import argparse

import tensorflow as tf

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="cifar10")
parser.add_argument("--model", default="resnet110")
parser.add_argument("--epochs", type=int, help="by default, the paper's 64,000 steps")
args = parser.parse_args()

# train picks this strategy by itself. Pass your own to choose the devices, or how they exchange gradients.
strategy = tf.distribute.MirroredStrategy()
run = kr.train(args.data, args.model, recipe="paper", epochs=args.epochs, strategy=strategy)

print({key: run.record[key] for key in ("replicas", "precision", "xla", "images_per_second")})
print(f"test error {1 - run.accuracy:.2%}")
