"""What int8 costs: the accuracy of a model and of its quantised ONNX file, on all the held-out images."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("data")
parser.add_argument("--weights")
options = parser.parse_args()

model, data = kr.load_model(options.model, options.weights), kr.load_data(options.data)
images, labels = kr.analysis.sample(model, data, len(data.split()))
with tempfile.TemporaryDirectory() as folder:
    session = onnxruntime.InferenceSession(kr.export(model, Path(folder, "model.onnx"), int8=data).path)
forwards = {"float32": kr.predictor(model), "int8": lambda batch: session.run(None, {"images": batch})[0]}
for name, forward in forwards.items():
    guesses = [forward(images[i : i + 100].astype(np.float32)).argmax(axis=1) for i in range(0, len(images), 100)]
    print(f"{name}: error {np.mean(np.concatenate(guesses) != labels):.2%} on {len(labels):,} images")
