"""ResNet-50 on ImageNet by the paper's recipe, streamed from TensorFlow Datasets.

TFDS cannot download ImageNet. Put ILSVRC2012_img_train.tar and ILSVRC2012_img_val.tar into
~/tensorflow_datasets/downloads/manual first.
"""

import argparse

import keras_resnets as kr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="imagenet2012")
parser.add_argument("--epochs", type=int, help="by default, 90")
parser.add_argument("--image-size", type=int, default=224)
args = parser.parse_args()

net = {"depth": 50, "stem": "imagenet", "stride_on": "1x1"}  # the paper's stride; later work moved it to the 3x3
run = kr.train(args.data, net, recipe="paper", epochs=args.epochs, image_size=args.image_size)

for split, scores in run.record["results"].items():
    print(f"{split}: top-1 error {1 - scores['accuracy']:.2%}, or {1 - scores['ten_crop_accuracy']:.2%} with ten crops")
