"""MediaPipe's image classifier on a .tflite file, as an Android or iOS app would use it.

pip install mediapipe
python with_mediapipe.py model.tflite photo.jpg
"""

import json
import sys
import zipfile

import mediapipe as mp
import numpy as np
from mediapipe.tasks.python import vision
from PIL import Image, ImageOps

path, *photos = sys.argv[1:]
with zipfile.ZipFile(path) as packed:
    card = json.loads(packed.read("keras_resnets.json"))
    outputs = packed.read("outputs.txt").splitlines()
transform = card["transform"]
if card["task"] != "classification" or len(outputs) < 2 or transform["mode"] != "squash" or transform["pixel_range"]:
    sys.exit("This example is for a classifier of squashed 8-bit photos with an output for each class.")

with vision.ImageClassifier.create_from_model_path(path) as classifier:
    for photo in photos:
        # MediaPipe would shrink a photo without anti-aliasing, which changes some answers.
        image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
        image = image.resize(transform["size"][::-1], Image.Resampling.BICUBIC)
        heads = classifier.classify(mp.Image(mp.ImageFormat.SRGB, np.asarray(image))).classifications
        best, *flags = (head.categories[0] for head in heads)
        remark = " (unfamiliar)" * any(flag.score for flag in flags)
        print(f"{photo}\t{best.category_name}\t{best.score:.1%}{remark}")
