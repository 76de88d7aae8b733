"""What a user has changed in a net's layers since it was built: regularisers, activations, LoRA and the like.

A model is saved as its architecture and these changes, by the role of each changed layer.
"""

import json
import random
import warnings
from typing import Any

import keras

from keras_resnets.errors import UsageError
from keras_resnets.nets.architecture import Architecture
from keras_resnets.nets.assembly import build_chain
from keras_resnets.nets.chain import Chain

Customizations = dict[str, dict[str, dict[str, Any]]]
"""For each changed layer, the entries of its `"config"` and the settings of its `"variables"` that differ."""

_ADVICE = "Your own functions and classes need a name and @keras.saving.register_keras_serializable()."


def find(chain: Chain, arch: Architecture, prefix: str) -> Customizations:
    """Compare the layers with new ones, which are made under the global dtype policy."""
    state = random.getstate()  # each initialiser draws a seed
    built = {layer.name: layer for layer in build_chain(arch, prefix).layers}
    random.setstate(state)
    customizations = {}
    for layer in chain.layers:
        usual = serialised(built[layer.name].get_config())
        config = {k: v for k, v in serialised(layer.get_config()).items() if k != "trainable" and v != usual.get(k)}
        variables = {weight.name: settings for weight in layer.weights if (settings := _settings(weight, layer))}
        if config or variables:
            customizations[layer.name.removeprefix(prefix)] = {"config": config, "variables": serialised(variables)}
    return customizations


def check(chain: Chain, customizations: Customizations, prefix: str) -> None:
    """Refuse what would not come back."""
    for layer in chain.layers:
        if change := customizations.get(layer.name.removeprefix(prefix)):
            try:
                _changed(layer, change["config"])
                keras.saving.deserialize_keras_object(change["variables"], safe_mode=True)
            except Exception as error:  # each of Keras' registries raises its own
                settings = ", ".join([*change["config"], *change["variables"]])
                raise UsageError(
                    f"The model could not be loaded again, because of a change to {layer.name} ({settings}). {_ADVICE}"
                ) from error


def check_model(model: keras.Model) -> None:
    """The same for a whole model of the user's."""
    state = random.getstate()
    try:
        config = {key: value for key, value in serialised(model).items() if key != "compile_config"}
        keras.saving.deserialize_keras_object(config, safe_mode=True)
    except Exception as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise UsageError(f"The model could not be loaded again once saved. {_ADVICE} Keras said: {cause}") from error
    random.setstate(state)


def in_layers(chain: Chain, customizations: Customizations, prefix: str) -> Chain:
    """A chain that is not yet built, with the changed layers made anew."""

    def swap(layer: keras.Layer) -> keras.Layer:
        config = customizations.get(layer.name.removeprefix(prefix), {}).get("config")
        return _changed(layer, config) if config else layer

    return chain.replacing(swap) if customizations else chain


def in_variables(chain: Chain, customizations: Customizations, prefix: str) -> None:
    for layer in chain.layers:
        variables = customizations.get(layer.name.removeprefix(prefix), {}).get("variables", {})
        for weight in layer.weights:
            for name, value in variables.get(weight.name, {}).items():
                setattr(weight, name, keras.saving.deserialize_keras_object(value, safe_mode=True))


def _settings(weight: keras.Variable, layer: keras.Layer) -> dict[str, Any]:
    settings = {name: getattr(weight, name) for name in ("regularizer", "constraint") if getattr(weight, name)}
    is_frozen_alone = layer.trainable and not weight.trainable and weight.name in ("kernel", "bias", "gamma", "beta")
    return settings | ({"trainable": False} if is_frozen_alone else {})


def _changed(layer: keras.Layer, config: dict[str, Any]) -> keras.Layer:
    whole = serialised(layer)
    return keras.saving.deserialize_keras_object(whole | {"config": whole["config"] | config}, safe_mode=True)


def serialised(value: Any) -> Any:
    """As JSON, and without the numbers that Keras gives to objects which it meets twice."""
    with warnings.catch_warnings(action="ignore"):
        text = json.dumps(keras.saving.serialize_keras_object(value))
    return json.loads(text, object_hook=lambda found: {k: v for k, v in found.items() if k != "shared_object_id"})
