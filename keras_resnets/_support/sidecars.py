"""The JSON file beside an export. It belongs to the file whose checksum it holds."""

import hashlib
from pathlib import Path
from typing import Any

from keras_resnets._support.files import json_object


def path_beside(export: Path) -> Path:
    return export.parent / f"{export.name}.json"


def read_beside(export: Path) -> dict[str, Any]:
    """It is empty if there is none, or if it states another file's checksum."""
    stated = json_object(path_beside(export))
    return {} if "sha256" in stated and stated["sha256"] != checksum(export) else stated


def checksum(path: Path) -> str:
    """Of a file, or of all that a folder holds."""
    content = hashlib.sha256()
    for file in filter(Path.is_file, sorted(path.rglob("*")) if path.is_dir() else [path]):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: content)
    return content.hexdigest()
