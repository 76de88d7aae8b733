"""Pages that hold their own pictures. All text in them is escaped."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from keras_resnets._support import figures, files

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def embedded(picture: "Figure | Image.Image") -> str:
    """As the source of an image."""
    buffer, kind = io.BytesIO(), "jpeg" if isinstance(picture, Image.Image) else "png"
    if isinstance(picture, Image.Image):
        picture.save(buffer, kind, quality=88)
    else:
        figures.render(picture, buffer, format=kind)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def write(path: Path, package: str, kind: files.Output, values: dict[str, Any]) -> None:
    """Fill the `report.html` of a package."""
    import jinja2

    root, folder = package.split(".")
    templates = jinja2.Environment(loader=jinja2.PackageLoader(root, "."), autoescape=True)
    template = templates.get_template(f"{folder}/report.html")
    with files.replacing(path) as partial:
        partial.write_text(template.render(values, mark=kind.mark), "utf-8", "replace")
