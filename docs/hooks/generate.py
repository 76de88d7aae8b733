"""A MkDocs hook that fills `<!-- name arguments -->` in a page from the code and the recorded results."""

import io
import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

import typer.main
from latex2mathml.converter import convert

import keras_resnets as kr
from keras_resnets import cli
from keras_resnets.nets import architecture
from keras_resnets.nets.names import REFUSED

ROOT = Path(__file__).parents[2]
FINDINGS = ROOT / "examples/findings/results"
REPORT = FINDINGS / "resnetv2_110-report.json"
sys.path.append(str(Path(__file__).parent))
import diagrams  # noqa: E402


def table(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join("" if cell is None else str(cell) for cell in line) + " |" for line in lines)


def recorded(name):
    """A benchmark's results, one for each kind of CPU that it was run on."""
    paths = sorted(ROOT.glob(f"benchmarks/results/{name}-*.json"))
    if not paths:
        raise FileNotFoundError(f"The benchmark {name} has no results.")
    return [json.loads(path.read_text()) for path in paths]


def benchmark(name):
    return "\n\n".join(f"`{r['command']}`, on {r['machine']}:\n\n{table(r['rows'])}" for r in recorded(name))


def scaling():
    rows = [
        result["rows"][0]
        | {"check": f"`{result['command'].split()[-1]}`", "CPU": re.search(r"with (\w+)", result["machine"])[1]}
        for result in recorded("scaling")
    ]
    return f"`python benchmarks/scaling.py CHECK`, on two cores:\n\n{table(rows)}"


def finding(name):
    """The table of a script in examples/findings, under what it took to make."""
    result = json.loads((FINDINGS / f"{name}.json").read_text())
    return f"This took {result['training_minutes']:.0f} minutes on {result['machine']}.\n\n{table(result['rows'])}"


def verdicts(name):
    return table(json.loads((FINDINGS / f"{name}.json").read_text())["numbers"]["verdicts"])


def report():
    """The summary of the recorded `analyze` report."""
    numbers = json.loads(REPORT.read_text())
    method = f"{numbers['images']:,} test images, and {numbers['paths']['samples']} paths of each length"
    return f"This took {numbers['seconds']} seconds on two cores, with {method}.\n\n{table(numbers['summary'])}"


def zoo(weights):
    rows = [
        {"name": f"`{m['name']}`"}
        | (_weights(m) if m["weights"] else {"depth": m["depth"]})
        | {"parameters": f"{m['parameters']:,}"}
        | {"multiply-adds": f"{m['multiply_adds'] / 1e9:.2f} G at {m['image_size']} px"}
        for m in kr.models()
        if (m["weights"] or "random") == weights
    ]
    return table(rows)


def _weights(model):
    """A repository is shown by its tag, which `name.tag` loads."""
    tag = model["source"].partition(".")[2] if model["source"].startswith("hf://") else None
    revision = f" at `{model['revision'][:7]}`" if model["revision"] else ""
    link = f"https://huggingface.co/{model['source'].removeprefix('hf://')}"
    accuracy = model["accuracy"] and f"{model['accuracy']:.2f}"
    return ({"weights": f"[{tag}]({link}){revision}"} if tag else {}) | {"top-1": accuracy, "licence": model["licence"]}


def refused():
    return table([{"name": f"`{name}`", "why not": f"{why[0].upper()}{why[1:]}."} for name, why in REFUSED.items()])


def recipes():
    names = ("FAST", "FINETUNE", "PROBE", "PAPER_CIFAR", "PAPER_IMAGENET")
    values = {name: asdict(getattr(kr.recipes, name)) for name in names}

    values["PROBE"] = {key: value if key in kr.recipes.OF_A_PROBE else None for key, value in values["PROBE"].items()}

    def short(value):
        return ", ".join(f"{part:.3g}" for part in value) if isinstance(value, tuple) else value

    return table(
        [{"": f"`{key}`"} | {f"`{n}`": short(values[n][key]) for n in names} for key in list(values["FAST"])[1:]]
    )


def commands():
    sections = []
    for name, command in typer.main.get_command(cli.app).commands.items():
        rows = []
        for parameter in command.params:
            is_option = parameter.opts[0].startswith("-")
            default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
            label = " / ".join(parameter.opts + parameter.secondary_opts) if is_option else parameter.name.upper()
            rows.append({"": f"`{label}`", "meaning": parameter.help, "default": None if default is False else default})
        sections.append(f"## {name}\n\n{command.help}\n\n{table(rows)}")
    return "\n\n".join(sections)


def units(option):
    values = architecture.CHOICES[option]
    return '<div class="diagrams">' + "".join(diagrams.unit(option, value) for value in values) + "</div>"


def analysis(name):
    """A figure of the recorded `analyze` report."""
    numbers = json.loads(REPORT.read_text())
    norms = {int(length): norm for length, norm in numbers["paths"]["norms"].items()}
    arguments = (norms, numbers["paths"]["units"]) if name == "path_gradients" else (numbers[name],)
    getattr(kr.analysis.plots, name)(*arguments).savefig(picture := io.BytesIO(), format="png", dpi=120)
    return picture.getvalue()


_FUNCTIONS = (benchmark, scaling, finding, verdicts, report, zoo, refused, recipes, commands, units)
GENERATORS = {function.__name__: function for function in _FUNCTIONS}
FIGURES = ("single_deletions", "random_deletions", "swaps", "path_gradients")


def on_files(files, config):
    from mkdocs.structure.files import File

    for name in FIGURES:
        files.append(File.generated(config, f"figures/{name}.png", content=analysis(name)))
    for path in FINDINGS.glob("*.png"):
        files.append(File.generated(config, f"figures/{path.name}", abs_src_path=str(path)))


def on_page_markdown(markdown, **context):
    markdown = re.sub(r"^<!-- (\w+) ?(.*?) -->$", lambda m: GENERATORS[m[1]](*m[2].split()), markdown, flags=re.M)
    formula = '<div class="formula">{}</div>'.format
    return re.sub(r"^\$\$(.+)\$\$$", lambda m: formula(convert(m[1], display="block")), markdown, flags=re.M)
