"""`io.load_image` of an address, against a server of the test's own."""

import http.server
import io
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.data import addresses
from pycaffe_lite.proto import opening
from tests.helpers import dense, inputs, layer, net_of

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
Image.fromarray(PIXELS).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()
OK = b"HTTP/1.0 200 OK\r\n"
ANSWERS = {
    "/a.png": [OK + b"Content-Length: %d\r\n\r\n" % len(PNG), PNG],
    "/unsized": [OK + b"\r\n", PNG],
    "/moved": [b"HTTP/1.0 302 Found\r\nLocation: /a.png\r\n\r\n"],
    "/absent": [b"HTTP/1.0 404 Not Found\r\n\r\n"],
    "/page": [OK + b"\r\n<html>"],
    "/cut": [OK + b"Content-Length: 1000\r\n\r\n", PNG],
    "/huge": [OK + b"Content-Length: 2000000000\r\n\r\n"],
    "/long": [OK + b"\r\n", bytes(5000)],
    "/silent": [b""] * 30,
    "/trickle": [OK + b"\r\n"] + [b"x"] * 30,
}


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            with suppress(OSError):
                for piece in ANSWERS[self.path]:
                    self.wfile.write(piece)
                    time.sleep(0.02)

    monkeypatch.setenv("no_proxy", "*")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["/a.png", "/unsized", "/moved"])
def test_a_download(server, path):
    assert np.array_equal(caffe.io.load_image(server.address + path), np.float32(PIXELS / 255))


def test_a_file_address():
    path = Path("a b%.png").absolute()
    path.write_bytes(PNG)
    assert np.array_equal(caffe.io.load_image(path.as_uri()), np.float32(PIXELS / 255))


@pytest.mark.parametrize(
    ("path", "kind", "cause"),
    [
        ("/absent", FileNotFoundError, "404"),
        ("/page", ValueError, "not a picture"),
        ("/cut", OSError, "of 1,000 bytes"),
        ("/huge", ValueError, "may hold 1 GiB"),
        ("/long", ValueError, "no stated size"),
        ("/silent", OSError, "timed out"),
        ("/trickle", OSError, "timed out"),
    ],
)
def test_a_bad_answer(server, monkeypatch, path, kind, cause):
    monkeypatch.setattr(opening, "MAX_PIPED_BYTES_HELD", 4000)
    if cause == "timed out":
        monkeypatch.setattr(addresses, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(kind, match=f"{server.address}{path}: .*{cause}"):
        caffe.io.load_image(server.address + path)


def test_nothing_else_fetches(server):
    address = f"{server.address}/a.png"
    Path("list.txt").write_text(f"{address} 0\n")
    for source in "list.txt", address:
        block = f'image_data_param {{ source: "{source}" batch_size: 1 }}'
        with pytest.raises(FileNotFoundError):
            net_of(layer("ImageData", "data", "", block, "data label"))
    net_of(inputs(data=(1, 3, 4, 4)) + dense("fc", "data", 2)).save("net.caffemodel")
    with pytest.raises(FileNotFoundError):
        caffe.Detector("net.prototxt", "net.caffemodel").detect_windows([(address, [[0, 0, 2, 2]])])
    assert not server.asked
