import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info

from knncore import InputError, KNNClassifier, Settings, knn, nearest
from knncore.model import Model
from knncore.search.index import Index
from tests import oracle

parametrize_metric = pytest.mark.parametrize("metric", oracle.DISTANCE_FUNCTIONS)


@pytest.fixture
def used_algorithms(monkeypatch):
    """The name of each algorithm that a search runs, in order."""
    names, build_plan = [], Index._build_plan

    def record_plan(index, algorithm, *arguments):
        names.append(algorithm)
        return build_plan(index, algorithm, *arguments)

    monkeypatch.setattr(Index, "_build_plan", record_plan)
    return names


def assert_exact(train, queries, k, metric):
    neighbours = nearest(train, queries, k, metric=metric)
    indices, distances = oracle.find_nearest(train, queries, k, metric)
    np.testing.assert_array_equal(neighbours.indices, indices)
    np.testing.assert_allclose(neighbours.distances, distances, atol=1e-9)


@parametrize_metric
@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(1, 200),
    queries=st.sampled_from([1, 2, 7]),
    width=st.sampled_from([1, 3, 64, 257, 1100]),
    values=st.sampled_from([(0, 1), (0, 255), (254, 255), range(256), range(-300, 300)]),
    depth=st.sampled_from([0, 0.05, 0.3, 1]),
)
def test_equals_brute_force(metric, seed, rows, queries, width, values, depth):
    rng = np.random.default_rng(seed)
    pool = rng.choice(values, (rows // 2 + 2, width))  # so that there are duplicates
    pool[0] = 0
    train, query_rows = rng.choice(pool, rows), rng.choice(pool, queries)
    query_rows[-1] = rng.choice(values, width)
    assert_exact(train, query_rows, max(round(depth * rows), 1), metric)


@parametrize_metric
@pytest.mark.parametrize("kind", ["grey", "binary", "noise", "noisy bits", "copies", "wide"])
def test_accelerated_search_of_large_sets_is_exact(mnist, rng, metric, kind):
    images = mnist.train.images[:4400].reshape(4400, -1)
    images = {
        "grey": images,
        "binary": images > 126,
        "noise": rng.integers(0, 256, (4400, 120)),
        "noisy bits": rng.random((4400, 1100)) < rng.random((4400, 1)),
        "copies": images[rng.integers(0, 40, 4400)] * (rng.random((4400, 1)) < 0.9),
        "wide": np.hstack([images, 255 - images]),
    }[kind]
    train, queries = images[:4300], images[4290:]
    neighbours = nearest(train, queries, 9, metric=metric)
    indices, distances = oracle.find_nearest(train, queries[::4], 9, metric)
    np.testing.assert_array_equal(neighbours.indices[::4], indices)
    np.testing.assert_allclose(neighbours.distances[::4], distances, atol=1e-9)


@pytest.mark.parametrize("width", [1, 2, 30, 600])
@pytest.mark.parametrize("k", [1, 64])
def test_blank_full_and_repeated_bits(rng, width, k):
    bits = rng.random((4200, width)) < rng.choice([0, 0.5, 1], (4200, 1))
    assert_exact(bits[:4097], bits[4097:], k, "manhattan")


@parametrize_metric
def test_binary_training_set_with_grey_queries(mnist, metric):
    assert_exact(mnist.train.images[:4200] > 126, mnist.test.images[:8], 3, metric)


@parametrize_metric
def test_full_mnist_batch_equals_single_queries(mnist, metric):
    index = Model(mnist.train.images, Settings(metric=metric))
    batch = index.search(mnist.test.images[200:300], 25)
    indices, _ = oracle.find_nearest(mnist.train.images, mnist.test.images[297:300], 25, metric)
    np.testing.assert_array_equal(batch.indices[97:], indices)
    for row in (0, 50):
        single = index.search(mnist.test.images[200 + row][None], 25)
        np.testing.assert_array_equal(single.indices[0], batch.indices[row])
        np.testing.assert_array_equal(single.distances[0], batch.distances[row])


@parametrize_metric
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e12, 0), (1, 1e3)])
def test_floats(rng, metric, scale, offset):
    points = rng.normal(size=(2100, 8)) @ rng.normal(size=(8, 130)) * scale + offset
    train, queries = points[:2000], points[2000:]
    power = {"p": 3} if metric == "minkowski" else {}
    table = cdist(queries, train, {"manhattan": "cityblock"}.get(metric, metric), **power)
    neighbours = nearest(train, queries, 5, metric=metric)
    np.testing.assert_array_equal(neighbours.indices, table.argsort(axis=1)[:, :5])
    np.testing.assert_allclose(neighbours.distances, np.sort(table, axis=1)[:, :5], rtol=1e-6)


@pytest.mark.parametrize(
    ("train", "queries", "options", "expected_message"),
    [
        ([[1.0, np.nan]], [[1, 2]], {"k": 1}, "NaN"),
        ([[1, 2]], [[1, np.inf]], {"k": 1}, "infinite"),
        ([[1, 2]], [[1, 2, 3]], {"k": 1}, "same shape"),
        ([[1, 2]], [1, 2], {"k": 1}, r"x\[None\]"),
        ([[1, 2], [1]], [[1, 2]], {"k": 1}, "differ in shape"),
        ([[1, 2]], [[1, 2]], {"k": 2}, "only 1 training"),
        ([[1, 2]], [[1, 2]], {"k": 0}, "at least 1"),
        ([[1, 2]], [[1, 2]], {"k": 1.5}, "whole number"),
        ([[1, 2]], [[1, 2]], {"metric": "hamming"}, "euclidean"),
        ([["a"]], [[1]], {"k": 1}, "must be numbers"),
        (np.zeros((0, 2)), [[1, 2]], {"k": 1}, "no training"),
    ],
)
def test_invalid_input_raises_a_specific_error(train, queries, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        nearest(train, queries, **options)


def test_no_queries():
    assert nearest([[1, 2]], np.zeros((0, 2)), 1).indices.shape == (0, 1)


def test_progress_rises_to_one(small):
    fractions = []
    nearest(small.train.images, small.train.images, metric="manhattan", progress=fractions.append)
    assert len(fractions) > 2 and fractions == sorted(fractions) and fractions[-1] == 1


def test_full_distance_matrix_is_never_allocated(rng, monkeypatch):
    monkeypatch.setattr("knncore._utils.parallel.WORKER_COUNT", 2)
    points = rng.integers(0, 256, (12_000, 16), np.uint8)
    tracemalloc.start()
    nearest(points, points, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(points) ** 2 / 2


def test_duplicate_training_rows_use_bounded_memory(mnist, monkeypatch):
    monkeypatch.setattr("knncore._utils.parallel.WORKER_COUNT", 2)
    copies = np.repeat(mnist.train.images[:1], 30_000, axis=0)
    tracemalloc.start()
    neighbours = nearest(copies, mnist.test.images[:192], 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (neighbours.indices == np.arange(5)).all() and peak < 150e6


def test_concurrent_searches_agree_and_restore_blas_thread_counts(mnist):
    def get_thread_counts():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}

    before = get_thread_counts()
    index, queries = Model(mnist.train.images[:5000], Settings()), mnist.test.images[:400]
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: index.search(queries, 5).indices, range(4))
    assert all(np.array_equal(first, other) for other in others)
    assert get_thread_counts() == before


def test_the_fast_path_agrees_with_knn_py(mnist):
    images, labels = mnist.train.images[:6000], mnist.train.labels[:6000]
    neighbours = nearest(images, mnist.test.images[:200], 4)
    predicted = KNNClassifier(4).fit(images, labels).predict(mnist.test.images[:200])
    split_votes = np.flatnonzero(np.ptp(labels[neighbours.indices], axis=1))[:12]
    for row in [0, *split_votes]:
        query = mnist.test.images[row]
        assert knn.nearest(images, query, 4).tolist() == neighbours.indices[row].tolist()
        assert (
            knn.distance(query, images[neighbours.indices[row, 0]]) == neighbours.distances[row, 0]
        )
        assert knn.predict(images, labels, query, 4) == predicted[row]


FLOAT_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "float32": lambda rng, shape: rng.random(shape, np.float32),
    "far from 0": lambda rng, shape: 100 + 1e-5 * rng.normal(size=shape),
    "long tails": lambda rng, shape: rng.lognormal(sigma=6, size=shape),
    "a grid": lambda rng, shape: rng.integers(0, 3, shape) / 4,
    "few directions": lambda rng, shape: rng.normal(size=(shape[0], 5)) @ rng.random((5, shape[1])),
}


@pytest.mark.parametrize("kind", FLOAT_GENERATORS)
@pytest.mark.parametrize(
    ("sizes", "algorithm"),
    [
        ((5000, 8, 2), "gemm"),
        ((3000, 300, 3), "kd_tree"),
        ((300, 400, 40), "gemm"),
        ((9000, 900, 50), "pruning"),
        ((15000, 300, 300), "pruning"),
    ],
)
def test_each_algorithm_is_exact_on_floats(rng, kind, sizes, algorithm, used_algorithms):
    rows, count, width = sizes
    points = FLOAT_GENERATORS[kind](rng, (rows + count, width))
    train, queries = points[:rows], points[rows:]
    queries[0], queries[1] = train[7], queries[1] * 1e9
    model = Model(train, Settings())
    for query_rows in (queries, np.rint(queries[2:10]).clip(0, 255).astype(np.uint8), queries):
        neighbours, checked_rows = model.search(query_rows, 5), slice(0, 12)
        table = cdist(query_rows[checked_rows], train)
        nearest_five = np.sort(table, axis=1)[:, :5]
        np.testing.assert_allclose(neighbours.distances[checked_rows], nearest_five, rtol=1e-9)
        returned_distances = np.take_along_axis(
            table, neighbours.indices[checked_rows].astype(int), 1
        )
        np.testing.assert_allclose(returned_distances, nearest_five, rtol=1e-12)
        if kind == "a grid":  # exact ties, of which the lower index comes first
            expected = table[2:].argsort(axis=1, kind="stable")[:, :5]
            np.testing.assert_array_equal(neighbours.indices[checked_rows][2:], expected)
    assert used_algorithms[0] == algorithm


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_integer_queries_on_floats_with_a_large_offset(rng, metric):
    train = 100 + 1e-5 * rng.normal(size=(5000, 2))
    expected = cdist([[100, 100]], train, {"manhattan": "cityblock"}.get(metric, metric)).argsort()
    assert (nearest(train, [[100, 100]] * 8, 3, metric=metric).indices == expected[:, :3]).all()


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 4])
def test_minkowski_at_any_power(small, p):
    train, queries = (split.images.reshape(len(split), -1) for split in (small.train, small.test))
    table = cdist(queries[:30], train, "minkowski", p=p)
    neighbours = nearest(train, queries[:30], 4, metric="minkowski", p=p)
    np.testing.assert_allclose(neighbours.distances, np.sort(table, axis=1)[:, :4])


def find_nearest_by_scipy(train, queries, k, metric="sqeuclidean"):
    return np.argsort(cdist(queries, train, metric), axis=1, kind="stable")[:, :k]


@pytest.mark.parametrize("kind", ["digits", "pairs", "one cluster", "constant", "noise"])
def test_symmetric_search_is_exact(mnist, rng, kind):
    train = mnist.train.images[:9000].reshape(9000, -1).copy()
    if kind == "pairs":
        train[4500:] = train[:4500]
    elif kind == "one cluster":
        train[rng.permutation(9000)[:700]] = train[0]
    elif kind == "constant":
        train = np.full((9000, 160), 7, np.uint8)
    elif kind == "noise":
        train = rng.integers(0, 256, (9000, 160), np.uint8)
    assert Model(train, Settings()).index.uses_symmetric_search(20)
    neighbours, checked_rows = nearest(train, train, 20), rng.permutation(9000)[:250]
    np.testing.assert_array_equal(
        neighbours.indices[checked_rows], find_nearest_by_scipy(train, train[checked_rows], 20)
    )
    differences = train[neighbours.indices[checked_rows]].astype(float) - train[checked_rows, None]
    np.testing.assert_allclose(
        neighbours.distances[checked_rows], np.linalg.norm(differences, axis=2)
    )


@pytest.mark.parametrize("width", [392, 780, 1024, 1032])
def test_manhattan_on_similar_saturated_queries(mnist, width):
    """Similar queries share candidate rows, and saturated pixels maximise the integer sums."""
    pixels = 255 - np.tile(mnist.train.images[:12_000].reshape(12_000, -1), 2)[:, :width]
    queries = pixels[mnist.train.labels[:12_000] == 1][:100] ^ 1
    neighbours = nearest(pixels, queries, 30, metric="manhattan")
    np.testing.assert_array_equal(
        neighbours.indices, find_nearest_by_scipy(pixels, queries, 30, "cityblock")
    )
