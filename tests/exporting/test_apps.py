"""Each example of serving against its real client, with a model of real photos."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import lacking

import keras_resnets as kr

EXAMPLES = Path(__file__).parents[2] / "examples/serving"
pytestmark = [pytest.mark.download, pytest.mark.heavy]


@pytest.fixture(scope="module")
def leaves(real_data, tmp_path_factory):
    """A run, some photos that it has not learned, and what `predict` says of each."""
    data = kr.load_data(real_data / "photos/coffee").subset(train=200, test=50)
    run = kr.train(data, image_size=72, epochs=1, out=tmp_path_factory.mktemp("leaves"))
    photos = [*data.split("test").images, *sorted(real_data.glob("photos/tiles/photos/*/*"))[:5]]
    expected = kr.predict(run.model, photos)
    assert len({row["classes"][0] for row in expected}) > 2
    assert len({row["unfamiliar"] for row in expected}) == 2
    return run, photos, expected


def assert_agrees(found, expected):
    wanted = [(row["classes"][0], row["unfamiliar"]) for row in expected]
    assert np.equal(np.array(found, object), np.array(wanted, object)).mean(axis=0).min() >= 0.98


@pytest.mark.needs("fastapi")
def test_the_service_holds_a_thousand_requests_from_eight_clients(leaves):
    import httpx

    run, photos, expected = leaves
    kr.export(run.model, "model.onnx")
    uploads = [photo.read_bytes() for photo in photos]

    def ask(number):
        if number % 10 == 0:
            content = [b"", b"no image", uploads[0][:300]][number % 3]
            assert client.post("/predict", files={"photo": ("bad.jpg", content)}).status_code == 422
            return
        found = client.post("/predict", files={"photo": uploads[number % len(uploads)]}).json()
        wanted = expected[number % len(uploads)]
        assert (found["classes"][0], found["unfamiliar"]) == (wanted["classes"][0], wanted["unfamiliar"])
        assert found["probabilities"] == pytest.approx(wanted["probabilities"][:3], abs=1e-3)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(8) as clients:
        command = [sys.executable, "-m", "uvicorn", "service:app", "--app-dir", EXAMPLES, "--no-access-log"]
        server = psutil.Popen([*command, "--fd", str(listener.fileno())], pass_fds=[listener.fileno()])
        client = httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=120, trust_env=False)
        try:
            list(clients.map(ask, range(300)))
            before = server.memory_info().rss
            list(clients.map(ask, range(1000)))
            assert server.memory_info().rss < 1.05 * before
            assert not any("tensorflow" in region.path for region in server.memory_maps())
        finally:
            client.close()
            server.kill()
            server.wait()


@pytest.mark.needs("playwright")
def test_the_page_classifies_in_chromium(leaves, pytestconfig):
    from playwright.sync_api import expect, sync_playwright

    run, photos, expected = leaves
    if not (shutil.which("chromium") and shutil.which("npm")):
        lacking(pytestconfig, "chromium or npm is not installed")
    subprocess.run(["npm", "install", "--prefix", ".", "--silent", "onnxruntime-web"], check=True)
    shutil.copy(EXAMPLES / "index.html", ".")
    kr.export(run.model, "model.onnx", resize_inside=True).card.unlink()
    Path("labels.json").write_text(json.dumps(kr.load_model("model.onnx").class_names))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=os.fspath(Path.cwd())))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    texts = []
    with server, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}")
        expect(page.locator("input")).to_be_enabled(timeout=120_000)
        for photo in (*photos, Path("labels.json")):
            page.set_input_files("input", photo)
            expect(page.locator("output")).to_contain_text(photo.name, timeout=60_000)
            texts.append(page.inner_text("output").removeprefix(f"{photo.name} is "))
        server.shutdown()
    assert texts.pop().startswith("not a photo")
    assert_agrees([(text.partition(":")[0], "unlike" in text) for text in texts], expected)


@pytest.mark.needs("mediapipe")
@pytest.mark.parametrize("is_int8", [False, True])
def test_mediapipe_reads_the_labels_of_a_tflite_file(leaves, real_data, is_int8):
    run, photos, expected = leaves
    kr.export(run.model, "model.tflite", int8=real_data / "photos/coffee/train/rust" if is_int8 else None).card.unlink()
    command = [sys.executable, EXAMPLES / "with_mediapipe.py", "model.tflite", *photos]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    found = [(line.split("\t")[1], line.endswith("(unfamiliar)")) for line in lines]
    assert_agrees(found, kr.predict("model.tflite", photos) if is_int8 else expected)
