"""What this machine is good at."""

import ctypes
import gc
import os
import platform
from functools import cache
from pathlib import Path

import keras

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
        return "bfloat16" if has_accelerator() else None
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        major = min(tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,))[0] for gpu in gpus)
        return "bfloat16" if major >= 8 else "float16" if major == 7 else None
    cpu = Path("/proc/cpuinfo")
    has_kernels = cpu.exists() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return "bfloat16" if has_kernels and "avx512_bf16" in cpu.read_text() else None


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
