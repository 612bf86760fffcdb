"""The recogniser's reference set, with feature vectors cached in the user's cache directory."""

import hashlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.progress import ProgressCallback
from knncore._utils.types import Array, Images
from knncore.datasets.dataset import Split
from knncore.datasets.sources import create_built_in_task
from knncore.handwriting import templates
from knncore.handwriting.rendering import RenderingStyle
from knncore.io.files import READ_ERRORS
from knncore.metrics.registry import DOUBLE_ELASTIC
from knncore.model import Model
from knncore.preprocessing import features, images, pipeline
from knncore.preprocessing.pipeline import Preprocessor
from knncore.search.brute import Neighbours
from knncore.search.index import Index
from knncore.settings import Settings

BEST_SETTINGS = Settings.preset("best")
# These two are slow to measure on MNIST's training set, so a test verifies them.
TYPICAL_NEIGHBOUR_DISTANCE = 279.44  # 99th percentile of the nearest-neighbour distance
MNIST_STYLE = RenderingStyle(
    shape=(28, 28), box=(20, 20), stroke_width=2.39973, is_centred_by_mass=True, max_value=255
)


class ReferenceSet:
    """MNIST's training set followed by the generated regional variants, with a search index."""

    def __init__(self, progress: ProgressCallback) -> None:
        path = _compute_cache_path()
        with ThreadPoolExecutor(1) as executor:  # runs while this thread decompresses MNIST
            index_future, generated_future = (
                executor.submit(_load_cached_index, path),
                executor.submit(templates.load_generated_samples),
            )
            self.mnist_samples, self.generated_samples = (
                create_built_in_task("mnist").get_result().train,
                generated_future.result(),
            )
        progress(0.2)
        self.preprocessing = Preprocessor(self.mnist_samples.images, BEST_SETTINGS, 255)
        self.index = index_future.result() or Index(self._compute_and_cache_vectors(path))

    def locate_row(self, row: int) -> tuple[Split, int]:
        """Return the split that contains `row`, and the row's index in that split."""
        first_generated = len(self.mnist_samples)
        return (
            (self.mnist_samples, row)
            if row < first_generated
            else (self.generated_samples, row - first_generated)
        )

    def build_model(self, rows: Array) -> Model:
        """Build a model of `rows` only. A model of all rows would need a second copy of MNIST."""
        row_images = np.stack(
            [split.images[row] for split, row in map(self.locate_row, rows.tolist())]
        )
        return Model(
            row_images, BEST_SETTINGS, max_value=255, vectors=self.index.train.values[rows]
        )

    def search_shortlist(self, image: Images) -> Neighbours:
        """Return the nearest rows to `image` (28, 28) by the fast first-stage distance."""
        return self.index.search(
            self.preprocessing.transform(image[None]), DOUBLE_ELASTIC.shortlist_size
        )

    def rerank_shortlist(self, image: Images, shortlist: Neighbours) -> tuple[Array, Array]:
        """Rerank `shortlist` for `image` by the `best` preset.

        Return distances (k,) and rows (k,).
        """
        rows = np.sort(shortlist.indices[0])
        distances, indices = self.build_model(rows).search(image[None], BEST_SETTINGS.k)
        return distances[0], rows[indices[0]]

    def _compute_and_cache_vectors(self, path: Path) -> Array:
        """Return the feature vectors (n, d), and save them atomically at `path` if possible."""
        splits = self.mnist_samples, self.generated_samples
        vectors = np.concatenate([self.preprocessing.transform(split.images) for split in splits])
        with suppress(OSError):  # the cache directory may not be writable
            path.parent.mkdir(parents=True, exist_ok=True)
            for stale_path in path.parent.glob("reader-*.npz"):
                stale_path.unlink()
            with tempfile.TemporaryDirectory(dir=path.parent) as directory:
                np.savez(Path(directory, "new.npz"), vectors=vectors)
                Path(directory, "new.npz").replace(path)
        return vectors


def _load_cached_index(path: Path) -> Index | None:
    """Return the index cached at `path`, or None if it is missing or fails the .npz checksum."""
    with suppress(*READ_ERRORS, ValueError, LookupError), path.open("rb") as file:
        return Index(np.load(file)["vectors"])
    return None


def _compute_cache_path() -> Path:
    """Return a cache path that hashes the settings, code and templates, so it is never stale."""
    with IMPORT_LOCK:
        from platformdirs import user_cache_path

    source_paths = [Path(str(module.__file__)) for module in (features, images, pipeline)]
    digest = hashlib.sha256(repr(BEST_SETTINGS).encode())
    for path in (*source_paths, Path(__file__), templates.GENERATED_DIGITS_PATH):
        digest.update(path.read_bytes())
    return user_cache_path("knn-digits") / f"reader-{digest.hexdigest()[:16]}.npz"
