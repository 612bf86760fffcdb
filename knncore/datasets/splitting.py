"""Filter a dataset by class, and split it anew."""

from dataclasses import replace

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Array
from knncore.datasets.dataset import Dataset, Provenance, Split
from knncore.errors import InputError, quote_value
from knncore.settings import Settings


def get_view_key(settings: Settings) -> tuple[object, ...]:
    """Return the settings that `split_dataset` depends on, or () if it changes nothing."""
    if (settings.classes, settings.split) == ("all", "given"):
        return ()
    return settings.classes, settings.split, settings.seed if "/" in settings.split else 0


def pool_labelled_samples(data: Dataset) -> Split:
    """Return all labelled samples of `data`, in the order of their files."""
    pooled = Split.concatenate(list(data.get_labelled_splits().values()))
    if data.file_order is None or len(data.file_order) != len(pooled):  # A split was replaced.
        return pooled
    return pooled.select_rows(np.argsort(data.file_order))


def split_dataset(data: Dataset, settings: Settings) -> Dataset:
    """Return the samples of `data` in `settings.classes`, divided by `settings.split`."""
    selected_classes = _parse_classes(data, settings.classes)

    def find_selected_rows(split: Split) -> Array:
        return np.flatnonzero(np.isin(split.labels, selected_classes))

    if settings.split == "given":
        splits = {
            name: split.select_rows(find_selected_rows(split))
            for name, split in data.get_labelled_splits().items()
        }
    else:
        pooled = pool_labelled_samples(data)
        splits = {
            name: pooled.select_rows(rows)
            for name, rows in _split_rows(find_selected_rows(pooled), settings).items()
        }
    if not splits["train"]:
        raise InputError(
            f"The training set has 0 samples with classes={settings.classes}. Choose others."
        )
    view = (*data.provenance.view, *get_view_key(settings))
    return replace(
        data,
        train=splits["train"],
        validation=splits.get("validation"),
        test=splits.get("test") or data.train.select_rows(np.arange(0)),
        file_order=None,
    ).replace_provenance(Provenance(data.provenance.source, data.root_key, view))


def _parse_classes(data: Dataset, classes: str) -> Array:
    """Return the labels of `data` that the setting `classes` names, or raise `InputError`."""
    if classes == "all":
        return data.classes
    names = classes.split(",")
    for name in names:
        if name not in data.class_names:
            class_list = ", ".join(data.class_names[:20])
            raise InputError(
                f"{quote_value(name)} is not a class of this dataset. Choose from {class_list}."
            )
    if len(names) < 2:
        raise InputError("classes needs at least two classes to tell apart, such as 2,3.")
    return data.classes[[data.class_names.index(name) for name in names]]


def _split_rows(rows: Array, settings: Settings) -> dict[str, Array]:
    """Divide `rows` as `train_test_split` does: first the test set, then the validation set."""
    if settings.split == "all":
        return {"train": rows}
    with IMPORT_LOCK:
        from sklearn.model_selection import train_test_split

    train, *validation, test = map(int, settings.split.split("/"))
    fractions = {"test": test / 100}
    if validation:
        fractions["validation"] = validation[0] / (train + validation[0])
    splits = {}
    for name, fraction in fractions.items():
        if len(rows) * (1 - fraction) < 1:
            raise InputError(
                f"There are too few samples ({len(rows)}) for split={settings.split}. Add samples."
            )
        rows, splits[name] = train_test_split(rows, test_size=fraction, random_state=settings.seed)
    return splits | {"train": rows}


def replace_test_set(data: Dataset, images: Array, labels: Array) -> Dataset:
    """Return a dataset with the training set of `data` and the test set `images`, `labels`."""
    test = Split(
        images, labels, [f"mine_{sample_number}" for sample_number in range(1, len(images) + 1)]
    )
    note = f"Training set: {data.name}. Test set: your own {len(images)} digits."
    return Dataset("Your digits", data.train, test, notes=(note,))
