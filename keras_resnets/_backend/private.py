"""Every private name of Keras, TensorFlow, TFDS and keras-tuner that we use.

Each has a public way to fall back on, or else `tests/test_private.py` names it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any


def parts_of(layer: Any) -> list[Any]:
    """The layers that a Keras layer holds itself."""
    return layer._flatten_layers(include_self=False, recursive=False)


def first_input(model: Any, inputs: Any) -> Any:
    """As a functional model takes it, whether it came alone, in a list or in a dict."""
    return model._standardize_inputs(inputs)[0]


def set_oracle_folder(oracle: Any, folder: str) -> None:
    """Only a tuner gives its oracle one."""
    oracle._set_project_dir(folder, "oracle")


def reserve_collective_keys() -> None:
    """Each MirroredStrategy numbers its collectives from one base. Left alone, the next one that a caller makes would
    reuse our numbers for other shapes, which breaks collectives for the whole process."""
    import tensorflow as tf

    if hasattr(tf.distribute.MirroredStrategy, "_collective_key_base"):
        tf.distribute.MirroredStrategy._collective_key_base += 100


def has_backend_started() -> bool:
    """Whether TensorFlow or JAX is known to have started its threads, which a mere import does not."""
    with suppress(KeyError, AttributeError):
        if sys.modules["tensorflow.python.eager.context"].context_safe()._initialized:
            return True
    with suppress(KeyError, AttributeError):
        return sys.modules["jax._src.xla_bridge"].backends_are_initialized()
    return False


def may_be_deterministic() -> bool:
    """Whether TensorFlow's op determinism is on, or cannot be told."""
    try:
        from tensorflow.python.framework.config import is_op_determinism_enabled
    except ImportError:
        return True
    return is_op_determinism_enabled()


@cache
def uses_one_dnn() -> bool:
    """Whether TensorFlow itself is known to use oneDNN in this process."""
    try:
        from tensorflow.python.util._pywrap_util_port import IsMklEnabled
    except ImportError:
        return False
    return IsMklEnabled()


def register_twins(prefix: str, names: Sequence[str]) -> bool:
    """Give hidden ops the gradients of the public ones without the prefix. Whether there are such ops."""
    import tensorflow as tf

    try:
        from tensorflow.python.framework import op_def_registry, ops

        if op_def_registry.get(prefix + names[0]) is None or not hasattr(ops.Graph, "_create_op_internal"):
            return False
        for name in names:
            tf.RegisterGradient(prefix + name)(ops._gradient_registry.lookup(name))
    except (ImportError, AttributeError):
        return False
    return True


def create_op(graph: Any, kind: str, inputs: Sequence[Any], attributes: dict[str, Any], name: str) -> Any:
    create = getattr(graph, "_create_op_internal", graph.create_op)
    return create(kind, list(inputs), attrs=attributes, name=name)


@contextmanager
def op_callback(callback: Callable[..., Any]) -> Iterator[None]:
    """Have TensorFlow call this for each op that it traces meanwhile, if it can."""
    try:
        from tensorflow.python.framework.op_callbacks import add_op_callback, remove_op_callback
    except ImportError:
        yield
        return
    add_op_callback(callback)
    try:
        yield
    finally:
        remove_op_callback(callback)


@contextmanager
def impatient_tfds() -> Iterator[None]:
    """Offline, TFDS would spend minutes on its bucket, and minutes more on retrying a download."""
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    settings = {(gcs_utils, "_is_gcs_disabled"): True, (downloader, "MAX_RETRIES"): 4}
    before = {place: getattr(*place) for place in settings if hasattr(*place)}
    try:
        for place in before:
            setattr(*place, settings[place])
        yield
    finally:
        for place, value in before.items():
            setattr(*place, value)


@contextmanager
def serving(oracle: Any, address: str) -> Iterator[int]:
    """An oracle's service, and its port. keras-tuner's own server never ends if one of its workers has died."""
    import grpc
    from keras_tuner.src import protos
    from keras_tuner.src.distribute.oracle_chief import OracleServicer

    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    protos.get_service_grpc().add_OracleServicer_to_server(OracleServicer(oracle), server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise OSError(
            f"The chief cannot listen at {address}. Choose this machine's address, and a free port."
        ) from error
    server.start()
    try:
        yield port
    finally:
        server.stop(1).wait()


def oracle_client(address: str, seconds: float) -> Any:
    """keras-tuner's own, which reads the same address from the environment, or `None` if no chief answers in time."""
    import grpc
    from keras_tuner.src.distribute.oracle_client import OracleClient

    with grpc.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 200)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(seconds)
        except grpc.FutureTimeoutError:
            return None
    return OracleClient(None)
