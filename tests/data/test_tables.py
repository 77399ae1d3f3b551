import hashlib
import io
import lzma
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from coldpac_utils.data import TABLES, DataUnavailable, is_local, load_table
from coldpac_utils.data.tables import table_path

FEATURES = TABLES["kc_house"].features.split()
HEADER = ",".join(["id", "date", "price", *FEATURES])
HOUSE = f"{HEADER}\n7,20141013T000000,1000000,{','.join(map(str, range(18)))}\n".encode()


@pytest.fixture
def served(monkeypatch, tmp_path):
    """The pages of a loopback server with two addresses, for a KC_House of one row."""
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(pages.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{page}" for page in ("one", "two"))
        fingerprint = hashlib.sha256(np.array([*range(18), 1e6], "<f8").tobytes()).hexdigest()
        source = replace(TABLES["kc_house"], urls=urls, fingerprint=fingerprint)
        monkeypatch.setitem(TABLES, "kc_house", source)
        monkeypatch.setenv("COLDPAC_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield pages
        server.shutdown()


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def test_packaged_abalone_is_the_published_file():
    _, rows = lzma.decompress(table_path("abalone").read_bytes()).split(b"\n", 1)
    published = "de37cdcdcaaa50c309d514f248f7c2302a5f1f88c168905eba23fe2fbc78449f"
    assert hashlib.sha256(rows).hexdigest() == published


@pytest.mark.parametrize(
    ("name", "shape", "first_row", "mean_target"),
    [
        ("abalone", (4177, 8), [2, 0.455, 0.365, 0.095, 0.514, 0.2245, 0.101, 0.15], 9.934),
        ("diamonds", (53940, 9), [0.23, 4, 1, 1, 61.5, 55, 3.95, 3.98, 2.43], 3932.8),
    ],
)
def test_packaged_sets(name, shape, first_row, mean_target):
    table = load_table(name)
    assert (table.x.shape, table.x[0].tolist(), table.note) == (shape, first_row, "")
    assert table.y.mean() == pytest.approx(mean_target, rel=1e-4)
    with pytest.raises(ValueError, match="read-only"):
        table.y[0] = 0


def test_an_unknown_set_lists_the_choices():
    with pytest.raises(ValueError, match="abalone, diamonds, kc_house"):
        load_table("boston")


@pytest.mark.parametrize(
    "reply",
    [HOUSE, zipped("kc_house_data.csv", HOUSE), HOUSE.replace(b"1000000", b'"1e+06"')],
    ids=["plain", "zip", "reformatted"],
)
def test_a_download_is_verified_by_its_values_and_kept(served, reply):
    served.update({"/one": b"<html>Sign in</html>", "/two": reply})
    assert not is_local("kc_house")
    load_table("kc_house")
    served.clear()
    table = load_table("kc_house")
    assert (table.x.tolist(), table.y.tolist(), table.note) == ([[*range(18)]], [1e6], "")


@pytest.mark.parametrize(
    "reply",
    [HOUSE.replace(b"1000000", b"5"), HOUSE[:-2], b"", b"PK\x03\x04cut", zipped("other", HOUSE)],
    ids=["altered", "truncated", "empty", "broken zip", "other zip"],
)
def test_a_failed_download_saves_nothing_and_says_what_to_do(served, tmp_path, reply):
    served["/one"] = reply
    with pytest.raises(DataUnavailable) as error:
        load_table("kc_house")
    assert f"save it as {tmp_path / 'kc_house_data.csv'}" in str(error.value)
    assert "404" in str(error.value)
    assert not list(tmp_path.iterdir())


def test_a_different_local_copy_carries_a_note(served):
    table_path("kc_house").write_bytes(HOUSE.replace(b"1000000", b"6"))
    assert "differs from the published set" in load_table("kc_house").note


@pytest.mark.parametrize(
    ("content", "cause"),
    [(HOUSE[:-9], "row 1"), (HEADER.encode(), "no rows"), (b"price\n1\n", "bedrooms")],
)
def test_an_unreadable_local_copy_is_named_and_kept(served, content, cause):
    table_path("kc_house").write_bytes(content)
    with pytest.raises(ValueError, match=rf"kc_house_data\.csv cannot be read.*{cause}.*Delete it"):
        load_table("kc_house")
    assert table_path("kc_house").read_bytes() == content
