"""What this machine is good at."""

import ctypes
import gc
import os
import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

import keras

from keras_resnets._backend import private
from keras_resnets._support.progress import note
from keras_resnets.errors import check_choice

PRECISIONS = ("auto", "float32", "mixed", "bfloat16", "float16")


def choose_policy(precision: str, xla: bool = False) -> str:
    """The Keras dtype policy for a `precision`. `"auto"` is mixed only where that is faster."""
    check_choice("precision", precision, PRECISIONS)
    dtype = {"auto": native_half() or "float32", "mixed": native_half() or "bfloat16"}.get(precision, precision)
    if dtype == "bfloat16" and (xla or keras.backend.backend() == "jax") and not has_accelerator():
        # XLA convolves in float32 there anyway, and it miscompiles a reduction that it fuses with such a conv to NaN.
        if precision != "auto":
            note("XLA cannot be trusted with bfloat16 on a CPU, so this runs in float32.")
        return "float32"
    return dtype if dtype == "float32" else f"mixed_{dtype}"


def has_accelerator() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


@cache
def native_half() -> str | None:
    """The 16-bit type that the backend's default device multiplies faster than float32, if any."""
    if keras.backend.backend() == "jax":
        import jax

        if jax.default_backend() != "gpu":
            return "bfloat16" if jax.default_backend() == "tpu" else None
        capabilities = (str(getattr(device, "compute_capability", "")) for device in jax.local_devices())
        return _half_of_nvidia(min(int(text.split(".")[0]) if text[:1].isdigit() else 0 for text in capabilities))
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        major = min(tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,))[0] for gpu in gpus)
        return _half_of_nvidia(major)
    cpu = Path("/proc/cpuinfo")
    has_kernels = cpu.exists() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return "bfloat16" if has_kernels and "avx512_bf16" in cpu.read_text("utf-8") else None


def _half_of_nvidia(generation: int) -> str | None:
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else None


def xla_works() -> bool:
    """On TensorFlow's GPUs. Apple's have no XLA, and it has no deterministic gradient of max pooling."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return all("compute_capability" in known for known in details) and not private.may_be_deterministic()


def note_idle_gpu() -> None:
    """Say so if an NVIDIA GPU is there, and neither usable nor hidden on purpose."""
    if has_accelerator() or "CUDA_VISIBLE_DEVICES" in os.environ or not (program := shutil.which("nvidia-smi")):
        return
    if subprocess.run([program, "-L"], capture_output=True).stdout.startswith(b"GPU"):
        fix = 'pip install "jax[cuda12]"' if keras.backend.backend() == "jax" else 'pip install "tensorflow[and-cuda]"'
        where = " Windows needs WSL 2 for that." * (platform.system() == "Windows")
        note(f"This machine has an NVIDIA GPU that {keras.backend.backend()} cannot use. Run: {fix}.{where}")


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each freed activation back to the kernel, which must zero it for the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 2**25)
        mallopt(trim_threshold, 2**30)


def give_back_freed_memory() -> None:
    """Between two tasks that each need much, and that glibc would serve from different heaps."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
