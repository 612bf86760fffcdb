import numpy as np
import pytest
from scipy import ndimage

from knncore import Dataset, Settings, Split, evaluate
from knncore.preprocessing.features import FEATURES
from knncore.preprocessing.images import (
    binarise_images,
    compute_gradient_features,
    deskew_images,
    rotate_images,
    shift_images,
)
from knncore.preprocessing.pipeline import Preprocessor


def test_binarisation_threshold_is_127_of_255():
    assert binarise_images(np.array([0, 126, 127, 255], np.uint8), 255).tolist() == [0, 0, 1, 1]
    assert binarise_images(np.array([7, 8], np.uint8), 16).tolist() == [0, 1]
    assert binarise_images(np.array([0, 1], np.uint8), 1).tolist() == [0, 1]


def test_deskew_makes_a_slanted_line_vertical_and_centred():
    image = np.zeros((1, 28, 28), np.uint8)
    image[0, np.arange(4, 20), np.arange(2, 18)] = 255
    assert set(np.nonzero(deskew_images(image, 255))[2]) == {14}


def test_vertical_bar_has_only_horizontal_gradients():
    image = np.zeros((1, 28, 28), np.uint8)
    image[0, :, 12:16] = 255
    assert np.flatnonzero(compute_gradient_features(image)[0, :, 3].sum(axis=1)).tolist() == [0, 2]


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("crop", [np.s_[:, :, :], np.s_[:, 4:24, 9:20], np.s_[:, 9:11, 9:12]])
def test_single_image_is_transformed_as_in_a_batch(small, name, crop):
    images = small.train.images[crop].copy()
    images[0], images[1] = 0, 255
    preprocessor = Preprocessor(images, Settings(features=name))
    batch = preprocessor.fit_transform(images)
    for row in (0, 1, 2, 333, 599):
        np.testing.assert_array_equal(preprocessor.transform(images[row][None])[0], batch[row])


@pytest.mark.parametrize(
    "changes",
    [*({"features": name} for name in FEATURES), {"metric": "elastic"}, {"augment": "shift"}],
)
def test_inverted_polarity_gives_the_same_predictions(small, changes):
    inverted = (Split(255 - s.images, s.labels, s.names) for s in (small.train, small.test))
    results = [evaluate(data, Settings(**changes)) for data in (small, Dataset("dark", *inverted))]
    np.testing.assert_array_equal(*(result.predicted for result in results))


def test_shift_and_rotation_equal_scipy(small):
    images = small.train.images[:5]
    np.testing.assert_array_equal(
        shift_images(images, 1, -2), ndimage.shift(images, (0, 1, -2), order=0)
    )
    rotated = ndimage.rotate(images * 1.0, 10, (2, 1), reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(rotate_images(images, 10), rotated, atol=0.51)
