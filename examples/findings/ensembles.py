"""A ResNet behaves like an ensemble of shallow nets (Veit, Wilber and Belongie, Figures 3 to 6)."""

from statistics import median

from experiment import Experiment, error

from keras_resnets import analysis

experiment = Experiment(
    "ensembles",
    __doc__,
    epochs=(None, 20, 1),
    depth=(110, 56, 20),
    active_units=(23, 12, 3),
    contrast=("vgg15", "plain20", "vgg15"),
    images=(10_000, 1000, 20),
    samples=(1000, 20, 1),
)
net = {"depth": experiment["depth"], "placement": "full_preact"}
whole = experiment.train("whole", net)
drawn = experiment.train("effective paths", net | {"active_units": experiment["active_units"]})
contrast = experiment.train(experiment["contrast"], experiment["contrast"])

model, units = whole.model, len(whole.model.chain.units)
held_out = analysis.sample(model, experiment.data, experiment["images"])
training = analysis.sample(model, experiment.data, experiment["images"], split="train")
single = {
    "ResNet": analysis.delete_each_unit(model, *held_out),
    "no shortcuts": analysis.delete_each_layer(contrast.model, *held_out),
}
many, swaps = analysis.delete_random_units(model, *held_out), analysis.swap_random_units(model, *held_out)
norms = analysis.path_gradients(model, *training, samples=experiment["samples"])
effective = analysis.effective_range(analysis.gradient_shares(norms, units))

by_unit, by_layer = single["ResNet"], single["no shortcuts"]
without_unit = f"{by_unit['intact']:.1f} to {median(by_unit['errors']):.1f}"
without_layer = f"{by_layer['intact']:.1f} to {median(by_layer['errors'].values()):.1f}"
results = [
    ("Test error (%)", error(whole.accuracy), 6.10),
    ("The same, trained on effective paths", error(drawn.accuracy), 5.96),
    ("Median error (%) on deleting a unit", without_unit, "almost unchanged"),
    ("The same for a layer, without shortcuts", without_layer, "to chance, 90"),
    ("Effective path lengths", f"{effective['shortest']} to {effective['longest']} of {units}", "5 to 17 of 54"),
    ("Their share of the paths", f"{effective['paths']:.2%}", "0.45%"),
]
experiment.publish(
    [dict(zip(("measure", "ours", "paper"), result, strict=True)) for result in results],
    {"single": single, "many": many, "swaps": swaps, "norms": norms},
    single=analysis.plots.single_deletions(single),
    many=analysis.plots.random_deletions(many),
    swaps=analysis.plots.swaps(swaps),
    paths=analysis.plots.path_gradients(norms, units),
)
