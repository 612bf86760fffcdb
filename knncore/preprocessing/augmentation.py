"""The registry of augmentations, which add shifted or rotated copies to the training set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from knncore._utils.types import Array
from knncore.preprocessing.images import rotate_images, shift_images

ROTATION_DEGREES = 10


@dataclass(frozen=True)
class Augmentation:
    """A set of transformations, each of which adds one copy of every training image."""

    label: str
    help: str
    transforms: dict[str, Callable[..., Array]]
    """Each copy's name, and its function: `transform(images, background=value)`."""


AUGMENTATIONS = {
    "none": Augmentation("No copies", "only the real training images", {}),
    "shift": Augmentation(
        "Shifted copies",
        "add four copies of each, moved one pixel left, right, up and down",
        {
            "shifted left": partial(shift_images, down=0, right=-1),
            "shifted right": partial(shift_images, down=0, right=1),
            "shifted up": partial(shift_images, down=-1, right=0),
            "shifted down": partial(shift_images, down=1, right=0),
        },
    ),
    "rotate": Augmentation(
        "Rotated copies",
        f"add two copies of each, turned {ROTATION_DEGREES}° to the left and to the right",
        {
            "turned left": partial(rotate_images, degrees=ROTATION_DEGREES),
            "turned right": partial(rotate_images, degrees=-ROTATION_DEGREES),
        },
    ),
}
