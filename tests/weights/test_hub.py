"""Downloads, from a mock of the hub on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import python

FILES = {"config.json": json.dumps({"model_type": "resnet"}).encode(), "model.safetensors": b"weights"}
FETCH = """
import time
from keras_resnets import UsageError
from keras_resnets.weights import sources
time.sleep, sources._from_folder = lambda seconds: None, lambda folder, source: "opened"
try:
    print(sources.read_trained("hf://owner/net"))
except UsageError as error:
    print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path.rpartition("/")[2])
        status = 200 if content else self.server.others
        self.send_response(status)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", len(content) if status == 200 else 0)
        if status == 200:
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return content if status == 200 else b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.heavy
def test_an_outage_is_not_taken_for_a_missing_file_and_a_missing_file_is_remembered(hub, tmp_path):
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path), "no_proxy": "*"}
    for status, said in ((429, "Could not download"), (404, "opened"), (429, "opened")):
        hub.others = status
        assert python(FETCH, **settings).startswith(said)
