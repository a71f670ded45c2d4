import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import cicbench
from cicbench.datasets import download
from cicbench.splits.corpus_reading import download_sources
from cicbench.splits.recipe import load_recipe
from cicbench.storage.outputs import cache_folder
from helpers import cli, refused, write, zipped

PUBLISHED = dict(download.REMOTES)


@pytest.fixture
def server(world, tmp_path, monkeypatch):
    """Serves the synthetic annotations on loopback, in place of every real address."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()
    archive = zipped(world / "data/annotations", folder / "coco.zip", "annotations/")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{http.server_port}/coco.zip"
        remote = {url: hashlib.sha256(archive.read_bytes()).hexdigest()}
        monkeypatch.setattr(download, "REMOTES", dict.fromkeys(PUBLISHED, remote))
        monkeypatch.setenv("CICBENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield archive, requests
        http.shutdown()


def test_it_is_fetched_once(server, world, bench, tmp_path):
    for out in ("first", "second"):
        done = cli("split", world / "recipe.toml", "--download", "--out", tmp_path / out)
        assert bench.fingerprint in done.stdout
    assert server[1] == ["/coco.zip"]


def test_a_wrong_file_is_refused_and_not_kept(server, world, tmp_path):
    write(server[0], "<html>Please log in</html>")
    with refused("coco.zip", "SHA256", "--source"):
        cicbench.build_benchmark(world / "recipe.toml", download=True)
    assert not list((tmp_path / "cache/coco").iterdir())


def test_a_missing_file(server, world):
    server[0].unlink()
    with refused("coco.zip", "404", "same command again", "--source"):
        cicbench.build_benchmark(world / "recipe.toml", download=True)


def test_a_download_that_breaks_off_is_retried(server, world, bench, monkeypatch):
    def send(handler, source, connection):
        connection.write(source.read(10 if len(server[1]) < 3 else -1))

    monkeypatch.setattr(SimpleHTTPRequestHandler, "copyfile", send)
    built = cicbench.build_benchmark(world / "recipe.toml", download=True)
    assert (built.fingerprint, len(server[1])) == (bench.fingerprint, 3)


def test_a_damaged_zip_with_no_digest_is_named(server, world, monkeypatch):
    monkeypatch.setitem(download.REMOTES, "coco", dict.fromkeys(download.REMOTES["coco"]))
    whole = server[0].read_bytes()
    write(server[0], whole[:-50])
    cached = cache_folder() / "coco/coco.zip"
    with refused(cached, "delete it"):
        cicbench.build_benchmark(world / "recipe.toml", download=True)
    write(server[0], whole)
    cached.unlink()
    assert len(cicbench.build_benchmark(world / "recipe.toml", download=True)) == 3


@pytest.mark.parametrize(
    ("recipe", "fetched"),
    [
        ("coco-karpathy", ["coco", "karpathy"]),
        ("flickr30k", ["flickr30k"]),
        ("flickr8k", ["flickr30k"]),
        ("flickr8k-single", []),
    ],
)
def test_what_each_recipe_fetches(server, recipe, fetched):
    assert [folder.name for folder in download_sources(load_recipe(recipe))] == fetched


def test_the_lists_digests_are_those_of_the_real_files(data):
    for name, folder in (("flickr30k", "flickr30k"), ("karpathy", "coco-karpathy")):
        for url, sha256 in list(PUBLISHED[name].items())[name == "flickr30k" :]:
            real = (data / folder / url.rpartition("/")[2]).read_bytes()
            assert hashlib.sha256(real).hexdigest() == sha256
