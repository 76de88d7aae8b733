import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import assert_same_weights, photo_folder, python, rows_in, scramble, static, wait_for

import keras_resnets as kr
from keras_resnets._backend import hardware, placement, small_maps, startup
from keras_resnets._backend.swapping import swapping
from keras_resnets._backend.workers import Workers
from keras_resnets.training import flat, plan, step, trainer

FROZEN = kr.Recipe(epochs=2, batch_size=16, learning_rate=1e-3, shift=1, freeze_bn=True)
WORKER = """
import sys, keras_resnets as kr
recipe = kr.Recipe(epochs=int(sys.argv[2]), batch_size=16, learning_rate=1e-3, shift=1, freeze_bn=True)
run = kr.train("data.npz", "start.keras", recipe=recipe, precision="float32", out=sys.argv[1])
run.model.save(sys.argv[1] + ".keras")
"""


@pytest.fixture
def stored(noise):
    np.savez("data.npz", x_train=noise[0][0], y_train=noise[0][1], x_test=noise[1][0], y_test=noise[1][1])
    scramble(kr.ResNetV1(8, input_shape=(8, 8, 3), classes=3)).save("start.keras")
    return "data.npz", "start.keras"


def two_replicas():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@contextmanager
def workers(epochs):
    """Two real processes on loopback, each with a folder of its own."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, f"worker{i}", str(epochs)], env=os.environ | {"TF_CONFIG": config}
        )
        for i, config in enumerate(configs)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.heavy
def test_two_replicas_under_xla_agree_with_one(stored, monkeypatch):
    one = kr.train(*stored, recipe=FROZEN, precision="float32", out="one")
    inside_xla, gradients = [], step.Step.gradients

    def spy(*arguments):
        inside_xla.append(tf.__internal__.get_enclosing_xla_context() is not None)
        return gradients(*arguments)

    monkeypatch.setattr(step.Step, "gradients", spy)
    two = kr.train(*stored, recipe=FROZEN, precision="float32", out="two", strategy=two_replicas(), xla=True)
    assert set(inside_xla) == {True}
    assert (two.record["xla"], two.record["replicas"]) == (True, 2)
    assert_same_weights(one.model, two.model)
    # 13 test images fill neither a batch nor the replicas evenly.
    assert two.record["results"]["test"] == pytest.approx(one.record["results"]["test"], rel=1e-4)
    assert two.record["results"]["test"]["images"] == 13


@pytest.mark.heavy
def test_synchronised_bn_makes_two_replicas_equal_one(stored):
    recipe = FROZEN.replace(freeze_bn=False, epochs=1)
    one = kr.train(*stored, recipe=recipe, precision="float32", out="one")
    two = kr.train(*stored, recipe=recipe, precision="float32", out="two", strategy=two_replicas(), sync_bn=True)
    assert_same_weights(one.model, two.model, 5e-5)


def test_bn_averages_are_the_mean_over_the_replicas(stored):
    recipe = FROZEN.replace(freeze_bn=False, steps=1)
    runs = (
        kr.train(*stored, recipe=recipe, precision="float32", out=str(i), strategy=s)
        for i, s in enumerate((None, two_replicas()))
    )
    np.testing.assert_allclose(*(run.model.get_layer("stem_bn").moving_mean for run in runs), atol=1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize(("precision", "xla"), [("float16", True), ("bfloat16", False)])
def test_half_precision_follows_float32(stored, precision, xla, monkeypatch):
    """Each step sees all the images, so a run that skips its first steps is a shorter run."""
    recipe = kr.Recipe(steps=8, batch_size=48, learning_rate=1e-4, momentum=0, drops=(), flip=False)
    monkeypatch.setattr(step, "_FIRST_LOSS_SCALE", 2.0**20)
    half = kr.train(*stored, recipe=recipe, precision=precision, strategy=two_replicas(), xla=xla, out="half")
    assert half.record["precision"] == f"mixed_{precision}"
    overflows = 20 - int(np.log2(safetensors.numpy.load_file("half/checkpoint.safetensors")["loss_scale"][0]))
    assert (overflows > 0) == (precision == "float16")
    full = kr.train(*stored, recipe=recipe.replace(steps=8 - overflows), precision="float32", strategy=two_replicas())
    start, found, expected = (
        np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])
        for model in (kr.load_model("start.keras"), half.model, full.model)
    )
    assert np.linalg.norm(found - expected) < 0.2 * np.linalg.norm(expected - start)


@pytest.mark.slow
def test_the_deep_path_runs_on_replicas_under_xla(noise, monkeypatch):
    options = {"recipe": FROZEN.replace(steps=1, freeze_bn=False, learning_rate=0.1), "precision": "float32"}
    ordinary = kr.train(noise, "resnetv2_20", out="ordinary", strategy=two_replicas(), **options)
    monkeypatch.setattr(flat, "LOOP_FROM_UNITS", 2)
    monkeypatch.setattr(flat, "RECOMPUTE_FROM_DEPTH", 10)
    deep = kr.train(noise, "resnetv2_20", out="deep", strategy=two_replicas(), xla=True, **options)
    assert_same_weights(deep.model, ordinary.model)


def test_a_batch_that_does_not_divide_among_the_replicas_is_refused_before_the_scan(stored, monkeypatch):
    monkeypatch.setattr(kr.data.Data, "scan", None)
    with pytest.raises(kr.UsageError, match="multiple of the 2 replicas"):
        kr.train(*stored, batch_size=15, strategy=two_replicas())


DEFAULTS_ON_DEVICES = """
import json, os, sys, numpy as np, keras_resnets as kr
on_tensorflow = os.environ["KERAS_BACKEND"] == "tensorflow"
if on_tensorflow:
    import tensorflow as tf
    from keras_resnets.training.engines import tensorflow as engine
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 8)
else:
    import jax
    devices = jax.local_devices()
data, found = (np.random.default_rng(0).integers(256, size=(1300, 4, 4, 3), dtype="uint8"), np.arange(1300) % 2), []
for count in json.loads(sys.argv[1]):
    if on_tensorflow:
        engine.local_gpus = lambda: tuple(f"CPU:{n}" for n in range(count))
    else:
        jax.local_device_count = lambda: count
    for recipe in ("fast", "finetune"):
        model = {"stages": (1,), "unit": "single"} if recipe == "fast" else f"fast{count}"
        run = kr.train(data, model, recipe=recipe, changes={"steps": 1}, out=f"{recipe}{count}")
        found.append([run.record["replicas"], run.record["batch_size"]])
print(found)
"""


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
@pytest.mark.parametrize("counts", [(3, 8), pytest.param((1, 2, 4, 5, 6, 7), marks=pytest.mark.slow)])
def test_the_default_batch_suits_any_number_of_devices(backend, counts):
    found = json.loads(python(DEFAULTS_ON_DEVICES, list(counts), KERAS_BACKEND=backend, JAX_NUM_CPU_DEVICES="8"))
    assert found == [row for n in counts for row in ([n, 128 // n * n], [min(n, 2), 32])]


def test_workers_share_the_scan_and_notice_other_files():
    def scan(roots):
        barrier, shares = threading.Barrier(2, timeout=60), [None, None]

        def add(number, values):
            shares[number] = values
            barrier.wait()
            total = shares[0] + shares[1]
            barrier.wait()
            return total

        def work(number):
            read = []
            manifest, _ = kr.load_data(roots[number]).scan(
                lambda *a: read.append(1), Workers(number, 2, partial(add, number))
            )
            return manifest.digests.tolist(), len(read)

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(work, range(2)))

    roots = [photo_folder(Path(name), seed=seed) for name, seed in (("a", 0), ("b", 0), ("c", 0), ("d", 1))]
    assert scan(roots[:2]) == [(kr.load_data("c").scanned().digests.tolist(), 12)] * 2
    with pytest.raises(kr.UsageError, match="Worker 1 has other files"):
        scan(roots[2:])


def test_a_large_array_reaches_its_device_without_a_constant(monkeypatch):
    monkeypatch.setattr(tf, "constant", None)
    for images in (static(400), static(800)[::2]):
        tensor = placement.to_device(images, "CPU:1")
        assert tensor.device.endswith("CPU:1")
        np.testing.assert_array_equal(tensor, images)


def test_one_thread_for_each_op_is_only_for_a_machine_without_a_gpu(monkeypatch):
    calls, profile = [], SimpleNamespace(suits_cpu_replicas=True)
    monkeypatch.setattr(startup, "leave_cores_to", calls.append)
    for has_gpu in (True, False):
        monkeypatch.setattr(hardware, "has_accelerator", lambda has_gpu=has_gpu: has_gpu)
        trainer._start_engine(plan.Request(None, {}), profile, None, None, None)
        assert len(calls) == (not has_gpu)


@pytest.mark.heavy
def test_two_workers_agree_with_one_replica_and_only_the_chief_writes(stored, tmp_path):
    with workers(epochs=2) as processes:
        assert [process.wait(240) for process in processes] == [0, 0]
    one = kr.train(*stored, recipe=FROZEN, precision="float32", out="one")
    for name in ("worker0", "worker1.keras"):
        assert_same_weights(kr.load_model(name), one.model)
    record = json.loads((tmp_path / "worker0/run.json").read_text())
    assert (record["replicas"], record["results"]["test"]["images"]) == (2, 13)
    assert not (tmp_path / "worker1").exists()


@pytest.mark.heavy
def test_two_workers_continue_after_one_is_killed(stored, tmp_path):
    history = tmp_path / "worker0/history.csv"
    with workers(epochs=60) as processes:
        wait_for(lambda: rows_in(history) >= 2, processes[1])
        processes[1].kill()
        assert processes[0].wait(240) != 0
    assert rows_in(history) < 60
    with workers(epochs=60) as processes:
        assert [process.wait(240) for process in processes] == [0, 0]
    assert rows_in(history) == 60
    assert_same_weights(kr.load_model("worker0"), kr.load_model("worker1.keras"), 0)


WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None\n"
ON_JAX = """
import signal, keras_resnets as kr
from keras_resnets.training import flat
from keras_resnets.training import loop
flat.LOOP_FROM_UNITS, flat.RECOMPUTE_FROM_DEPTH = 1, 1
recipe = kr.Recipe(epochs=2, batch_size=16, learning_rate=1e-3, shift=1, freeze_bn=True)
close = loop.Loop._close_epoch
loop.Loop._close_epoch = lambda *arguments: (close(*arguments), signal.raise_signal(signal.SIGINT))
try:
    kr.train("data.npz", "start.keras", recipe=recipe, out="jax")
except KeyboardInterrupt:
    loop.Loop._close_epoch = close
    kr.train("data.npz", "start.keras", recipe=recipe, out="jax")
    print(kr.evaluate("jax", "data.npz").loss)
kr.train("data.npz", {"depth": 20, "active_units": 4, "shortcut": "dropout"}, epochs=1)
"""


@pytest.mark.heavy
def test_jax_trains_resumes_and_evaluates_without_tensorflow(stored):
    loss = float(python(WITHOUT_TENSORFLOW + ON_JAX, KERAS_BACKEND="jax"))
    run = kr.train(*stored, recipe=FROZEN, precision="float32", out="one")
    assert_same_weights(kr.load_model("jax"), run.model)
    assert loss == pytest.approx(run.record["results"]["test"]["loss"], rel=1e-4)


@pytest.mark.heavy
@pytest.mark.needs("torch")
def test_torch_builds_loads_predicts_and_fits():
    model = scramble(
        kr.ResNetV2(8, stem="imagenet", shortcut="shortcut_gate", stochastic_depth=0.3, input_shape=(21, 24, 3))
    )
    model.save("model.keras")
    np.save("images.npy", images := np.random.default_rng(0).integers(256, size=(2, 21, 24, 3), dtype=np.uint8))
    code = """
import numpy as np, keras_resnets as kr
model = kr.load_model("model.keras")
print([model.predict(np.load("images.npy"), verbose=0).max(axis=1).tolist(),
       [row["probabilities"][0] for row in kr.predict(model, np.load("images.npy"))]])
model.compile("sgd", "sparse_categorical_crossentropy")
model.fit(np.load("images.npy"), np.arange(2), epochs=4, verbose=0)
"""
    found = json.loads(python(WITHOUT_TENSORFLOW + code, KERAS_BACKEND="torch"))
    expected = [
        model.predict(images, verbose=0).max(axis=1),
        [row["probabilities"][0] for row in kr.predict(model, images)],
    ]
    np.testing.assert_allclose(found, expected, 1e-3)


@pytest.mark.heavy
def test_two_replicas_on_a_cpu_train_as_two_devices_do_and_the_run_continues_on_one():
    data = (static(128), np.arange(128) % 3), (static(70, seed=1), np.arange(70) % 3)
    recipe, options = kr.Recipe(epochs=2, batch_size=64, learning_rate=0.01), {"precision": "float32"}
    halves = kr.train(data, "resnet8", recipe=recipe.replace(cpu_replicas=2), out="halves", **options)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    devices = kr.train(data, "resnet8", recipe=recipe, strategy=strategy, out="devices", **options)
    assert halves.record["replicas"] == 2
    assert halves.record["results"]["test"] == pytest.approx(devices.record["results"]["test"], rel=1e-4)
    assert_same_weights(halves.model, devices.model, 1e-4)
    longer = recipe.replace(cpu_replicas=2, epochs=3)
    assert kr.train(data, "resnet8", recipe=longer, xla=True, out="halves", **options).record["replicas"] == 1


@pytest.mark.parametrize(
    ("side", "stride", "padding"), [(3, 1, "SAME"), (6, 2, "SAME"), (7, 2, "VALID"), (1, 1, "SAME")]
)
def test_a_conv_as_a_product_of_matrices_has_the_same_value_and_gradients(side, stride, padding):
    x, kernel = tf.random.normal((2, side, side + (side > 6), 128)), tf.random.normal((3, 3, 128, 256))

    def conv():
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = tf.sin(tf.nn.conv2d(x, kernel, stride, padding) / 30)
        return y, *tape.gradient(y, [x, kernel])

    traced = tf.function(swapping(small_maps.as_product)(conv), autograph=False).get_concrete_function()
    assert sum(op.type == "MatMul" for op in traced.graph.get_operations()) == 3
    for found, expected in zip(traced(), conv(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


ON_JAX_DEVICES = """
import signal, sys, keras_resnets as kr
from keras_resnets.training import loop
recipe = kr.Recipe(epochs=2, batch_size=16, learning_rate=1e-3, shift=1, freeze_bn=True)
if sys.argv[1] == "stop":
    close = loop.Loop._close_epoch
    loop.Loop._close_epoch = lambda *arguments: (close(*arguments), signal.raise_signal(signal.SIGINT))
try:
    print(len(kr.train("data.npz", "start.keras", recipe=recipe, out="jax").record["devices"]))
except KeyboardInterrupt:
    print(kr._support.files.json_object(kr._support.files.as_path("jax/run.json"))["replicas"])
"""


@pytest.mark.heavy
def test_jax_uses_all_devices_and_a_run_continues_on_another_number(stored):
    assert python(ON_JAX_DEVICES, "stop", KERAS_BACKEND="jax", JAX_NUM_CPU_DEVICES="2") == "2\n"
    assert python(ON_JAX_DEVICES, "finish", KERAS_BACKEND="jax", JAX_NUM_CPU_DEVICES="4") == "4\n"
    assert_same_weights(
        kr.load_model("jax"), kr.train("data.npz", "start.keras", recipe=FROZEN, precision="float32").model
    )


def test_a_run_names_its_devices_and_an_nvidia_gpu_that_lies_idle(noise, monkeypatch, tmp_path, capsys):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A card'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    run = kr.train(noise, "resnet8", epochs=1, strategy=tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
    *_, first, second, _ = capsys.readouterr().err.splitlines()
    assert run.record["devices"] == ["CPU:0", "CPU:1"]
    assert (first.endswith("on CPU:0, CPU:1."), "tensorflow[and-cuda]" in second) == (True, True)


def test_xla_is_the_default_only_on_nvidias_gpus_without_determinism(monkeypatch):
    from tensorflow.python.framework import config

    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [{"compute_capability": (8, 0)}])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda details: details)
    assert hardware.xla_works()
    with monkeypatch.context() as patch:
        patch.setattr(config, "is_op_determinism_enabled", lambda: True)
        assert not hardware.xla_works()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [{"device_name": "METAL"}])
    assert not hardware.xla_works()


def test_a_tpu_strategy_and_a_bucket_are_refused_by_name(noise, command):
    with pytest.raises(kr.UsageError, match="TPUStrategy is not supported"):
        kr.train(noise, "resnet8", strategy=object.__new__(tf.distribute.TPUStrategy))
    for arguments in (("gs://bucket/photos",), ("digits", "--out", "gs://bucket/run")):
        status, _, errors = command("train", *arguments)
        assert (status, "gs:// paths are not supported" in errors) == (2, True)


def test_a_history_that_is_locked_does_not_end_the_run(noise, monkeypatch):
    def locked(source, target, replace=Path.replace):
        if target.name == "history.csv":
            raise PermissionError(13, "In use")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        assert kr.train(noise, "resnet8", epochs=2, out="run").record["status"] == "finished"
    assert rows_in(kr.train(noise, "resnet8", epochs=2, out="run").folder / "history.csv") == 2
