"""Timing contenders in turns.

Each contender is a process of its own, and only one runs at a time, for a second or two. A ratio is the median
over the rounds of two contenders' speeds in the same round, so a machine whose speed drifts favours nobody.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any

TURN_SECONDS = 1.5
QUIET = 0.1  # the most cores that others may use, on average, while a benchmark runs
COMMAND = str(Path(sys.executable).with_name("keras-resnets"))

_CPU = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
INSTRUCTIONS = next((name for name in ("amx_bf16", "avx512_bf16", "avx512f", "avx2") if name in _CPU), "other")
DTYPES = ["float32", "bfloat16"] if "bf16" in INSTRUCTIONS else ["float32"]  # what this CPU computes natively


def _others_seconds() -> float:
    """The processor time of the whole machine, stolen time included, less that of this process and its children."""
    if not Path("/proc/stat").exists():
        return 0.0
    user, nice, system, _, _, irq, soft, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + irq + soft + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


_START = time.monotonic(), _others_seconds()


class Clock:
    """A contender makes one when it begins to build its model, and calls it after each step."""

    def __init__(self, items_per_step: float) -> None:
        self.items, self.steps, self.started = items_per_step, None, time.perf_counter()

    def __call__(self, steps: int = 1) -> None:
        seconds = time.perf_counter() - self.started
        if self.steps is None:
            return self._end_turn(seconds)
        self.steps += steps
        if seconds >= TURN_SECONDS:
            self._end_turn(self.steps * self.items / seconds)

    def repeat(self, step: Callable[[], Any]) -> None:
        while True:
            step()
            self()

    def _end_turn(self, result: float) -> None:
        print("result", result, flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        self.steps, self.started = 0, time.perf_counter()


def race(
    names: Iterable[str], rounds: int, start_together: bool = False, pythons: dict[str, str] | None = None
) -> dict[str, dict[str, Any]]:
    """Run this script again with `--contender NAME` for each. Gives their first steps and their rounds.

    `pythons` has the interpreter of each contender that needs an environment of its own.
    """

    def answer(process: subprocess.Popen[str]) -> float:
        assert process.stdout
        for line in process.stdout:
            if line.startswith("result"):
                return float(line.split()[1])
        sys.exit(f"This contender failed: {process.args}")

    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "TMPDIR": scratch, "TORCHINDUCTOR_CACHE_DIR": scratch}
        processes, first_steps, results = {}, {}, {}
        try:
            for name in names:
                command = [(pythons or {}).get(name, sys.executable), *sys.argv, "--contender", name]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                processes[name] = subprocess.Popen(command, env=environment, text=True, **pipes)
                first_steps[name] = None if start_together else answer(processes[name])
            for name, process in processes.items():
                results[name] = {"first_step": round(first_steps[name] or answer(process), 2), "rounds": []}
            for _ in range(rounds + 1):
                for name, process in processes.items():
                    print(file=process.stdin, flush=True)
                    results[name]["rounds"].append(round(answer(process), 2))
        finally:
            for process in processes.values():
                process.communicate()
    for result in results.values():
        del result["rounds"][0]  # a warm-up
        result["speed"] = median(result["rounds"])
    return results


def measured(*command: object, out: Any = subprocess.DEVNULL) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a command."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=out)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def ratio(a: dict[str, Any], b: dict[str, Any]) -> float:
    return median(x / y for x, y in zip(a["rounds"], b["rounds"], strict=True))


def publish(name: str, rows: list[dict[str, Any]], is_timed: bool = True, **details: Any) -> None:
    """Print a table, and store it in results/ for the docs, beside those of other kinds of CPU."""
    from keras_resnets._support.tables import show

    show(list(rows[0]), (row.values() for row in rows))
    others = (_others_seconds() - _START[1]) / (time.monotonic() - _START[0])
    if is_timed and others > QUIET:
        sys.exit(f"Other work took {others:.2f} cores meanwhile, so these ratios are not stored.")
    record = {"command": " ".join(["python", *sys.argv]), "machine": _machine(), "rows": rows, **details}
    (Path(__file__).parent / "results" / f"{name}-{INSTRUCTIONS}.json").write_text(json.dumps(record) + "\n")


def _machine() -> str:
    name = next((line.split(": ")[1] for line in _CPU.splitlines() if "model name" in line), platform.processor())
    backend, packages = os.environ.get("KERAS_BACKEND", "tensorflow"), []
    for package in (backend, "keras", "torch", "onnxruntime"):
        try:
            packages.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    gpus = subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null").splitlines()
    devices = " and ".join([*gpus, f"{os.cpu_count()} cores of {name} with {INSTRUCTIONS}"])
    return f"{devices}; {', '.join(packages)}"
