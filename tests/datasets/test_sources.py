import gzip
import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from knncore import InputError, Settings, load, report
from knncore.cli.main import main
from knncore.datasets import sources
from tests.io.writers import build_dataset_files, encode_zip, load_from_memory

ZIP = encode_zip(build_dataset_files("book"))
REZIPPED = encode_zip(
    {f"digits/{name}": content for name, content in build_dataset_files("book").items()}
)


def test_mnist_is_the_published_files():
    paths = sorted((sources.APP_ROOT / "data").glob("*.gz"))
    checksums = [
        hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()[:12] for path in paths
    ]
    assert checksums == ["0fa7898d5092", "ff7bcfd416de", "ba891046e650", "65a50cbbf4e9"]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The file that a loopback server offers as digits.zip. It does not exist yet."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(sources, "DIGITS_URL", f"http://127.0.0.1:{server.server_port}/digits.zip")
    monkeypatch.setattr(sources, "DIGITS_SHA256", hashlib.sha256(ZIP).hexdigest())
    content_hash = sources.hash_samples(load_from_memory({"digits.zip": ZIP}))
    monkeypatch.setattr(sources, "DIGITS_CONTENT_SHA256", content_hash)
    monkeypatch.setattr(sources, "APP_ROOT", tmp_path / "app")
    monkeypatch.setenv("KNN_DATA_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "digits.zip"
    server.shutdown()
    server.server_close()


def test_failed_download_is_retried_and_a_valid_one_is_cached(mirror):
    with pytest.raises(InputError, match=r"could not be downloaded.*KNN_DATA_DIR"):
        load("digits")
    mirror.write_bytes(ZIP[:-1])
    with pytest.raises(InputError, match="arrived damaged"):
        load("digits")
    mirror.write_bytes(ZIP)
    assert len(load("digits").train) == 12
    mirror.unlink()
    assert len(load("digits").train) == 12


def test_unwritable_data_directory_is_skipped(mirror, monkeypatch):
    mirror.write_bytes(ZIP)
    monkeypatch.setenv("KNN_DATA_DIR", str(mirror / "inside a file"))
    assert len(load("digits").test) == 8


def test_an_uploaded_zip_must_hold_the_books_digits(mirror):
    with pytest.raises(InputError, match="does not hold the book's digits"):
        sources.read_uploaded_book_zip(encode_zip(build_dataset_files("kaggle")))
    assert len(sources.read_uploaded_book_zip(REZIPPED).train) == 12
    assert sources.list_digits_paths() == []  # only the published file is kept for other visitors
    sources.read_uploaded_book_zip(ZIP)
    assert [path.read_bytes() for path in sources.list_digits_paths()] == [ZIP]


@pytest.mark.parametrize(
    "content", [ZIP[:-40], encode_zip(dict(list(build_dataset_files("book").items())[1:]))]
)
def test_another_digits_zip_is_neither_used_nor_replaced(mirror, content):
    (path := mirror.parent / "store/digits.zip").parent.mkdir()
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"digits\.zip (cannot be read|does not hold).*downloaded"):
        load("digits")
    mirror.write_bytes(ZIP)
    assert len(load("digits").train) == 12 and path.read_bytes() == content


def test_corrupt_cached_copy_is_downloaded_again(mirror, monkeypatch):
    monkeypatch.delenv("KNN_DATA_DIR")
    mirror.write_bytes(ZIP)
    load("digits")
    [path] = sources.list_digits_paths()
    path.write_bytes(ZIP[:-40])
    assert len(load("digits").train) == 12 and path.read_bytes() == ZIP


def test_other_files_under_mnists_names_are_refused(tmp_path, monkeypatch):
    shutil.copytree(sources.APP_ROOT / "data", tmp_path / "data")
    path = tmp_path / "data/t10k-labels-idx1-ubyte.gz"
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-1] + b"\0"))
    monkeypatch.setattr(sources, "APP_ROOT", tmp_path)
    with pytest.raises(InputError, match="are not MNIST's"):
        load("mnist")


@pytest.mark.parametrize("name", sources.BUILT_IN_DATASETS)
def test_a_directory_with_a_built_in_name_is_own_data(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    (tmp_path / name / "train.csv").write_bytes(build_dataset_files("kaggle")["train.csv"])
    data = load((tmp_path / name).relative_to(tmp_path))
    assert data.name == f"./{name}"
    for settings in (Settings(), Settings.preset("textbook")):
        page = report(data, settings)
        assert "Own data ·" in page and f"knncore.load('./{name}')" in page
    if name == "load_digits":
        assert main(["info", "--dataset", name]) == 0
        assert "give --dataset ./load_digits" in capsys.readouterr().err


def test_an_edited_built_in_dataset_is_own_data(mnist, small):
    settings = Settings(train_size=60, test_size=20)
    assert "MNIST ·" in report(mnist, settings)
    assert "Own data ·" in report(replace(mnist, test=small.train), settings)
