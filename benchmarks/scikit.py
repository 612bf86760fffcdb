"""Time scikit-learn in a separate process, since it runs at half speed once FAISS is loaded."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from sklearn.neighbors import KNeighborsClassifier

from benchmarks.report import measure_seconds
from knncore import load


def _measure_in_process(source: str, k: int, include_loading: bool) -> float:
    loaded_data = load(source)

    def fit_and_query() -> None:
        data = load(source) if include_loading else loaded_data
        train, test = (
            split.images.reshape(len(split), -1).astype("f4") for split in (data.train, data.test)
        )
        model = KNeighborsClassifier(k).fit(train, data.train.labels)
        (model.predict if include_loading else model.kneighbors)(test)

    return measure_seconds(fit_and_query, 3 if len(loaded_data.test) < 1000 else 1)


def measure_scikit_learn(source: str, k: int, *, include_loading: bool) -> float:
    """Return the seconds that scikit-learn takes for `k` neighbours on the dataset `source`.

    With `include_loading`, time everything from loading to predictions, otherwise only the search.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_in_process, source, k, include_loading).result()
