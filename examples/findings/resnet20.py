"""ResNet-20 by the recipe of Deep Residual Learning, whose Table 6 gives it an error of 8.75%."""

from experiment import Experiment, error

experiment = Experiment("resnet20", __doc__, epochs=(None, 20, 1))
run = experiment.train("resnet20", "resnet20")
experiment.publish([{"net": "resnet20", "test error (%)": error(run.accuracy), "paper": 8.75}], curves=run.plot())
