"""`load` and the built-in datasets. MNIST is bundled, and the book's digits are downloaded."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from knncore._utils.cache import CachedTask
from knncore._utils.imports import IMPORT_LOCK
from knncore.datasets.dataset import Dataset, Provenance
from knncore.errors import InputError
from knncore.io.files import InputFile, create_disk_file, create_memory_file
from knncore.io.limits import LoadLimits
from knncore.io.loading import read_arrays, read_files, read_path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
APP_ROOT = (
    _PACKAGE_DIRECTORY / "_app"
    if (_PACKAGE_DIRECTORY / "_app").is_dir()
    else _PACKAGE_DIRECTORY.parent
)
"""The directory of app.py, pages/ and data/. A wheel has them inside the package."""

DIGITS_URL = (
    "https://raw.githubusercontent.com/pbharrin/machinelearninginaction/"
    "6d71774805b945016a57df97c2f59d8cf2b4b1fd/Ch02/digits.zip"
)
DIGITS_SHA256 = "9ee323365ed2894388a1579c86c1e71c9743f849867ffaa9e392aa9788e94093"
DIGITS_CONTENT_SHA256 = "1e5c5ad87ac8dfec07ee160978a2a0e236970508f12d17d5445a08aa7f9c190d"
"""The book's `hash_samples`, which identifies its files after they were zipped again."""
DIGITS_LIMITS = LoadLimits(files=10_000, unpacked_bytes=20 * 10**6, pixels=10**7, images=10_000)
"""A few times the book's size, so that a large zip of the same name is refused early."""
MNIST_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
MNIST_SHA256 = "6358ac21bab07e26be7b41e9c6eeaedfb06ee5ad62db3a6845a0461179574f80"


def _read_mnist() -> Dataset:
    """Read MNIST from data/, and verify its checksum."""
    files = [create_disk_file(APP_ROOT / "data" / name, name) for name in MNIST_FILES]
    # Fashion-MNIST has the same file names, so a name alone does not identify MNIST.
    if hashlib.sha256(b"".join(file.read() for file in files)).hexdigest() != MNIST_SHA256:
        raise InputError(
            f"The IDX files in {APP_ROOT / 'data'} are not MNIST's. Restore them, and load other "
            "datasets by their path."
        )
    return read_files("mnist", files)


def _read_book() -> Dataset:
    """Read the book's digits from the first valid local digits.zip, or else download it."""
    rejections = []
    for path in list_digits_paths():
        try:
            return read_book_zip(create_disk_file(path, str(path)))
        except InputError as error:
            rejections.append(str(error))
    try:
        return read_book_zip(create_disk_file(_download_digits(), "digits.zip"))
    except InputError as error:
        raise InputError(" ".join([*rejections, str(error)])) from None


def _read_load_digits() -> Dataset:
    """Read the 8×8 digits that come with scikit-learn."""
    with IMPORT_LOCK:
        from sklearn.datasets import load_digits

    return replace(read_arrays(load_digits(return_X_y=True)), name="load_digits", sources=())


@dataclass(frozen=True)
class BuiltInDataset:
    """A dataset that `load` knows by name."""

    label: str
    help: str
    read: Callable[[], Dataset]


BUILT_IN_DATASETS = {
    "mnist": BuiltInDataset("MNIST", "70,000 digits of 28×28", _read_mnist),
    "digits": BuiltInDataset("The book's digits", "2,880 digits of 32×32, in 0 and 1", _read_book),
    "load_digits": BuiltInDataset(
        "scikit-learn's digits", "1,797 digits of 8×8", _read_load_digits
    ),
}


def load(
    source: str | os.PathLike[str] | Sequence[Any] = "mnist",
    *,
    label: str = "auto",
    shape: tuple[int, int] | None = None,
    transpose: bool | None = None,
    roles: Mapping[str, str] | None = None,
) -> Dataset:
    """Load a built-in dataset, the dataset in a file, directory or zip, or arrays.

    Parameters
    ----------
    source : str, path or tuple of arrays, default="mnist"
        "mnist", "digits", "load_digits", a path, (X, y), or (X_train, y_train, X_test, y_test),
        where X has the shape (n_samples, ...).
    label : {"auto", "first", "last", "folder", "name"}, default="auto"
        Where the labels are.
    shape : tuple of int, optional
        The height and width of an image.
    transpose : bool, optional
        Whether the images are stored column by column.
    roles : mapping, optional
        For named files: "train", "validation", "test" or "ignore".

    Returns
    -------
    Dataset
        Its `notes` say what was inferred for the arguments that were not given.
    """
    corrections = {"label": label, "shape": shape, "transpose": transpose, "roles": roles}
    if isinstance(source, str) and source in BUILT_IN_DATASETS:
        return BUILT_IN_DATASETS[source].read().replace_provenance(Provenance(source))
    if isinstance(source, str | os.PathLike):
        data = read_path(Path(source).expanduser(), **corrections)
        path = os.fspath(source)
        # The prefix distinguishes it from a built-in name.
        path = path if "/" in path or os.sep in path else f"./{path}"
        if data.name in BUILT_IN_DATASETS:
            data = replace(data, name=path)
        return data.replace_provenance(Provenance(path))
    return read_arrays(source, **corrections)


def create_built_in_task(name: str) -> CachedTask[Dataset]:
    """Return the task that loads the built-in dataset `name` once for the process."""
    return CachedTask(("dataset", name), lambda _: load(name), is_pinned=True)


def _list_download_directories() -> list[Path]:
    """Return the directories that may receive digits.zip, best first. The cache is the last."""
    with IMPORT_LOCK:
        from platformdirs import user_cache_path

    configured = os.environ.get("KNN_DATA_DIR")
    return [*([Path(configured).expanduser()] if configured else []), user_cache_path("knn-digits")]


def list_digits_paths() -> list[Path]:
    """Return the files named digits.zip that may be the book's, in the order to try them."""
    *configured, user_cache = _list_download_directories()
    paths = (directory / "digits.zip" for directory in [*configured, APP_ROOT / "data", user_cache])
    return [path for path in paths if path.is_file()]


def hash_samples(data: Dataset) -> str:
    """Return the SHA-256 of each set's names, labels and pixels."""
    digest = hashlib.sha256()
    for name, split in data.get_splits().items():
        digest.update(" ".join([name, *split.names, *map(str, split.labels.tolist())]).encode())
        digest.update(split.images.tobytes())
    return digest.hexdigest()


def read_book_zip(file: InputFile) -> Dataset:
    """Read the zip `file`. Raise `InputError` unless it holds exactly the book's digits."""
    data = read_files("digits", [replace(file, path="digits.zip")], limits=DIGITS_LIMITS)
    if hash_samples(data) != DIGITS_CONTENT_SHA256:
        raise InputError(
            f"{file.path} does not hold the book's digits: the content of its "
            f"{len(data.train):,} training and {len(data.test):,} test images differs from the "
            "published files. To use it, load it as your own dataset."
        )
    return data


def _select_download_directory() -> Path:
    """Return a writable directory. A digits.zip is replaced only in the cache."""
    *configured, user_cache = _list_download_directories()
    occupied = [path.parent for path in list_digits_paths()]
    for directory in [*(path for path in configured if path not in occupied), user_cache]:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return Path(tempfile.mkdtemp())


def _download_digits() -> Path:
    """Download digits.zip, verify its checksum and return its path, or raise `InputError`."""
    with IMPORT_LOCK:
        import pooch

    try:
        path = pooch.retrieve(
            DIGITS_URL,
            f"sha256:{DIGITS_SHA256}",
            "digits.zip",
            _select_download_directory(),
            downloader=pooch.HTTPDownloader(timeout=4),
        )
    except (OSError, ValueError) as error:
        cause = "arrived damaged" if type(error) is ValueError else "could not be downloaded"
        raise InputError(
            f"The book's digits {cause}. Try again when you are online, or get digits.zip from "
            f"{DIGITS_URL} and put it in the folder that KNN_DATA_DIR names. MNIST works offline."
        ) from None
    return Path(path)


def read_uploaded_book_zip(content: bytes) -> Dataset:
    """Read the uploaded zip `content` as the book's digits.

    Store it only if it is the published file.
    """
    data = read_book_zip(create_memory_file("digits.zip", content))
    if hashlib.sha256(content).hexdigest() == DIGITS_SHA256:
        with suppress(OSError):
            temporary_path = _select_download_directory() / f"{uuid.uuid4().hex}.part"
            temporary_path.write_bytes(content)
            temporary_path.replace(temporary_path.with_name("digits.zip"))
    return data.replace_provenance(Provenance("digits"))
