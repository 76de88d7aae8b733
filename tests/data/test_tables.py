from pathlib import Path

import pandas as pd
import pytest
from helpers import static
from PIL import Image

import keras_resnets as kr
from keras_resnets.metadata import Card

ROWS = [
    ("photos/a.png", "rust", "rust miner", "1.5", "ann"),
    ("photos/b b.png", "héalthy", "", "-0.25", "ann"),
    ("photos/c.png", "rust", "rust", "1200", "bo"),
]
HEADER = ("image", "label", "diseases", "severity", "grower")


def table(rows=ROWS, header=HEADER, mark=",", end="\n"):
    return "".join(mark.join(row) + end for row in (header, *rows))


def read(text, name="set/leaves.csv", **options):
    Path("set/photos").mkdir(parents=True, exist_ok=True)
    for (path, *_), pixels in zip(ROWS, static(3), strict=True):
        Image.fromarray(pixels).save(Path("set", path))
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return kr.load_data(name, **options)


def with_commas(rows):
    return [(*row[:3], row[3].replace(".", ","), row[4]) for row in rows]


SAVED = {
    "clean": table(),
    "semicolons and decimal commas": table(with_commas(ROWS), mark=";"),
    "quoted decimal commas": table([[f'"{cell}"' for cell in row] for row in with_commas(ROWS)]),
    "tabs": table(mark="\t"),
    "a BOM and Windows' line ends": table(end="\r\n").encode("utf-8-sig"),
    "old Macs' line ends": table(end="\r"),
    "UTF-16": table(mark="\t").encode("utf-16"),
    "Windows' paths": table().replace("photos/", ".\\photos\\"),
    "stray spaces": table(mark=" , ", end="\u00a0\n"),
    "empty rows": "\n" + table(end="\n,,,,\n\n"),
    "a title": "Leaves of 2024, first survey\nsep=,\n\n" + table(),
    "a title that a spreadsheet filled up": "Leaves;;;;\n;;;;\n" + table(mark=";"),
    "a mark after each row": table(end=",\n"),
    "pandas' index": table([(str(n), *row) for n, row in enumerate(ROWS)], ("", *HEADER)),
    "the header in capitals, and twice": table(ROWS[:1], map(str.upper, HEADER))
    + table(ROWS[1:], map(str.upper, HEADER)),
    "an accent apart from its letter": table().replace("é", "e\u0301"),
    "thousands": table().replace("1200", '"1,200"'),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_data(form):
    one = read(SAVED[form])
    assert list(one.split().images) == [Path("set", row[0]) for row in ROWS]
    assert (one.classes, one.split().labels.tolist()) == (("héalthy", "rust"), [1, 0, 1])
    several = read(SAVED[form], label="diseases", task="multilabel")
    assert (several.classes, several.split().labels.tolist()) == (("miner", "rust"), [[1, 1], [0, 0], [0, 1]])
    assert read(SAVED[form], label="severity", task="regression").split().labels.tolist() == [[1.5], [-0.25], [1200]]


NUMBERS = {"label": "severity", "task": "regression"}
REFUSED = [
    (table(), {"label": "severity"}, "Row 2 .* '1.5' .* --task regression"),
    (table(), {"label": "size"}, "no column 'size'. It has: image, label"),
    (table(), {"task": "sorting"}, "Unknown task"),
    (table().replace("label", "kind"), {}, "--label: kind, diseases"),
    (table().replace("héalthy", ""), {}, "Row 3 .* is empty under 'label'"),
    (table().replace("héalthy", "#N/A"), {}, "Row 3 .* missing value"),
    (table().replace("héalthy", "Rust"), {}, "both 'rust' and 'Rust'"),
    (table().replace("c.png,rust", "a.png,miner"), {}, "Row 4 .* another label"),
    (table().replace("photos/c", "C:\\photos\\c"), {}, "Row 4 .* Windows drive"),
    (table().replace("grower", "label"), {}, "two columns named 'label'"),
    (table().replace("1.5", "1,5"), NUMBERS, "Row 2 .* header ends before it"),
    (table().replace("1.5", "1.5 cm"), NUMBERS, "Row 2 .* not a number"),
    (table([(*ROWS[0][:3], "1.234", "ann")], mark=";"), NUMBERS, "decimals or thousands"),
    (table(mark=";").replace("rust miner", "rust, miner"), {"label": "diseases", "task": "multilabel"}, "--separator"),
    (table().encode("cp1252"), {}, "not in UTF-8"),
    (table([]), {}, "names image files"),
    ("", {}, "names image files"),
]


@pytest.mark.parametrize(("text", "options", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_table_that_could_mean_two_things_is_refused_with_the_cause(text, options, message):
    with pytest.raises(kr.UsageError, match=message):
        read(text, **options)


def test_columns_of_flags_numbered_classes_a_split_column_and_no_header():
    flags = read("file,rust,miner\nphotos/a.png,1,\nphotos/c.png,TRUE,1\n", task="multilabel")
    assert (flags.classes, flags.split().labels.tolist()) == (("rust", "miner"), [[1, 0], [1, 1]])
    assert read("photos/a.png,10\nphotos/c.png,2.0\n").classes == ("2", "10")
    data = read("split,file,kind\nTest,photos/a.png,b\ntrain,photos/c.png,a\n")
    assert {name: split.labels.tolist() for name, split in data.splits.items()} == {"test": [1], "train": [0]}


def test_frames_paths_and_tables_by_split_share_one_list_of_classes():
    read(table())
    frame = pd.read_csv("set/leaves.csv").assign(image=lambda rows: "set/" + rows.image)
    frame.loc[1, "diseases"] = None
    names = [["rust", "miner"], [], ["rust"]]
    for source, options in (
        (frame, {"label": "diseases"}),
        (frame.assign(diseases=names), {"label": "diseases"}),
        ((frame.image, names), {}),
        ((list(frame.image), list(frame.diseases)), {}),
    ):
        data = kr.load_data(source, task="multilabel", **options)
        assert (data.classes, data.split().labels.tolist()) == (("miner", "rust"), [[1, 1], [0, 0], [0, 1]])
        assert data.split().images[1] == Path("set/photos/b b.png")
    both = kr.load_data({"train": "set/leaves.csv", "test": frame[2:]}, label="diseases", task="multilabel")
    assert both.split("test").labels.tolist() == [[0, 1]]
    assert kr.load_data((frame.image, frame.severity), task="regression").split().labels[1, 0] == -0.25
    with pytest.raises(kr.UsageError, match="--task regression"):
        kr.load_data((frame.image, frame.severity))


def test_labels_that_look_like_their_columns_numbers_are_kept():
    assert kr.load_data((static(3), [0, 1, 0]), task="regression").split().labels.tolist() == [[0], [1], [0]]
    assert kr.load_data((static(2), [[0, 1], [0, 0]]), task="multilabel").split().labels.tolist() == [[0, 1], [0, 0]]


def test_a_model_is_not_scored_on_another_column_than_it_learned():
    read("file,age\nphotos/a.png,3\n")
    card = Card(kr.Transform((8, 8)), task="regression", label=("severity",))
    with pytest.raises(kr.UsageError, match="lacks severity"):
        kr.load_data("set/leaves.csv", card=card)
    assert kr.load_data("set/leaves.csv", label="age", card=card).classes == ("age",)
