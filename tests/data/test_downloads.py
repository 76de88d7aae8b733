"""Data as it is published gives what its authors meant, or a message with the cause."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import static
from PIL import Image

import keras_resnets as kr

KINDS = ["elm", "ash", "oak", "ash"]
TAGS = [["ash"], ["ash", "old oak"], [], ["old oak"]]
HOT = [[1, 0], [1, 1], [0, 0], [0, 1]]


def photos(folder, suffix=".jpg"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(static(4)):
        Image.fromarray(pixels).save(Path(folder, f"p{number}{suffix}"))
    return [f"p{number}{suffix}" for number in range(4)]


def table(path, /, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame, suffix = pd.DataFrame(columns), Path(path).suffix
    writers = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    frame.to_json(path, orient="records", lines=True) if suffix == ".jsonl" else writers[suffix](path, index=False)
    return path


def found(data):
    """For each split, its one folder, and the labels by name."""
    return {
        name: (
            *{image.resolve().parent.relative_to(Path.cwd()).as_posix() for image in split.images},
            [data.classes[n] for n in split.labels],
        )
        for name, split in data.splits.items()
    }


def inside_split_folders():
    for split in ("train", "valid"):
        flags = {kind: [int(own == kind) for own in KINDS] for kind in sorted(set(KINDS))}
        table(f"set/{split}/_classes.csv", filename=photos(f"set/{split}"), **flags)
    return {"train": "set/train", "val": "set/valid"}


def json_lines():
    for split in ("train", "test"):
        table(f"set/{split}/metadata.jsonl", file_name=photos(f"set/{split}"), label=KINDS)
    return {"train": "set/train", "test": "set/test"}


def a_competition():
    ids = [Path(name).stem for name in photos("set/train_images")]
    table("set/train.csv", id_code=ids, diagnosis=KINDS)
    table("set/test.csv", id_code=[Path(name).stem for name in photos("set/test_images")])
    table("set/sample_submission.csv", id_code=ids, diagnosis=["ash"] * 4)
    return {"train": "set/train_images"}


def another_machines_paths():
    table(
        "set/inner/labels.xlsx",
        path=[f"D:\\work\\data\\images\\{name}" for name in photos("set/inner/images")],
        kind=KINDS,
    )
    photos("set/inner/thumbnails")
    return {"train": "set/inner/images"}


def beside_the_images():
    table("set/annotations/train.parquet", image=photos("set/JPEGImages"), label=KINDS)
    return {"train": "set/JPEGImages"}


def a_split_column_with_secret_labels():
    names = [f"{folder}/{name}" for folder in "ab" for name in photos(f"set/{folder}")]
    table("set/all.csv", image=names, label=KINDS + [""] * 4, partition=["train"] * 4 + ["test"] * 4)
    return {"train": "set/a"}


LAYOUTS = [inside_split_folders, json_lines, a_competition, another_machines_paths, beside_the_images]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_root_of_a_download_works_as_it_is(layout):
    expected = layout()
    assert found(kr.load_data("set")) == {name: (at, KINDS) for name, at in expected.items()}


def test_a_column_of_splits_has_any_name_and_may_hide_the_test_labels():
    a_split_column_with_secret_labels()
    assert found(kr.load_data("set/all.csv")) == {"train": ("set/a", KINDS)}


def test_class_folders_under_wrapped_splits_and_beside_unlabelled_ones(capsys):
    for folder in ("seg_train/seg_train/ash", "seg_train/seg_train/elm", "seg_test/seg_test/ash", "seg_pred/seg_pred"):
        photos(f"a/{folder}")
    for folder in ("train/ash/images", "train/elm/images", "val/images", "test/unknown"):
        photos(f"b/{folder}")
    for folder in ("ash", "elm", "test"):
        photos(f"c/{folder}")
    for root, sizes in (("a", {"train": 8, "test": 4}), ("b", {"train": 8}), ("c", {"train": 8})):
        data = kr.load_data(root)
        assert (data.classes, {name: len(split) for name, split in data.splits.items()}) == (("ash", "elm"), sizes)
        assert "Left out" in capsys.readouterr().err


def test_splits_without_any_labels_are_no_classes():
    photos("set/train"), photos("set/test")
    with pytest.raises(kr.UsageError, match="splits without labels"):
        kr.load_data("set")


def test_a_name_must_match_one_file_and_a_missing_one_takes_no_namesake():
    table("set/labels.csv", image=photos("set/large"), label=KINDS), photos("set/small")
    with pytest.raises(kr.UsageError, match=r"set/large/p0.jpg, set/small/p0.jpg.*--images"):
        kr.load_data("set/labels.csv")
    assert found(kr.load_data("set/labels.csv", images="set/small")) == {"train": ("set/small", KINDS)}
    table("set/labels.csv", image=[f"/mnt/large/p{number}.jpg" for number in range(4)], label=KINDS)
    Path("set/large/p2.jpg").unlink()
    with pytest.raises(kr.UsageError, match=r"Cannot read 1 .*\n.*large/p2.jpg"):
        kr.load_data("set/labels.csv").scanned()


def test_parquet_shards_hold_the_images_and_the_names_of_the_classes():
    features = {"label": {"_type": "ClassLabel", "names": ["ash", "elm"]}}
    Path("set/data").mkdir(parents=True)
    images = [{"bytes": Path(name).read_bytes(), "path": None} for name in photos(".", ".png")]
    for name, labels in (("train-0", [1, 0, 0, 1]), ("train-1", [0, 0, 1, 1]), ("test-0", [-1] * 4)):
        rows = pa.table(
            {"image": images, "label": labels}, metadata={"huggingface": json.dumps({"info": {"features": features}})}
        )
        pq.write_table(rows, f"set/data/{name}.parquet")
    data = kr.load_data("set")
    assert (list(data.splits), data.classes, data.split().labels.tolist()) == (
        ["train"],
        ("ash", "elm"),
        [1, 0, 0, 1, 0, 0, 1, 1],
    )
    np.testing.assert_array_equal(Image.open(io.BytesIO(data.split().images[1])), static(4)[1])


ENCODINGS = {
    "lists": {"tags": TAGS},
    "arrays": {"tags": [np.array(tags, str) for tags in TAGS]},
    "multi-hot lists": {"tags": HOT},
    "multi-hot arrays": {"tags": list(np.array(HOT, float))},
    "-1 and 1": dict(zip("ab", np.array(HOT).T * 2 - 1, strict=True)),
    "booleans": dict(zip("ab", np.array(HOT, bool).T, strict=True)),
}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_several_labels_in_each_encoding_and_format(encoding, suffix):
    data = kr.load_data(table(f"t{suffix}", image=photos("."), **ENCODINGS[encoding]), task="multilabel")
    assert data.split().labels.tolist() == HOT
    assert encoding not in ("lists", "arrays") or data.classes == ("ash", "old oak")


def test_an_uncertain_cell_is_unknown():
    data = kr.load_data(
        table("t.csv", image=photos("."), spot=[1, 0, -1, None], rust=["?", 1, 0, 1]), task="multilabel"
    )
    assert data.split().labels.tolist() == [[1, -1], [0, 1], [-1, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells", [["ash", "elm", "ash elm", "elm"], ["ash", "ash|oak", "elm", "elm"], TAGS[:2] * 2, HOT]
)
def test_cells_that_look_like_several_labels_get_a_question(cells):
    with pytest.raises(kr.UsageError, match="--task multilabel"):
        kr.load_data(table("t.csv", image=photos("."), label=cells))


def test_names_of_several_words_and_codes_are_classes():
    for cells, task in (
        (["red oak", "red elm", "old oak", "ash"], None),
        (["NA", "EU", "AS", "NA"], None),
        (["ash", "elm", "ash elm", "elm"], "classification"),
    ):
        assert set(kr.load_data(table("t.csv", image=photos("."), label=cells), task=task).classes) == set(cells)


def test_no_row_is_taken_for_the_header_and_no_header_for_a_row():
    names = photos(".")
    pd.DataFrame({"kind": KINDS}, index=names).to_csv("t.csv")
    assert kr.load_data("t.csv").label == ("kind",)
    for header in ("image,kind\n", ""):
        Path("t.csv").write_text(
            f"{header}IMG_7,ash\n" + "".join(f"{n},{k}\n" for n, k in zip(names, KINDS, strict=True))
        )
        assert len(kr.load_data("t.csv").split()) == 5


def test_a_list_of_labels_is_checked_as_a_table_is():
    assert kr.load_data((static(3), ["ash", "ash ", "elm"])).classes == ("ash", "elm")
    assert kr.load_data((static(3), [-1, 1, 1])).split().labels.tolist() == [0, 1, 1]
    with pytest.raises(kr.UsageError, match="Use one spelling"):
        kr.load_data((static(3), ["ash", "Ash", "elm"]))


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["real_images", "fake_images"], ("fake_images", "real_images")),
        (["freight_train", "passenger_train"], ("freight_train", "passenger_train")),
        (["bus", "car", "train"], ("bus", "car", "train")),
        (["ash", "elm", "all/ash", "all/elm"], ("ash", "elm")),
    ],
)
def test_class_folders_stay_classes_beside_another_table(folders, classes):
    for folder in folders:
        names = photos(f"set/PetImages/{folder}")
    table("set/PetImages/cameras.csv", file=[f"{folder}/{name}" for name in names], camera=list("abab"))
    assert kr.load_data("set").classes == classes


def test_tables_win_over_patients_folders_and_give_class_folders_their_splits():
    for split, patients in (("train", "ab"), ("valid", "cd")):
        paths = [f"{split}/{patient}/{name}" for patient in patients for name in photos(f"one/{split}/{patient}")]
        table(f"one/{split}.csv", path=paths, label=KINDS * 2)
    paths = [f"{kind}/{name}" for kind in ("ash", "elm") for name in photos(f"two/{kind}")]
    for split, rows in (("train", paths[::2]), ("test", paths[1::2])):
        table(f"two/{split}.csv", path=rows, label=[row[:3] for row in rows])
    assert (kr.load_data("one").classes, list(kr.load_data("two").splits)) == (("ash", "elm", "oak"), ["train", "test"])


def test_a_split_keeps_to_its_folder_and_our_own_results_are_no_table():
    a_competition()
    Path("set/train_images/p1.jpg").unlink()
    Path("set/train-check.csv").write_text("file,problem,label\r\n", "utf-8-sig")
    assert not kr.load_data("set").split().images[1].exists()
