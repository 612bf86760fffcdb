"""Combine the readers' shards into one dataset with training and test sets."""

import unicodedata
from collections import defaultdict
from dataclasses import replace

import numpy as np

from knncore._utils.immutable import freeze_array
from knncore._utils.parallel import map_rows
from knncore._utils.types import Array
from knncore.datasets.dataset import SPLIT_LABELS, Dataset, Split
from knncore.datasets.sampling import assign_stratified_folds
from knncore.errors import InputError, quote_value
from knncore.io import quantisation
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.delimiters import NUMBER_PATTERN
from knncore.io.limits import MAX_CLASSES

HOLDOUT_FOLD_COUNT = 5  # without a test set, one fold is held out
MAX_LABEL_LENGTH = 100
SCALE_MISMATCH_RATIO = 8  # files whose maxima differ by more than this factor have different scales
type LabelMapping = dict[str, int] | dict[str, str]


def _remove_duplicate_shards(
    shards: list[DatasetShard], context: LoadContext
) -> list[DatasetShard]:
    """Return `shards` without duplicates. Downloads often hold a file both compressed and plain."""
    unique_shards: list[DatasetShard] = []
    for shard in shards:
        if len(shard.images) == 0:
            raise InputError(f"{shard.source} contains no images. Replace or remove the file.")
        if any(
            (other.role, other.labels) == (shard.role, shard.labels)
            and np.array_equal(other.images, shard.images)
            for other in unique_shards
        ):
            context.record_skipped(shard.source, "a copy of another file")
        else:
            unique_shards.append(shard)
    return unique_shards


def _check_shards_compatible(shards: list[DatasetShard]) -> None:
    """Raise `InputError` if `shards` differ in image shape or in value scale."""
    largest_shard = max(shards, key=lambda shard: len(shard.images))
    for shard in shards:
        if shard.images.shape[1:] != largest_shard.images.shape[1:]:
            sizes = [
                "×".join(map(str, compared.images.shape[1:])) for compared in (largest_shard, shard)
            ]
            raise InputError(
                f"{largest_shard.source} has images of shape {sizes[0]}, but {shard.source} has "
                f"shape {sizes[1]}. Load one dataset at a time."
            )
    maxima = [float(shard.images.max()) * _compute_quantisation_step(shard) for shard in shards]
    if all(shard.scale for shard in shards):
        maxima = [float(shard.images.max()) for shard in shards]
    reference_maximum = maxima[max(range(len(shards)), key=lambda index: len(shards[index].images))]
    for shard, maximum in zip(shards, maxima, strict=True):
        if largest_shard.images.shape[1] > 1 and 0 < SCALE_MISMATCH_RATIO * min(
            reference_maximum, maximum
        ) < max(reference_maximum, maximum):
            raise InputError(
                f"{largest_shard.source} has values up to {reference_maximum:g}, but "
                f"{shard.source} has values up to {maximum:g}. Save both on the same scale."
            )


def _compute_quantisation_step(shard: DatasetShard) -> float:
    """Return the value difference that one uint8 level of `shard` represents."""
    return (shard.scale[1] - shard.scale[0]) / 255 if shard.scale else 1


def _convert_to_common_scale(
    shards: list[DatasetShard], context: LoadContext
) -> list[tuple[Array, Array | None]]:
    """Return (uint8 images, raw values) for each of `shards`, on one value scale.

    The raw values are None if every shard is stored in uint8 without loss.
    """
    if all(shard.scale for shard in shards):
        return [(shard.images, None) for shard in shards]
    dtype = np.result_type(*(shard.images for shard in shards))
    context.resources.reserve_memory(sum(shard.images.size for shard in shards) * dtype.itemsize)
    raw_values = [
        shard.images.astype(dtype) * dtype.type(_compute_quantisation_step(shard)) + shard.scale[0]
        if shard.scale
        else shard.images.astype(dtype, copy=False)
        for shard in shards
    ]
    scale = quantisation.select_display_range(
        *quantisation.compute_value_range(raw_values, shards[0].source)
    )
    context.notes.append(
        f"Values from {scale[0]:g} to {scale[1]:g} are compared as they are, and shown as 0–255."
    )
    return [
        (map_rows(lambda block: quantisation.quantise_to_uint8(block, scale), values), values)
        for values in raw_values
    ]


def _is_transposed(shard: DatasetShard) -> bool:
    """Return whether `shard` holds transposed digits. Upright digits are taller than wide."""
    sample = shard.images[:: len(shard.images) // 500 + 1].astype(float)
    foreground = np.abs(sample - np.median(sample))
    row_spread, column_spread = (foreground.mean(axis=(0, axis)).std() for axis in (2, 1))
    is_digits = 2 < len(set(shard.labels or ())) <= 10 and sample.shape[1] == sample.shape[2]
    # The top and bottom rows are empty.
    return bool(is_digits and row_spread > max(1.1 * column_spread, foreground.mean() / 3))


def _transpose_shards(shards: list[DatasetShard], context: LoadContext) -> list[DatasetShard]:
    """Transpose `shards` if `context.transpose` is true, or is None and they look transposed."""
    largest_shard = max(shards, key=lambda shard: len(shard.images))
    transpose = context.transpose
    if transpose is None:
        transpose = largest_shard.maybe_transposed and _is_transposed(largest_shard)
    if not transpose:
        return shards
    context.notes.append("The images were stored column by column, and have been transposed.")
    return [
        replace(shard, images=np.ascontiguousarray(shard.images.swapaxes(1, 2))) for shard in shards
    ]


def _build_label_mapping(shards: list[DatasetShard]) -> LabelMapping:
    """Map each label text in `shards` to its class value.

    "7" and "7.0" both map to 7, unless any label is not an integer.
    """
    source_by_label = {label: shard.source for shard in shards for label in set(shard.labels or ())}
    if not 2 <= len(source_by_label) <= MAX_CLASSES:
        raise InputError(
            f"{shards[0].source}: found {len(source_by_label):,} distinct labels, but expected 2 "
            f"to {MAX_CLASSES:,}. Check the label source."
        )
    for label, source in source_by_label.items():
        if label == "nan":
            raise InputError(f"{source}: a label is missing. Fill it in, or remove that image.")
        if len(label) > MAX_LABEL_LENGTH or not label.isprintable():
            raise InputError(
                f"{source}: the label {quote_value(label)} is invalid. Use at most "
                f"{MAX_LABEL_LENGTH} printable characters."
            )
    if all(NUMBER_PATTERN.fullmatch(label) for label in source_by_label):
        numbers = {label: float(label.replace(",", ".")) for label in source_by_label}
        if all(value.is_integer() and abs(value) < 1e15 for value in numbers.values()):
            return {label: int(value) for label, value in numbers.items()}
    # MacOS and Windows encode accented directory names with different code points.
    return {label: unicodedata.normalize("NFC", label) for label in source_by_label}


def _build_split(
    shard: DatasetShard, pixels: tuple[Array, Array | None], label_mapping: LabelMapping
) -> Split:
    """Build a `Split` from `shard` and its `pixels`, a pair of (uint8 images, raw values)."""
    labels = np.array([label_mapping[label] for label in shard.labels or ()])
    images, raw_values = pixels
    # Read-only, so that Split does not copy it.
    raw_values = None if raw_values is None else freeze_array(raw_values)
    return Split(
        freeze_array(images), labels, shard.names or [""] * len(images), raw_values, shard.ids
    )


def _concatenate_splits(splits: list[Split], name_prefix: str) -> Split:
    """Concatenate `splits`. Name unnamed images by `name_prefix` and index, such as test_7."""
    combined = Split.concatenate(splits)
    names = [name or f"{name_prefix}_{index}" for index, name in enumerate(combined.names)]
    ids = [sample_id for split in splits for sample_id in split.ids or ()]
    return replace(combined, names=names, ids=ids if len(ids) == len(combined) else None)


def _select_holdout(combined: Split, source: str, context: LoadContext) -> Array:
    """Return a mask (n,) of the rows of `combined` that form a stratified test set."""
    _, class_indices, counts = np.unique(combined.labels, return_inverse=True, return_counts=True)
    # The only sample of a class must be in the training set.
    is_eligible = counts[class_indices] > 1
    if not is_eligible.any():
        raise InputError(
            f"{source}: each class has only 1 image, so the test set would be empty. Add more "
            "images."
        )
    is_held_out = np.zeros(len(combined), bool)
    is_held_out[is_eligible] = (
        assign_stratified_folds(
            class_indices[is_eligible], min(HOLDOUT_FOLD_COUNT, int(is_eligible.sum())), seed=0
        )
        == 0
    )
    context.notes.append(
        "There is no labelled pair of training and test sets, so a fifth of each class "
        f"({is_held_out.sum():,} of {len(combined):,} images, drawn with seed 0) is held out for "
        "testing. The split setting divides them otherwise."
    )
    return is_held_out


def _resolve_roles(shards: list[DatasetShard], context: LoadContext) -> list[str]:
    """Return the role of each of `shards`: from `context.roles`, or else from its file name."""

    def matches_source(name: str, shard: DatasetShard) -> bool:
        return name == shard.source or f"/{name}/" in f"/{shard.source}/"

    for name in context.roles:
        if not any(matches_source(name, shard) for shard in shards):
            sources = ", ".join(shard.source for shard in shards[:6])
            raise InputError(
                f"roles: {quote_value(name)} matches no labelled file. Choose from {sources}."
            )
    overrides = [
        next(
            (
                candidate_role
                for name, candidate_role in context.roles.items()
                if matches_source(name, shard)
            ),
            None,
        )
        for shard in shards
    ]
    roles = [role or shard.role or "train" for role, shard in zip(overrides, shards, strict=True)]
    if "test" in roles:
        return roles
    # Without a test set, a validation file is used as one, unless its role was set explicitly.
    return [
        override or ("test" if candidate_role == "validation" else candidate_role)
        for override, candidate_role in zip(overrides, roles, strict=True)
    ]


def _format_skipped_notes(context: LoadContext) -> list[str]:
    """Return one note for each reason in `context.skipped_by_reason`."""
    return [
        f"Left out, {reason}: {', '.join(paths[:5])}"
        + (f" and {len(paths) - 5:,} more." if len(paths) > 5 else ".")
        for reason, paths in context.skipped_by_reason.items()
    ]


def assemble_dataset(name: str, all_shards: list[DatasetShard], context: LoadContext) -> Dataset:
    """Validate `all_shards` and combine them into the dataset `name`.

    Hold out a stratified test set unless there is a training set and a test or validation set.
    """
    shards = _remove_duplicate_shards(all_shards, context)
    labelled_shards = [shard for shard in shards if shard.labels is not None]
    if not labelled_shards:
        details = [f"{shard.source} has images but no labels." for shard in shards[:3]]
        raise InputError(
            " ".join(
                [
                    f"{name}: no labelled images were found.",
                    *details,
                    *_format_skipped_notes(context),
                ]
            )
            + " Provide IDX images with their labels, a table with a label column, arrays, or "
            "images in class folders or named like 9_14.txt."
        )
    _check_shards_compatible(shards)
    shards = _transpose_shards(shards, context)
    label_mapping = _build_label_mapping(labelled_shards)
    pixels = _convert_to_common_scale(shards, context)
    roles = iter(_resolve_roles(labelled_shards, context))
    splits_by_role, sources = defaultdict(list), []
    for shard, shard_pixels in zip(shards, pixels, strict=True):
        role = "unlabelled" if shard.labels is None else next(roles)
        splits_by_role[role].append(_build_split(shard, shard_pixels, label_mapping))
        if shard.labels is None:
            context.notes.append(
                f"{shard.source}: {len(shard.images):,} images have no label. They get "
                "predictions, but no score."
            )
        else:
            sources.append((shard.source, role))
    splits_by_role.pop("ignore", None)
    unlabelled_split = (
        _concatenate_splits(splits_by_role.pop("unlabelled"), "unlabelled")
        if "unlabelled" in splits_by_role
        else None
    )
    if not splits_by_role:
        raise InputError(
            "roles excludes every labelled file. Set the role of at least one file to train."
        )
    file_order = None
    if "train" in splits_by_role and len(splits_by_role) > 1:
        split_by_role = {
            role: _concatenate_splits(splits, role) for role, splits in splits_by_role.items()
        }
        for role in sorted(split_by_role, key=list(SPLIT_LABELS).index):
            source_list = ", ".join(
                source for source, source_role in sources if source_role == role
            )
            context.notes.append(f"{SPLIT_LABELS[role]} set: {source_list}.")
    else:
        combined = _concatenate_splits(
            [split for splits in splits_by_role.values() for split in splits], "image"
        )
        is_held_out = _select_holdout(combined, labelled_shards[0].source, context)
        rows_by_role = {"train": np.flatnonzero(~is_held_out), "test": np.flatnonzero(is_held_out)}
        split_by_role = {role: combined.select_rows(rows) for role, rows in rows_by_role.items()}
        file_order = np.concatenate(list(rows_by_role.values()))
    labels = np.concatenate([split.labels for split in split_by_role.values()])
    classes, counts = np.unique(labels, return_counts=True)
    if singleton_labels := [quote_value(label) for label in classes[counts == 1][:10]]:
        context.notes.append(
            f"Labels with only one image, perhaps typos: {', '.join(singleton_labels)}."
        )
    return Dataset(
        name,
        split_by_role["train"],
        split_by_role.get("test") or split_by_role["train"].select_rows(np.arange(0)),
        unlabelled_split,
        (*context.notes, *_format_skipped_notes(context)),
        validation=split_by_role.get("validation"),
        file_order=file_order,
        sources=tuple(sources),
    )
