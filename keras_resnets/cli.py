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

_MODEL = "A name (resnet20, resnetv2_110, resnet50d), a .keras file, a run folder or hf://OWNER/REPO."
Model = Annotated[str, Argument(help=_MODEL)]
Data = Annotated[
    str, Argument(help="digits, a TFDS name, a folder of class folders, a download, a table or an .npz file.")
]
Weights = Annotated[str | None, Option(help="For a name: imagenet, cifar10, hf://OWNER/REPO, a file or none.")]
Recipe = Annotated[
    str | None, Option(help="fast, paper, finetune or probe.", show_default="fast, or finetune with weights")
]
Epochs = Annotated[int | None, Option(help="The schedule is stretched to fit.", show_default="the recipe's")]
BatchSize = Annotated[int | None, Option(help="Over all devices together.", show_default="the recipe's")]
ImageSize = Annotated[
    str | None, Option(help="128, or a height and width: 128x256.", show_default="from the data or weights")
]
Precision = Annotated[str, Option(help="auto, float32, mixed, bfloat16 or float16.")]
Seed = Annotated[int, Option(help="Decides everything that is drawn at random.")]
_TABLES: dict[str, Any] = {"rich_help_panel": "Labels in a table"}
Label = Annotated[list[str] | None, Option(help="The column to learn. Repeat for more.", **_TABLES)]
Task = Annotated[str | None, Option(help="classification, multilabel or regression.", **_TABLES)]
Group = Annotated[str | None, Option(help="Rows that share this column stay on one side of a split.", **_TABLES)]
Separator = Annotated[str | None, Option(help="Between the labels in a cell.", show_default="spaces", **_TABLES)]
Folder = Annotated[Path | None, Option(help="The images' folder.", show_default="the table's", **_TABLES)]
Changes = Annotated[
    list[str] | None, Option("--set", help="Any field of the recipe, as in mixup=0.2.", metavar="NAME=VALUE")
]
Unlabelled = Annotated[Path | None, Option(help="A folder of more images, which a teacher labels.")]
Images = Annotated[list[Path], Argument(help="Image files, and folders of them.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Force = Annotated[bool, Option("--force", help="Replace a file that is not an earlier result of this command.")]


@app.command()
def check(
    data: Data,
    report: Annotated[Path | None, Option(help="Show the findings as pictures in this .html file.")] = None,
    csv: Annotated[Path | None, Option(help="Write a row for each problem to this file.")] = None,
    force: Force = False,
    as_json: Json = False,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Find duplicates, wrong labels, outliers and bad files before training. It changes none of the data."""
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
    resize: Annotated[str | None, Option(help="squash, pad or crop.", show_default="squash, or the model's")] = None,
    precision: Precision = "auto",
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="The run folder.", show_default="runs/DATA-MODEL")] = None,
    xla: Annotated[bool | None, Option(help="Compile the step with XLA.", show_default="on GPUs")] = None,
    sync_bn: Annotated[bool, Option("--sync-bn", help="Normalise over all devices' images.")] = False,
    folds: Annotated[int | None, Option(help="Cross-validate in so many folds, and then learn all images.")] = None,
    teacher: Annotated[str | None, Option(help="A model or a table of probabilities to learn from too.")] = None,
    unlabelled: Unlabelled = None,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Train or fine-tune a model. The same command again continues the run."""
    run = _library().train(**_parsed(locals()))
    for split, scores in run.record["results"].items():
        print(f"{split} {run.metric.title} {run.metric.show(scores[run.metric.name])} on {scores['images']:,} images")
    print(f"Saved in {run.folder}")


@app.command()
def evaluate(
    model: Model,
    data: Data,
    weights: Weights = None,
    split: Annotated[str | None, Option(help="train, val or test.", show_default="the last that exists")] = None,
    views: Annotated[str, Option(help="center, test_size, ten_crop or multi_scale.")] = "center",
    precision: Precision = "float32",
    against: Annotated[str | None, Option(help="Compare with this model, on images that neither has learned.")] = None,
    confusion: Annotated[Path | None, Option(help="Draw the confusion matrix into this picture.")] = None,
    csv: Annotated[Path | None, Option(help="Write each image's label and answer to this file.")] = None,
    report: Annotated[Path | None, Option(help="Write the scores and the worst mistakes to this .html file.")] = None,
    force: Force = False,
    as_json: Json = False,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Score a model on labelled images that it was not trained on."""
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
    top: Annotated[int, Option(help="How many classes to list.")] = 5,
    csv: Annotated[Path | None, Option(help="Write the results to this file too.")] = None,
    explain: Annotated[Path | None, Option(help="Write a Grad-CAM picture of each image to this folder.")] = None,
    precision: Precision = "float32",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """List the likeliest classes of images, or the numbers that they show."""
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
    out: Annotated[Path, Option(help="The .npz file for files and embeddings.")],
    weights: Weights = None,
    precision: Precision = "float32",
    force: Force = False,
) -> None:
    """Write the pooled features of images."""
    result = _library().embed(**locals())
    print(f"Wrote {len(result.files):,} embeddings of {result.embeddings.shape[1]:,} numbers to {out}.")
    raise typer.Exit(int(bool(result.unreadable)))


@app.command()
def search(
    data: Data,
    model: Annotated[str | None, Option(help="The name of the net to vary.", show_default="one that suits")] = None,
    space: Annotated[str, Option(help="placement, shortcut, both, or keywords such as attention,norm.")] = "both",
    depths: Annotated[list[int] | None, Option("--depth", help="A depth to try. Repeat for more.")] = None,
    learning_rates: Annotated[list[float] | None, Option("--rate", help="A rate to try. Repeat for more.")] = None,
    tuner: Annotated[str, Option(help="grid, random or bayesian.")] = "grid",
    max_trials: Annotated[int | None, Option(help="The most variants to try.", show_default="all, or 10")] = None,
    seeds: Annotated[int, Option(help="Runs for each variant. Their median counts.")] = 1,
    recipe: Recipe = None,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    changes: Changes = None,
    image_size: ImageSize = None,
    precision: Precision = "auto",
    out: Annotated[Path | None, Option(help="The search folder.", show_default="searches/DATA-MODEL-SPACE")] = None,
    label: Label = None,
    task: Task = None,
    group: Group = None,
    separator: Separator = None,
    images: Folder = None,
) -> None:
    """Rank shortcuts and placements on a validation split. The same command again continues the search."""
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
    contrast: Annotated[str | None, Option(help="A trained net without shortcuts, to show beside it.")] = None,
    budget: Annotated[float, Option(help="Seconds to spend. Fewer images are used to fit.")] = 300,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="The report's folder.", show_default="reports/DATA-MODEL")] = None,
    force: Force = False,
    images: Folder = None,
) -> None:
    """Delete and reorder units, trace gradients along paths, and write one HTML report."""
    print(_library().analyze(**locals()).path)


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Argument(help="An .onnx, .tflite or .keras file, or a folder for a SavedModel.")],
    weights: Weights = None,
    int8: Annotated[str | None, Option(help="Quantise to int8, calibrated on this data.", metavar="DATA")] = None,
    format: Annotated[str | None, Option(help="timm, for a folder that timm loads.", show_default="OUT's")] = None,
    resize_inside: Annotated[bool, Option("--resize-inside", help="Make an ONNX file take any image size.")] = False,
    force: Force = False,
    images: Folder = None,
) -> None:
    """Write a model for serving, and check it in its own runtime."""
    result = _library().export(**locals())
    print(result)


@app.command()
def shrink(
    model: Annotated[str, Argument(help="A run folder or a .keras file.")],
    data: Data,
    faster: Annotated[float, Option(help="How many times as fast its ONNX file must be.")] = 2.0,
    out: Annotated[Path | None, Option(help="The run folder.", show_default="runs/DATA-MODEL-shrunk")] = None,
    epochs: Epochs = None,
    unlabelled: Unlabelled = None,
    precision: Precision = "auto",
    seed: Seed = 0,
    images: Folder = None,
) -> None:
    """Make a trained model faster: delete units, downscale inside, and train on with the original as teacher."""
    print(_library().shrink(**locals()))


@app.command()
def models(as_json: Json = False) -> None:
    """List the named nets."""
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
