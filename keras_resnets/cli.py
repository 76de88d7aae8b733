"""The `keras-resnets` command. Each subcommand calls the public function of its name, and prints the result."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import keras_resnets as kr
from keras_resnets._backend import startup
from keras_resnets._support.progress import note
from keras_resnets._support.tables import show
from keras_resnets.errors import DivergedError, UnreadableError, UsageError

app = typer.Typer(
    help="Build, train, fine-tune, search, analyse and export the networks of the ResNet papers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_MODEL = "The model: a name (resnet18, resnetv2_110, resnet50d), a .keras file, a run folder or hf://OWNER/REPO."
Model = Annotated[str, Argument(help=_MODEL)]
Data = Annotated[
    str,
    Argument(
        help="The dataset: a folder with a folder for each class, a table, an .npz file, or a name such as cifar10."
    ),
]
Weights = Annotated[
    str | None,
    Option(help="Weights for a named model, else untrained: imagenet, cifar10, hf://OWNER/REPO, a file or none."),
]
Recipe = Annotated[
    str | None,
    Option(
        help="The training recipe: fast, paper, finetune or probe (a linear probe).",
        show_default="fast, or finetune with weights",
    ),
]
Epochs = Annotated[
    int | None,
    Option(help="The number of epochs. The learning rate schedule is stretched to fit.", show_default="the recipe's"),
]
BatchSize = Annotated[
    int | None, Option(help="The batch size, over all devices together.", show_default="the recipe's")
]
ImageSize = Annotated[
    str | None,
    Option(
        help="The input size in pixels, as 128 or as height and width: 128x256.",
        show_default="from the data or weights",
    ),
]
Precision = Annotated[
    str, Option(help="The precision: float32, bfloat16, float16, mixed, or auto, which is mixed where it is faster.")
]
Seed = Annotated[int, Option(help="The random seed, which makes the result reproducible.")]
_TABLES: dict[str, Any] = {"rich_help_panel": "Labels in a table"}
Label = Annotated[
    list[str] | None, Option(help="The column with the labels. Repeat it for several columns.", **_TABLES)
]
Task = Annotated[
    str | None,
    Option(help="The task: classification, multilabel (multi-label classification) or regression.", **_TABLES),
]
Group = Annotated[
    str | None,
    Option(help="A column, such as a patient id, whose rows stay in one split to prevent leakage.", **_TABLES),
]
Separator = Annotated[
    str | None, Option(help="What separates the labels in a multi-label cell.", show_default="spaces", **_TABLES)
]
Folder = Annotated[
    Path | None, Option(help="The folder that holds the table's images.", show_default="the table's folder", **_TABLES)
]
Changes = Annotated[
    list[str] | None,
    Option("--set", help="Set any field of kr.Recipe, such as mixup=0.2 or frozen_stages=3.", metavar="NAME=VALUE"),
]
Unlabelled = Annotated[Path | None, Option(help="A folder of unlabelled images, which a teacher gives pseudo-labels.")]
Images = Annotated[list[Path], Argument(help="The image files, or folders of them.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Force = Annotated[bool, Option("--force", help="Overwrite a file even if this command did not write it.")]


@app.command()
def check(
    data: Data,
    report: Annotated[Path | None, Option(help="Write an HTML report with pictures to this file.")] = None,
    csv: Annotated[Path | None, Option(help="Write a CSV file with a row for each problem.")] = None,
    force: Force = False,
    as_json: Json = False,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Find duplicates, wrong labels, outliers and corrupt files before training. The data is not changed."""
    findings = _library().check(**_parsed(locals()))
    if as_json:
        return _print_json(findings.to_json())
    if findings.classes:
        show(("class", ">images"), ((name, f"{count:,}") for name, count in findings.classes.items()))
    print(f"\n{findings}.")
    if not (report or csv):
        print("To see them, add --report check.html or --csv check.csv.")


@app.command()
def train(
    data: Data,
    model: Annotated[str | None, Option(help=_MODEL, show_default="one that suits the images")] = None,
    weights: Weights = None,
    recipe: Recipe = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.", show_default="the recipe's")] = None,
    changes: Changes = None,
    image_size: ImageSize = None,
    resize: Annotated[
        str | None, Option(help="How images are resized: squash, pad or crop.", show_default="squash, or the model's")
    ] = None,
    precision: Precision = "auto",
    seed: Seed = 0,
    out: Annotated[
        Path | None,
        Option(help="The folder for the model, its checkpoint and its logs.", show_default="runs/DATA-MODEL"),
    ] = None,
    xla: Annotated[bool | None, Option(help="Compile the training step with XLA.", show_default="on GPUs")] = None,
    sync_bn: Annotated[bool, Option("--sync-bn", help="Synchronise batch norm across the devices.")] = False,
    folds: Annotated[
        int | None, Option(help="Run k-fold cross-validation with this k, then train on all the images.")
    ] = None,
    teacher: Annotated[
        str | None, Option(help="The teacher for knowledge distillation: a model or a table of probabilities.")
    ] = None,
    unlabelled: Unlabelled = None,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Train a model, or fine-tune a pretrained one (transfer learning). Run the same command again to resume."""
    run = _library().train(**_parsed(locals()))
    for split, scores in run.record["results"].items():
        print(f"{split} {run.metric.title} {run.metric.show(scores[run.metric.name])} on {scores['images']:,} images")
    print(f"Saved in {run.folder}")


@app.command()
def evaluate(
    model: Model,
    data: Data,
    weights: Weights = None,
    split: Annotated[
        str | None, Option(help="The split to score: train, val or test.", show_default="test, or else val")
    ] = None,
    views: Annotated[
        str, Option(help="Test-time augmentation: center (none), test_size, ten_crop or multi_scale.")
    ] = "center",
    precision: Precision = "float32",
    against: Annotated[
        str | None, Option(help="Compare with this model, on images that neither was trained on.")
    ] = None,
    confusion: Annotated[Path | None, Option(help="Draw the confusion matrix into this image file.")] = None,
    csv: Annotated[Path | None, Option(help="Write a CSV file with each image's label and prediction.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report with the metrics and the worst mistakes.")] = None,
    force: Force = False,
    as_json: Json = False,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Measure a model's accuracy and other metrics on labelled images that it was not trained on."""
    result = _library(needs_keras=False).evaluate(**_parsed(locals()))
    if as_json:
        return _print_json(result.to_json())
    columns, rows = result.table()
    show(("", *(f">{column}" for column in columns)), rows)
    print(f"\n{result}")
    for line in result.remarks():
        print(line)


@app.command()
def predict(
    model: Model,
    images: Images,
    weights: Weights = None,
    top: Annotated[int, Option(help="The number of classes to list for each image.")] = 5,
    csv: Annotated[Path | None, Option(help="Write the predictions to this CSV file too.")] = None,
    explain: Annotated[Path | None, Option(help="Write a Grad-CAM heatmap of each image to this folder.")] = None,
    precision: Precision = "float32",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Run inference: list the likeliest classes of each image, or the values of a regression."""
    options = _parsed(locals())
    try:
        results = _library(needs_keras=False).predict(**options)
    except UnreadableError as error:
        if not as_json:
            raise
        note(f"Error: {error}")
        results = [{"file": failure.image, "error": failure.cause} for failure in error.failures]
    if as_json:
        _print_json(results)
    elif any("values" in result for result in results):
        rows = (
            (None if place else _shown(result), name, f"{result['values'][place]:.5g}")
            for result in results
            for place, name in enumerate(result.get("targets", ()))
        )
        show(("file", "target", ">value"), rows)
    else:
        rows = (
            (None if rank else _shown(result), name, f"{result['probabilities'][rank]:.1%}")
            for result in results
            for rank, name in enumerate(result.get("classes", ()))
        )
        show(("file", "class", ">probability"), rows)
    raise typer.Exit(int(any("error" in result for result in results)))


@app.command()
def embed(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(help="The .npz file to write, with the arrays files and embeddings.")],
    weights: Weights = None,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Extract an embedding, or feature vector, from each image."""
    result = _library().embed(**locals())
    print(f"Wrote {len(result.files):,} embeddings of {result.embeddings.shape[1]:,} numbers to {out}.")
    raise typer.Exit(int(bool(result.unreadable)))


@app.command()
def search(
    data: Data,
    model: Annotated[
        str | None, Option(help="The name of the model to vary.", show_default="one that suits the images")
    ] = None,
    space: Annotated[
        str, Option(help="The search space: placement, shortcut, both, or keywords such as attention,norm.")
    ] = "both",
    depths: Annotated[list[int] | None, Option("--depth", help="A depth to try. Repeat it for several.")] = None,
    learning_rates: Annotated[
        list[float] | None, Option("--rate", help="A learning rate to try. Repeat it for several.")
    ] = None,
    tuner: Annotated[str, Option(help="The search method: grid, random or bayesian.")] = "grid",
    max_trials: Annotated[
        int | None, Option(help="The largest number of variants to try.", show_default="all, or 10")
    ] = None,
    seeds: Annotated[int, Option(help="The number of runs of each variant, which is ranked by their median.")] = 1,
    recipe: Recipe = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    changes: Changes = None,
    image_size: ImageSize = None,
    precision: Precision = "auto",
    out: Annotated[
        Path | None,
        Option(help="The folder for the trials and their ranking.", show_default="searches/DATA-MODEL-SPACE"),
    ] = None,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Tune the architecture and the learning rate on a validation split. Run the same command again to resume."""
    result = _library().search.search(**_parsed(locals()))
    rows = (
        (row["rank"], row["variant"], result.metric.show(result.score(row)), row["diverged"] or None)
        for row in result.ranking
    )
    show((">rank", "variant", f">validation {result.metric.title}", ">diverged"), rows)
    print(f"\nSaved in {result.folder}")


@app.command()
def analyze(
    model: Model,
    data: Data,
    weights: Weights = None,
    contrast: Annotated[str | None, Option(help="A trained plain net, without shortcuts, to compare with.")] = None,
    budget: Annotated[float, Option(help="The time to spend, in seconds. Less time uses fewer images.")] = 300,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="The folder for the report.", show_default="reports/DATA-MODEL")] = None,
    force: Force = False,
    images: Folder = None,
) -> None:
    """Delete and reorder units, trace gradients along paths, and write one HTML report."""
    print(_library().analyze(**locals()).path)


@app.command()
def export(
    model: Model,
    out: Annotated[
        Path, Argument(help="What to write: an .onnx, .tflite or .keras file, or a folder for a SavedModel.")
    ],
    weights: Weights = None,
    int8: Annotated[str | None, Option(help="Quantise to int8, calibrated on this data.", metavar="DATA")] = None,
    format: Annotated[
        str | None,
        Option(help="Pass timm to write a folder that timm loads in PyTorch.", show_default="from the suffix"),
    ] = None,
    resize_inside: Annotated[bool, Option("--resize-inside", help="Make an ONNX file take any image size.")] = False,
    force: Force = False,
    images: Folder = None,
) -> None:
    """Export a model for a server, a browser or a phone, and check it in its own runtime."""
    result = _library().export(**locals())
    print(result)


@app.command()
def shrink(
    model: Annotated[str, Argument(help="The trained model: a run folder or a .keras file.")],
    data: Data,
    faster: Annotated[float, Option(help="The speed-up that its ONNX file must reach.")] = 2.0,
    out: Annotated[
        Path | None,
        Option(help="The folder for the model, its checkpoint and its logs.", show_default="runs/DATA-MODEL-shrunk"),
    ] = None,
    epochs: Epochs = None,
    unlabelled: Unlabelled = None,
    precision: Precision = "auto",
    seed: Seed = 0,
    images: Folder = None,
) -> None:
    """Make a trained model faster by pruning, a lower inner resolution and knowledge distillation."""
    print(_library().shrink(**locals()))


@app.command()
def models(as_json: Json = False) -> None:
    """List the named models and their pretrained weights."""
    if as_json:
        return _print_json(kr.models())
    rows = (
        (
            m["name"],
            m["depth"],
            m["image_size"],
            f"{m['parameters']:,}",
            f"{m['multiply_adds'] / 1e9:.2f} G",
            m["weights"],
        )
        for m in kr.models()
    )
    show(("name", ">depth", ">pixels", ">parameters", ">multiply-adds", "weights"), rows)


def _library(needs_keras: bool = True) -> Any:
    """The package. `predict` and `evaluate` import Keras only if their model needs it."""
    startup.own_process()
    if needs_keras:
        startup.import_keras_quickly()
    return kr


def _parsed(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options as its function takes them."""
    changes = {"changes": kr.recipes.parse_changes(options["changes"])} if options.get("changes") else {}
    return {name: value for name, value in options.items() if name != "as_json"} | changes


def _shown(result: dict[str, Any]) -> str:
    return result["file"] + " (unfamiliar)" * result.get("unfamiliar", False)


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def main() -> None:
    try:
        app()
    except (DivergedError, ConnectionError, MemoryError) as error:
        note(f"Error: {error}")
        sys.exit(1)
    except (UsageError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2)
