"""From a folder of class folders to a checked ONNX file. It needs the onnx extra."""

import argparse

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="photos")
parser.add_argument("--epochs", type=int)
parser.add_argument("--image-size", type=int, default=224)
args = parser.parse_args()

run = kr.train(args.data, "resnet18", weights="imagenet", epochs=args.epochs, image_size=args.image_size)
print(f"held-out accuracy {run.accuracy:.1%} for {run.model.class_names}")

exported = kr.export(run.model, run.folder / "model.onnx")
print(f"{exported.path} agrees with the model in {exported.runtime}")
