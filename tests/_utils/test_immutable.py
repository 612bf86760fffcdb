"""No caller can change a dataset, a model or a cached result that another caller uses."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from knncore import (
    Comparison,
    Dataset,
    InputError,
    KNNClassifier,
    Settings,
    Split,
    compare_models,
    evaluate,
    load,
    sweep,
)
from knncore._utils.immutable import iterate_arrays
from tests import oracle


def count_errors(data):
    """Return the test errors at k = 1, by the oracle."""
    indices, _ = oracle.find_nearest(data.train.images, data.test.images, 1)
    return (data.train.labels[indices[:, 0]] != data.test.labels).sum()


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, pd.DataFrame, memoryview])
def test_classifier_owns_its_training_data(rng, dtype, container):
    X, y = (rng.random((9000, 40)) * 255).astype(dtype), np.arange(9000) % 2
    queries = X[:50].copy()
    wrapped = pd.DataFrame(X, copy=False) if container is pd.DataFrame else container(X)
    model = KNNClassifier(1).fit(wrapped, y)
    for array in (X, *[wrapped] * isinstance(wrapped, np.ndarray)):
        array[1:50] = 0
    y[:] = 7
    assert model.kneighbors(queries).indices[:, 0].tolist() == list(range(50))
    assert model.predict(queries).tolist() == [0, 1] * 25


@pytest.mark.parametrize(
    "compute",
    [
        sweep,
        lambda data: sweep(data, on="folds", values=[5, 1]),
        lambda data: sweep(data, over="train_size", values=[90, 30], repeats=2),
        lambda data: evaluate(data, Settings(classes="2,3")),
        lambda data: evaluate(data, Settings(split="75/25", on="folds")),
    ],
)
def test_every_shared_array_is_read_only(small, compute):
    arrays = list(iterate_arrays(compute(small)))
    assert len(arrays) >= 4
    for array in arrays:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = array[::-1]


def test_editing_a_returned_copy_changes_no_score(small):
    result = evaluate(small)
    expected = result.errors, result.mistakes(), result.confusion().tolist()
    edited = evaluate(small)
    edited.predicted.sort()
    assert (edited.errors, edited.mistakes(), edited.confusion().tolist()) == expected
    settings = Settings(train_size=60, test_size=30)
    compare_models(small, settings).scores.clear()
    assert len(compare_models(small, settings).scores) == 6


@pytest.mark.parametrize("changes", [{}, {"classes": "2,3,5,8"}])
def test_replaced_split_invalidates_cached_results(mnist, small, changes):
    original = evaluate(small, Settings(k=1, **changes)).data
    other = mnist.test.select_rows(np.arange(200, 400))
    relabelled = replace(original.test, labels=original.test.labels[::-1])
    for data in (
        replace(original, test=other),
        replace(original, train=other),
        replace(original, test=relabelled),
    ):
        assert evaluate(data, Settings(k=1)).errors == count_errors(data)


def test_a_new_split_keeps_every_sample_of_a_replaced_set(mnist, small):
    data = replace(load((small.train.images, small.train.labels)), test=small.test)
    assert evaluate(data, Settings(split="all", on="loo")).total == len(data.train) + 200


def test_split_copies_an_array_that_its_caller_can_change(small):
    images, labels = small.train.images.copy(), small.train.labels.copy()
    data = Dataset("own", Split(images[:300], labels[:300], small.train.names[:300]), small.test)
    expected = count_errors(data)
    images[:], labels[:] = 0, 0
    assert evaluate(data, Settings(k=1)).errors == expected == count_errors(data)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data, 4))])
def test_a_copy_has_the_same_key_and_is_read_only(small, clone):
    key, cloned = small.key, clone(small)
    assert replace(cloned).key == key
    assert not cloned.test.images.flags.writeable and not cloned.test.labels.flags.writeable


def test_comparison_needs_the_same_scored_samples(mnist, small):
    other = mnist.test.select_rows(np.arange(200, 400))
    baseline, retrained = evaluate(small), evaluate(replace(small, train=other))
    pair = Comparison(baseline, retrained)
    assert len(pair.only_b) - len(pair.only_a) == retrained.errors - baseline.errors > 0
    with pytest.raises(InputError, match="same images"):
        Comparison(baseline, evaluate(replace(small, test=other)))


def test_split_refuses_labels_of_another_length(small):
    with pytest.raises(InputError, match="labels has 600 entries, but images has 10"):
        replace(small.train, images=small.train.images[:10])


def test_sets_on_different_scales_are_refused(small, rng):
    x, y = small.train.images / 255, small.train.labels
    clean, noisy = load((x, y)), load((x + rng.normal(0, 0.01, x.shape), y))
    for combine in (
        lambda: replace(clean, test=noisy.test),
        lambda: replace(noisy, test=replace(noisy.test, images=noisy.test.images // 2)),
    ):
        with pytest.raises(InputError, match="train and test sets was rescaled"):
            combine()
    relabelled = replace(noisy.test, labels=noisy.test.labels[::-1])
    assert replace(noisy, test=relabelled).test.values is noisy.test.values
