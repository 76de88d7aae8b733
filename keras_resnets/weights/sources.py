"""From what a caller gives as `weights` to a `Trained`."""

import json
import re
import zipfile
from dataclasses import replace
from functools import reduce
from pathlib import Path

import h5py
import keras

from keras_resnets._support import records, sidecars
from keras_resnets._support.files import PathLike, as_path, json_object
from keras_resnets._support.progress import note
from keras_resnets.errors import DownloadError, UsageError
from keras_resnets.metadata import Seen
from keras_resnets.migration.models import card_from, load_card
from keras_resnets.nets.model import ResNet, deep_recursion, read_description
from keras_resnets.nets.net import CARD, net_of
from keras_resnets.weights import foreign
from keras_resnets.weights.trained import Trained, trained_of

PICKLES = (".pt", ".pth", ".th", ".bin", ".ckpt", ".pkl", ".tar")
CONVERSION = (
    "python -c \"import sys, torch, safetensors.torch as st; d = torch.load(sys.argv[1], 'cpu', weights_only=True); "
    "st.save_file({k: v.contiguous() for k, v in d.get('state_dict', d).items()}, sys.argv[2])\" "
)


def read_trained(weights: PathLike) -> Trained:
    if str(weights).startswith("hf://"):
        return _from_hub(str(weights))
    path = as_path(weights)
    if not path.exists():
        raise UsageError(f"{weights} does not exist. Weights are a path, hf://OWNER/REPO, imagenet or cifar10.")
    if model := load_saved(path):
        if not isinstance(model, ResNet):
            raise UsageError(
                f"{path} holds a model that keras-resnets did not build. Pass it as the model, and not as weights."
            )
        return trained_of(model, str(path))
    if path.name == foreign.WEIGHTS and path.with_name(foreign.CONFIG).exists():
        path = path.parent
    if path.is_dir():
        return _from_folder(path, str(path))
    if path.suffix.lower() in PICKLES:
        raise _pickle_error(path)
    return foreign.read_state_dict(path)


def load_saved(path: Path) -> keras.Model | None:
    """The model in a run or search folder, a `.keras` file or a `.weights.h5` file. `None` for other paths."""
    folder = path.parent if path.name == records.MODEL else path
    kind = next((kind for kind in (records.RUN, records.SEARCH) if (folder / kind.record).exists()), None)
    record = json_object(folder / kind.record) if kind else {}
    if kind or (folder / records.MODEL).exists():
        path = folder / records.MODEL
    remedy = f" The command that made the {kind.kind} writes it anew from what the folder holds." if kind else ""
    if kind and not path.exists():
        if record.get("status") == "finished":
            raise UsageError(f"{path} is missing.{remedy}")
        raise UsageError(f"{folder} has no model yet ({records.MODEL}). The command that started it will finish it.")
    if not path.name.endswith((".keras", ".h5")):
        return None
    try:
        model = _load_keras(path) if path.suffix == ".keras" else _load_weights(path)
    except UsageError:
        raise
    except Exception as error:  # zipfile, json, h5py and Keras each raise their own
        raise UsageError(f"{path} is damaged, or is not a model that Keras can open: {error}.{remedy}") from error
    if isinstance(model, ResNet) and not model.card.seen and model.card.seen.unrecorded is not None:
        model.adopt(replace(model.card, seen=Seen(unrecorded=record.get("settings", {}) if model.is_trained else None)))
    if hasattr(model, CARD) and "transform" in (beside := sidecars.read_beside(path)):
        net = net_of(model)
        net.card = replace(net.card, seen=card_from(beside).seen)
    return model


def _load_keras(path: Path) -> keras.Model:
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
        if config.get("registered_name") == keras.saving.get_registered_name(ResNet):
            read_description(config["config"])  # Keras would bury the message for a newer format
            return keras.saving.load_model(path, compile=False)
        with deep_recursion():
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
        with archive.open("model.weights.h5") as file, h5py.File(file) as weights:
            names: list[str] = []
            weights.visit(names.append)
            cards = {name: load_card(weights[name]) for name in names if name.endswith(f"{CARD}/vars")}
    if found := [card for card in cards.values() if card]:  # its own, and those of the user's models inside it
        net = net_of(model)
        card = cards.get(f"{CARD}/vars") or replace(net.card, group=found[0].group)
        net.card = replace(card, seen=reduce(Seen.including, (inner.seen for inner in found), card.seen))
    return model


def _load_weights(path: Path) -> ResNet:
    with h5py.File(path) as file:
        model = ResNet.from_description(json.loads(bytes(file["vars/description"][:])))
    model.load_weights(path)
    return model


def _from_hub(source: str) -> Trained:
    """Downloads once. Afterwards the hub's cache serves the files, with or without a network."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = source.removeprefix("hf://").partition("@")

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(repository, name, revision=revision or None))

    def exists(name: str) -> bool:
        """Only the hub's own answer, now or from the cache, says that a file does not. An outage is an error."""
        try:
            return bool(fetch(name))
        except errors.RemoteEntryNotFoundError:
            return False
        except errors.LocalEntryNotFoundError:
            if try_to_load_from_cache(repository, name, revision=revision or None) is None:
                raise
            return False

    try:
        config = fetch(foreign.CONFIG)
        if not exists(foreign.WEIGHTS):
            raise _pickle_error(f"{source} has no {foreign.WEIGHTS}. A pytorch_model.bin")
        if "model_type" in config.read_text("utf-8"):
            exists(foreign.PROCESSOR)
        try:
            exists("README.md")
        except errors.LocalEntryNotFoundError:  # a cache that another library filled lacks it
            note(f"The README of {source} could not be downloaded, so its licence may be missing.")
    except UsageError:
        raise
    except Exception as error:  # the hub's and its HTTP client's
        raise DownloadError(
            f"Could not download {source}. Check the name and the network, or pass a folder with its files. "
            f"The hub said: {error}"
        ) from error
    return _from_folder(config.parent, source)


def _from_folder(folder: Path, source: str) -> Trained:
    if not all((folder / name).exists() for name in (foreign.WEIGHTS, foreign.CONFIG)):
        if (folder / "saved_model.pb").exists():
            raise UsageError(f"{folder} is a SavedModel, which is for TensorFlow Serving. Give its run folder.")
        if (folder / "pytorch_model.bin").exists():
            raise _pickle_error(folder / "pytorch_model.bin")
        raise UsageError(f"{folder} holds no model: neither model.keras, nor {foreign.WEIGHTS} with {foreign.CONFIG}.")
    trained, readme = foreign.read_repository(folder, source), folder / "README.md"
    if trained.card and "transform" in (beside := sidecars.read_beside(folder)):
        trained = replace(trained, card=replace(trained.card, seen=card_from(beside).seen))
    stated = readme.exists() and re.search(r"^license: *(\S+)", readme.read_text("utf-8", "replace"), re.MULTILINE)
    return trained.licensed(stated[1]) if stated else trained


def _pickle_error(what: object) -> UsageError:
    return UsageError(
        f"{what} is a pickle, which can run code, so it is never opened. Convert it with PyTorch:\n"
        f"  {CONVERSION}PICKLE {foreign.WEIGHTS}"
    )
