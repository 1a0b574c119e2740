"""MovieLens layouts and the download, with invented rows and a server on loopback."""

import functools
import hashlib
import http.server
import shutil
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fedrec_flwr.data.attributes.encoding import decode
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.data.sources import movielens
from fedrec_flwr.errors import FedrecError

FLAGS = "|0|1" + "|0" * 6 + "|1" + "|0" * 10  # Action and Drama
LAYOUTS = {
    "ml-100k": {
        "u.data": "9\t1\t4\t900000000\n9\t2\t1\t900000001\n",
        "u.item": f"1|Café: A Tale (1990)|||{FLAGS}\n2|Other (1991)|||{FLAGS}\n",
        "u.user": "9|30|F|writer|00000\n",
    },
    "ml-1m": {
        "ratings.dat": "9::1::4::900000000\n9::2::1::900000001\n",
        "movies.dat": "1::Café: A Tale (1990)::Action|Drama\n2::Other (1991)::Action|Drama\n",
        "users.dat": "9::F::25::20::00000\n",
    },
    "ml-latest-small": {
        "ratings.csv": "userId,movieId,rating,timestamp\n9,1,4.0,900000000\n9,2,1.0,900000001\n",
        "movies.csv": "movieId,title,genres\n1,Café: A Tale (1990),Action|Drama\n"
        "2,Other (1991),Action|Drama\n",
        "links.csv": "movieId,imdbId,tmdbId\n",
    },
}
ROWS = [("9", "1", 4, 900_000_000), ("9", "2", 1, 900_000_001)]


def lay_out(name, parent):
    (parent / name).mkdir(parents=True)
    for file, content in LAYOUTS[name].items():
        (parent / name / file).write_bytes(content.encode("utf-8" if ".csv" in file else "latin-1"))
    return parent / name


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A stand-in for GroupLens that serves ml-100k.zip, and an empty cache."""
    served, requests = tmp_path / "served", []
    lay_out("ml-100k", served)
    shutil.make_archive(served / "ml-100k", "zip", served, "ml-100k")
    archive = served / "ml-100k.zip"

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_error(self, *_):
            pass

    handler = functools.partial(Handler, directory=served)
    release = replace(
        movielens.RELEASES["ml-100k"], sha256=hashlib.sha256(archive.read_bytes()).hexdigest()
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(movielens, "BASE_URL", address)
        monkeypatch.setattr(movielens, "MIRROR_URL", f"{address}mirror/")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setitem(movielens.RELEASES, "ml-100k", release)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("FEDREC_DATA_DIR", str(tmp_path / "cache"))
        yield SimpleNamespace(
            archive=archive, cache=tmp_path / "cache", requests=requests, handler=Handler
        )
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("ml-100k", {"age": ["25 to under 35"], "gender": ["F"], "occupation": ["writer"]}),
        ("ml-1m", {"age": ["25 to under 35"], "gender": ["F"], "occupation": ["20"]}),
        ("ml-latest-small", {}),
    ],
)
def test_a_cached_folder_is_read_as_shipped_and_left_alone(name, user, site, rows_of):
    folder = lay_out(name, site.cache)
    dataset = load_dataset(name, declared_only=True)
    catalogue, schema = dataset.public.catalogue, dataset.public.schema
    assert rows_of(dataset) == ROWS
    assert catalogue.titles.tolist() == ["Café: A Tale (1990)", "Other (1991)"]
    assert decode(catalogue.attributes, catalogue.features)["genres"] == ["Action|Drama"] * 2
    assert decode(schema.user_attributes, dataset.user_features) == user
    assert {file.name for file in folder.iterdir()} == set(LAYOUTS[name])
    assert site.requests == []


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_ratings_file_alone(name, load, rows_of):
    file, content = next(iter(LAYOUTS[name].items()))
    assert rows_of(load(content, file)) == ROWS


def test_the_archive_itself_can_be_read(site, rows_of):
    assert rows_of(load_dataset(site.archive)) == ROWS


def test_a_download_happens_once(site, rows_of):
    assert rows_of(load_dataset("ml-100k")) == rows_of(load_dataset("ml-100k")) == ROWS
    assert site.requests == ["/ml-100k.zip"]
    assert [path.name for path in site.cache.iterdir()] == ["ml-100k"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("altered", "checksum"), ("absent", "404"), ("hangs up", "Connection aborted")],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(fault, cause, site):
    if fault == "altered":
        site.archive.write_bytes(site.archive.read_bytes() + b"\0")
    elif fault == "absent":
        site.archive.unlink()
    else:
        site.handler.do_GET = lambda _: None
    with pytest.raises(FedrecError, match=rf"(?s){cause}.*ml-100k\.zip by hand") as caught:
        load_dataset("ml-100k")
    assert str(site.cache / "ml-100k" / "u.data") in str(caught.value)
    assert list(site.cache.iterdir()) == []


def test_a_download_is_tried_again(site, rows_of):
    serve = site.handler.do_GET
    site.handler.do_GET = lambda self: serve(self) if site.requests else self.send_error(503)
    assert rows_of(load_dataset("ml-100k")) == ROWS
    assert site.requests == ["/ml-100k.zip"] * 2


@pytest.mark.parametrize("altered", [False, True])
def test_the_mirror_comes_next_under_the_same_checksum(altered, site, rows_of):
    mirror = site.archive.parent / "mirror"
    mirror.mkdir()
    (mirror / "ml-100k.zip").write_bytes(site.archive.read_bytes() + b"\0" * altered)
    site.archive.unlink()
    if altered:
        with pytest.raises(FedrecError, match=r"mirror/ml-100k\.zip: its checksum"):
            load_dataset("ml-100k")
    else:
        assert rows_of(load_dataset("ml-100k")) == ROWS
    assert site.requests[:4] == ["/ml-100k.zip"] * 3 + ["/mirror/ml-100k.zip"]


def test_a_new_edition_is_named_as_such(site):
    site.archive.rename(site.archive.with_name("ml-latest-small.zip"))
    with pytest.raises(FedrecError, match="newer edition"):
        load_dataset("ml-latest-small")


def test_an_incomplete_folder_is_not_written_to(site):
    (lay_out("ml-100k", site.cache) / "u.user").unlink()
    with pytest.raises(FedrecError, match=r"lacks u\.user"):
        load_dataset("ml-100k")
    assert site.requests == []
