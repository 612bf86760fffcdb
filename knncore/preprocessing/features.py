"""The registry of features, which the search compares. To add one, add an entry to `FEATURES`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knncore._utils.types import Array, Images
from knncore.preprocessing.images import binarise_images, compute_gradient_features, deskew_images

# The (row, column) of each of the eight gradient directions in a 3×3 compass.
_COMPASS_CELLS = [(1, 2), (2, 1), (1, 0), (0, 1), (2, 2), (2, 0), (0, 0), (0, 2)]


def _scale_to_bytes(values: Array) -> Images:
    """Scale `values` linearly to 0 to 255, keeping 0 at 0 unless there are negative values."""
    minimum = min(float(values.min()), 0.0)
    span = float(values.max()) - minimum or 1.0
    return np.asarray(np.rint((values - minimum) * (255 / span)), np.uint8)


def _draw_compass(planes: Array) -> Images:
    """Arrange the eight direction `planes` (8, height, width) as one image of a 3×3 compass."""
    _, height, width = planes.shape
    compass = np.zeros((3, height + 1, 3, width + 1))
    for plane, (row, column) in zip(planes, _COMPASS_CELLS, strict=True):
        compass[row, :height, column, :width] = plane
    return _scale_to_bytes(compass.reshape(3 * height + 3, -1)[:-1, :-1])


@dataclass(frozen=True)
class Feature:
    """Up to three steps, in this order: transform the image, extract features, standardise them."""

    label: str
    help: str
    transform: Callable[[Array, int], Images] | None = None
    """Maps light-on-dark images and their `max_value` to images from 0 to `transformed_max`."""
    extract: Callable[[Images], Images] | None = None
    """Maps images from 0 to 255 to bytes of shape (n, ...)."""
    standardise: bool = False
    transformed_max: int = 255
    needs_spatial_layout: bool = True
    """Whether `transform` depends on which pixels are adjacent."""
    visualise: Callable[[Array], Images] = _scale_to_bytes
    """Maps one image's features to an image for display."""

    @property
    def uses_intensities(self) -> bool:
        """Whether the values are treated as foreground intensities, and not as plain numbers."""
        return self.transform is not None or self.extract is not None


FEATURES = {
    "pixels": Feature("Pixels", "the pixel values as they are"),
    "binary": Feature(
        "Binary pixels",
        "1 for ink and 0 for paper",
        binarise_images,
        transformed_max=1,
        needs_spatial_layout=False,
    ),
    "deskewed": Feature("Deskewed pixels", "the digit set upright and centred", deskew_images),
    "gradients": Feature(
        "Gradients",
        "how much edge faces each of 8 directions, in each part of the deskewed digit",
        deskew_images,
        compute_gradient_features,
        visualise=_draw_compass,
    ),
    "standardised": Feature(
        "Standardised",
        "each pixel minus its training mean, divided by its standard deviation (z-scores)",
        standardise=True,
    ),
}
