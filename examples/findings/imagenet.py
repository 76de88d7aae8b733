"""Plain nets, options A, B and C, and depths 18 to 152 on ImageNet (Deep Residual Learning, Tables 2 and 3)."""

from experiment import Experiment, error

NETS = {  # the builder's keywords, and the paper's top-1 error with ten crops
    "plain-18": ({"depth": 18, "shortcut": "none"}, 27.94),
    "ResNet-18 A": ({"depth": 18, "downsample": "zero_pad"}, 27.88),
    "plain-34": ({"depth": 34, "shortcut": "none"}, 28.54),
    "ResNet-34 A": ({"depth": 34, "downsample": "zero_pad"}, 25.03),
    "ResNet-34 B": ({"depth": 34}, 24.52),
    "ResNet-34 C": ({"depth": 34, "shortcut": "conv"}, 24.19),
    "ResNet-50": ({"depth": 50}, 22.85),
    "ResNet-101": ({"depth": 101}, 21.75),
    "ResNet-152": ({"depth": 152}, 21.43),
}

experiment = Experiment("imagenet", __doc__, "imagenet2012", epochs=(None, 1, 1), size=(224, 64, 40), nets=(9, 6, 2))
rows = []
for label, (options, paper) in list(NETS.items())[: experiment["nets"]]:
    run = experiment.train(label, options | {"stem": "imagenet", "stride_on": "1x1"}, image_size=experiment["size"])
    scores = next(iter(run.record["results"].values()))
    rows.append({"net": label, "top-1 error (%), ten crops": error(scores["ten_crop_accuracy"]), "paper": paper})
experiment.publish(rows)
