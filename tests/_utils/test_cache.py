"""Eviction, size accounting and concurrency of the cache."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from knncore import Dataset, Settings, Split
from knncore._utils.cache import Cache, CachedTask, count_bytes
from knncore.experiments import preparation

MEGABYTE = 2**20


def create_megabyte_task(key, data=None):
    return CachedTask((key,), lambda _: {"in": [np.zeros(MEGABYTE, np.uint8)]}, data)


def test_least_recently_used_entry_is_evicted_first():
    cache = Cache(int(3.5 * MEGABYTE))
    for key in "abcad":
        cache.get_or_compute(create_megabyte_task(key))
    assert [key for key in "abcd" if cache.peek(create_megabyte_task(key))] == ["a", "c", "d"]
    assert 3 * MEGABYTE <= cache.nbytes <= cache.capacity_bytes


@pytest.mark.parametrize(("features", "threshold"), [("pixels", 0), ("binary", 0), ("pixels", 127)])
def test_model_size_includes_its_lazily_built_index(mnist, features, threshold):
    images = mnist.train.images[:8192]
    images = (images >= threshold).view(np.uint8) if threshold else images
    split = Split(images, mnist.train.labels[:8192], mnist.train.names[:8192])
    cache, data = Cache(99 * MEGABYTE), Dataset("some", split, split)
    model = cache.get_or_compute(preparation.create_model_task(data, Settings(features=features)))
    model.search(split.images[:100], 3)
    assert cache.nbytes == pytest.approx(count_bytes(model, [split.images]), rel=0.2)


def test_concurrent_requests_compute_a_result_once():
    cache, computations, barrier = Cache(MEGABYTE), [], threading.Barrier(30)

    def request_result(_):
        barrier.wait()
        return cache.get_or_compute(
            CachedTask(("one",), lambda _: computations.append(threading.Event().wait(0.05)) or 7)
        )

    with ThreadPoolExecutor(30) as pool:
        assert list(pool.map(request_result, range(30))) == [7] * 30
    assert len(computations) == 1


def test_failure_is_not_cached():
    cache = Cache(MEGABYTE)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute(CachedTask(("one",), lambda _: 1 / 0))
    assert cache.get_or_compute(CachedTask(("one",), lambda _: 7)) == 7


def test_entries_are_evicted_with_their_dataset(small):
    cache, data = Cache(9 * MEGABYTE), Dataset("other", small.train, small.test)
    cache.get_or_compute(create_megabyte_task("a", data))
    assert cache.nbytes and cache.peek(create_megabyte_task("a", small)) is None
    del data
    gc.collect()
    assert cache.nbytes == 0
