"""Read datasets with one file per image, labelled by directory or by a name like 9_14.txt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.types import Images
from knncore.errors import InputError
from knncore.io.context import DatasetShard, LoadContext
from knncore.io.files import InputFile
from knncore.io.naming import infer_role, is_role_name
from knncore.io.readers import bitmaps, tiled_image

MAX_IMAGE_SIDE = 128  # larger images are downscaled to this
LABELLED_FILENAME_PATTERN = re.compile(r"(.+?)_\d+(?:_\d+)*\.\w+")
GENERIC_PREFIXES = {"img", "image", "pic", "photo", "scan", "sample", "test", "train"}


def _parse_filename_label(file: InputFile) -> str | None:
    """Return the label in the name of `file`, such as "9" for 9_14.txt, or None."""
    match = LABELLED_FILENAME_PATTERN.fullmatch(file.name)
    return match[1] if match and match[1].lower() not in GENERIC_PREFIXES else None


def _find_class_directories(
    files_by_directory: dict[str, list[InputFile]], label_source: str
) -> set[str]:
    """Return the directories whose name labels all files in them, subdirectories included.

    `label_source` is a key of `LABEL_SOURCES`. Unless it is "folder" or "name", return no directory
    if the file names look more like labels.
    """
    children: dict[str, set[str]] = defaultdict(set)
    for directory in files_by_directory:
        while directory:
            parent = directory.rpartition("/")[0]
            children[parent].add(directory)
            directory = parent
    class_directories: set[str] = set()
    pending = [""]
    while pending:
        siblings = children[pending.pop()]
        sibling_classes = _select_class_siblings(siblings, files_by_directory, children)
        class_directories |= sibling_classes
        pending += siblings - sibling_classes
    if label_source in ("folder", "name"):
        return class_directories if label_source == "folder" else set()
    names = set(map(_get_basename, class_directories))
    filename_labels = [
        {_parse_filename_label(file) or "" for file in files_by_directory.get(directory, ())}
        for directory in class_directories
    ]
    are_batches = all(
        len(labels) > 1 and set(map(len, labels)) == {1} for labels in filename_labels
    )
    return (
        set() if len(names) < 2 or (are_batches and max(map(len, names)) > 1) else class_directories
    )


def _get_basename(directory: str) -> str:
    return directory.rpartition("/")[2]


def _select_class_siblings(
    siblings: set[str],
    files_by_directory: dict[str, list[InputFile]],
    children: dict[str, set[str]],
) -> set[str]:
    """Return the `siblings` that are classes. At least one must contain images directly."""
    candidates = {
        directory for directory in siblings if infer_role(_get_basename(directory)) is None
    }
    image_directories = candidates & files_by_directory.keys()
    if not image_directories:
        return set()
    if not all(_get_basename(directory).isdigit() for directory in candidates):
        # "test tube" is a class next to "flask". So is "train" next to "bus", if there is no
        # "test".
        role_directories = {
            directory for directory in siblings if is_role_name(_get_basename(directory))
        }
        train_classes = {
            directory
            for directory in role_directories
            if _get_basename(directory).lower() == "train" and len(role_directories) == 1
        }
        candidates |= ((siblings - role_directories) | train_classes) & files_by_directory.keys()
    # A directory with more subdirectories than there are classes here is a parent of classes.
    class_count = len(candidates & files_by_directory.keys())
    return {
        directory
        for directory in candidates
        if len(children[directory]) <= (class_count if len(candidates) > 1 else 0)
        or (directory in files_by_directory and class_count > 1)
    }


def _read_bitmaps(files: list[InputFile], context: LoadContext) -> list[Images]:
    """Read one bitmap from each of `files`. Raise `InputError` if their shapes differ."""
    images = []
    for file in files:
        images.append(bitmaps.read_bitmap(file))
        context.resources.add_images(1, images[-1].size, file.path)
    height, width = Counter(image.shape for image in images).most_common(1)[0][0]
    for file, image in zip(files, images, strict=True):
        if image.shape != (height, width):
            raise InputError(
                f"{file.path}, line {len(image)}: the bitmap has {len(image)} lines of "
                f"{image.shape[1]} characters, but the others have {height} of {width}. Fix or "
                "remove it."
            )
    return images


def _decode_images(files: list[InputFile], context: LoadContext) -> list[Images]:
    """Decode the image `files`, and resize them to one shape."""
    with IMPORT_LOCK:
        from knncore.io.image_decoding import decode_image

    images = []
    for file in files:
        images.append(
            decode_image(file, MAX_IMAGE_SIDE, reserved_bytes=context.resources.reserved_bytes)
        )
        context.resources.add_images(1, images[-1].size, file.path)
    return resize_to_common_shape(images, [file.path for file in files], context)


def resize_to_common_shape(
    images: list[Images], paths: list[str], context: LoadContext
) -> list[Images]:
    """Resize the entries of `images` to `context.shape`, or else to the most frequent shape.

    The list is modified in place and returned. `paths` name the images in messages.
    """
    with IMPORT_LOCK:
        from PIL import Image

    shape = context.shape or Counter(image.shape for image in images).most_common(1)[0][0]
    if MAX_IMAGE_SIDE in shape:
        context.notes.append(f"Pictures longer than {MAX_IMAGE_SIDE} pixels were shrunk to that.")
    mismatched_indices = [index for index, image in enumerate(images) if image.shape != shape]
    for index in mismatched_indices:
        added_pixels = max(shape[0] * shape[1] - images[index].size, 0)
        context.resources.add_usage("pixels", added_pixels, paths[index])
        images[index] = np.asarray(Image.fromarray(images[index]).resize((shape[1], shape[0])))
    if mismatched_indices:
        context.notes.append(
            f"{len(mismatched_indices):,} pictures of other sizes, such as "
            f"{paths[mismatched_indices[0]]}, were resized to {shape[0]}×{shape[1]}."
        )
    return images


def _group_into_shards(
    files: list[InputFile], images: list[Images], context: LoadContext
) -> Iterator[DatasetShard]:
    """Label `images` from the paths of `files`, and yield one shard for each role.

    Unlabelled images form separate shards.
    """
    files_by_directory = defaultdict(list)
    for file in files:
        files_by_directory[file.path.rpartition("/")[0]].append(file)
    class_directories = _find_class_directories(files_by_directory, context.label)
    classes = {directory.rpartition("/")[2] for directory in class_directories}
    context.notes.append(f"Labels come from the {'folder' if classes else 'file'} names.")
    infer_role_cached = cache(infer_role)

    @cache
    def find_class_directory(directory: str) -> str:
        while directory and directory not in class_directories:
            directory = directory.rpartition("/")[0]
        return directory

    groups = defaultdict(list)
    for file, image in zip(files, images, strict=True):
        directory = file.path.rpartition("/")[0]
        name, label = file.name, _parse_filename_label(file)
        if class_directory := find_class_directory(directory):
            directory, _, label = class_directory.rpartition("/")
            name = label + file.path.removeprefix(class_directory)
        elif listed_label := context.find_image_label(file.name):
            label = listed_label
        elif classes and label not in classes:
            label = None
        groups[infer_role_cached(directory), label is not None].append(
            (name, file.path, label or "", image)
        )
    for (role, is_labelled), group in groups.items():
        # A directory has no defined order. Descending names reproduce the book's listing.
        group.sort(key=lambda item: item[:2], reverse=is_labelled and role in ("train", None))
        if not is_labelled:  # img_2 before img_10, as Kaggle numbers them
            group.sort(key=lambda item: re.sub(r"\d+", lambda match: match[0].zfill(12), item[0]))
        names, paths, labels, pixels = zip(*group, strict=True)
        source = paths[0].removesuffix(names[0]).rstrip("/") or "the files"
        yield DatasetShard(
            source, role, np.stack(pixels), labels if is_labelled else None, names, names
        )


def read_bitmap_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield shards from `files` that each contain one text bitmap."""
    return _group_into_shards(files, _read_bitmaps(files, context), context)


def read_image_files(files: list[InputFile], context: LoadContext) -> Iterator[DatasetShard]:
    """Yield shards from image `files`. A single file is read as a sheet of tiled images."""
    if len(files) == 1 and context.has_single_format:
        return tiled_image.read_tiled_sheet(files[0], context)
    return _group_into_shards(files, _decode_images(files, context), context)
