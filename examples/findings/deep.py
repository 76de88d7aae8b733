"""164, 1001 and 1202 layers on CIFAR-10 or CIFAR-100 (Identity Mappings, Table 3; Deep Residual Learning, Table 6)."""

from statistics import median

from experiment import Experiment, error

PAPER = {  # by the number of classes
    10: {"resnet164": 5.93, "resnetv2_164": 5.46, "resnet1001": 7.61, "resnetv2_1001": 4.92, "resnet1202": 7.93},
    100: {"resnet164": 25.16, "resnetv2_164": 24.33, "resnet1001": 27.82, "resnetv2_1001": 22.71},
}

experiment = Experiment("deep", __doc__, epochs=(None, 2, 1), seeds=(5, 1, 1), nets=(slice(5), slice(2), slice(1, 2)))
paper = PAPER[100 if len(experiment.data.classes) == 100 else 10]
rows = []
for name in list(paper)[experiment.values.pop("nets")]:
    accuracies = [experiment.train(name, name, seed).accuracy for seed in range(experiment["seeds"])]
    rows.append({"net": name, "median test error (%)": error(median(accuracies)), "paper": paper[name]})
experiment.publish(rows)
