"""Trials side by side, through keras-tuner's chief and workers.

A worker holds a lock in the shared folder for as long as it lives. Once none does, the chief finishes what is left.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import keras
from filelock import FileLock, Timeout

from keras_resnets._backend import private
from keras_resnets._support.progress import note
from keras_resnets.errors import UsageError
from keras_resnets.search.oracles import Score, work

TUNER_ID, IP, PORT = "KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT"
PATIENCE = 600  # seconds that a worker waits for the chief
_WORKER = "import json, sys, keras_resnets as kr; kr.search(**json.load(sys.stdin))"


def role() -> str | None:
    """`"chief"` or `"worker"` as in keras-tuner, or `None` if the environment names no oracle."""
    if IP not in os.environ:
        return None
    if not (os.environ.get(TUNER_ID) and os.environ.get(PORT, "").isdecimal()):
        raise UsageError(f"{IP} is set, so {TUNER_ID} needs chief or a worker's name, and {PORT} a number.")
    return "chief" if "chief" in os.environ[TUNER_ID] else "worker"


def local_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them. TensorFlow takes none of their memory for this."""
    if keras.backend.backend() != "tensorflow":
        return []
    import tensorflow as tf

    physical = tf.config.list_physical_devices("GPU")
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(physical))))).split(",")
    return [names[physical.index(gpu)] for gpu in tf.config.get_visible_devices("GPU")]


@contextmanager
def as_worker(folder: Path) -> Iterator[Any]:
    """Gives the chief's oracle, once that answers."""
    name, address = os.environ[TUNER_ID], f"{os.environ[IP]}:{os.environ[PORT]}"
    try:
        lock = _lock(folder, name).acquire(timeout=5)
    except Timeout:
        raise UsageError(f"Another worker is called {name}. Give each its own {TUNER_ID}.") from None
    with lock:
        if (oracle := private.oracle_client(address, PATIENCE)) is None:
            raise ConnectionError(
                f"No chief answers at {address}. Start the same command there, with {TUNER_ID}=chief."
            )
        yield oracle


def lead(
    oracle: Any, folder: Path, score: Score, report: Callable[[], None], gpus: Sequence[str], arguments: dict[str, Any]
) -> None:
    """Serve the oracle until every trial has ended. Workers are started here for `gpus`, and otherwise by the user."""
    address = "127.0.0.1:0" if gpus else f"{os.environ[IP]}:{os.environ[PORT]}"
    with private.serving(oracle, address) as port, ExitStack() as stack:
        processes = [stack.enter_context(_worker(f"gpu{n}", gpu, port, arguments)) for n, gpu in enumerate(gpus)]
        note(f"Trials run in parallel on {len(gpus)} GPUs." if gpus else f"The chief waits for workers at {address}.")
        while True:
            time.sleep(0.1)
            report()
            has_begun = all(process.poll() is not None for process in processes) if gpus else bool(oracle.trials)
            if has_begun and _finish_alone(oracle, folder, score):
                return


def _finish_alone(oracle: Any, folder: Path, score: Score) -> bool:
    """Unless a worker lives. Under the name of one that has died, the oracle gives its trial again."""
    if any(map(_is_held, (folder / ".workers").glob("*"))):
        return False
    for name in list(oracle.ongoing_trials):
        with _lock(folder, name):
            note(f"The worker {name} has stopped, so the chief finishes its trial.")
            work(oracle, name, score)
    work(oracle, "chief", score)
    return not oracle.ongoing_trials


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path).acquire(timeout=0):
            return False
    except Timeout:
        return True


def _lock(folder: Path, name: str) -> FileLock:
    return FileLock(folder / ".workers" / quote(name, safe=""))


@contextmanager
def _worker(name: str, gpu: str, port: int, arguments: dict[str, Any]) -> Iterator[subprocess.Popen[str]]:
    settings = {
        TUNER_ID: name,
        IP: "127.0.0.1",
        PORT: str(port),
        "CUDA_VISIBLE_DEVICES": gpu,
        "no_grpc_proxy": "127.0.0.1",
    }
    command = [sys.executable, "-P", "-c", _WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | settings, text=True) as process:
        assert process.stdin
        json.dump(arguments, process.stdin)
        process.stdin.close()
        try:
            yield process
        finally:
            process.terminate()
