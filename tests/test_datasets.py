import hashlib
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import INPUTS

from pyg_kge import datasets

CONTENT = (INPUTS / "clean.tsv").read_bytes()


@pytest.fixture
def server(monkeypatch):
    """Serves "toy" on loopback. Set its ``body``, promised ``length`` and ``statuses``."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
            self.send_header("Content-Length", str(self.server.length or len(self.server.body)))
            self.end_headers()
            self.wfile.write(self.server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.body, http.length, http.requests = CONTENT, None, 0
        http.statuses = []
        digests = {
            f"{split}.txt": hashlib.sha256(CONTENT).hexdigest()
            for split in ("train", "valid", "test")
        }
        source = {
            "url": f"http://127.0.0.1:{http.server_port}",
            "sha256": digests,
            "train_triples": 6,
        }
        monkeypatch.setattr(datasets, "SOURCES", {"toy": source})
        monkeypatch.setattr(datasets, "NAMES", ("toy",))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def test_a_download_is_cached_and_the_cache_is_only_read(server, tmp_path, monkeypatch):
    assert datasets.load("toy", tmp_path).train.num_edges == 6
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    monkeypatch.setenv("PYG_KGE_DATA", str(tmp_path))
    dataset = datasets.KGDataset(None, "toy", "val")
    assert dataset[0].edge_index.shape == (2, 6) and "aspirin" in dataset.graph.entities
    assert server.requests == 3 and before == {
        path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")
    }


@pytest.mark.parametrize(
    ("body", "length"),
    [(CONTENT[:50], len(CONTENT)), (CONTENT[:50], None), (CONTENT.upper(), None)],
)
def test_a_bad_download_leaves_nothing_behind(server, tmp_path, body, length):
    server.body, server.length = body, length
    with pytest.raises(OSError, match="Could not fetch toy"):
        datasets.load("toy", tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_file_without_a_digest_is_checked_by_its_count(server, tmp_path):
    datasets.SOURCES["toy"]["sha256"]["train.txt"], server.body = None, CONTENT[:50]
    with pytest.raises(OSError, match="truncated or corrupt"):
        datasets.load("toy", tmp_path)
    server.body = CONTENT
    assert datasets.load("toy", tmp_path).name == "toy"


def test_a_changed_file_is_refused_and_left_alone(server, tmp_path):
    datasets.load("toy", tmp_path)
    (path := tmp_path / "toy" / "raw" / "test.txt").write_text("my\town\tfact\n")
    with pytest.raises(ValueError, match="truncated or changed"):
        datasets.load("toy", tmp_path)
    assert path.read_text() == "my\town\tfact\n"


def test_offline_the_error_says_which_file_goes_where(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError) as error:
        datasets.load("toy", tmp_path)
    assert (
        f"{server.server_port}/train.txt and put it at {tmp_path / 'toy' / 'raw' / 'train.txt'}"
        in str(error.value)
    )


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again_and_then_named(status, server, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    server.statuses = [status] * 4
    with pytest.raises(OSError, match=f"HTTP {status}"):
        datasets.load("toy", tmp_path)
    server.statuses = [status] * 3
    assert datasets.load("toy", tmp_path).train.num_edges == 6


def test_a_download_follows_the_umask(server, tmp_path):
    before = os.umask(0o027)
    try:
        datasets.load("toy", tmp_path)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.txt")} == {0o640}
