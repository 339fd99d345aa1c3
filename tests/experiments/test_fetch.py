import gzip
import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import drnn_jax as drnn
from train.fetch import REGISTRY, locate

TEXT = b"call Ada\t(call Ada)\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that a server on loopback gives out, and a registry that points there."""
    monkeypatch.setenv("DRNN_DOWNLOADS", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "upstream").mkdir()
    (folder / "train.txt").write_bytes(TEXT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/train.txt"
        (registry := tmp_path / "registry.txt").write_text(
            f"toy/train.txt {hashlib.sha256(TEXT).hexdigest()} {address}"
        )
        yield folder, registry
        server.shutdown()


def test_a_file_is_downloaded_once(served):
    folder, registry = served
    path = locate(None, "toy/train.txt", registry)
    assert path.read_bytes() == TEXT
    (folder / "train.txt").unlink()
    assert locate(None, "toy/train.txt", registry) == path


def test_a_damaged_copy_is_downloaded_again(served):
    locate(None, "toy/train.txt", served[1]).write_bytes(b"half")
    assert locate(None, "toy/train.txt", served[1]).read_bytes() == TEXT


def test_a_file_that_changed_upstream_is_refused_and_not_kept(served, tmp_path):
    (served[0] / "train.txt").write_bytes(b"other")
    with pytest.raises(drnn.InputError, match="checksum"):
        locate(None, "toy/train.txt", served[1])
    assert not (tmp_path / "cache/toy/train.txt").exists()


def test_a_failed_download_says_where_to_get_the_file(served):
    (served[0] / "train.txt").unlink()
    with pytest.raises(drnn.InputError, match=r"Get it from http://127.0.0.1:\d+/train.txt.*--data"):
        locate(None, "toy/train.txt", served[1])


def test_a_folder_of_data_is_never_topped_up_by_downloads(served, tmp_path):
    with pytest.raises(drnn.InputError, match=r"no such file.*Get it from http://127"):
        locate(tmp_path, "toy/train.txt", served[1])
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/train.txt.gz").touch()
    assert locate(tmp_path, "toy/train.txt", served[1]).name == "train.txt.gz"


def test_a_derived_set_points_to_its_recipe(served, tmp_path):
    for data in (None, tmp_path):
        with pytest.raises(drnn.InputError, match=r"docs/data\.md"):
            locate(data, "mt-fr-en/train.fr.txt", served[1])


def test_the_registry_has_the_checksums_of_the_real_files_at_fixed_commits(data):
    rows = [line.split() for line in REGISTRY.read_text().splitlines()[1:]]
    assert len(rows) > 20
    for name, checksum, address in rows:
        content = (path := locate(data, name)).read_bytes()
        assert hashlib.sha256(gzip.decompress(content) if path.suffix == ".gz" else content).hexdigest() == checksum
        assert re.search("/[0-9a-f]{40}/", address)
