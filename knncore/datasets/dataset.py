"""The immutable in-memory dataset and its splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from knncore._utils.immutable import copy_unless_frozen, freeze_array
from knncore._utils.types import Array, Images
from knncore.errors import InputError
from knncore.preprocessing.images import infer_max_value, scale_to_grey
from knncore.settings import Settings

SPLIT_LABELS = {
    "train": "Training",
    "validation": "Validation",
    "test": "Test",
    "unlabelled": "Unlabelled",
}
NAME_BYTES = 70  # The size of one short name as a Python string.


def _get_init_values(instance: Split | Dataset) -> tuple[Any, ...]:
    """Return the constructor arguments that define the content of `instance`."""
    return tuple(
        getattr(instance, item.name) for item in fields(instance) if item.init and item.compare
    )


def _freeze_fields(instance: Split | Dataset) -> None:
    """Replace each array or list field of `instance` by an immutable equivalent."""
    for name, value in vars(instance).items():
        if isinstance(value, np.ndarray):
            object.__setattr__(instance, name, copy_unless_frozen(value))
        elif isinstance(value, list):
            object.__setattr__(instance, name, tuple(value))


def _hash_fields(instance: Split | Dataset) -> str:
    """Return the SHA-256 of all the constructor arguments of `instance`."""
    digest = hashlib.sha256()
    for value in _get_init_values(instance):
        if isinstance(value, np.ndarray):
            digest.update(repr((value.dtype, value.shape)).encode())
            is_object = value.dtype.hasobject
            digest.update(repr(value.tolist()).encode() if is_object else value.ravel().data)
        else:
            digest.update(ascii(value.key if isinstance(value, Split) else value).encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Provenance:
    """How a dataset was obtained. `dataclasses.replace` resets it, since the content may differ."""

    source: str | None = None
    """The built-in name or the path that `load` was given."""
    root_key: str | None = None
    """For a dataset that was filtered or split anew, the key of the one that was loaded."""
    view: tuple[object, ...] = ()
    """The classes and splits that were applied to the loaded dataset."""


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """An immutable set of samples. It copies any array that its caller could still change.

    Attributes
    ----------
    images : uint8 ndarray of shape (n_samples, height, width)
    labels : ndarray of shape (n_samples,)
    names : tuple of str
    """

    images: Images
    """Rows of features that are not images have a height of 1."""
    labels: Array
    """Integers if every label is one, and otherwise strings. Empty for unlabelled samples."""
    names: Sequence[str]
    raw_values: Array | None = None
    """The original values, in the shape of `images`, if bytes cannot hold them."""
    ids: Sequence[str] | None = None
    """The rows' identifiers in their files, if any: an id column, or file names."""
    _images_of_raw_values: Images | None = field(default=None, compare=False)
    """The `images` that `raw_values` belong to, so that `replace(split, images=...)` drops them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", np.asarray(self.labels))
        if len(self.labels) not in (0, len(self.images)):
            raise InputError(
                f"labels has {len(self.labels):,} entries, but images has {len(self.images):,}. "
                "Give one label for each image."
            )
        if self._images_of_raw_values is not None and self._images_of_raw_values is not self.images:
            object.__setattr__(self, "raw_values", None)
        _freeze_fields(self)
        object.__setattr__(
            self, "_images_of_raw_values", None if self.raw_values is None else self.images
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and unpickle through the constructor, which makes the arrays read-only again."""
        return Split, _get_init_values(self)

    @cached_property
    def key(self) -> str:
        """A hash of the content."""
        return _hash_fields(self)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return "Split({:,} images of {}×{})".format(*self.images.shape)

    @property
    def values(self) -> Array:
        """The `raw_values` if there are any, and otherwise the `images`."""
        return self.images if self.raw_values is None else self.raw_values

    def get_samples(self, settings: Settings) -> Array:
        """Return the array that a model with `settings` is given: `images` or `values`."""
        return self.images if settings.uses_intensities else self.values

    def select_rows(self, rows: Array) -> Split:
        """Return a split of the samples at the indices `rows`."""
        names = [self.names[row] for row in rows.tolist()]
        raw_values = None if self.raw_values is None else freeze_array(self.raw_values[rows])
        return Split(freeze_array(self.images[rows]), self.labels[rows], names, raw_values)

    @classmethod
    def concatenate(cls, splits: Sequence[Split]) -> Split:
        """Return one split with the samples of all `splits`, in order."""
        splits = [split for split in splits if len(split)] or splits[:1]
        if len(splits) == 1:
            return splits[0]
        has_raw_values = splits[0].raw_values is not None
        return cls(
            freeze_array(np.concatenate([split.images for split in splits])),
            np.concatenate([split.labels for split in splits]),
            [name for split in splits for name in split.names],
            freeze_array(np.concatenate([split.values for split in splits]))
            if has_raw_values
            else None,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """An immutable dataset, as `load` returns it.

    Attributes
    ----------
    train, test : Split
    validation, unlabelled : Split or None
    shape : tuple of int
        The height and width of an image.
    classes : ndarray of shape (n_classes,)
        The sorted labels.
    notes : tuple of str
    """

    name: str
    train: Split
    test: Split
    unlabelled: Split | None = None
    notes: tuple[str, ...] = ()
    """What was inferred, converted or skipped during loading."""
    validation: Split | None = None
    file_order: Array | None = None
    """After a random split: each sample's index in the original files, training samples first."""
    sources: tuple[tuple[str, str], ...] = ()
    """Each file or directory that provided labelled samples, with its role."""
    provenance: Provenance = field(default=Provenance(), init=False)

    def __post_init__(self) -> None:
        _freeze_fields(self)
        for name, split in self.get_splits().items():
            if self.train and (split.raw_values is None) != (self.train.raw_values is None):
                raise InputError(
                    f"Only one of the train and {name} sets was rescaled to bytes, so their values "
                    "are not comparable. Load them together, as in "
                    "load((X_train, y_train, X_test, y_test))."
                )

    def replace_provenance(self, provenance: Provenance) -> Self:
        """Return the same dataset with `provenance`."""
        dataset = replace(self)
        object.__setattr__(dataset, "provenance", provenance)
        return dataset

    @cached_property
    def key(self) -> str:
        """A hash of the content, which stands for this dataset in cache keys."""
        return _hash_fields(self)

    @property
    def root_key(self) -> str:
        """The key of the loaded dataset that this one is a view of, or else its own."""
        return self.provenance.root_key or self.key

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.get_splits().items())
        size = "×".join(map(str, self.shape))
        return f"Dataset({self.name!r}: {counts}; {size}; {len(self.classes)} classes)"

    @property
    def shape(self) -> tuple[int, int]:
        return self.train.images.shape[1], self.train.images.shape[2]

    @property
    def has_images(self) -> bool:
        return self.shape[0] > 1

    @property
    def nbytes(self) -> int:
        return sum(
            split.images.nbytes
            + (0 if split.raw_values is None else split.raw_values.nbytes)
            + NAME_BYTES * len(split)
            + split.labels.nbytes
            for split in self.get_splits().values()
        )

    @cached_property
    def max_value(self) -> int:
        """The value of full intensity."""
        return infer_max_value(self.train.images)

    @cached_property
    def classes(self) -> Array:
        labels = np.concatenate([split.labels for split in self.get_labelled_splits().values()])
        return freeze_array(np.unique(labels))

    @cached_property
    def _class_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.classes))

    @property
    def class_names(self) -> list[str]:
        return list(self._class_names)

    @property
    def has_digit_images(self) -> bool:
        return set(self.class_names) <= set("0123456789") and self.has_images

    @cached_property
    def class_indices(self) -> dict[str, Array]:
        """For each labelled split, the index of each label in `classes`."""
        dtype = np.int16 if len(self.classes) < np.iinfo(np.int16).max else np.int32
        return {
            name: freeze_array(np.searchsorted(self.classes, split.labels).astype(dtype))
            for name, split in self.get_labelled_splits().items()
        }

    def get_labelled_splits(self) -> dict[str, Split]:
        """Return the non-empty training, validation and test splits, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def get_splits(self) -> dict[str, Split]:
        """Return all non-empty splits, by name."""
        return self.get_labelled_splits() | (
            {"unlabelled": self.unlabelled} if self.unlabelled else {}
        )

    def list_sample_arrays(self) -> list[Array]:
        """Return the images and the raw values of every set."""
        return [
            array for split in self.get_splits().values() for array in (split.images, split.values)
        ]

    def get_grey_image(self, split: str, row: int) -> Images:
        """Return the image at `row` of `split`, scaled to 0 to 255."""
        return scale_to_grey(self.get_splits()[split].images[row], self.max_value)

    def to_summary(self) -> dict[str, object]:
        """Return the sizes, shape, classes and notes, as the `info` command prints them in JSON."""
        return {
            "train": len(self.train),
            "validation": len(self.validation or ()),
            "test": len(self.test),
            "unlabelled": len(self.unlabelled or ()),
            "shape": list(self.shape),
            "classes": self.classes.tolist(),
            "notes": list(self.notes),
        }
