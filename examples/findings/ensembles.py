"""A ResNet behaves like an ensemble of shallow nets (Veit, Wilber and Belongie, Figures 3 to 6)."""

from statistics import mean

from experiment import Experiment, error

from keras_resnets import analysis

experiment = Experiment(
    "ensembles",
    __doc__,
    epochs=(None, 4, 1),
    depth=(110, 56, 20),
    active_units=(23, 12, 3),
    images=(10_000, 1000, 20),
    samples=(1000, 20, 1),
)
net = {"depth": experiment["depth"], "placement": "full_preact"}
whole = experiment.train("whole", net)
drawn = experiment.train("effective paths", net | {"active_units": experiment["active_units"]})
vgg = experiment.train("vgg", "vgg15")

model, units = whole.model, len(whole.model.chain.units)
held_out = analysis.sample(model, experiment.data, experiment["images"])
training = analysis.sample(model, experiment.data, experiment["images"], split="train")
single = {
    "ResNet": analysis.delete_each_unit(model, *held_out),
    "VGG": analysis.delete_each_layer(vgg.model, *held_out),
}
norms = analysis.path_gradients(model, *training, samples=experiment["samples"])
effective = analysis.effective_range(analysis.gradient_shares(norms, units))

results = [
    ("Test error (%)", error(whole.accuracy), 6.10),
    ("Trained on effective paths", error(drawn.accuracy), 5.96),
    ("Mean error without one unit", round(mean(single["ResNet"]["errors"]), 1), "almost unchanged"),
    ("VGG's, without one layer", round(mean(single["VGG"]["errors"].values()), 1), "chance"),
    ("Effective path lengths", f"{effective['shortest']} to {effective['longest']} of {units}", "5 to 17 of 54"),
    ("Their share of the paths", f"{effective['paths']:.2%}", "0.45%"),
]
experiment.publish(
    [dict(zip(("measure", "ours", "paper"), result, strict=True)) for result in results],
    single=analysis.plots.single_deletions(single),
    many=analysis.plots.random_deletions(analysis.delete_random_units(model, *held_out)),
    swaps=analysis.plots.swaps(analysis.swap_random_units(model, *held_out)),
    paths=analysis.plots.path_gradients(norms, units),
)
