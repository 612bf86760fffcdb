"""Counts beyond the narrow integer types, and values at the ends of float64's range."""

import gzip
from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from knncore import Dataset, InputError, KNNClassifier, Settings, Split, evaluate, load, nearest
from knncore.experiments import explanations
from tests.io.writers import load_from_memory


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
def test_more_queries_than_uint16_holds(rng, metric):
    train, queries = np.repeat(rng.random((10, 8)), 2, 0), rng.random((70_000, 8))
    expected = cdist(queries, train, metric).argmin(axis=1)
    np.testing.assert_array_equal(nearest(train, queries, 1, metric=metric).indices[:, 0], expected)


@pytest.mark.parametrize("row_count", [255, 256, 257, 65_535, 65_536, 65_537])
def test_the_last_row_is_found_at_each_integer_boundary(row_count):
    x, y = np.arange(row_count)[:, None] + 0.5, np.arange(row_count) // (row_count - 1)
    data = load((x, y, x[-2:], y[-2:]))
    result = evaluate(data, Settings(k=1))
    assert result.table.indices[:, 0].tolist() == [row_count - 2, row_count - 1]
    assert result.predicted.tolist() == [0, 1]


def test_more_classes_than_int16_holds():
    labels = np.arange(33_000)
    images = np.stack(np.divmod(labels, 256), axis=1).astype(np.uint8)[:, None]
    train = Split(images, labels, list(map(str, labels)))
    data = Dataset("many", train, train.select_rows(labels[-3:]))
    assert evaluate(data, Settings(k=1)).predicted.tolist() == [32_997, 32_998, 32_999]


@pytest.mark.parametrize("p", [3, 20])
@pytest.mark.parametrize("scales", [(1e16,), (1e45,), (1e-20,), (1e-45,), (1e30, 1, 1e-30)])
@pytest.mark.parametrize(
    ("row_count", "query_count", "width"), [(30, 2, 9), (3000, 90, 3), (900, 40, 9)]
)
def test_minkowski_at_extreme_magnitudes(rng, p, scales, row_count, query_count, width):
    """The three sizes take brute force, the k-d tree and pruning."""
    count = row_count + query_count
    points = rng.random((count, width)) * rng.choice(scales, (count, 1))
    train, queries = points[:row_count], points[row_count:]
    neighbours = nearest(train, queries, 3, metric="minkowski", p=p)
    for query, indices, distances in zip(queries[:2], *neighbours[::-1], strict=False):
        sums = [sum(abs(Fraction(value)) ** p for value in row) for row in (train - query).tolist()]
        expected = sorted(sums)[:3]
        for index, distance, exact in zip(indices, distances, expected, strict=True):
            assert float(sums[index] / exact) == pytest.approx(1, rel=1e-12)
            assert float(Fraction(distance) ** p / exact) == pytest.approx(1, rel=1e-9)


def test_huge_values_have_a_finite_explanation(rng):
    data = load((rng.random((40, 6)) * 1e20, np.arange(40) % 2))
    result = evaluate(data, Settings(metric="minkowski", p=20))
    with np.errstate(all="raise", under="ignore"):
        pictures = [
            picture
            for _, picture in explanations.create_distance_decomposition_task(
                result, 0
            ).compute_result(None)
        ]
    assert max(picture.max() for picture in pictures) == 255


def test_values_whose_squares_underflow_are_refused():
    with pytest.raises(InputError, match="magnitude 3e-200"):
        nearest([[1e-200], [3e-200]], [[3e-200]], 1)


TIMESTAMPS = 1_700_000_000 + np.arange(20)


@pytest.mark.parametrize("form", ["csv", "gzip", "large csv", "large libsvm"])
def test_a_table_keeps_float64_precision(form):
    repeats = {"large csv": 20_000, "large libsvm": 9000}.get(form, 1)
    line = "{0} 1:{1} 2:{1} 3:0.5\n" if "libsvm" in form else "{0},{1},{1},0.5" + " " * 30 + "\n"
    text = "".join(line.format(value % 2, value) for value in TIMESTAMPS).encode() * repeats
    name = {"gzip": "all.csv.gz", "large libsvm": "all"}.get(form, "all.csv")
    data = load_from_memory({name: gzip.compress(text) if form == "gzip" else text}, label="first")
    values = np.concatenate([data.train.values, data.test.values])
    np.testing.assert_array_equal(np.unique(values[:, 0, 0]), TIMESTAMPS)


@pytest.mark.parametrize("reduce", ["pca", "random"])
def test_a_projection_keeps_small_differences_of_large_values(reduce):
    X = np.column_stack([np.append(TIMESTAMPS, 0)] * 3)
    model = KNNClassifier(1, reduce=reduce, dimensions=2).fit(X, np.arange(21) % 2)
    assert model.kneighbors(X[:20] + 0.25).indices[:, 0].tolist() == list(range(20))


def test_tiny_values_are_not_rounded_to_one_grey_level(rng):
    x, y = rng.random((40, 36)) * 1e-6, np.arange(40) % 2
    assert evaluate(load((x, y, x, y)), Settings(k=1)).errors == 0
