import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from federations import workload_for
from veilsum.errors import ServiceError
from veilsum.simulation import datasets

PIXELS = (np.arange(2 * 784) % 256).astype(np.uint8)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server of our own in place of MNIST's, and an empty cache."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    files = {"t10k-images-idx3-ubyte.gz": bytes(16) + PIXELS.tobytes(), "t10k-labels-idx1-ubyte.gz": bytes(8) + b"\3\7"}
    for name, contents in files.items():
        (folder / name).write_bytes(gzip.compress(contents))
    hashes = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in files}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setitem(
            datasets.IMAGES, "mnist", datasets._Download(f"http://127.0.0.1:{server.server_port}/", hashes)
        )
        monkeypatch.setattr(datasets, "SYSTEM_FOLDER", tmp_path / "system")
        monkeypatch.setenv("VEILSUM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield folder
        server.shutdown()


def test_images_are_downloaded_once(mirror):
    said = []
    for _ in range(2):
        pixels, labels = datasets.load_images("mnist", "t10k", said.append)
        assert (pixels.shape, pixels.tobytes(), list(labels)) == ((2, 1, 28, 28), PIXELS.tobytes(), [3, 7])
        for file in mirror.iterdir():
            file.unlink()
    assert len(said) == 2


def test_a_download_with_another_checksum_is_not_kept(mirror, tmp_path):
    (mirror / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16 + 784)))
    with pytest.raises(ServiceError, match="its checksum is wrong"):
        datasets.load_images("mnist", "t10k", print)
    assert not list((tmp_path / "cache").rglob("*.gz"))


def test_the_system_folder_comes_first(mirror, tmp_path):
    (tmp_path / "system").mkdir()
    mirror.rename(tmp_path / "system/mnist")
    assert list(datasets.load_images("mnist", "t10k", pytest.fail)[1]) == [3, 7]


@pytest.mark.parametrize("name", datasets.TABLES)
def test_each_table_has_test_rows_that_no_peer_holds(name):
    workload = workload_for(data=name)
    held = {index for trainer in workload.trainers for index in trainer.rows.indices.tolist()}
    assert held.isdisjoint(workload.test.indices.tolist())
    assert len(held) + len(workload.test) == len(datasets.load_table(name).targets)
    assert ("rmse" if name == "diabetes" else "accuracy") in workload.metrics(workload.first_state())
