import bz2
import functools
import gzip
import http.server
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.datasets import Catalogue

FILES = {
    "binary/splice": b"+1 1:2 2:3\n",
    "binary/splice.t": b"-1 1:4\n",
    "binary/ijcnn1.bz2": bz2.compress(b"-1 2:1\n1 1:5\n"),
    "hill-valley/Hill_Valley_with_noise_Training.data": b"X1,X2,class\r\n1,2,0\r\n3,4,1\r\n",
    "hill-valley/Hill_Valley_with_noise_Testing.data": b"X1,X2,class\r\n5,6,1\r\n7,8,0\r\n",
    "00291/airfoil_self_noise.dat": b"1\t2\t3\n4\t5\t6\n",
}


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if not self.path.endswith("mpg"):
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        return self.wfile.write(b"1 1:2\n")


@pytest.fixture
def catalogue(tmp_path):
    for name, content in FILES.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_bytes(content)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        yield Catalogue(cache=tmp_path / "cache", libsvm=address, uci=address)
        server.shutdown()


def test_each_format_is_downloaded_once_and_read(catalogue, tmp_path):
    for _ in range(2):
        assert_array_equal(np.column_stack(catalogue.load("splice")), [[2, 3, 1], [4, 0, -1]])
        assert_array_equal(np.column_stack(catalogue.load("ijcnn")), [[0, 1, -1], [5, 0, 1]])
        assert_array_equal(catalogue.load("hill")[1], [-1, 1, 1, -1])
        assert_array_equal(catalogue.airfoil()[1], [3, 6])
        for name in FILES:
            (tmp_path / "site" / name).unlink(missing_ok=True)


@pytest.mark.parametrize("name", ["mpg", "sonar"], ids=["cut short", "absent"])
def test_a_failed_download_names_the_remedy_and_leaves_nothing(catalogue, name):
    with pytest.raises(OSError, match="--data"):
        catalogue.load(name)
    assert not [path for path in catalogue.cache.rglob("*") if path.is_file()]


def test_a_folder_replaces_the_download(tmp_path):
    (tmp_path / "breast-cancer.svm.gz").write_bytes(gzip.compress(b"2 1:1\n4 1:3\n"))
    assert_array_equal(Catalogue(tmp_path).load("breast-cancer")[1], [-1, 1])
    with pytest.raises(FileNotFoundError, match="sonar"):
        Catalogue(tmp_path).load("sonar")
